"""Convolutions, pools and matrix products, in the blocks that networks build from them."""

import operator

from ferrule import ops
from ferrule.errors import UnsupportedError
from ferrule.ir import Kind, dims, kind
from fuzz.steps.single import activated
from fuzz.steps.table import step


def _channels(draw):
    return draw.size(1, 2, 3, 4, 6, 8, 8, 9, 12, 16, 16, 17, 24, 32, 33, most=300)


def image(draw, dtype=None):
    """`[batch, channels, ...]`, which may have come with its channels last."""

    def accepts(x):
        is_small = 0 < draw.estimate(x.size) <= 6000 and 3 <= x.rank <= 5
        has_channels = is_small and isinstance(x.shape[1], int) and x.shape[1] <= 64
        return has_channels and kind(x.dtype) is Kind.FLOAT and dtype in (None, x.dtype)

    if (found := draw.earlier(accepts)) is not None:
        return found
    rank, channels = draw.pick(1, 2, 2, 2, 2, 2, 3), _channels(draw)
    longest = {1: 60, 2: 13, 3: 5}[rank] * (draw.pick(1, 2, 3) if draw.is_large else 1)
    sizes = [draw.free(draw.between(2, longest)) for _ in range(rank)]
    batch, dtype = draw.free(draw.pick(1, 1, 2)), dtype or draw.real_dtype()
    if draw.chance(0.3):
        return ops.move_axis(draw.input(dtype, [batch, *sizes, channels]), -1, 1)
    return draw.input(dtype, [batch, channels, *sizes])


def window(draw, x, *, same=False):
    """A kernel, and the strides, dilations and padding with which it fits `x`."""
    widths = (1, 3, 3, 3, 5, 7) if same else (1, 2, 3, 3, 3, 4, 5)
    width, stride = draw.pick(*widths[: 4 if x.rank == 5 else None]), draw.pick(1, 1, 2)
    kernel, strides, dilations, before, after = [], [], [], [], []
    for size in x.shape[2:]:
        kernel.append(width if draw.chance(0.8) else draw.pick(1, 3))
        strides.append(1 if same else draw.usually(stride, 1, 3))
        dilations.append(draw.usually(1, 2, 2, 3))
        reach = (kernel[-1] - 1) * dilations[-1]
        front, back = reach // 2, reach - reach // 2
        if not same and draw.chance(0.4):
            front, back = draw.pick(0, 0, 1, reach), draw.pick(0, 0, 1, 2)
        before.append(front)
        after.append(max(back, reach + 1 - front - draw.estimate(size)))
    return kernel, {"strides": strides, "dilations": dilations, "padding": (before, after)}


