"""Example inputs for a TorchScript program whose user gives none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch

from ferrule import InputError
from ferrule.frontend import quoted

_FREE_SIZE = 64
"""Stands for a size that `shapes` frees: enough for a network that halves it five times."""


def recorded_inputs(program: Any) -> list[Any] | None:
    """Tensors like those that a live module or function was traced with."""
    if isinstance(program, torch.jit.ScriptModule):
        methods = program._c._retrieve_traced_inputs()
        return list(methods["forward"]) if "forward" in methods else None
    inputs = [_like(value.type()) for value in program.graph.inputs()]
    return None if any(item is None for item in inputs) else inputs


def _like(kind: Any) -> Any:
    if kind.kind() == "TupleType":
        items = tuple(map(_like, kind.elements()))
        return None if any(item is None for item in items) else items
    if kind.kind() != "TensorType" or kind.sizes() is None or kind.dtype() is None:
        return None
    return torch.zeros(kind.sizes(), dtype=kind.dtype())


def example_from_shapes(
    parameters: Sequence[torch.Argument],
    shapes: Mapping[str, Sequence[int | str | None]],
    weights: Iterable[torch.Tensor],
) -> dict[str, torch.Tensor]:
    """A scripted program does not record its inputs' types: they are taken to be its weights'."""
    floats = (tensor.dtype for tensor in weights if tensor.is_floating_point())
    dtype, example = next(floats, torch.float32), {}
    for parameter in parameters:
        name = parameter.name
        matching = [pattern for pattern in shapes if fnmatchcase(name, pattern)]
        if matching and str(parameter.type) in ("Tensor", "Optional[Tensor]"):
            sizes = shapes[name if name in shapes else matching[-1]]
            shape = [
                _FREE_SIZE if size is None or isinstance(size, str) else size for size in sizes
            ]
            example[name] = torch.zeros(shape, dtype=dtype)
        elif not parameter.has_default_value():
            raise InputError(
                f"this TorchScript model does not record what its input {quoted(name)} is; pass "
                f"example=(...) with a value for each input, or for a {dtype} tensor "
                f"shapes={{{quoted(name)}: ('batch', 3)}}"
            )
    return example
