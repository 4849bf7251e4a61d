"""Shapes, views, joins and indexing."""

import math

import numpy as np
from onnx import numpy_helper

from fuzz_onnx.sketch import REALS, SIGNED
from fuzz_onnx.steps.table import step


def _with_axis(shape, axis, size):
    return [size if place == axis % len(shape) else each for place, each in enumerate(shape)]


@step(3)
def reshape(draw):
    x = draw.value(rank=1)
    start = draw.between(0, x.rank - 1)
    stop = draw.between(start + 1, x.rank)
    size = math.prod(x.shape[start:stop])
    factor = draw.pick(*(n for n in (1, 2, 3, 4) if size % n == 0))
    middle = draw.pick([size], [-1], [factor, -1], [-1, factor], [size // factor, factor])
    front = [draw.pick(0, each) for each in x.shape[:start]]
    return draw.node("Reshape", x, shape=[*front, *middle, *x.shape[stop:]])


def size_of(draw, x, axis):
    """As a vector of one, in the ways in which exporters get it."""
    shape, axis = draw.node("Shape", x), axis % x.rank
    if draw.opset >= 15 and draw.chance(0.3):
        return draw.node("Shape", x, start=draw.signed(axis, x.rank), end=axis + 1)
    if draw.opset >= 10 and draw.chance(0.5):
        return draw.node("Slice", shape, draw.constant([axis]), draw.constant([axis + 1]))
    size = draw.node("Gather", shape, draw.constant(draw.signed(axis, x.rank)))
    return draw.node("Unsqueeze", size, axes=[0])


@step(3)
def computed_shape(draw):
    x = draw.value(REALS, 2)
    sizes = draw.shuffled(size_of(draw, x, axis) for axis in range(x.rank))
    if draw.chance(0.5):
        sizes[:2] = [draw.pick(draw.node("Mul", *sizes[:2]), draw.constant([-1]))]
        return draw.node("Reshape", x, draw.node("Concat", *sizes, axis=0))
    shape = draw.node("Concat", *sizes, axis=0)
    match draw.pick("fill", "range", "half", "size"):
        case "fill":
            fill = numpy_helper.from_array(np.array([3], x.dtype))
            return draw.node("ConstantOfShape", shape, value=draw.maybe(fill))
        case "range":
            start, stride = (draw.literal(draw.pick(*each)) for each in ((0, 1, 12), (1, 2, -3)))
            return draw.node("Range", start, draw.node("Squeeze", sizes[0], axes=[0]), stride)
        case "half":
            half = draw.node(draw.pick("Div", "Sub", "Mod"), sizes[0], draw.constant([2]))
            ends = draw.shuffled([half, sizes[1]])
            return draw.node("Slice", x, *ends, draw.constant([draw.axis(x)]))
    return draw.node("Size", x)


@step(4)
def view(draw):
    x = draw.value(rank=1, empty=True)
    ones = [draw.signed(axis, x.rank) for axis, size in enumerate(x.shape) if size == 1]
    match draw.pick("Transpose", "Transpose", "Flatten", "Unsqueeze", *["Squeeze"] * bool(ones)):
        case "Transpose":
            return draw.node("Transpose", x, perm=draw.maybe(draw.shuffled(range(x.rank))))
        case "Flatten":
            return draw.node("Flatten", x, axis=draw.maybe(draw.axis(x), x.rank))
        case "Squeeze":
            return draw.node("Squeeze", x, axes=draw.some(ones))
    count = draw.pick(1, 1, 2)
    places = draw.shuffled(range(x.rank + count))[:count]
    return draw.node("Unsqueeze", x, axes=[draw.signed(each, x.rank + count) for each in places])


@step(1.5)
def repeat(draw):
    x = draw.value(rank=1, empty=True)
    if draw.chance(0.4):
        return draw.node("Tile", x, repeats=[draw.pick(1, 1, 2, 3) for _ in x.shape])
    shape = [draw.pick(1, 3 if size == 1 else size) for size in x.shape]
    return draw.node("Expand", x, shape=draw.pick(shape, [2, *shape], shape[-1:]))


@step(4)
def sliced(draw):
    x = draw.value(rank=1, empty=True)
    axes = draw.axes(x)

    strides = draw.maybe([draw.pick(1, 1, 2, 3, -1, -2) for _ in axes])
    # Going backwards, ONNX Runtime takes the greatest integer for the axis's start.
    greatest = 2**63 - 1 if min(strides or [1]) > 0 else 2**62

    def ends():
        sizes = (x.shape[axis] for axis in axes)
        return [draw.pick(*range(-n - 2, n + 3), greatest, -(2**63), 0) for n in sizes]

    return draw.node("Slice", x, starts=ends(), ends=ends(), axes=axes, steps=strides)


@step(2)
def concat(draw):
    x = draw.value(rank=1, empty=True)
    axis = draw.axis(x)
    sizes = [draw.pick(x.shape[axis], 0, 1, 3) for _ in range(draw.pick(0, 1, 1, 2))]
    parts = [draw.operand(x.dtype, _with_axis(x.shape, axis, size)) for size in sizes]
    return draw.node("Concat", *draw.shuffled([x, *parts]), axis=axis)


@step(1.5)
def split(draw):
    x, count = draw.value(rank=1), draw.pick(2, 2, 3)
    axis = draw.axis(x)
    if draw.chance(0.4):
        return draw.node("Split", x, axis=axis, num_outputs=count, outputs=count)
    cuts = sorted(draw.between(0, x.shape[axis]) for _ in range(count - 1))
    return draw.node("Split", x, axis=axis, split=np.diff([0, *cuts, x.shape[axis]]), outputs=count)


@step(2.5)
def pad(draw):
    x = draw.value(REALS, 1)
    mode = draw.maybe("constant", "edge", "reflect", *["wrap"] * (draw.opset >= 19))
    axes = draw.maybe(draw.axes(x)) if draw.opset >= 18 else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)] * 2
    if mode in (None, "constant"):
        widths = [draw.pick(0, 0, 1, 2, -(size > 2)) for size in sizes]
    else:
        widths = [draw.between(0, min(size - (mode == "reflect"), 2)) for size in sizes]
    fill = draw.maybe(x.dtype.type(2))
    return draw.node("Pad", x, pads=widths, mode=mode, value=fill, constant_value=fill, axes=axes)


