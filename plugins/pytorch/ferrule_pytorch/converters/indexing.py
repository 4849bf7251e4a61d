"""NumPy's advanced indexing, for reading and for writing. These indices may count from the end."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeAlias

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import BOOL, INT64, Operand, Shape, Value, dims, require
from ferrule_pytorch.semantics.addressing import put_slices, untransposed
from ferrule_pytorch.semantics.promotion import converted

converters = ConverterMap()

Indices: TypeAlias = Sequence[Value | None]


def _is_mask(index: Value) -> bool:
    return index.dtype.name in ("bool", "uint8")


def _require_covers(mask: Value, shape: Shape) -> None:
    fits = dims.all_of(*map(dims.equal, mask.shape, shape))
    require(fits, "a mask of shape {} does not fit the sizes {}", mask.shape, shape[: mask.rank])


class _Selection:
    """The elements that some indices name, as offsets along one axis of a rearranged tensor.

    The indexed axes are merged into that `axis`. It stands where they did if they are adjacent,
    and first otherwise, which is also where the indices' own axes go in the result.
    """

    def __init__(self, x: Value, indices: Indices) -> None:
        axes: list[int] = []
        parts: list[tuple[Value, Shape]] = []
        start = 0
        for index in indices:
            stop = start + (index.rank if index is not None and _is_mask(index) else 1)
            if index is not None:
                axes += range(start, stop)
                if _is_mask(index):
                    _require_covers(index, x.shape[start:])
                offsets = ops.flat_nonzero(index) if _is_mask(index) else index
                parts.append((offsets, x.shape[start:stop]))
            start = stop
        self.axis = axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0
        others = [axis for axis in range(x.rank) if axis not in axes]
        self.order = [*others[: self.axis], *axes, *others[self.axis :]]
        self.transposed = ops.transpose(x, self.order)
        shape, stop = self.transposed.shape, self.axis + len(axes)
        self.before, self.after = shape[: self.axis], shape[stop:]
        merged = dims.product(shape[self.axis : stop])
        self.merged = ops.reshape(self.transposed, [*self.before, merged, *self.after])
        self.offsets = parts[0][0] if len(parts) == 1 else _row_major(parts)


def _row_major(parts: Sequence[tuple[Value, Shape]]) -> Value:
    (first, sizes), *rest = parts
    offsets = ops.wrap_index(first, dims.product(sizes))
    for index, sizes in rest:
        offsets = offsets * dims.product(sizes) + ops.wrap_index(index, dims.product(sizes))
    return offsets


@converters.add("aten::index.Tensor", "aten::_unsafe_index.Tensor")
def index(x: Value, indices: Indices) -> Value:
    if all(item is None for item in indices):
        return x
    selection = _Selection(x, indices)
    return ops.gather(selection.merged, selection.offsets, selection.axis)


@converters.add("aten::index_put", "aten::_unsafe_index_put")
def index_put(x: Value, indices: Indices, values: Value, accumulate: bool) -> Value:
    values = ops.cast(values, x.dtype)
    given = [(axis, item) for axis, item in enumerate(indices) if item is not None]
    if len(given) == 1 and _is_mask(given[0][1]) and values.size == 1 and not accumulate:
        return _fill_masked(x, *given[0], ops.reshape(values, []))
    at = _Selection(x, indices)
    shape = (*at.before, *at.offsets.shape, *at.after)
    values = ops.broadcast_to(ops.squeeze(values, range(values.rank - len(shape))), shape)
    slices = ops.reshape(values, [*at.before, at.offsets.size, *at.after])
    written = put_slices(
        at.merged, at.axis, ops.flatten(at.offsets), slices, "add" if accumulate else "replace"
    )
    return untransposed(ops.reshape(written, at.transposed.shape), at.order)


def _fill_masked(x: Value, axis: int, mask: Value, fill: Value) -> Value:
    """`x[mask] = fill` needs no count of the elements, so no size depends on data."""
    _require_covers(mask, x.shape[axis:])
    mask = ops.reshape(mask, [*mask.shape, *[1] * (x.rank - axis - mask.rank)])
    return ops.where(ops.cast(mask, BOOL), fill, x)


def _clamped(x: Value, indices: Indices) -> Indices:
    return [
        None if item is None else ops.clip(item, -size, size - 1)
        for item, size in zip(indices, x.shape, strict=False)
    ]


@converters.add("aten::_unsafe_masked_index")
def masked_index(x: Value, mask: Value, indices: Indices, fill: Operand) -> Value:
    """An index may be out of range where the mask is not set."""
    if x.size == 0:  # nothing can be read, but the result need not be empty
        pairs = itertools.zip_longest(indices, x.shape)
        shape = [size if item is None else 1 for item, size in pairs]
        x = ops.broadcast_to(converted(fill, x.dtype), shape)
    return ops.where(mask, index(x, _clamped(x, indices)), converted(fill, x.dtype))


@converters.add("aten::_unsafe_masked_index_put_accumulate")
def masked_index_add(x: Value, mask: Value, indices: Indices, values: Value) -> Value:
    if x.size == 0:
        return x
    return index_put(x, _clamped(x, indices), ops.where(mask, values, 0), accumulate=True)


@converters.add("aten::take")
def take(x: Value, indices: Value) -> Value:
    return ops.gather(ops.flatten(x), indices)


@converters.add("aten::put")
def put(x: Value, indices: Value, values: Value, accumulate: bool) -> Value:
    written = index_put(ops.flatten(x), [ops.flatten(indices)], ops.flatten(values), accumulate)
    return ops.reshape(written, x.shape)


@converters.add("aten::masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    shape = ops.broadcast_shapes(x.shape, mask.shape)
    return take(ops.broadcast_to(x, shape), ops.flat_nonzero(ops.broadcast_to(mask, shape)))


@converters.add("aten::masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    """The n-th element that is set takes the n-th of `source`; too few of those are an error."""
    shape = ops.broadcast_shapes(x.shape, mask.shape)
    chosen = ops.flatten(ops.broadcast_to(mask, shape))
    ordinals = ops.cumulative("sum", ops.cast(chosen, INT64), 0)
    taken = ops.gather(ops.pad(ops.flatten(source), [1], [0]), ordinals)
    return ops.where(mask, ops.reshape(taken, shape), x)
