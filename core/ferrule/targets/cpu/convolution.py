"""The rules for convolution and its kin, whose kernels want and leave their channels last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, Dim, Shape, Value, dims
from ferrule.ops.nn.convolution import Conv, OverlapAdd
from ferrule.ops.nn.pooling import Pool
from ferrule.targets.cpu.context import CpuLowering, RightMatrix
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.cpu.fourier_filters import recognized
from ferrule.targets.fusion import Group
from ferrule.targets.rules import windows
from ferrule.targets.rules.concatenation import place_in_concatenation
from ferrule.targets.rules.elementwise import Epilogue
from ferrule.targets.rules.movement import padded
from ferrule.targets.rules.windows import as_windows, is_depthwise
from ferrule.targets.views import View, channels_last
from ferrule.targets.weight_layout import WeightLayout

_T = TypeVar("_T")

_FEW_CHANNELS = 8


def conv(cpu: CpuLowering, op: Conv, group: Group) -> View:
    """A matrix product, unless each channel has one filter of its own."""
    assert group.leader is not None
    x, weights = group.leader.inputs
    (op, order, window), (filters, depth) = in_long_lines(op, x, weights), weights.shape[:2]
    image, strides, before = cpu.view(x).transpose(order), op.strides, op.before
    if (spectra := _by_transform(cpu, op, group, image, order)) is not None:
        return spectra
    skips_padding = any(w != 0 for w in op.before + op.after) and cpu.is_finite(weights)
    if is_depthwise(op, weights.shape):
        by_taps = WeightLayout((filters, dims.product(window)), (1, 0))
        kernel, matrix = "depthwise", RightMatrix([cpu.dense_weight(weights, by_taps)], {})
    else:
        kernel, matrix = "conv", cpu.right_matrix(group.leader, as_filters(weights, op.groups))
        is_shallow = dims.less(depth, _FEW_CHANNELS) == 1
        if is_shallow and op.groups == op.dilations[-1] == 1 and window[-1] != 1:
            image = _with_taps_as_channels(
                cpu, op, image, window[-1], group.last.output.shape[order[-2]]
            )
            window, strides, before = (*window[:-1], 1), (*strides[:-1], 1), (*before[:-1], 0)
        elif weights.is_constant:
            matrix.attributes["window"] = window
    image = cpu.dense_rows(image)
    return CpuEpilogue(cpu, group, order, spaces_rows=True).call(
        kernel,
        [image, *matrix.operands],
        [*window, *before],
        strides=strides,
        dilations=op.dilations,
        skips_padding=skips_padding,
        **matrix.attributes,
    )


def _by_transform(
    cpu: CpuLowering, op: Conv, group: Group, image: View, order: Sequence[int]
) -> View | None:
    """For filters of one channel and one axis that are those of a Fourier transform."""
    assert group.leader is not None
    x, weights = group.leader.inputs
    is_signal = {x.shape[1], *image.shape[1:-2]} == {1} and op.dilations[-1] == 1
    if not (cpu.fuse and is_signal and set(op.before[:-1] + op.after[:-1]) <= {0}):
        return None
    weights = cpu.precision.weights.stored(weights)
    dtypes = {image.dtype, weights.dtype, cpu.precision.result_type(group)}
    if not weights.is_constant or dtypes != {FLOAT32}:
        return None
    flat = WeightLayout.reshaping((weights.shape[0], dims.product(weights.shape[1:])))
    if (found := recognized(flat.of(np.asarray(weights.constant)))) is None:
        return None
    epilogue = Epilogue(cpu, group, order)
    others, program = epilogue.rest()
    operands = [
        _as_lines(cpu, op, image),
        cpu.dense_weight(weights, flat),
        cpu.view(Value.literal(found.window, FLOAT32)),
        *others,
    ]
    attributes = {"stride": op.strides[-1], "sine_scale": found.sine_scale, **found.waves._asdict()}
    cpu.call("fourier_filters", [epilogue.result], operands, (), **attributes, **program)
    return epilogue.result.untranspose(order)


def pool(cpu: CpuLowering, op: Pool, group: Group) -> View:
    """Like a convolution, it can write straight into a concatenation."""
    value = group.last.output
    place = place_in_concatenation(cpu, value, channels_last(value.rank))
    suits = place is not None and place.dtype == cpu.stored_type(value)
    return windows.pool(cpu, op, group, place if suits else None)


def overlap_add(cpu: CpuLowering, op: OverlapAdd, group: Group) -> View:
    """With its epilogue, which it runs on each stretch while that is in the cache."""
    assert group.leader is not None
    order = channels_last(group.leader.output.rank)
    source = cpu.dense_rows(as_windows(op, cpu.view(group.leader.inputs[0])))
    epilogue = Epilogue(cpu, group, order)
    operands, program = epilogue.rest()
    steps = {"strides": op.strides, "dilations": op.dilations}
    cpu.call(op.name, [epilogue.result], [source, *operands], op.before, **steps, **program)
    return epilogue.result.untranspose(order)


def in_long_lines(op: Conv, x: Value, weights: Value) -> tuple[Conv, list[int], Shape]:
    """The op, the image's order and the window, with the axes that do not count moved first.

    Kernels go along the last axis, which in a signal that is stored as an image may be one pixel.
    """
    axes = zip(x.shape[2:], weights.shape[2:], op.before, op.after, strict=True)
    counts = [sizes != (1, 1, 0, 0) for sizes in axes]
    order = sorted(range(x.rank - 2), key=counts.__getitem__)

    def moved(items: Sequence[_T]) -> tuple[_T, ...]:
        return tuple(items[axis] for axis in order)

    op = Conv(moved(op.strides), moved(op.dilations), moved(op.before), moved(op.after), op.groups)
    return op, [0, *moved(range(2, x.rank)), 1], moved(weights.shape[2:])


def as_filters(weights: Value, groups: int) -> WeightLayout:
    """`[groups, taps, depth, filters]`."""
    filters, depth, *window = weights.shape
    return WeightLayout((groups, filters // groups, depth, dims.product(window)), (0, 3, 2, 1))


def _with_taps_as_channels(
    cpu: CpuLowering, op: Conv, image: View, width: Dim, places: Dim
) -> View:
    """An image in which each pixel's channels run on through the taps along the last axis.

    A first layer's three channels make too short a sum for each tap. Once the padding is written
    out, a window's taps are neighbours in memory, so overlapping strides make one long sum of them.
    """
    image, channels = _as_lines(cpu, op, image), image.shape[-1]
    return image.restride(
        (*image.shape[:-2], places, width * channels),
        (*image.strides[:-2], op.strides[-1] * channels, 1),
    )


def _as_lines(cpu: CpuLowering, op: Conv, image: View) -> View:
    """The image with each line along its last axis dense, and that axis's padding written out."""
    untouched = (0,) * (image.rank - 2)
    if (op.before[-1], op.after[-1]) != (0, 0):
        zero = cpu.view(ops.constant(0, image.dtype))
        image = padded(
            cpu,
            image,
            (*untouched, op.before[-1], 0),
            (*untouched, op.after[-1], 0),
            zero,
            range(image.rank),
            image.dtype,
        )
    is_dense = image.restride(image.shape[-2:], image.strides[-2:]).is_dense
    return image if is_dense else cpu.dense(image)
