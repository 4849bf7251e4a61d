"""Quantised models, in QDQ form and with the integer operators."""

import numpy as np

from fuzz_onnx.steps.layers import filters, window
from fuzz_onnx.steps.single import activated
from fuzz_onnx.steps.table import step


def _parameters(draw, shape=(), dtype=None, size=1 / 32):
    """A scale and a zero point."""
    dtype = np.dtype(dtype or draw.pick("uint8", "int8"))
    scale = size * draw.generator.choice([0.5, 0.61, 1, 1.17], shape)
    zero = draw.generator.integers(-9, 9, shape) + 120 * (dtype.kind == "u")
    return draw.constant(scale, "float32"), draw.constant(zero, dtype)


def _requantized(draw, x, parameters=None):
    parameters = parameters or _parameters(draw)
    return draw.node("DequantizeLinear", draw.node("QuantizeLinear", x, *parameters), *parameters)


def _codes(draw, shape):
    """Of 7 bits: without VNNI, ONNX Runtime adds pairs of products in a saturating int16."""
    return draw.constant(draw.generator.integers(-64, 64, shape), "int8")


def _weights(draw, shape, axis):
    each = draw.pick([], [shape[axis]]) if draw.opset >= 13 else []
    parameters = _parameters(draw, each, "int8", 1 / 128)
    return draw.node("DequantizeLinear", _codes(draw, shape), *parameters, axis=axis)


@step(3)
def simulated(draw):
    parameters = _parameters(draw)
    x = _requantized(draw, draw.image(), parameters)
    match draw.pick("Conv", "Conv", "MatMul", "MaxPool", "Add"):
        case "Conv":
            shape, options = filters(draw, x)
            bias = draw.maybe(draw.weights(shape[0]))
            y = draw.node("Conv", x, _weights(draw, shape, 0), B=bias, **options)
        case "MatMul":
            y = draw.node("MatMul", x, _weights(draw, [x.shape[-1], draw.pick(1, 5, 17)], 1))
        case "MaxPool":
            y = draw.node("MaxPool", x, **window(draw, x))
        case _:
            y = draw.node("Add", x, _requantized(draw, draw.partner(x)))
    y = activated(draw, y) if draw.chance(0.3) else y
    return _requantized(draw, y, draw.pick(parameters, None)) if draw.chance(0.6) else y


@step(0.7)
def along_an_axis(draw):
    x = draw.image()
    axis, block = draw.axis(x), draw.maybe(2, 3) if draw.opset >= 21 else None
    shape = [x.shape[axis]] if draw.opset >= 13 else []
    if block:
        shape = x.shape
        shape[axis] = -(-shape[axis] // block)
    parameters, options = _parameters(draw, shape), {"axis": axis, "block_size": block}
    codes = draw.node("QuantizeLinear", x, *parameters, **options)
    return draw.node("DequantizeLinear", codes, *parameters, **options)


@step(2.5)
def integer_product(draw):
    x, is_conv = draw.image(2), draw.chance(0.5)
    shape, options = filters(draw, x) if is_conv else ([x.shape[-1], draw.pick(1, 5, 17)], {})
    name, weights = "Conv" if is_conv else "MatMul", _codes(draw, shape)
    own = _parameters(draw, (), "int8", 1 / 128)
    if draw.chance(0.4):
        codes, scale, zero = draw.node("DynamicQuantizeLinear", x, outputs=3)
        sums = draw.node(f"{name}Integer", codes, weights, zero, own[1], **options)
        return draw.node("Mul", draw.node("Cast", sums, to=1), draw.node("Mul", scale, own[0]))
    before = _parameters(draw)
    after = _parameters(draw, (), before[1].dtype)
    codes = draw.node("QuantizeLinear", x, *before)
    bias = draw.constant(draw.generator.integers(-999, 999, shape[0]), "int32")
    operands = codes, *before, weights, *own, *after
    y = draw.node(f"QLinear{name}", *operands, B=draw.maybe(bias), **options)
    return draw.node("DequantizeLinear", y, *after)


@step(0.7)
def packed_product(draw):
    block, depth, columns = draw.pick(16, 32), draw.pick(16, 33, 64), draw.pick(1, 5, 17)
    blocks = -(-depth // block)
    codes = draw.generator.integers(0, 256, [columns, blocks, block // 2])
    zeros = draw.generator.integers(0, 256, columns * -(-blocks // 2))
    return draw.node(
        "MatMulNBits",
        draw.input("float32", [draw.pick(1, 3), depth]),
        draw.constant(codes, "uint8"),
        draw.constant(draw.generator.uniform(0.01, 0.1, columns * blocks), "float32"),
        draw.maybe(draw.constant(zeros, "uint8")),
        domain="com.microsoft",
        K=depth,
        N=columns,
        bits=4,
        block_size=block,
    )
