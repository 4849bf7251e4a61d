"""What several families of converters share about operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ferrule import ModelError, ops
from ferrule.ir import INT64, Dim, Kind, Shape, Value, dims, kind, require

Combine = Literal["replace", "add", "multiply", "minimum", "maximum"]


def is_float(x: Value) -> bool:
    """Whether a tensor holds real floating-point numbers."""
    return kind(x.dtype) is Kind.FLOAT


def scalar(x: Value) -> Value:
    """A tensor of one element, at rank 0."""
    return ops.reshape(x, [])


def sizes_in(x: Value) -> Shape:
    """The sizes that a tensor holds."""
    return ops.to_dims(x, signed=False)


def size_in(x: Value) -> Dim:
    """The one size that a tensor holds."""
    return ops.to_dim(x, signed=False)


def widths_in(x: Value, count: int) -> tuple[Shape, Shape]:
    """The widths before and after each axis, from a matrix of paddings or crops."""
    widths = sizes_in(shaped(x, (count, 2), "paddings or crops"))
    require(dims.all_of(*(dims.less_equal(0, w) for w in widths)), "negative width in {}", widths)
    return widths[0::2], widths[1::2]


def require_rank(x: Value, rank: int) -> None:
    """Insist on a number of axes."""
    if x.rank != rank:
        raise ModelError(f"it needs a tensor of rank {rank}, not {x.type}")


def require_shape(x: Value, shape: Sequence[Dim], what: str) -> None:
    """Insist on a shape, for an operand that would otherwise broadcast."""
    fits = dims.all_of(*map(dims.equal, x.shape, shape)) if x.rank == len(shape) else 0
    require(fits, f"the {what} must have shape {{}}, not {{}}", tuple(shape), x.shape)


def shaped(x: Value, shape: Sequence[Dim], what: str) -> Value:
    """`x` in the shape that it must have, which its own sizes may leave open."""
    require_shape(x, shape, what)
    return ops.reshape(x, shape)


def require_all(condition: Value, message: str) -> None:
    """Insist that every element of a boolean tensor holds. `message` is taken as plain text."""
    holds = ops.to_dim(ops.reduce("min", condition), signed=False)
    require(holds, message.replace("{", "{{").replace("}", "}}"))


def checked_indices(indices: Value, size: Dim) -> Value:
    """Indices as int64. In TensorFlow none counts from the end, so a negative one is an error."""
    return ops.wrap_index(indices, size, from_end=False)


def offsets_of(coordinates: Value, shape: Sequence[Dim]) -> Value:
    """The row-major offset in `shape` of each tuple along the last axis of `coordinates`."""
    outer = coordinates.shape[:-1]
    require_shape(coordinates, (*outer, len(shape)), "indices")
    parts = [
        checked_indices(ops.reshape(ops.narrow(coordinates, -1, axis, 1), outer), size)
        for axis, size in enumerate(shape)
    ]
    offsets = parts[0] if parts else ops.zeros(outer, INT64)
    for part, size in zip(parts[1:], shape[1:], strict=True):
        offsets = offsets * size + part
    return offsets


def coordinates_of(offsets: Value, shape: Sequence[Dim], axis: int = -1) -> Value:
    """The inverse of `offsets_of`, with the tuples along a new `axis`."""
    strides = [dims.maximum(dims.product(shape[i + 1 :]), 1) for i in range(len(shape))]
    pairs = zip(strides, shape, strict=True)
    return ops.stack([offsets // stride % dims.maximum(size, 1) for stride, size in pairs], axis)


def put_rows(x: Value, rows: Value, updates: Value, combine: Combine = "replace") -> Value:
    """`x` with `updates` combined into the `rows` of its first axis, in order."""
    return ops.scatter_nd(x, ops.unsqueeze(rows, [-1]), updates, combine)
