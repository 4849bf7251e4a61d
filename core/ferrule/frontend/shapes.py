"""Applying the `shapes` option to a model's inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from ferrule.errors import InputError, ModelError, quoted
from ferrule.frontend.plugin import Shapes
from ferrule.frontend.source import SourceInput
from ferrule.ir import UNKNOWN, Dim, SequenceType, Shape, Symbol, TensorType, Type, dims
from ferrule.ir.types import tensors_in


def input_types(
    inputs: Mapping[str, SourceInput], shapes: Shapes, needed: Sequence[str]
) -> dict[str, Type]:
    """The types of the `needed` inputs. A name outranks a glob, and a later glob an earlier."""
    if not isinstance(shapes, Mapping) or not all(isinstance(pattern, str) for pattern in shapes):
        raise InputError(
            "`shapes` must map input names to shapes, as in {'x': ('batch', 3, 224, 224)}"
        )
    if len(set(needed)) < len(needed):
        twice = next(name for name in needed if needed.count(name) > 1)
        raise ModelError(f"two inputs are called {quoted(twice)}")
    chosen: dict[str, Shape] = {}
    for pattern in sorted(shapes, key=lambda pattern: pattern in inputs):
        names = (
            [pattern]
            if pattern in inputs
            else [name for name in inputs if fnmatchcase(name, pattern)]
        )
        if not names:
            raise InputError(
                f"`shapes` has {quoted(pattern)}, but the inputs are "
                + ", ".join(map(quoted, inputs))
            )
        chosen |= dict.fromkeys(names, _parse(pattern, shapes[pattern]))
    return {name: _input_type(name, inputs[name], chosen.get(name)) for name in needed}


def _parse(pattern: str, sizes: object) -> Shape:
    def dim(size: object) -> Dim:
        if size is None or size is UNKNOWN:
            return UNKNOWN
        if isinstance(size, str) and size:
            return Symbol(size)
        if (
            isinstance(size, (int, np.integer))
            and not isinstance(size, bool)
            and 0 <= size <= dims.MAX_SIZE
        ):
            return int(size)
        if isinstance(size, Symbol):
            return size
        raise InputError(
            f"`shapes` gives {quoted(pattern)} the size {size!r}; use a count, a name or None"
        )

    if isinstance(sizes, (str, bytes)) or not isinstance(sizes, (Sequence, np.ndarray)):
        raise InputError(f"`shapes` must give {quoted(pattern)} a tuple of sizes, not {sizes!r}")
    return tuple(map(dim, sizes))


def _input_type(name: str, declared: SourceInput, shape: Shape | None) -> Type:
    if shape is None:
        if declared.ranked or len(tensors_in(declared.type)) > 1:
            return declared.type
        example = f"shapes={{{quoted(name)}: ('batch', 3)}}"
        raise ModelError(
            f"input {quoted(name)} has no declared rank; give it a shape, as in {example}"
        )
    if declared.ranked and len(shape) not in ([x.rank for x in tensors_in(declared.type)] or [0]):
        raise InputError(
            f"`shapes` gives {quoted(name)} {len(shape)} sizes, but it is {declared.type}"
        )
    return _reshaped(declared.type, shape)


def _reshaped(type_: Type, shape: Shape) -> Type:
    if not isinstance(type_, SequenceType):
        return TensorType(type_.dtype, shape)
    return dataclasses.replace(type_, element=type_.element and _reshaped(type_.element, shape))
