"""Elementwise ops, casts, reductions and orderings."""

import numpy as np

from ferrule import ops
from ferrule.ir import BOOL, Kind, as_dtype, dims, kind
from ferrule.ops.basic.elementwise import elementwise
from ferrule.ops.basic.functions import FUNCTIONS
from fuzz.bounds.elementwise import DIVISIONS
from fuzz.drawing import DTYPES
from fuzz.steps.table import step

_POSITIVE = {"sqrt", "log", "log1p", "acosh"}
_REDUCTIONS = ("sum", "sum", "max", "min", "prod")


def _apply(draw, name, x):
    if FUNCTIONS[name].arity == 1:
        return elementwise(name, abs(x) + 1 if name in _POSITIVE and draw.chance(0.7) else x)
    a, b = draw.pick((x, other := draw.partner(x)), (x, other), (other, x))
    if name in DIVISIONS and kind(x.dtype) in Kind.INTEGER and draw.chance(0.95):
        b = ops.where(ops.equal(b, 0), 1, b)
    if name.startswith("shift") and draw.chance(0.7):
        b = b & 7
    return elementwise(name, a, b)


@step(10)
def function(draw):
    name = draw.pick(*FUNCTIONS)
    return _apply(draw, name, draw.value(FUNCTIONS[name].kinds & (Kind.REAL | Kind.BOOL)))


@step(8)
def arithmetic(draw):
    x = draw.value(Kind.REAL)
    for _ in range(draw.pick(1, 1, 2, 3, 5)):
        names = ("add", "add", "subtract", "multiply", "multiply", "divide", "maximum", "minimum")
        x = _apply(draw, draw.pick(*names), x)
    return x


@step(0.2)
def long_chain(draw):
    """More nodes and operands than one fused program takes."""
    x = draw.floats()
    for _ in range(draw.between(12, 20)):
        x = draw.pick(ops.maximum, ops.minimum, lambda a, b: a + b)(x * 0.75, draw.partner(x))
    return x


@step(1)
def power(draw):
    x = draw.value(Kind.REAL)
    return x ** draw.pick(0, 1, 2, 2, 3, 3, 4, *[0.5, -0.5, -1] * (kind(x.dtype) is Kind.FLOAT))


def activated(draw, x):
    """One of the activations that networks have."""
    if kind(x.dtype) is not Kind.FLOAT:
        return ops.clip(x, 0, draw.pick(None, 6))
    smooth = (ops.silu, ops.gelu, ops.gelu_tanh, ops.sigmoid, ops.tanh, ops.elu, ops.mish)
    return draw.pick(
        *[ops.relu] * 4,
        *smooth,
        ops.hard_swish,
        ops.hard_sigmoid,
        lambda x: ops.clip(x, 0, 6),
        lambda x: ops.clip(x, draw.pick(-1, 2, -np.inf, np.nan), draw.pick(1, 0, np.inf)),
        lambda x: ops.maximum(ops.minimum(x, 1), draw.pick(-1, 2)),
        lambda x: ops.leaky_relu(x, draw.pick(0.1, 0, -2, draw.partner(x))),
        lambda x: x * ops.sigmoid(draw.usually(x, x * 1.702, -x, draw.partner(x))),
    )(x)


@step(3)
def activation(draw):
    return activated(draw, draw.value(Kind.REAL))


@step(1.5)
def piecewise_linear(draw):
    """Hard swish, leaky ReLU and their parts, with any operand in the place of each number."""
    x = draw.floats()

    def number():
        return draw.pick(*[ops.full([], draw.pick(0, 0.2, 1, -3), x.dtype)] * 2, draw.partner(x))

    def again():
        return draw.usually(x, -x, draw.partner(x))

    if draw.chance(0.25):
        return ops.where(x < number(), again() * number(), again())
    y = x
    for name in ("multiply", "add", "maximum", "minimum")[: draw.between(2, 4)]:
        y = elementwise(name, *draw.pick([y, other := number()], [y, other], [other, y]))
    return draw.pick(y, again() * y, y * again())


@step(2.5)
def where(draw):
    x = draw.value()
    conditions = (
        lambda: x < draw.partner(x),
        lambda: ops.is_nan(x),
        lambda: draw.partner(x, BOOL),
    )
    return ops.where(draw.pick(*conditions)(), *draw.shuffled([x, draw.partner(x)]))


@step(4)
def cast(draw):
    x = draw.value()
    if kind(x.dtype) is Kind.FLOAT and draw.chance(0.1):
        stored = draw.pick("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn")
        return ops.cast(ops.cast(x, stored), x.dtype)
    between = ops.cast(x, draw.pick(*DTYPES))
    return ops.cast(between, draw.pick(between.dtype, x.dtype, draw.dtype(), draw.pick(*DTYPES)))


@step(0.5)
def bitcast(draw):
    x = draw.value(Kind.REAL)
    if x.dtype.name.endswith("int4"):
        x = ops.widen(x)
    return ops.bitcast(x, as_dtype(f"{draw.pick('int', 'uint')}{8 * x.dtype.itemsize}"))


@step(5)
def reduce(draw):
    x = draw.value(rank=1)
    axes, keepdims = draw.some(range(x.rank)), draw.chance(0.5)
    if kind(x.dtype) is Kind.FLOAT and draw.chance(0.3):
        return ops.mean(x, axes, keepdims=keepdims)
    return ops.reduce(draw.pick(*_REDUCTIONS), x, axes, keepdims=keepdims)


@step(1)
def cumulative(draw):
    x = draw.value(rank=1)
    return ops.cumulative(draw.pick(*_REDUCTIONS), x, draw.axis(x))


@step(1.5)
def arg_reduce(draw):
    x = draw.value(rank=1, filled=True)
    return ops.arg_reduce(draw.pick("min", "max"), x, draw.axis(x), keepdims=draw.chance(0.5))


@step(1.5)
def top_k(draw):
    x = draw.value(rank=1)
    axis = draw.axis(x)
    count = dims.minimum(x.shape[axis], draw.pick(0, 1, 2, 5, x.shape[axis]))
    return ops.top_k(x, count, axis, largest=draw.chance(0.6))


@step(1.5)
def softmax(draw):
    x = draw.floats(1)
    return draw.pick(ops.softmax, ops.softmax, ops.log_softmax)(x, draw.axis(x))


@step(1.5)
def layer_norm(draw):
    x = draw.floats(1)
    axis = draw.pick(-1, -1, draw.axis(x))
    scale, bias = (draw.pick(None, draw.operand(x.dtype, x.shape[axis:])) for _ in range(2))
    epsilon = draw.pick(1e-5, 1e-2, 1)
    return ops.layer_norm(x, scale, bias, epsilon=epsilon, axis=axis, center=draw.chance(0.7))


@step(0.3)
def random(draw):
    x = draw.floats()
    return x + ops.random(draw.pick("uniform", "normal"), x.shape, x.dtype, draw.between(0, 9))
