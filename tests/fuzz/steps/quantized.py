"""Quantised tensors, integer products, and weights that stay compressed."""

import operator

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, INT32, as_dtype, dims, finite_range
from ferrule.ops.quantization.packed import pack_codes
from fuzz.steps import layers, movement
from fuzz.steps.single import activated
from fuzz.steps.table import step


def _code_dtype(draw):
    return as_dtype(draw.usually(draw.pick("uint8", "int8"), "int4", "uint4", "int16", "uint16"))


def _given(draw, dtype, shape, elements):
    """A constant or at times an input, whose `elements` come from a generator and a shape."""

    def make(dice, shape, _style=None):
        return np.asarray(elements(dice.generator, shape)).astype(dtype)

    draw.afford(shape)
    if draw.chance(0.1) or not all(isinstance(size, int) for size in shape):
        return draw.input(dtype, shape, make)
    return ops.constant(make(draw, shape))


def _codes(draw, dtype, shape):
    """From the whole range, or only from its ends, where a saturating kernel would show."""
    low, high = finite_range(dtype)
    choices = [low, high] if draw.chance(0.15) else np.arange(max(low, -999), min(high, 999) + 1)
    return _given(draw, dtype, shape, lambda generator, shape: generator.choice(choices, shape))


def _scale(draw, shape, size):
    """Powers of two put many quotients on a tie."""
    factors = draw.usually(draw.pick([0.61, 0.83, 1.17, 1.9], [0.5, 1, 2]), [-1.3, 0.7])
    return _given(draw, FLOAT32, shape, lambda each, shape: size * each.choice(factors, shape))


def _zero(draw, dtype, shape):
    return _codes(draw, dtype, draw.pick([], shape)) if draw.chance(0.65) else None


def _per(shape, axis):
    return [size if place == axis % len(shape) else 1 for place, size in enumerate(shape)]


def _parameters(draw, x):
    dtype, shape = _code_dtype(draw), draw.usually([], _per(x.shape, draw.axis(x)))
    return _scale(draw, shape, 1 / 32), _zero(draw, dtype, shape), dtype


def _requantized(draw, x, parameters=None):
    scale, zero, dtype = parameters or _parameters(draw, x)
    return ops.dequantize(ops.quantize(x, scale, zero, dtype), scale, zero, FLOAT32)


def _weights(draw, shape, axis, depth, *, spelt=0.15):
    """Dequantised by tensor or along `axis`, as one op or, by the chance `spelt`, in steps."""
    dtype = _code_dtype(draw)
    codes = _codes(draw, dtype, shape)
    each = draw.pick([], _per(shape, draw.usually(axis, draw.axis(codes))))
    size = 2.0 ** -round(np.log2(min(finite_range(dtype)[1], 999) * max(depth, 1) ** 0.5))
    scale, zero = _scale(draw, each, size), _zero(draw, dtype, each)
    if not draw.chance(spelt):
        return ops.dequantize(codes, scale, zero, FLOAT32)
    floats = ops.cast(codes, FLOAT32)
    return (floats if zero is None else floats - ops.cast(zero, FLOAT32)) * scale


def _ending(draw, y, axis):
    if draw.chance(0.6):
        y = y + draw.along(y, axis)
    if draw.chance(0.25):
        y = y + _requantized(draw, draw.operand(FLOAT32, y.shape))
    y = draw.pick(lambda: y, lambda: activated(draw, y), lambda: layers.epilogue(draw, y, axis))()
    return draw.pick(
        lambda: y, lambda: _requantized(draw, y), lambda: ops.quantize(y, *_parameters(draw, y))
    )()


@step(2.5)
def quantized_convolution(draw):
    x = _requantized(draw, layers.image(draw, FLOAT32))
    x = layers.padded(draw, x) if draw.chance(0.25) else x
    shape, options = layers.conv_shape(draw, x)
    weights = _weights(draw, shape, 0, dims.product(shape[1:]))
    return _ending(draw, ops.conv(x, weights, **options), 1)


