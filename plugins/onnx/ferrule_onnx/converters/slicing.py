"""Operators that cut, join and pad."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import Dim, Operand, Value, dims

converters = ConverterMap()

_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1
_PAD_MODES: dict[str, Literal["constant", "edge", "reflect", "wrap"]] = {
    "constant": "constant",
    "edge": "edge",
    "reflect": "reflect",
    "wrap": "wrap",
}


@converters.add("Concat", since=4)
def concat(*parts: Value, axis: int) -> Value:
    return ops.concat(parts, axis)


@converters.add("Split", since=2)
def split_by_attribute(
    x: Value, *, axis: int = 0, split: Sequence[Dim] = (), context: Context
) -> list[Value]:
    count = len(context.node.outputs)
    sizes = split or [x.shape[ops.normalize_axis(axis, x.rank)] // count] * count
    if len(sizes) != count:
        raise ModelError(f"it has {count} outputs for {len(sizes)} parts")
    return ops.split(x, sizes, axis)


@converters.add("Split", since=13)
def split_evenly(
    x: Value, sizes: Value | None = None, *, axis: int = 0, context: Context
) -> list[Value]:
    given = () if sizes is None else ops.to_dims(sizes, signed=False)
    return split_by_attribute(x, axis=axis, split=given, context=context)


@converters.add("Split", since=18)
def split(
    x: Value,
    sizes: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    context: Context,
) -> list[Value]:
    if num_outputs is None:
        return split_evenly(x, sizes, axis=axis, context=context)
    if sizes is not None or num_outputs != len(context.node.outputs):
        raise ModelError("num_outputs must be the number of its outputs, and excludes sizes")
    length = x.shape[ops.normalize_axis(axis, x.rank)]
    full = [dims.ceildiv(length, num_outputs)] * (num_outputs - 1)
    return ops.split(x, [*full, length - sum(full)], axis)


@converters.add("Slice", since=1)
def slice_by_attributes(
    x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Value:
    return _slice(x, starts, ends, range(len(starts)) if axes is None else axes, [1] * len(starts))


@converters.add("Slice", since=10)
def slice_by_operands(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts = ops.to_dims(starts)
    return _slice(
        x,
        firsts,
        ops.to_dims(ends),
        range(len(firsts)) if axes is None else ops.to_dims(axes),
        [1] * len(firsts) if steps is None else ops.to_dims(steps),
    )


def _slice(
    x: Value, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[Dim], steps: Sequence[Dim]
) -> Value:
    bounds = zip(
        x.shape,
        ops.place_on_axes(axes, starts, [0] * x.rank),
        ops.place_on_axes(axes, ends, [_INT64_MAX] * x.rank),
        ops.place_on_axes(axes, steps, [1] * x.rank),
        strict=True,
    )
    for axis, (length, start, end, step) in enumerate(bounds):
        # Going backward from before the first element takes that element, where Python takes none.
        first = dims.select(step, start, dims.maximum(start, -length))
        stop = dims.select(step, _INT64_MAX if end == _INT32_MAX else end, _backward_end(end))
        if (first, stop, step) != (0, _INT64_MAX, 1):
            x = ops.slice_axis(x, axis, first, stop, step)
    return x


def _backward_end(end: Dim) -> Dim:
    """In ONNX Runtime, INT_MAX of either width means "as far as the axis goes" in both directions.

    By the standard it selects nothing going backward, but exporters write it for a flip.
    """
    positive = dims.maximum(end, 0)  # so that no difference overflows
    is_open = dims.any_of(dims.equal(positive, _INT32_MAX), dims.equal(positive, _INT64_MAX))
    return dims.select(is_open, -dims.MAX_SIZE - 1, end)


@converters.add("Pad", since=2)
def pad_by_attributes(
    x: Value, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Value:
    return _pad(x, pads, range(x.rank), mode, value)


@converters.add("Pad", since=11)
def pad(
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    padded = range(x.rank) if axes is None else ops.to_dims(axes)
    return _pad(
        x, ops.to_dims(pads), padded, mode, ops.zeros([], x.dtype) if fill is None else fill
    )


def _pad(x: Value, pads: Sequence[Dim], axes: Sequence[Dim], mode: str, fill: Operand) -> Value:
    if len(pads) != 2 * len(axes):
        raise ModelError(f"{len(axes)} axes take {2 * len(axes)} pads, not {len(pads)}")
    before = ops.place_on_axes(axes, pads[: len(axes)], [0] * x.rank)
    after = ops.place_on_axes(axes, pads[len(axes) :], [0] * x.rank)
    return ops.pad(x, before, after, choose("mode", mode, _PAD_MODES), fill)


@converters.add("CenterCropPad", since=18)
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    chosen = range(x.rank) if axes is None else axes
    target = ops.place_on_axes(chosen, ops.to_dims(shape, signed=False), x.shape)
    growth = [wanted - size for wanted, size in zip(target, x.shape, strict=True)]
    before = [dims.truncdiv(total, 2) for total in growth]
    after = [total - front for total, front in zip(growth, before, strict=True)]
    return ops.pad(x, before, after, fill=ops.zeros([], x.dtype))
