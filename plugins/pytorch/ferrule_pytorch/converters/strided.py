"""Operators that address a tensor's storage. They may reach only the operand's own elements."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Value, dims, require
from ferrule_pytorch.interop.strides import Placement
from ferrule_pytorch.semantics.addressing import put_slices, untransposed

converters = ConverterMap()


def _known(placement: Placement | None) -> Placement:
    if placement is None:
        raise UnsupportedError(
            "its operand has gaps or overlaps in memory; make it .contiguous() first"
        )
    return placement


def _offsets(
    x: Value, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None, placement: Placement
) -> Value:
    """Where each element of a strided view is among those of `x`, in their order in memory."""
    first = 0 if offset is None else offset - placement.offset
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    inside = dims.all_of(dims.less_equal(0, first), dims.less(last, x.size))
    inside = dims.any_of(inside, *(dims.equal(size, 0) for size in shape))
    if inside == 0:
        raise UnsupportedError("it reaches elements of the storage that are outside its operand")
    require(inside, "a strided view of shape {} reaches outside {}", tuple(shape), x.shape)
    steps = (ops.positions(shape, axis) * stride for axis, stride in enumerate(strides))
    return sum(steps, ops.from_dims(first))


@converters.add("aten::as_strided", "aten::as_strided_copy", "prims::as_strided")
def as_strided(
    x: Value,
    shape: Sequence[Dim],
    strides: Sequence[Dim],
    offset: Dim | None = None,
    *,
    placement: Placement | None,
) -> Value:
    placement = _known(placement)
    stored = ops.flatten(ops.transpose(x, placement.order))
    return ops.gather(stored, _offsets(x, shape, strides, offset, placement))


@converters.add("aten::as_strided_scatter", "prims::as_strided_scatter")
def as_strided_scatter(
    x: Value,
    part: Value,
    shape: Sequence[Dim],
    strides: Sequence[Dim],
    offset: Dim | None = None,
    *,
    placement: Placement | None,
) -> Value:
    placement = _known(placement)
    stored = ops.transpose(x, placement.order)
    offsets = ops.flatten(_offsets(x, shape, strides, offset, placement))
    written = put_slices(ops.flatten(stored), 0, offsets, ops.flatten(ops.cast(part, x.dtype)))
    return untransposed(ops.reshape(written, stored.shape), placement.order)


@converters.add("aten::sym_stride.int")
def sym_stride(x: Value, dim: int, *, placement: Placement | None) -> Value:
    if x.shape[dim] == 1 or x.size == 0:
        raise UnsupportedError("no element fixes this stride")
    order = _known(placement).order
    inner = order[order.index(ops.normalize_axis(dim, x.rank)) + 1 :]
    return ops.from_dims(dims.product(dims.maximum(x.shape[axis], 1) for axis in inner))


@converters.add("aten::sym_storage_offset")
def sym_storage_offset(_x: Value, *, placement: Placement | None) -> Value:
    return ops.from_dims(_known(placement).offset)
