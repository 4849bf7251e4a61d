"""The `example` option, matched to the parameters of the function that is traced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from ferrule.errors import InputError, UnsupportedError, quoted
from ferrule.frontend.trees import Trees

_ANY_INPUTS = inspect.Signature([Parameter("input", Parameter.VAR_POSITIONAL)])


class Example:
    """A call of a function, whose tensors may be swapped for others.

    Attributes:
        parameters: Each as a plain tree, in the function's order, with `Trees.VALUE` for a tensor.
        tensors: The tensors, as they were given, by their names as inputs and in the same order.
    """

    def __init__(self, function: Callable[..., Any], example: object, trees: Trees) -> None:
        self._trees, signature = trees, _signature(function)
        positional, named = _arguments(example, signature)
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            raise InputError(
                f"`example` does not fit the model's parameters ({_listed(signature)}): {error}"
            ) from None
        self._given = _one_by_one(bound)
        self._by_position = list(self._given)[: len(positional)]
        self.parameters = _with_defaults(
            {name: trees.plain(value, self._leaf) for name, value in self._given.items()}, signature
        )
        _, names = trees.named_parameters(self.parameters)
        tensors = filter(trees.is_tensor, trees.leaves(self._given))
        self.tensors: dict[str, Any] = dict(zip(names, tensors, strict=True))

    def call(self, function: Callable[..., Any], tensors: Iterable[object]) -> Any:
        """Call a function as the example does, but on these tensors."""
        waiting, trees = iter(tensors), self._trees
        named = trees.mapped(self._given, lambda x: next(waiting) if trees.is_tensor(x) else x)
        positional = [named.pop(name) for name in self._by_position]
        return function(*positional, **named)

    def _leaf(self, leaf: object) -> object:
        if self._trees.is_tensor(leaf):
            return Trees.VALUE
        if self._trees.holds_tensors(leaf):
            raise UnsupportedError(
                f"`example` has a {quoted(type(leaf).__name__)}, whose tensors Ferrule cannot "
                "reach. Wrap the model in a function that takes them in tuples, lists or dicts"
            )
        return leaf


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # a built-in function
        return _ANY_INPUTS


def _listed(signature: inspect.Signature) -> str:
    return ", ".join(signature.parameters)


def _arguments(
    example: object, signature: inspect.Signature
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if example is None:
        raise InputError(
            "a module or function must be traced, so it needs `example`: a tuple or dict of "
            f"values for its parameters ({_listed(signature)}), as in example=(images,)"
        )
    if isinstance(example, Mapping):
        return (), example
    return (example if isinstance(example, (tuple, list)) else (example,)), {}


def _one_by_one(bound: inspect.BoundArguments) -> dict[str, object]:
    """The arguments in the parameters' order, with `*args` and `**kwargs` opened."""
    given: dict[str, object] = {}
    for name, value in bound.arguments.items():
        match bound.signature.parameters[name].kind:
            case Parameter.VAR_POSITIONAL:
                given |= {f"{name}.{index}": item for index, item in enumerate(value)}
            case Parameter.VAR_KEYWORD:
                given |= value
            case _:
                given[name] = value
    return given


def _with_defaults(given: dict[str, object], signature: inspect.Signature) -> dict[str, object]:
    """A parameter that is left out keeps its position, as a constant."""
    parameters: dict[str, object] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            parameters |= {key: tree for key, tree in given.items() if key.startswith(f"{name}.")}
        elif parameter.kind is not Parameter.VAR_KEYWORD:
            parameters[name] = given.get(name, parameter.default)
    return parameters | given