@step(2.5)
def quantized_product(draw):
    """With floats on the left, only the weights are quantised."""
    x = ops.cast(layers.rows(draw), FLOAT32)
    depth, columns = x.shape[-1], draw.size(1, 3, 8, 16, 17, 40, most=400)
    x = draw.pick(lambda: x, lambda: _requantized(draw, x), lambda: _dynamic(draw, x))()
    if draw.chance(0.3):
        weights = ops.transpose(_weights(draw, [columns, depth], 0, draw.estimate(depth)), [1, 0])
    elif draw.chance(0.3):
        dtype, block = (
            as_dtype(draw.pick("int4", "uint4", "int8", "uint2")),
            draw.pick(2, 8, 16, 32),
        )
        each = [dims.ceildiv(depth, block), columns]
        parameters = _scale(draw, each, 1 / 64), _zero(draw, dtype, each), FLOAT32
        codes = _codes(draw, dtype, [depth, columns])
        weights = ops.dequantize(codes, *parameters, axis=0, block=block)
    else:
        weights = _weights(draw, [depth, columns], 1, draw.estimate(depth))
    return _ending(draw, ops.matmul(x, weights), -1)


@step(0.6)
def stored_weights(draw):
    """Too many to be widened by folding, and at times stored by heads."""
    depth, heads, width = draw.between(64, 90), draw.pick(2, 4), draw.between(33, 40)
    shape = draw.pick([depth, heads * width], [depth, heads, width])
    weights = _weights(draw, shape, draw.pick(1, -1), depth, spelt=0.6)
    x = draw.input(FLOAT32, [draw.free(draw.pick(1, 2, 9)), depth])
    return ops.matmul(x, ops.reshape(weights, [depth, heads * width]))


def _dynamic(draw, x):
    """Quantised by its own range, as a whole or row by row."""
    axes = draw.pick([-1], range(x.rank))
    low = ops.minimum(ops.reduce("min", x, axes, keepdims=True), -0.1)
    scale = (ops.maximum(ops.reduce("max", x, axes, keepdims=True), 0) - low) / 255
    return _requantized(draw, x, (scale, ops.quantize(-low, scale, None, "uint8"), "uint8"))


@step(2)
def moved_codes(draw):
    """What only moves or selects, between a dequantisation and the next quantisation."""
    source = layers.image(draw, FLOAT32)
    parameters = _parameters(draw, source)
    x = _requantized(draw, source, parameters)
    with draw.region(x):
        match draw.pick("views", "gather", "pool", "concat"):
            case "views":
                x = movement.views(draw)
            case "gather":
                x = movement.gather(draw)
            case "pool":
                kernel, options = layers.window(draw, x)
                x = ops.pool(draw.usually("max", "sum"), x, kernel, **options)
            case _:
                other = _requantized(draw, -source, draw.pick(parameters, None))
                x = ops.concat([x, other], draw.axis(x))
    if x.dtype != FLOAT32 or parameters[0].rank or draw.chance(0.3):
        return x
    return ops.quantize(
        draw.pick(x, x, ops.relu(x)), *draw.usually(parameters, _parameters(draw, source))
    )


@step(2)
def arithmetic_on_codes(draw):
    """Any tangle of floats, codes and int32, in which results are read more than once."""
    x = ops.cast(draw.value(), draw.pick("uint8", "int8", "int32", FLOAT32))
    made = [x]
    for _ in range(draw.between(2, 9)):
        x = draw.pick(made[-1], made[-1], *made)
        other = draw.pick(*[y for y in made if y.dtype == x.dtype], None, None)
        made.append(_link(draw, x, draw.partner(x) if other is None else other))
    return [x for x in made[1:] if not x.users or draw.chance(0.1)]


