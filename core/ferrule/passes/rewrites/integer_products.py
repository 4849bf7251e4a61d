"""Computing products of dequantised tensors from their codes.

A scale can be taken out of a sum only if all the terms share it. A bias stays in floats, so it may
have any scale of its own.
"""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, FLOAT64, INT32, Array, Dim, Kind, Value, dims, finite_range, kind
from ferrule.ir.dtypes import is_narrow
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.basic.movement import Pad
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.quantization.integer import CODE_DTYPES, IntegerConv, IntegerMatMul
from ferrule.ops.quantization.linear import Dequantize
from ferrule.ops.quantization.packed import pack_codes
from ferrule.passes.patterns import capture, constant, node, scalar
from ferrule.passes.rewriter import DeclinedError, Rewrites, guard
from ferrule.passes.rewrites.coded import Coded
from ferrule.passes.rewrites.movement import with_padding
from ferrule.passes.rewrites.queries import (
    array_of,
    combine,
    fill_of,
    is_from,
    number_of,
    op_of,
    operands_of,
)
from ferrule.passes.rewrites.regrouping import (
    adds_exactly,
    are_calibrated,
    merged_offsets,
    scales_exactly,
)

rewrites, neighbours = Rewrites(), Rewrites()

_MAX_TERMS = int(finite_range(INT32)[1]) // (255 * 255)
_TYPICAL_TERM = 32 * 32  # a product of two codes
_FACTORS = node(Dequantize, name="left", shared=True), node(Dequantize, name="right", shared=True)


@rewrites.add(node(MatMul, *_FACTORS))
def integer_matmul(left: Value, right: Value) -> Value:
    """The parameters may differ from row to row on the left, and by column on the right."""
    a, b = _in_bytes(left), _in_bytes(right)
    guard(left.rank - 1 not in a.axes, "the left parameters vary along the sum")
    guard(right.rank - 2 not in b.axes, "the right parameters vary along the sum")
    _guard_depth(left.shape[-1], right.shape[-2])
    return _scaled(ops.integer_matmul(a.codes, b.codes, a.zero, b.zero), a.scale, b.scale)


@rewrites.add(node(Conv, *_FACTORS))
def integer_conv(root: Value, left: Value, right: Value) -> Value:
    """The weights' parameters may differ by filter, and the input's from image to image."""
    x, weights = _in_bytes(left), _in_bytes(right)
    guard(x.axes <= {0}, "the input's parameters vary within an image")
    guard(weights.axes <= {0}, "the weights' parameters vary within a filter")
    _guard_depth(dims.product(right.shape[1:]))
    scale, zero = weights.scale, weights.zero  # each a scalar, or of shape [filters, 1, ...]
    op = IntegerConv(**op_of(root, Conv).attributes())
    by_filter = ops.reshape(zero, zero.shape[:1])
    if x.zero.rank == 0:
        sums = ops.apply(op, x.codes, weights.codes, x.zero, by_filter)
    else:  # the op takes one zero point, so each image's is taken off afterwards
        guard(set(op.before + op.after) == {0}, "each image has a padding of its own")
        centered = ops.cast(weights.codes, INT32) - ops.cast(zero, INT32)
        totals = ops.unsqueeze(
            ops.reduce("sum", centered, range(1, right.rank)), range(1, right.rank - 1)
        )
        sums = ops.apply(op, x.codes, weights.codes, ops.constant(0, x.codes.dtype), by_filter)
        sums = sums - ops.cast(x.zero, INT32) * totals
    return _scaled(sums, x.scale, ops.reshape(scale, scale.shape[:-1]))


def _in_bytes(real: Value) -> Coded:
    coded = Coded.of(real)
    guard(coded.op.block == 1, "it is quantised in blocks")
    if kind(coded.codes.dtype) in Kind.INTEGER and is_narrow(coded.codes.dtype):
        codes, zero = (ops.cast(value, np.int8) for value in (coded.codes, coded.zero))
        return coded._replace(codes=codes, zero=zero)
    guard(coded.codes.dtype in CODE_DTYPES, "the codes are not integers of up to 8 bits")
    return coded


def _guard_depth(*depths: Dim) -> None:
    fits = any(dims.less_equal(depth, _MAX_TERMS) == 1 for depth in depths)
    guard(fits, "a sum could pass the range of int32")


def _scaled(sums: Value, first: Value, second: Value) -> Value:
    real = ops.cast(sums, FLOAT32)
    if first.rank and second.rank:
        return real * second * first
    if not (first.is_constant and second.is_constant):
        return real * (first * second)
    try:
        return real * ops.constant(combine("multiply", array_of(first), array_of(second)))
    except DeclinedError:  # as for the tiny scale of a dead channel
        return real * second * first


