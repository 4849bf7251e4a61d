"""Composite ops as frameworks spell them out, each with the near misses that must be left alone."""

import math

from ferrule import ops
from ferrule.ir import BOOL, Kind
from fuzz.steps.layers import projected
from fuzz.steps.table import step


@step(1.5)
def gelu(draw):
    x = draw.floats()
    inner = draw.usually(x, -x, draw.partner(x))
    half, one = draw.usually(0.5, 0.51, -0.5), draw.usually(1, 0.9, 0)
    root, slope = draw.usually(math.sqrt(2), 1.4), draw.usually(math.sqrt(2 / math.pi), 0.8)
    cube = draw.pick(inner**3, inner * inner * inner, draw.usually(inner**3, inner**2))
    curve = slope * (inner + draw.usually(0.044715, 0.05) * cube)
    gate = draw.pick(
        lambda: ops.erf(inner / root) + one,
        lambda: one + ops.erf(inner * (1 / root)),
        lambda: ops.erfc(-inner / root),
        lambda: one + ops.tanh(curve),
        lambda: ops.sigmoid(2 * curve) * 2,
    )()
    return draw.pick(lambda: x * half * gate, lambda: x * gate * half, lambda: half * gate * x)()


@step(1.2)
def softmax(draw):
    x = draw.floats(1)
    axes = draw.usually([draw.axis(x)], draw.some(range(x.rank)))

    def along(reduction, operand):
        return ops.reduce(reduction, operand, draw.usually(axes, [draw.axis(x)]), keepdims=True)

    shifted = x - along(draw.usually("max", "min"), draw.usually(x, -x))
    powers = ops.exp(shifted)
    total = along(draw.usually("sum", "max"), powers)
    return powers / total if draw.chance(0.7) else shifted - ops.log(total)


@step(2.5)
def layer_norm(draw):
    x = draw.floats(1)
    axes = draw.pick(
        [-1], [-1], [draw.axis(x)], range(draw.axis(x), x.rank), draw.some(range(x.rank))
    )

    def mean(operand):
        if draw.usually(False, True):
            return ops.reduce("sum", operand, axes, keepdims=True) / 5
        return ops.mean(operand, draw.usually(axes, [draw.axis(x)]), keepdims=True)

    deviation = x - mean(x) if draw.chance(0.7) else x
    variance = mean(draw.usually(draw.pick(deviation * deviation, deviation**2), abs(deviation)))
    if draw.chance(0.2):
        drift = mean(deviation)
        variance = ops.maximum(variance - drift * drift, 0)
    spread = variance + draw.pick(1e-5, 1e-2, 1)
    deviation = draw.usually(deviation, x)
    y = draw.pick(
        lambda: deviation / ops.sqrt(spread),
        lambda: deviation * (draw.usually(1, 2) / ops.sqrt(spread)),
        lambda: deviation * spread ** draw.usually(-0.5, 0.5),
    )()
    for combine in draw.usually(draw.pick("", "*", "*+", "*+", "+"), "+*", "**", "*++"):
        row = draw.usually(draw.along(x, axes[-1]), draw.partner(x))
        y = y * row if combine == "*" else y + row
    return y


def _heads(draw):
    """A query, a key and a value, which may be views of one projection, or share heads."""
    dtype = draw.dtype(Kind.FLOAT)
    batch, heads = draw.free(draw.pick(1, 2)), draw.pick(1, 2, 3)
    length = draw.free(draw.size(1, 2, 4, 7, 8, 17, 40, most=200))
    width = draw.size(1, 4, 8, 8, 17, most=130)
    if draw.chance(0.4):
        joined = projected(draw, draw.input(dtype, [batch, length, 8]), 3 * heads * width)
        parts = ops.split(joined, [heads * width] * 3, -1)
        return [ops.move_axis(ops.reshape(x, [batch, length, heads, width]), 2, 1) for x in parts]
    keys = draw.pick(length, draw.free(draw.size(1, 3, 8, 19, 70, 150, most=1100)))
    outer = [batch, heads][draw.pick(0, 0, 1, 2) :]
    shared = [size if draw.chance(0.8) else 1 for size in outer]
    shapes = [[*outer, length, width], [*shared, keys, width], [*shared, keys, draw.pick(width, 5)]]
    return [draw.input(dtype, shape) for shape in shapes]


def _bias(draw, shape, dtype):
    own = [size if draw.chance(0.7) else 1 for size in shape][draw.between(0, len(shape) - 1) :]
    hidden = ops.full([], draw.pick(-math.inf, -math.inf, -1e4), dtype)
    bias = draw.pick(
        lambda: draw.operand(dtype, own),
        lambda: ops.where(draw.operand(BOOL, own), 0, hidden),
        lambda: ops.where(ops.triangle(*shape[-2:], draw.pick(0, 0, -1)), 0, hidden),
    )()
    return ops.broadcast_to(bias, shape) if draw.chance(0.3) else bias


def _scaled(draw, x, probability):
    if not draw.chance(probability):
        return x
    factor = draw.usually(draw.pick(0.35, 0.5, 2), -0.5, 0)
    return draw.pick(lambda: x * factor, lambda: factor * x, lambda: x / (factor or 4))()


@step(3)
def attention(draw):
    query, key, value = _heads(draw)
    shape, query = [*query.shape[:-1], key.shape[-2]], _scaled(draw, query, 0.3)
    draw.afford(shape)
    if draw.chance(0.3):
        bias = _bias(draw, shape, query.dtype) if draw.chance(0.7) else None
        options = {
            "scale": draw.pick(0.3, 1, -0.5),
            "zero_rows": draw.pick("none", "masked", "nan"),
        }
        return ops.attention(query, _scaled(draw, key, 0.2), value, bias, **options)
    keys = _scaled(draw, ops.move_axis(key, -1, -2), 0.3)
    scores = _scaled(draw, ops.matmul(query, keys), 0.6)
    for _ in range(draw.pick(0, 1, 1, 2)):
        scores = scores + _bias(draw, shape, query.dtype)
    if draw.usually(False, True):
        scores = ops.where(draw.operand(BOOL, shape[-2:]), scores, -math.inf)
    weights = draw.usually(ops.softmax, ops.log_softmax)(scores, draw.usually(-1, -2))
    if draw.chance(0.25):
        weights = ops.where(ops.is_nan(weights), draw.usually(0, 1), weights)
    return ops.matmul(weights, value)
