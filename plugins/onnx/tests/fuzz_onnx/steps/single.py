"""Elementwise operators, casts, reductions and orderings."""

import numpy as np
from onnx import helper

from fuzz_onnx.sketch import FLOATS, INTEGERS, REALS, SIGNED, RefusedError
from fuzz_onnx.steps.table import step

_FUNCTIONS = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Identity IsNaN Log Neg
    Reciprocal Round Sign Sin Sinh Sqrt Tan
"""
_ACTIVATIONS = """
    Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Relu Selu Shrink Sigmoid Softplus
    Softsign Tanh ThresholdedRelu
"""
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Mean Min Prod Sum Sum SumSquare"


@step(4)
def function(draw):
    if draw.chance(0.05):
        flags = {name: draw.maybe(0, 1) for name in ("detect_negative", "detect_positive")}
        return draw.node("IsInf", draw.value(FLOATS), **flags)
    return draw.node(draw.pick(*_FUNCTIONS.split()), draw.value(SIGNED, empty=True))


def activated(draw, x):
    numbers = ("alpha", "beta", "gamma", "bias", "lambd")
    op_type = draw.pick(*_ACTIVATIONS.split())
    if op_type == "Shrink" and x.dtype == np.float64:
        raise RefusedError  # ONNX Runtime rounds to float32
    return draw.node(
        op_type,
        x,
        approximate=draw.maybe("tanh", "none"),
        **{name: draw.maybe(0.25, 0.5, 1.5) for name in numbers},
    )


@step(4)
def activation(draw):
    x = draw.value(FLOATS, empty=True)
    if draw.chance(0.9):
        return activated(draw, x)
    draw.may_shrink = False
    return draw.node("PRelu", x, draw.partner(x))


def finite(draw, x):
    """With 0 for each NaN and infinity."""
    limit, zero = (draw.constant(number, x.dtype) for number in (2.0**100, 0))
    return draw.node("Where", draw.node("Less", draw.node("Abs", x), limit), x, zero)


@step(1)
def clip(draw):
    x = draw.value(SIGNED, empty=True)
    low, high = (draw.maybe(*map(x.dtype.type, ends)) for ends in ((-1, 0, 2), (0, 1, 6)))
    if x.dtype.kind == "f" and None in (low, high):
        x = finite(draw, x)  # ONNX Runtime's default bounds are the greatest finite numbers
    return draw.node("Clip", x, min=low, max=high)


@step(6)
def arithmetic(draw):
    x = draw.value(REALS, empty=True)
    op_type = draw.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean")
    others = draw.pick(1, 1, 2, 0) if op_type in ("Max", "Min", "Sum", "Mean") else 1
    return draw.node(op_type, *draw.shuffled([x, *(draw.partner(x) for _ in range(others))]))


@step(2)
def division(draw):
    x = draw.value(REALS, empty=True)
    if x.dtype.kind == "f":
        divisor, fmod = draw.partner(x), 1
    else:
        choices = [2, 3, 7, *[-2, -3] * (x.dtype.kind == "i")]
        divisor = draw.literal(draw.generator.choice(choices, x.shape[-1:]), x.dtype)
        fmod = draw.maybe(0, 1)
    return draw.node(draw.pick("Div", "Div", "Mod"), x, divisor, fmod=fmod)


@step(1)
def power(draw):
    x = draw.value(FLOATS)
    exponent = draw.pick(0, 1, 2, 2, 3, -1, 0.5, -0.5)
    is_whole = isinstance(exponent, int) and draw.chance(0.3)
    return draw.node("Pow", x, draw.literal(exponent, "int64" if is_whole else x.dtype))


def compared(draw, x):
    op_type = draw.pick("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")
    return draw.node(op_type, *draw.shuffled([x, draw.partner(x)]))


@step(3)
def choice(draw):
    x = draw.value(REALS, empty=True)
    condition = compared(draw, x)
    if draw.chance(0.3):
        condition = draw.node(draw.pick("And", "Or", "Xor"), condition, draw.partner(condition))
    if draw.chance(0.2):
        condition = draw.node("Not", condition)
    if draw.chance(0.2):
        return condition
    return draw.node("Where", condition, *draw.shuffled([x, draw.partner(x)]))


@step(0.7)
def bits(draw):
    x = draw.value(INTEGERS)
    match draw.pick("And", "Or", "Xor", "Not", "Shift"):
        case "Not":
            return draw.node("BitwiseNot", x)
        case "Shift":
            count = draw.literal(draw.between(0, 7), x.dtype)
            return draw.node("BitShift", x, count, direction=draw.pick("LEFT", "RIGHT"))
        case name:
            return draw.node(f"Bitwise{name}", x, draw.partner(x))


@step(2)
def cast(draw):
    x = draw.value(empty=True)
    dtype = np.dtype(draw.pick("float32", "float32", "float64", "int64", "int32", "int8", "bool"))
    if draw.chance(0.2):
        return draw.node("CastLike", x, draw.operand(dtype, [1]))
    return draw.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


@step(5)
def reduce(draw):
    name = draw.pick(*_REDUCTIONS.split())
    x = draw.value(SIGNED if name in ("Sum", "Max", "Min", "L1") else FLOATS, 1)
    axes = draw.axes(x) if draw.chance(0.85) else None
    return draw.node(f"Reduce{name}", x, axes=axes, keepdims=draw.maybe(0, 1))


@step(1.5)
def arg_reduce(draw):
    x = draw.value(REALS, 1)
    return draw.node(
        draw.pick("ArgMax", "ArgMin"),
        x,
        axis=draw.maybe(draw.axis(x)),
        keepdims=draw.maybe(0, 1),
        select_last_index=draw.maybe(0, 1),
    )


@step(1)
def top_k(draw):
    x = draw.value(SIGNED, 1)
    axis = draw.axis(x)
    count = draw.between(1, x.shape[axis])
    return draw.node("TopK", x, k=count, K=[count], axis=axis, largest=draw.maybe(0, 1), outputs=2)


@step(1)
def cumulative(draw):
    x = draw.value(SIGNED, 1, empty=True)
    flags = {name: draw.maybe(0, 1) for name in ("exclusive", "reverse")}
    return draw.node("CumSum", x, axis=draw.axis(x), **flags)


@step(2)
def softmax(draw):
    x = draw.value(FLOATS, 2)
    op_type = draw.pick("Softmax", "Softmax", "LogSoftmax", "Hardmax")
    return draw.node(op_type, x, axis=draw.maybe(draw.axis(x)))