def conv_shape(draw, x, form=None, filters=None, *, same=False):
    """The shape of the weights, and the other arguments, for a convolution of `x`."""
    channels = x.shape[1]
    form = form or draw.pick("dense", "dense", "pointwise", "depthwise", "grouped", "narrow")
    kernel, options = window(draw, x, same=same)
    groups, filters = 1, filters or _channels(draw)
    if form == "pointwise":
        kernel, options = [1] * len(kernel), {"strides": options["strides"]}
    elif form == "depthwise":
        groups, filters = channels, channels * (1 if same else draw.usually(1, 2))
    elif form == "grouped":
        groups = draw.pick(*(n for n in (1, 2, 3, 4, 8, 16, 32) if channels % n == 0))
        filters = groups * draw.size(1, 2, 3, 4, 8, 9, channels // groups, most=60)
    elif form == "narrow":  # a few channels and as many filters in each group
        widths = [n for n in (2, 4, 8) if channels % n == 0]
        groups, filters = channels // draw.pick(*widths or [channels]), channels
    if not isinstance(groups, int):
        raise UnsupportedError("the number of groups must be fixed")
    return [filters, channels // groups, *kernel], options | {"groups": groups}


def convolved(draw, x, form=None, filters=None, *, same=False):
    shape, options = conv_shape(draw, x, form, filters, same=same)
    depth = dims.product(shape[1:])
    bias = draw.constant(x.dtype, shape[:1]) if draw.chance(0.6) else None
    return ops.conv(x, draw.weights(x.dtype, shape, depth), bias, **options)


def epilogue(draw, x, axis):
    """What follows a layer whose channels are on `axis`, in any order."""
    for _ in range(draw.pick(0, 1, 1, 2, 2, 3, 4)):
        channels = draw.usually(axis, draw.axis(x))
        match draw.pick("scale", "shift", "shift", "residual", "activation", "activation", "any"):
            case "scale" if kind(x.dtype) is Kind.FLOAT and draw.chance(0.3):
                x = x / draw.along(x, channels)
            case "scale":
                x = x * draw.usually(draw.along(x, channels), draw.partner(x))
            case "shift":
                operands = draw.shuffled([x, draw.along(x, channels)])
                x = draw.pick(operator.add, operator.add, operator.sub)(*operands)
            case "residual":
                x = x + draw.operand(x.dtype, x.shape)
            case "activation":
                x = activated(draw, x)
            case _:
                x = draw.pick(ops.maximum, ops.minimum, operator.mul)(x, draw.partner(x))
    return x


def layer(draw, x, form=None, filters=None, *, same=False):
    """A convolution and its epilogue, which at times are as a channels-last framework has them."""
    y = convolved(draw, x, form, filters, same=same)
    if draw.chance(0.2):
        return ops.move_axis(epilogue(draw, ops.move_axis(y, 1, -1), -1), -1, 1)
    return epilogue(draw, y, 1)


@step(7)
def convolution(draw):
    return layer(draw, image(draw))


@step(2)
def winograd_sized(draw):
    sizes = [draw.free(draw.size(*range(8, 19), most=45)) for _ in range(2)]
    shape = [draw.free(draw.pick(1, 1, 2)), draw.size(8, 9, 16, 20, 32, most=150), *sizes]
    x = draw.input("float32", shape if draw.chance(0.8) else [*shape[:2], draw.free(90)])
    draw.values.append(x)
    filters = draw.size(shape[1], 16, 24, 33, 48, most=150)
    return layer(draw, x, "dense", filters, same=draw.chance(0.8))


@step(0.8)
def tile_sized(draw):
    """Enough work for several blocks and passes, and now and then for float32 on AMX."""
    if draw.chance(0.1):
        draw.max_elements = 400_000
        x = draw.input("float32", [draw.free(draw.between(123, 128)), draw.between(750, 768)])
        return epilogue(draw, projected(draw, x, draw.between(497, 512)), -1)
    draw.max_elements, columns = 200_000, draw.between(48, 210)
    if draw.chance(0.5):
        shape = [draw.free(draw.between(32, 150)), draw.pick(64, 96, draw.between(48, 900))]
        x = draw.input("float32", [*[2][: draw.pick(0, 0, 1)], *shape])
        return epilogue(draw, projected(draw, x, columns), -1)
    sizes = [draw.free(draw.between(7, 16)) for _ in range(2)]
    x = draw.input("float32", [draw.free(draw.pick(1, 2)), draw.between(24, 100), *sizes])
    return layer(draw, x, draw.pick("dense", "pointwise"), columns)


def padded(draw, x):
    def widths():
        return [0, draw.usually(0, 1), *(draw.pick(0, 1, 1, 2) for _ in x.shape[2:])]

    fill = draw.usually(0, 1)
    if draw.chance(0.7):
        return ops.pad(x, widths(), widths(), fill=fill)
    before, after = ([first, *rest, second] for first, second, *rest in (widths(), widths()))
    return ops.move_axis(ops.pad(ops.move_axis(x, 1, -1), before, after, fill=fill), -1, 1)


@step(1.5)
def padded_convolution(draw):
    return layer(draw, padded(draw, image(draw)))


@step(2)
def bottleneck(draw):
    """Pointwise, depthwise and pointwise again, or a part of that, around a residual."""
    x = y = image(draw)
    if draw.chance(0.7):
        y = layer(draw, y, "pointwise", same=True)
    y = layer(draw, y, draw.pick("depthwise", "depthwise", "dense"), same=draw.chance(0.7))
    if draw.chance(0.3):
        y = _excited(draw, y)
    y = convolved(draw, y, "pointwise", x.shape[1], same=True)
    return activated(draw, x + y) if x.shape == y.shape else y


@step(0.1)
def wide_bottleneck(draw):
    """Its inner image is too large for a cache, so the layers may run together, depth-first."""
    draw.max_elements, elements = 300_000, draw.between(160_000, 200_000)
    batch, wide = draw.pick(1, 1, 2, 3), draw.pick(24, 33, 48, 67, 96, 130)
    line = draw.pick(*[[draw.between(5, 110)]] * 4, [draw.between(2, 7), draw.between(3, 15)])
    sizes = [elements // (batch * wide * dims.product(line)) + 1, *line]
    channels = draw.pick(3, 4, 8, 12)
    x = y = draw.input("float32", [draw.free(batch), channels, *map(draw.free, sizes)])
    y = layer(draw, y, draw.pick("pointwise", "pointwise", "dense"), wide, same=True)
    if draw.chance(0.75):
        y = layer(draw, y, "depthwise", same=draw.chance(0.4))
    else:
        y = y * ops.sigmoid(ops.mean(y, range(2, y.rank), keepdims=True))
    if draw.chance(0.2):
        return y
    y = padded(draw, y) if draw.chance(0.15) else y
    y = layer(draw, y, "pointwise", draw.pick(channels, 5, 17), same=draw.chance(0.7))
    return x + y if x.shape == y.shape else y


def _excited(draw, x):
    gate = ops.mean(x, range(2, x.rank), keepdims=True)
    if draw.chance(0.5):
        gate = activated(draw, convolved(draw, gate, "pointwise", same=True))
    gate = convolved(draw, gate, "pointwise", x.shape[1], same=True)
    return x * (activated(draw, gate) if kind(x.dtype) is not Kind.FLOAT else ops.sigmoid(gate))


@step(1)
def squeeze_and_excite(draw):
    y = _excited(draw, image(draw))
    return layer(draw, y, "pointwise") if draw.chance(0.6) else y


@step(2.5)
def branches_joined(draw):
    """Concatenations after convolutions, as in Inception, DenseNet and YOLO."""
    x = image(draw)
    parts = [layer(draw, x, same=True) for _ in range(draw.pick(1, 2, 2, 3))]
    draw.values += [part for part in parts if draw.chance(0.15)]
    if draw.chance(0.3):
        half = (parts[0].shape[1] + 1) // 2
        parts[:1] = ops.split(parts[0], [half, parts[0].shape[1] - half], 1)
    if draw.chance(0.3):
        parts.append(ops.pool("max", parts[-1], [3] * (x.rank - 2), padding="same_upper"))
    parts += draw.pick([], [x], [x], [parts[0]])
    if draw.chance(0.2):
        cheap = layer(draw, parts[0], "depthwise", same=True)
        return ops.concat([parts[0], cheap], draw.pick(1, draw.axis(x)))
    joined = ops.concat(draw.shuffled(parts), 1)
    if draw.chance(0.2):
        joined = ops.concat([joined, layer(draw, joined, "pointwise", same=True)], 1)
    return layer(draw, epilogue(draw, joined, 1), "pointwise") if draw.chance(0.4) else joined


@step(3)
def pool(draw):
    x = image(draw)
    if draw.chance(0.3):
        x = padded(draw, draw.usually(ops.relu(x), x, ops.maximum(x, 1)))
        kernel = [min(draw.pick(2, 3, 4), draw.estimate(size)) for size in x.shape[2:]]
        return ops.pool(draw.usually("max", "sum"), x, kernel, strides=[2] * len(kernel))
    kernel, options = window(draw, x)
    options["ceil_mode"] = draw.chance(0.3)
    return draw.pick(
        *[lambda: ops.pool("max", x, kernel, **options)] * 3,
        lambda: ops.pool("sum", x, kernel, **options),
        lambda: ops.average_pool(x, kernel, count_padding=draw.chance(0.5), **options),
        lambda: ops.mean(x, range(2, x.rank), keepdims=draw.chance(0.5)),
    )()


@step(1.2)
def transposed_convolution(draw):
    x = image(draw)
    rank, channels = x.rank - 2, x.shape[1]
    groups = draw.pick(1, 1, channels, 2 - channels % 2)
    shape = [channels, draw.pick(1, 2, 3, 8), *(draw.pick(1, 2, 3) for _ in range(rank))]
    y = ops.conv_transpose(
        x,
        draw.weights(x.dtype, shape, channels // groups),
        strides=[draw.pick(1, 2, 2) for _ in range(rank)],
        dilations=[draw.usually(1, 2) for _ in range(rank)],
        crop=([draw.pick(0, 1) for _ in range(rank)], [draw.pick(0, 0, -1) for _ in range(rank)]),
        groups=groups,
    )
    return epilogue(draw, y, 1)


@step(1)
def resized(draw):
    x = image(draw)
    if draw.chance(0.3) and x.rank == 4:
        return ops.depth_to_space(convolved(draw, x, "pointwise", 8), 2)
    how = ops.Resampling(draw.pick("nearest", "nearest", "linear"))
    return ops.resize(x, {axis: 2 * x.shape[axis] for axis in range(2, x.rank)}, how)


def rows(draw):
    """The left operand of a product."""
    if draw.chance(0.2 if draw.is_large else 0.7):
        x = draw.value(Kind.REAL, 2)
        if draw.estimate(x.shape[-1]) <= 300:
            return x
    sizes = [
        *(draw.pick(1, 2, 3) for _ in range(draw.pick(0, 1, 2))),
        draw.size(1, 2, 5, 7, 13, 30, most=320),
    ]
    depth = draw.size(1, 3, 8, 16, 32, 33, 64, 130, most=1700)
    return draw.input(draw.real_dtype(), [*map(draw.free, sizes), depth])


def projected(draw, x, columns):
    depth = x.shape[-1]
    if draw.chance(0.3):
        weights = draw.weights(x.dtype, [columns, depth], draw.estimate(depth))
        return ops.matmul(x, ops.transpose(weights, [1, 0]))
    return ops.matmul(x, draw.weights(x.dtype, [depth, columns], draw.estimate(depth)))


@step(5)
def dense(draw):
    x = rows(draw)
    columns = draw.size(x.shape[-1], 1, 3, 8, 16, 17, 40, 65, most=600)
    if draw.chance(0.7):
        return epilogue(draw, projected(draw, x, columns), -1)
    flat = projected(draw, ops.reshape(x, [dims.product(x.shape[:-1]), x.shape[-1]]), columns)
    flat = flat + draw.along(flat, draw.usually(1, 0)) if draw.chance(0.6) else flat
    shape = [*x.shape[:-1], columns]
    return epilogue(draw, ops.reshape(flat, draw.usually(shape, shape[::-1])), -1)


@step(2.5)
def product(draw):
    """Operands on either side, whose leading axes broadcast."""
    x = rows(draw)
    batch = [size if draw.chance(0.6) else 1 for size in x.shape[:-2]]
    batch, free = (
        batch[draw.between(0, len(batch)) :],
        draw.free(draw.size(1, 2, 5, 9, 17, most=300)),
    )
    if draw.chance(0.4):
        left = draw.weights(x.dtype, [*batch, free, x.shape[-2]], draw.estimate(x.shape[-2]))
        return epilogue(draw, ops.matmul(left, x), -2)
    right = draw.pick(
        ops.move_axis(x, -1, -2), *[draw.operand(x.dtype, [*batch, x.shape[-1], free])] * 3
    )
    if not draw.fits([*x.shape[:-1], right.shape[-1]]):
        return []
    return epilogue(draw, ops.matmul(x, right), -1)
