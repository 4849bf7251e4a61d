"""The table from a frontend's operators to the functions that convert them."""

from __future__ import annotations

import importlib
import inspect
import itertools
import math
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
    def _takes(self) -> _Parameters:
        return _Parameters(self.function)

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
        if len(operands) > (most := self._takes.most_inputs):
            raise ModelError(f"it has {len(operands)} inputs, but takes at most {most}")
        for index, name in enumerate(self._takes.needed_inputs):
            if index >= len(operands) or operands[index] is None:
                raise ModelError(f"it lacks its input {name!r}")
        return list(map(_unwrapped, operands))

    def _keywords(self, attributes: Mapping[str, object], context: object) -> dict[str, object]:
        takes = self._takes
        keywords = {
            name: _unwrapped(item) for name, item in attributes.items() if name not in self.ignores
        }
        if unread := [
            name
            for name in keywords
            if name == CONTEXT or not (takes.any_keyword or name in takes.keywords)
        ]:
            raise UnsupportedError(
                f"its converter does not read the attribute {', '.join(map(quoted, unread))}"
            )
        if CONTEXT in takes.keywords:
            keywords[CONTEXT] = context
        for name in takes.needed_keywords:
            if name not in keywords:
                raise ModelError(f"it lacks its attribute {name!r}")
        return keywords


class _Parameters:
    """Those of a converter's function, in the form in which each call is checked against them."""

    def __init__(self, function: Callable[..., object]) -> None:
        every = inspect.signature(function).parameters.values()
        kinds = {item.kind for item in every}
        inputs = [x for x in every if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
        keywords = [item for item in every if item.kind is item.KEYWORD_ONLY]
        self.most_inputs = math.inf if inspect.Parameter.VAR_POSITIONAL in kinds else len(inputs)
        self.needed_inputs = [item.name for item in inputs if item.default is item.empty]
        self.any_keyword = inspect.Parameter.VAR_KEYWORD in kinds
        self.keywords = {item.name for item in keywords}
        self.needed_keywords = [item.name for item in keywords if item.default is item.empty]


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
        found = self._find_own(op_type, version)
        for other in reversed(self._included):
            found = found or other.find(op_type, version)
        return found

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
        if (versions := self._converters.get(op_type)) is None:
            return None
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
