"""Reading and writing by index. An index may count from the end; one out of range is an error."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ferrule.errors import InputError, ModelError
from ferrule.frozen import frozen
from ferrule.ir import (
    BOOL,
    INT64,
    Array,
    Dim,
    Halves,
    Kind,
    Op,
    TensorType,
    Value,
    dims,
    register,
    require,
    widened,
)
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import (
    ANY_KIND,
    apply,
    common_dtype,
    normalize_axis,
    same_shape,
    with_axis,
)
from ferrule.ops.basic.elementwise import minimum
from ferrule.ops.basic.literals import to_dim
from ferrule.ops.basic.movement import broadcast_to, concrete, index, narrow, reshape
from ferrule.ops.tensor.creation import full, iota, positions
from ferrule.ops.tensor.reduction import cumulative, reduce

Combine = Literal["replace", "add", "multiply", "minimum", "maximum"]


def _wrapped(indices: Array, size: int, from_end: bool = True) -> Array:
    outside = (indices < -size * from_end) | (indices >= size)
    if outside.any():
        raise InputError(
            f"index {indices[outside].flat[0]} is out of range for an axis of size {size}"
        )
    return np.where(indices < 0, indices + size, indices)


@register
@frozen
class WrapIndex(Op):
    """Check int64 indices against `size`, and count the negative ones from the front."""

    name = "wrap_index"
    size: Dim
    from_end: bool = True  # whether an index may be negative at all

    def infer(self, indices: TensorType) -> TensorType:
        _require_indices(indices)
        require(dims.less_equal(0, self.size), "{} cannot be the size of an axis", self.size)
        return indices

    def reference(self, indices: Array) -> Array:
        return _wrapped(indices, concrete([self.size])[0], self.from_end)


@register
@frozen
class Gather(Op):
    """Take slices of `x` along `axis`, which the shape of the int64 `indices` replaces."""

    name = "gather"
    halves = Halves.MOVED
    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _require_indices(indices)
        return TensorType(
            common_dtype(self, ANY_KIND, x), with_axis(x.shape, self.axis, *indices.shape)
        )

    def reference(self, x: Array, indices: Array) -> Array:
        shape = concrete(with_axis(x.shape, self.axis, *indices.shape))
        if 0 in shape:  # no index is used, so none is checked
            return np.empty(shape, x.dtype)
        chosen = _wrapped(indices, x.shape[self.axis])
        return np.asarray(x[index(*[slice(None)] * self.axis, chosen, ...)])

    def symbolic(self, x: Array, indices: Array) -> Array | None:
        size = x.shape[self.axis]
        known = all(isinstance(at, int) and -size <= at < size for at in indices.flat)
        return self.reference(x, indices.astype(INT64)) if known else None


@register
@frozen
class Scatter(Op):
    """A copy of `x` with `updates[i]` combined into row `indices[i]`, for each `i` in order."""

    name = "scatter"
    combine: Combine = "replace"

    @property
    def halves(self) -> Halves:
        return Halves.MOVED if self.combine == "replace" else Halves.COMPUTED

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _require_indices(indices)
        common_dtype(
            self, ANY_KIND if self.combine == "replace" else Kind.REAL | Kind.BOOL, x, updates
        )
        fits = (
            same_shape(updates.shape, indices.shape + x.shape[1:])
            if x.rank and indices.rank == 1
            else 0
        )
        require(
            fits, "updates {} do not fit indices {} into {}", updates.shape, indices.shape, x.shape
        )
        return x

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        if not x.size:  # as in `Gather`
            return x.copy()
        rows = _wrapped(indices, len(x))
        if self.combine == "replace":
            result = x.copy()
            result[rows] = updates
            return result
        result = x.astype(widened(x.dtype))
        getattr(np, self.combine).at(result, rows, updates.astype(result.dtype))
        return result.astype(x.dtype)


def _require_indices(indices: TensorType) -> None:
    if not isinstance(indices, TensorType) or indices.dtype != INT64:
        raise ModelError(f"indices must be int64, not {indices}")


def _as_indices(indices: Value) -> Value:
    if indices.dtype.kind not in "iu":
        raise ModelError(f"indices must be integers, not {indices.type}")
    if indices.dtype == np.uint64:  # a huge one must stay out of range, not turn negative
        indices = minimum(indices, 2**63 - 1)
    return cast(indices, INT64)


def wrap_index(indices: Value, size: Dim, *, from_end: bool = True) -> Value:
    """`indices` as int64 in `[0, size)`, or an `InputError`. A negative one counts `from_end`."""
    return apply(WrapIndex(size, from_end), _as_indices(indices))


def gather(x: Value, indices: Value, axis: int = 0) -> Value:
    """`np.take(x, indices, axis)`."""
    return apply(Gather(normalize_axis(axis, x.rank)), x, _as_indices(indices))


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    """`np.take_along_axis`, where `indices` may be shorter than `x` on the other axes."""
    return gather(reshape(x, [x.size]), _element_offsets(x, indices, axis))


def gather_nd(x: Value, indices: Value, batch_dims: int = 0) -> Value:
    """The slices of `x` whose coordinates, after `batch_dims` shared axes, end `indices`."""
    rows, offsets = _rows_and_offsets(x, indices, batch_dims)
    return gather(rows, offsets)


def scatter_elements(
    x: Value, indices: Value, updates: Value, axis: int, combine: Combine = "replace"
) -> Value:
    """The inverse of `gather_elements`: `x` with `updates` combined into it."""
    fits = same_shape(updates.shape, indices.shape)
    require(fits, "updates {} do not fit indices {}", updates.shape, indices.shape)
    offsets = reshape(_element_offsets(x, indices, axis), [indices.size])
    return reshape(
        apply(Scatter(combine), reshape(x, [x.size]), offsets, reshape(updates, offsets.shape)),
        x.shape,
    )


def scatter_nd(x: Value, indices: Value, updates: Value, combine: Combine = "replace") -> Value:
    """The inverse of `gather_nd`: `x` with `updates` combined into it."""
    rows, offsets = _rows_and_offsets(x, indices, 0)
    fits = same_shape(updates.shape, offsets.shape + rows.shape[1:])
    require(fits, "updates {} do not fit indices {} into {}", updates.shape, indices.shape, x.shape)
    updates = reshape(updates, [offsets.size, *rows.shape[1:]])
    return reshape(
        apply(Scatter(combine), rows, reshape(offsets, [offsets.size]), updates), x.shape
    )


def flat_nonzero(x: Value) -> Value:
    """The row-major offsets of the elements that are not zero. Their count is a new symbol."""
    ones = cast(reshape(cast(x, BOOL), [x.size]), INT64)
    # Each zero goes where the next that is not will overwrite it, or else past the last.
    places = cumulative("sum", ones, 0) - ones
    packed = apply(Scatter(), full([x.size], 0, INT64), places, iota(x.size))
    return narrow(packed, 0, 0, to_dim(reduce("sum", ones), signed=False))


def _element_offsets(x: Value, indices: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.rank)
    others = zip(with_axis(indices.shape, axis), with_axis(x.shape, axis), strict=False)
    fits = (
        dims.all_of(*(dims.less_equal(*pair) for pair in others)) if indices.rank == x.rank else 0
    )
    require(fits, "indices of shape {} do not fit into {}", indices.shape, x.shape)
    coordinates = [positions(indices.shape, i) for i in range(x.rank)]
    coordinates[axis] = wrap_index(indices, x.shape[axis])
    return _offsets(coordinates, x)


def _rows_and_offsets(x: Value, indices: Value, batch_dims: int) -> tuple[Value, Value]:
    """`x` with its indexed axes merged, and the row that each coordinate tuple names."""
    depth = indices.shape[-1] if 0 <= batch_dims < indices.rank else None
    if not isinstance(depth, int) or batch_dims + depth > x.rank:
        raise ModelError(
            f"{indices.type} does not end in a fixed number of coordinates of {x.type}"
        )
    outer = indices.shape[:-1]
    shared = same_shape(outer[:batch_dims], x.shape[:batch_dims])
    require(shared, "indices {} and data {} differ in their batch axes", indices.shape, x.shape)
    coordinates = [positions(outer, axis) for axis in range(batch_dims)]
    for i in range(depth):
        coordinates.append(
            wrap_index(reshape(narrow(indices, -1, i, 1), outer), x.shape[batch_dims + i])
        )
    rows = reshape(x, [dims.product(x.shape[: len(coordinates)]), *x.shape[len(coordinates) :]])
    return rows, broadcast_to(_offsets(coordinates, x), outer) if coordinates else full(
        outer, 0, INT64
    )


def _offsets(coordinates: list[Value], x: Value) -> Value:
    offsets = coordinates[0]
    for coordinate, size in zip(coordinates[1:], x.shape[1:], strict=False):
        offsets = offsets * size + coordinate
    return offsets