def _link(draw, x, other):
    if x.dtype == INT32 and draw.chance(0.6):
        return draw.pick(operator.add, operator.sub)(*draw.shuffled([x, other]))
    if x.dtype != FLOAT32:
        return ops.cast(x, draw.pick(FLOAT32, FLOAT32, INT32))
    dtype, zero = _byte_dtypes(draw)[0], draw.pick(0, 3, -200, 0.5)
    low, high = (draw.usually(end, end - 1, end + 1, 6, 2.5) for end in finite_range(dtype))
    arithmetic = (operator.add, operator.sub, operator.mul, operator.truediv, ops.minimum)
    return draw.pick(
        *[lambda: draw.pick(*arithmetic)(*draw.shuffled([x, other]))] * 3,
        lambda: x + ops.cast(draw.partner(x, dtype), FLOAT32),
        lambda: activated(draw, x),
        lambda: ops.cast(ops.clip(x, low, high), dtype),
        lambda: ops.cast(ops.clip(ops.round_even(x) + zero, low, high), dtype),
        lambda: ops.quantize(x, _scale(draw, [], 1 / 32), _zero(draw, dtype, []), dtype),
        lambda: ops.reduce("max", x) - x * ops.reduce("min", x),
    )()


def _byte_dtypes(draw):
    return [as_dtype(draw.pick("uint8", "int8")) for _ in range(2)]


def _scaled(draw, sums, axis):
    if draw.chance(0.4):
        return sums
    if draw.chance(0.5):
        sums = sums + draw.along(sums, axis)
    scale = _scale(draw, draw.pick([], _per(sums.shape, axis)), 2**-15)
    return _ending(draw, ops.cast(sums, FLOAT32) * scale, axis)


@step(1.2)
def integer_product(draw):
    (left, right), batch = _byte_dtypes(draw), [draw.free(2)][: draw.pick(0, 1)]
    rows, columns = (
        draw.free(draw.size(1, 2, 5, 7, 13, 30, most=200)),
        draw.size(1, 3, 8, 16, 17, 40, 65, most=400),
    )
    depth = draw.size(1, 3, 4, 8, 17, 33, 64, 130, most=2200)
    depth = draw.usually(depth, draw.free(depth))
    a = draw.input(left, [*batch, rows, depth])
    b = _codes(draw, right, [*draw.usually([], batch), depth, columns])
    if draw.chance(0.2):
        widened = [ops.cast(x, INT32) for x in (a, b)]
        return _scaled(draw, ops.matmul(widened[0], draw.usually(widened[1], widened[1] * 2)), -1)
    zeros = _zero(draw, left, [rows, 1]), _zero(draw, right, [columns])
    return _scaled(draw, ops.integer_matmul(a, b, *zeros), -1)


@step(1.2)
def integer_convolution(draw):
    left, right = _byte_dtypes(draw)
    x = ops.quantize(layers.image(draw, FLOAT32), 1 / 64, None, left)
    shape, options = layers.conv_shape(draw, x)
    zeros = _zero(draw, left, []), _zero(draw, right, shape[:1])
    return _scaled(draw, ops.integer_conv(x, _codes(draw, right, shape), *zeros, **options), 1)


@step(1)
def packed_product(draw):
    bits, depth = draw.pick(2, 4, 4, 8), draw.size(1, 7, 16, 32, 33, 64, 96, 130, most=2200)
    block, columns = (
        draw.pick(3, 8, 16, 32, 32, 64, 128, depth),
        draw.size(1, 3, 8, 16, 17, 40, most=400),
    )
    rows = [draw.free(draw.size(1, 1, 2, 5, 13, most=200)) for _ in range(draw.pick(0, 1, 1, 2))]
    draw.afford([columns, depth])
    codes = pack_codes(draw.generator.integers(0, 2**bits, (columns, depth)), bits)
    each = draw.usually([columns, -(-depth // block)], [], [columns, 1])
    zeros = _given(
        draw,
        draw.pick("uint8", "float32"),
        each,
        lambda generator, shape: generator.uniform(0, 2**bits, shape),
    )
    operands = ops.constant(codes), _scale(draw, each, 2.0**-bits), draw.pick(None, zeros)
    y = ops.packed_matmul(draw.input(FLOAT32, [*rows, depth]), *operands, bits=bits, block=block)
    return layers.epilogue(draw, y, -1)