@rewrites.add(node(MatMul, capture("x"), node(Dequantize, name="weights")))
def packed_matmul(x: Value, weights: Value) -> Value:
    """Floats times constant codes, whose parameters go by column and perhaps by block of rows."""
    coded = Coded.of(weights)
    guard(weights.rank == 2 and all(item.is_constant for item in coded[1:]), "it is no weight")
    codes, depth = array_of(coded.codes), weights.shape[0]
    guard(kind(codes.dtype) in Kind.INTEGER and codes.itemsize == 1, "its codes are not small")
    guard(codes.size and x.shape[-1] == depth, "the sum may be empty, or of another length")
    in_blocks = coded.op.block > 1
    guard(coded.op.axis == 0 if in_blocks else 0 not in coded.axes, "a scale spans columns")
    low, bits = _field_for(codes, array_of(coded.zero))

    def unsigned(array: Array) -> Array:
        return np.atleast_2d(array.astype(np.int16) - low).T.astype(np.uint8)

    return ops.packed_matmul(
        x,
        ops.constant(pack_codes(unsigned(codes), bits), name=coded.codes.name),
        ops.constant(np.atleast_2d(array_of(coded.scale)).T),
        ops.constant(unsigned(array_of(coded.zero))),
        bits=bits,
        block=coded.op.block if in_blocks else len(codes),
    )


def _field_for(codes: Array, zero: Array) -> tuple[int, int]:
    """The least code and the width of their type, or of the 4-bit one if that holds them all."""
    low, high = map(int, finite_range(codes.dtype))
    least, most = low // 16, high // 16
    if not is_narrow(codes.dtype) and all(
        least <= x.min() and x.max() <= most for x in (codes, zero)
    ):
        low, high = least, most
    return low, (high - low).bit_length()


_WIDENED = node(Cast, shared=True)


@neighbours.add(node(MatMul, _WIDENED, capture()) | node(MatMul, capture(), _WIDENED))
def widened_matmul(root: Value) -> Value:
    """An int32 product of what fits in bytes. Both ops wrap around, so its depth is no matter."""
    guard(root.dtype == INT32, "it is not in int32")
    return ops.integer_matmul(*map(_narrowed, operands_of(root)))


def _narrowed(factor: Value) -> Value:
    if is_from(factor, Cast) and (codes := operands_of(factor)[0]).dtype in CODE_DTYPES:
        return codes
    if (array := factor.constant) is not None:
        for dtype in CODE_DTYPES:
            if np.array_equal(narrow := array.astype(dtype), array):
                return ops.constant(narrow, name=factor.name)
    raise DeclinedError("a factor is not known to fit in bytes")


_SUMS = node(Cast, node((IntegerConv, IntegerMatMul), shared=True), name="sums", shared=True)
_SCALED = _SUMS * constant("scale")


_AFFINE = _SCALED | _SCALED + constant("bias")
_RECTIFIED = node("maximum", _AFFINE, scalar("low"))


def _scales(scale: Value) -> Array:
    guard(scale.dtype in (FLOAT32, FLOAT64), "it is not in float32 or float64")
    return array_of(scale)


@neighbours.add(_AFFINE - constant("shift") | _SCALED + constant("bias") + constant("shift"))
def merge_shifts(
    root: Value, sums: Value, scale: Value, shift: Value, bias: Value | None = None
) -> Value:
    """`sums * s + b - c` is `sums * s + (b - c)`. With `merge_scales` it takes in a batch norm."""
    scales = _scales(scale)
    first = np.zeros((), shift.dtype) if bias is None else array_of(bias)
    second = array_of(shift) if op_of(root, Elementwise).function == "add" else -array_of(shift)
    total = merged_offsets(first, second, _TYPICAL_TERM * float(np.abs(scales).max(initial=0)))
    guard(adds_exactly(first, second) or are_calibrated(scales), "the scaled sums may be exact")
    return sums * scale + ops.constant(total)


@neighbours.add(node(("multiply", "divide"), _AFFINE, constant("factor")))
def merge_scales(
    root: Value, sums: Value, scale: Value, factor: Value, bias: Value | None = None
) -> Value:
    """`(sums * s + b) / f` is `sums * (s / f) + b / f`, which spares requantising its division."""
    is_safe = are_calibrated(_scales(scale)) or scales_exactly(array_of(factor))
    guard(is_safe, "the scaled sums may be exact")
    function = op_of(root, Elementwise).function
    result = sums * ops.constant(combine(function, array_of(scale), array_of(factor)))
    if bias is None:
        return result
    return result + ops.constant(combine(function, array_of(bias), array_of(factor)))


@neighbours.add(
    node(
        ("multiply", "divide"),
        _RECTIFIED | node("minimum", _RECTIFIED, scalar("high")),
        scalar("factor"),
    )
)
def merge_scales_through_clip(
    *,
    root: Value,
    sums: Value,
    scale: Value,
    factor: Value,
    low: Value,
    bias: Value | None = None,
    high: Value | None = None,
) -> Value:
    """A positive factor passes a ReLU, and takes the bounds with it."""
    guard(number_of(factor) > 0, "the factor is not positive")
    function = op_of(root, Elementwise).function
    bounds = (
        None if end is None else ops.constant(combine(function, array_of(end), array_of(factor)))
        for end in (low, high)
    )
    return ops.clip(merge_scales(root, sums, scale, factor, bias), *bounds)


_PADDED = node(Pad, capture("x"), constant("fill"), name="padded", shared=True)


@neighbours.add(node(IntegerConv, _PADDED, capture("weights"), constant("zero"), capture("zeros")))
def pad_into_integer_conv(
    *, root: Value, padded: Value, x: Value, fill: Value, weights: Value, zero: Value, zeros: Value
) -> Value:
    """An integer convolution pads with its zero point itself."""
    guard(fill_of(fill) == fill_of(zero), "it is not padded with the zero point")
    conv = with_padding(op_of(root, IntegerConv), op_of(padded, Pad))
    return ops.apply(conv, x, weights, zero, zeros)
