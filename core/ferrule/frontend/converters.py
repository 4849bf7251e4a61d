"""The table from a frontend's operators to the functions that convert them."""

from __future__ import annotations

import importlib
import inspect
import itertools
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from ferrule.errors import ModelError, UnsupportedError, printable, quoted
from ferrule.frontend.source import Argument
from ferrule.frozen import frozen
from ferrule.ir import Value

Results: TypeAlias = Value | Sequence[Value | None]
_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Results])

CONTEXT = "context"
"""The keyword by which a converter asks for its `Context`."""


@frozen
class Converter:
    """A function for the versions of an operator from `since` up to, but not including, `until`."""

    op_type: str
    function: Callable[..., Results]
    since: int = 0
    until: int | None = None
    ignores: Collection[str] = ()

    @cached_property
    def _parameters(self) -> dict[object, list[inspect.Parameter]]:
        by_kind: dict[object, list[inspect.Parameter]] = {}
        for parameter in inspect.signature(self.function).parameters.values():
            kind = (
                parameter.POSITIONAL_ONLY
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
                else parameter.kind
            )
            by_kind.setdefault(kind, []).append(parameter)
        return by_kind

    def __call__(
        self,
        inputs: Sequence[Value | Argument | None],
        attributes: Mapping[str, object],
        context: object,
    ) -> Results:
        """Call the function, if it takes all that it is given and lacks nothing."""
        return self.function(*self._operands(inputs), **self._keywords(attributes, context))

    def _operands(self, inputs: Sequence[Value | Argument | None]) -> list[Any]:
        operands: list[Any] = list(inputs)
        while operands and operands[-1] is None:
            operands.pop()
        positional = self._parameters.get(inspect.Parameter.POSITIONAL_ONLY, [])
        if (
            len(operands) > len(positional)
            and inspect.Parameter.VAR_POSITIONAL not in self._parameters
        ):
            raise ModelError(f"it has {len(operands)} inputs, but takes at most {len(positional)}")
        for index, parameter in enumerate(positional):
            if parameter.default is parameter.empty and (
                index >= len(operands) or operands[index] is None
            ):
                raise ModelError(f"it lacks its input {parameter.name!r}")
        return list(map(_unwrapped, operands))

    def _keywords(self, attributes: Mapping[str, object], context: object) -> dict[str, object]:
        taken = {
            parameter.name: parameter
            for parameter in self._parameters.get(inspect.Parameter.KEYWORD_ONLY, [])
        }
        keywords = {
            name: _unwrapped(item) for name, item in attributes.items() if name not in self.ignores
        }
        takes_any = inspect.Parameter.VAR_KEYWORD in self._parameters
        if unread := [
            name for name in keywords if name == CONTEXT or not (takes_any or name in taken)
        ]:
            raise UnsupportedError(
                f"its converter does not read the attribute {', '.join(map(quoted, unread))}"
            )
        if CONTEXT in taken:
            keywords[CONTEXT] = context
        for name, parameter in taken.items():
            if parameter.default is parameter.empty and name not in keywords:
                raise ModelError(f"it lacks its attribute {name!r}")
        return keywords


def _unwrapped(item: object) -> object:
    return item.value if isinstance(item, Argument) else item


def choose(attribute: str, value: Any, meanings: Mapping[Any, _T]) -> _T:
    """What an attribute's `value` means. One that is not among the `meanings` is refused."""
    if value not in meanings:
        known = ", ".join(map(str, meanings))
        raise UnsupportedError(f"{attribute} is {printable(repr(value))}, not one of {known}")
    return meanings[value]


class ConverterMap:
    """Converters by operator and version.

        @converters.add("LeakyRelu", since=6)
        def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
            return ops.where(x < 0, x * alpha, x)

    A converter's positional parameters are the node's inputs, `None` where one is left out, and its
    keyword-only parameters are the attributes. A node with an attribute that is not among them is
    refused, so none is ever ignored by accident. A parameter called `context` gets the `Context`.
    It returns a value, or one for each output of the node.
    """

    def __init__(self, *included: ConverterMap) -> None:
        """Start with the converters of the `included` maps; at each version, the last wins."""
        self._converters: dict[str, dict[int, Converter]] = {}
        self._included = included

    @classmethod
    def from_package(cls, package: str) -> ConverterMap:
        """The map called `converters` in each module of a package, together."""
        modules = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
        together = cls()
        for module in modules:
            for converter in importlib.import_module(module.name).converters:
                together._insert(converter)
        return together

    def add(
        self,
        *op_types: str,
        since: int = 0,
        until: int | None = None,
        ignores: Collection[str] = (),
    ) -> Callable[[_F], _F]:
        """Register a function for version `since` and on, up to `until` or to the next `since`.

        `ignores` names attributes that have no bearing on an inference result.
        """

        def register(function: _F) -> _F:
            for op_type in op_types:
                self._insert(Converter(op_type, function, since, until, frozenset(ignores)))
            return function

        return register

    def find(self, op_type: str, version: int | None = None) -> Converter | None:
        """The converter for an operator at a version; without a version, the newest."""
        others = (other.find(op_type, version) for other in reversed(self._included))
        return self._find_own(op_type, version) or next(filter(None, others), None)

    def __iter__(self) -> Iterator[Converter]:
        """Every converter, by operator and then by version."""
        own = (item for versions in self._converters.values() for item in versions.values())
        last = {(item.op_type, item.since): item for item in itertools.chain(*self._included, own)}
        return (last[key] for key in sorted(last))

    def _insert(self, converter: Converter) -> None:
        op_type, since = converter.op_type, converter.since
        if self._converters.setdefault(op_type, {}).setdefault(since, converter) is not converter:
            raise ValueError(f"{op_type} already has a converter since version {since}")

    def _find_own(self, op_type: str, version: int | None) -> Converter | None:
        versions = self._converters.get(op_type, {})
        since = max(
            (since for since in versions if version is None or since <= version), default=None
        )
        if since is None:
            return None
        converter = versions[since]
        outdated = (
            version is not None and converter.until is not None and version >= converter.until
        )
        return None if outdated else converter