@step(2.5)
def gather(draw):
    x = draw.value(rank=1)
    axis = draw.axis(x)
    if draw.chance(0.35):
        shape = _with_axis([draw.between(1, size) for size in x.shape], axis, draw.between(1, 4))
        return draw.node("GatherElements", x, draw.indices(shape, x.shape[axis]), axis=axis)
    shape = [draw.between(1, 3) for _ in range(draw.pick(0, 1, 1, 2))]
    return draw.node("Gather", x, draw.indices(shape, x.shape[axis]), axis=axis)


@step(1)
def gather_nd(draw):
    x = draw.value(rank=1)
    batch = draw.between(0, x.rank - 1) if draw.opset >= 12 else 0
    sizes = np.array(x.shape[batch : draw.between(batch + 1, x.rank)])
    shape = [*x.shape[:batch], *[3] * draw.pick(0, 1), len(sizes)]
    return draw.node("GatherND", x, draw.indices(shape, sizes), batch_dims=batch)


@step(1.5)
def scatter(draw):
    """No place is written twice, as the order of writes is not specified."""
    x = draw.value(SIGNED, 1)
    reduction = draw.maybe("add", "mul", *["max", "min"] * (draw.opset >= 18))
    op_type = draw.pick("ScatterND", "ScatterElements" if draw.opset > 10 else "Scatter")
    axis = 0 if op_type == "ScatterND" else draw.axis(x)
    size = x.shape[axis]
    places = [draw.signed(each, size) for each in draw.shuffled(draw.some(range(size)))]
    shape = _with_axis(x.shape, axis, len(places))
    if op_type == "ScatterND":
        indices = np.reshape(places, [-1, 1])
    else:
        indices = np.broadcast_to(np.reshape(places, _with_axis([1] * x.rank, axis, -1)), shape)
    operands = draw.literal(indices.copy()), draw.operand(x.dtype, shape)
    return draw.node(op_type, x, *operands, axis=axis, reduction=reduction)


@step(1)
def matrix(draw):
    x = draw.value(SIGNED, 2)
    if x.rank == 2 and draw.chance(0.4):
        return draw.node("EyeLike", x, k=draw.maybe(-1, 1, 2))
    return draw.node("Trilu", x, k=draw.maybe(-7, -1, 0, 1, 2), upper=draw.maybe(0, 1))


@step(0.6)
def one_hot(draw):
    depth = draw.between(1, 5)
    indices = draw.indices([draw.between(1, 3) for _ in range(draw.pick(1, 2))], depth)
    values = draw.operand(np.dtype("float32"), [2])
    return draw.node("OneHot", indices, draw.literal(depth), values, axis=draw.axis(indices, 1))


@step(1)
def selected_by_data(draw):
    x = draw.value(rank=1)
    axis = draw.axis(x)
    match draw.pick("Compress", "NonZero", "Unique"):
        case "Compress":
            condition = draw.input("bool", [draw.between(1, x.shape[axis])])
            return draw.node("Compress", x, condition, axis=draw.maybe(axis))
        case "NonZero":
            return draw.node("NonZero", draw.input(draw.pick("bool", "int64"), x.shape))
    keys = draw.input("int64", x.shape[-2:])
    options = {"sorted": draw.maybe(0, 1), "axis": draw.maybe(draw.axis(keys))}
    return draw.node("Unique", keys, **options, outputs=draw.pick(1, 4))


@step(0.8)
def blocks(draw):
    x = draw.image(2)
    op_type = "SpaceToDepth" if x.shape[1] % 4 else "DepthToSpace"
    return draw.node(op_type, x, blocksize=2, mode=draw.maybe("DCR", "CRD"))


@step(0.4)
def reverse_sequence(draw):
    x, (batch, time) = draw.value(rank=2), draw.shuffled([0, 1])
    lengths = draw.literal(draw.generator.integers(1, x.shape[time] + 1, x.shape[batch]))
    return draw.node("ReverseSequence", x, lengths, batch_axis=batch, time_axis=time)
