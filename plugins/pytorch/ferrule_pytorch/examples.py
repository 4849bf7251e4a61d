"""The `example` option: matched to the model's parameters, and brought to other sizes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ferrule import InputError, UnsupportedError
from ferrule.frontend import quoted
from ferrule.ir import Shape, TensorType
from ferrule_pytorch import trees
from ferrule_pytorch.input_sizes import Shapes, requested_shapes
from ferrule_pytorch.tensors import element_type, to_tensor

_Parameter = inspect.Parameter
_ANY_INPUTS = inspect.Signature([_Parameter("input", _Parameter.VAR_POSITIONAL)])
_DEEPEST_SEARCH = 4


class Example:
    """A call of a model, whose tensors may be swapped for others.

    Attributes:
        parameters: Each as a plain tree, in the model's order, with a `Leaf` for a tensor.
        tensors: The tensors by their names as inputs, in the same order.
    """

    def __init__(self, model: Callable[..., Any], example: object) -> None:
        signature = _signature(model)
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
            {name: trees.plain(value, _leaf) for name, value in self._given.items()}, signature
        )
        tensors = [_as_tensor(leaf) for leaf in trees.leaves(self._given) if _is_tensor(leaf)]
        names = trees.named_parameters(self.parameters)[1]
        self.tensors = dict(zip(names, tensors, strict=True))

    def shapes(self, shapes: Shapes) -> dict[str, Shape]:
        """The example's shapes, except where the `shapes` option gives others."""
        types = {
            name: TensorType(element_type(tensor.dtype), tuple(tensor.shape))
            for name, tensor in self.tensors.items()
        }
        return requested_shapes(types, shapes)

    def call(self, model: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> Any:
        """Call the model as the example does, but on these tensors."""
        waiting = iter(tensors)
        named = trees.mapped(self._given, lambda leaf: next(waiting) if _is_tensor(leaf) else leaf)
        positional = [named.pop(name) for name in self._by_position]
        return model(*positional, **named)


def resized(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A new contiguous tensor, with the elements of `tensor` cut off or repeated."""
    if not tensor.numel():
        return tensor.new_zeros(shape)
    for axis, size in enumerate(shape):
        if size != tensor.shape[axis]:
            indices = torch.arange(size, device=tensor.device) % max(tensor.shape[axis], 1)
            tensor = tensor[(slice(None),) * axis + (indices,)]
    return tensor.new_empty(shape).copy_(tensor)


def holds_tensors(item: object, depth: int = _DEEPEST_SEARCH) -> bool:
    """Whether tensors hide among an object's attributes."""
    if isinstance(item, torch.Tensor):
        return True
    attributes = trees.leaves(getattr(item, "__dict__", {})) if depth and not callable(item) else []
    return any(holds_tensors(attribute, depth - 1) for attribute in attributes)


def _signature(model: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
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
            f"values for its parameters ({_listed(signature)}), as in "
            "example=(torch.randn(1, 3, 224, 224),)"
        )
    if isinstance(example, Mapping):
        return (), example
    return (example if isinstance(example, (tuple, list)) else (example,)), {}


def _one_by_one(bound: inspect.BoundArguments) -> dict[str, object]:
    """The arguments in the parameters' order, with `*args` and `**kwargs` opened."""
    given: dict[str, object] = {}
    for name, value in bound.arguments.items():
        match bound.signature.parameters[name].kind:
            case _Parameter.VAR_POSITIONAL:
                given |= {f"{name}.{index}": item for index, item in enumerate(value)}
            case _Parameter.VAR_KEYWORD:
                given |= value
            case _:
                given[name] = value
    return given


def _with_defaults(given: dict[str, object], signature: inspect.Signature) -> dict[str, object]:
    """A parameter that is left out keeps its position, as a constant."""
    parameters: dict[str, object] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is _Parameter.VAR_POSITIONAL:
            parameters |= {key: tree for key, tree in given.items() if key.startswith(f"{name}.")}
        elif parameter.kind is not _Parameter.VAR_KEYWORD:
            parameters[name] = given.get(name, parameter.default)
    return parameters | given


def _is_tensor(leaf: object) -> bool:
    return isinstance(leaf, (torch.Tensor, np.ndarray))


def _leaf(leaf: object) -> object:
    if _is_tensor(leaf):
        return trees.Leaf.VALUE
    if holds_tensors(leaf):
        raise UnsupportedError(
            f"`example` has a {quoted(type(leaf).__name__)}, whose tensors Ferrule cannot reach. "
            "Wrap the model in a function that takes them in tuples, lists or dicts"
        )
    return leaf


def _as_tensor(leaf: Any) -> torch.Tensor:
    return leaf.detach() if isinstance(leaf, torch.Tensor) else to_tensor(leaf.copy())
