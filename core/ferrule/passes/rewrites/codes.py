"""Keeping a quantised tensor in its codes for as long as that changes no number.

Dequantising moves down through whatever only moves or selects elements. It ends at a product, which
takes the codes; at the next quantisation, which may undo it; or where floats are needed.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, INT32, Kind, Node, Op, Value, dims, kind
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.movement import Concat, Pad, Reshape, Slice, Transpose, concrete
from ferrule.ops.nn.pooling import Pool
from ferrule.ops.quantization.integer import CODE_DTYPES
from ferrule.ops.quantization.linear import Dequantize
from ferrule.ops.tensor.indexing import Gather
from ferrule.passes.folding import widens_weights
from ferrule.passes.patterns import capture, constant, head_of, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.coded import Coded
from ferrule.passes.rewrites.movement import merged_axes
from ferrule.passes.rewrites.queries import array_of, fill_of, filled, is_from, op_of, operands_of

casts, rewrites = Rewrites(), Rewrites()

_REAL = node(Dequantize, name="real", shared=True)
_EXACT = {Cast, "add", "subtract", "multiply", "divide", "minimum", "maximum", "round", "floor"}
_MAX_STEPS = 20


@casts.add(node(Cast, constant("codes")))
def cast_of_weights(root: Value, codes: Value) -> Value:
    """A cast of 8-bit weights to floats dequantises them, with a scale of 1."""
    guard(codes.dtype in CODE_DTYPES, "they are not 8-bit integers")
    guard(root.producer and widens_weights(root.producer), "it does not widen weights")
    return ops.dequantize(codes, ops.constant(1, FLOAT32), None, FLOAT32)


@rewrites.add(node("subtract", node(Dequantize, name="real"), constant("zero")))
def subtract_zero_point(real: Value, zero: Value) -> Value:
    """`cast(codes) - zero`, where `zero` is a code."""
    coded = Coded.of(real)
    guard(fill_of(coded.scale) == 1 and fill_of(coded.zero) == 0, "it is no plain cast")
    result = ops.dequantize(coded.codes, coded.scale, zero, FLOAT32)
    guard(is_from(result, Dequantize), "the zero point is not a code")
    return result


@rewrites.add(node("multiply", node(Dequantize, name="real"), constant("scale")))
def multiply_by_scale(real: Value, scale: Value) -> Value:
    """`(cast(codes) - zero) * scale`."""
    coded = Coded.of(real)
    guard(fill_of(coded.scale) == 1 and coded.op.block == 1, "it has a scale already")
    return ops.dequantize(coded.codes, scale, coded.zero, FLOAT32)


@rewrites.add(node(Transpose, _REAL))
def transpose_codes(root: Value, real: Value) -> Value:
    """The parameters turn with their codes."""
    coded, order = Coded.of(real), op_of(root, Transpose).permutation
    moved = coded.moved(ops.transpose(coded.codes, order), lambda x: ops.transpose(x, order))
    return moved.real(order.index(coded.op.axis))


@rewrites.add(node(Slice, _REAL) | node(Gather, _REAL, capture()))
def select_codes(root: Value, real: Value) -> Value:
    """Only what is selected is dequantised: a few rows, and not a whole embedding table."""
    coded, op, others = Coded.of(real), op_of(root, Op), operands_of(root)[1:]
    assert isinstance(op, (Slice, Gather))
    axis, added = op.axis, root.rank - real.rank
    guard(coded.op.block == 1 or coded.op.axis != axis, "it selects along the blocks")

    def select(parameter: Value) -> Value:
        shape = parameter.shape
        if shape[axis] == 1:
            return ops.reshape(parameter, [*shape[:axis], *[1] * (added + 1), *shape[axis + 1 :]])
        guard(shape[axis] == real.shape[axis], "a parameter may or may not be broadcast")
        return ops.apply(op, parameter, *others)

    moved = coded.moved(ops.apply(op, coded.codes, *others), select)
    return moved.real(coded.op.axis + added * (coded.op.axis > axis))


@rewrites.add(node(Reshape, _REAL))
def reshape_codes(root: Value, real: Value) -> Value:
    """Each axis that a parameter varies along must come through whole."""
    coded = Coded.of(real)
    guard(coded.op.block == 1, "it is quantised in blocks")

    def reshape(parameter: Value) -> Value:
        sizes = {
            (dims.product(real.shape[:axis]), real.shape[axis]): size
            for axis, size in enumerate(parameter.shape)
            if size != 1
        }
        keys = [(dims.product(root.shape[:axis]), size) for axis, size in enumerate(root.shape)]
        guard(real.size != 0 and sizes.keys() <= set(keys), "it regroups a parameter's axis")
        return ops.reshape(parameter, [sizes.get(key, 1) for key in keys])

    return coded.moved(ops.reshape(coded.codes, root.shape), reshape).real()


@rewrites.add(node(Reshape, _REAL))
def merge_axes_of_weights(root: Value, real: Value) -> Value:
    """Constant parameters repeat along the axes that their own is merged with."""
    coded, groups = Coded.of(real), merged_axes(real.shape, root.shape) or []
    guard(coded.op.block == 1 and all(x.is_constant for x in coded[1:]), "they are no weights")
    guard(groups, "it splits an axis")

    def repeat(parameter: Value) -> Value:
        runs = [
            [real.shape[axis] if coded.axes & set(group) else 1 for axis in group]
            for group in groups
        ]
        shape = [size for run in runs for size in run]
        guard(dims.product(shape) != real.size, "each code would need a parameter of its own")
        array = np.broadcast_to(array_of(parameter), concrete(shape))
        return ops.constant(array.reshape(concrete([dims.product(run) for run in runs])))

    return coded.moved(ops.reshape(coded.codes, root.shape), repeat).real()


@rewrites.add(node(Pad, _REAL, filled(0)))
def pad_codes(root: Value, real: Value) -> Value:
    """The zero point stands for 0."""
    coded = _increasing(real)
    return coded.moved(ops.apply(op_of(root, Pad), coded.codes, coded.zero)).real()


@rewrites.add(node(Pool, _REAL))
def pool_codes(root: Value, real: Value) -> Value:
    """The greatest code stands for the greatest number."""
    coded, pool = _increasing(real), op_of(root, Pool)
    guard(pool.reduction == "max", "it is no maximum")
    for front, back, window, dilation in zip(
        pool.before, pool.after, pool.kernel, pool.dilations, strict=True
    ):
        least = window if dilation == 1 else 1
        guard(dims.less(front + back, least) == 1, "a window could hold nothing but padding")
    return coded.moved(ops.apply(pool, coded.codes)).real()


def _increasing(real: Value) -> Coded:
    coded = Coded.of(real)
    guard(coded.codes.dtype in CODE_DTYPES, "the codes are not 8-bit integers")
    guard(coded.scale.rank == coded.zero.rank == 0, "it is not quantised per tensor")
    guard(0 < (fill_of(coded.scale) or 0) < np.inf, "the scale is not known to be positive")
    return coded._replace(op=Dequantize())


@rewrites.add(node(Concat))
def concat_codes(root: Value) -> Value:
    """Parts with the same scale and zero point are joined as they are."""
    guard(all(is_from(part, Dequantize) for part in operands_of(root)), "a part is not quantised")
    parts = list(map(_increasing, operands_of(root)))
    kinds = {(part.codes.dtype, fill_of(part.scale), fill_of(part.zero)) for part in parts}
    guard(len(kinds) == 1 and fill_of(parts[0].zero) is not None, "the parts' parameters differ")
    return parts[0].moved(ops.apply(op_of(root, Concat), *(part.codes for part in parts))).real()


@rewrites.add(node(Cast))
def idle_requantization(root: Value) -> Value:
    """Quantising what was just dequantised, where all 256 codes come back as themselves.

    Trying each covers every source's way of rounding, and a ReLU or clip that cuts off nothing.
    """
    codes, requantize = _quantization(root)
    guard(codes.dtype == root.dtype, "it does not start from codes of the same type")
    every = np.arange(256).astype(codes.dtype)
    result = requantize(ops.constant(every)).constant
    guard(result is not None and np.array_equal(result.ravel(), every), "it changes a code")
    return codes


@rewrites.add(node(Cast))
def quantize_before_concat(root: Value) -> Value:
    """Parts that are quantised in different ways are requantised first, and joined as codes."""
    joined, quantize = _quantization(root)
    guard(is_from(joined, Concat) and joined.shape == root.shape, "it follows no concatenation")
    guard([user.op for user in root.users] != [Cast(INT32)], "the codes are yet to be shifted")
    guard(_is_private(joined, root), "the floats are read elsewhere")
    parts = operands_of(joined)
    guard(all(is_from(part, Dequantize) for part in parts), "a part is not quantised")
    return ops.apply(op_of(joined, Concat), *map(quantize, parts))


def _is_private(value: Value, root: Value) -> bool:
    """Whether nothing but a straight line of nodes in one block reads `value`, up to `root`."""
    while value is not root and len(value.users) == 1:
        (reader,) = value.users
        if value.producer is None or reader.block is not value.producer.block:
            return False
        value = reader.output
    return value is root


def _quantization(root: Value) -> tuple[Value, Callable[[Value], Value]]:
    """Where the scalar arithmetic that ends in some codes starts, and a way to repeat it."""
    guard(root.dtype in CODE_DTYPES, "it does not give 8-bit codes")
    steps: list[Node] = []
    start = root
    while start.producer is not None and (earlier := _sole_operand(start.producer)) is not None:
        steps.insert(0, start.producer)
        start = earlier
        is_past_floats = any(kind(step.output.dtype) is Kind.FLOAT for step in steps)
        if (is_past_floats and start.dtype in CODE_DTYPES) or len(steps) == _MAX_STEPS:
            break

    def repeat(x: Value) -> Value:
        for step in steps:
            x = ops.apply(step.op, *(item if item.is_constant else x for item in step.inputs))
        return x

    return start, repeat


def _sole_operand(step: Node) -> Value | None:
    """The one tensor that a step computes on, if all its other operands are constant scalars."""
    if head_of(step.op) not in _EXACT and step.op != Dequantize():
        return None
    tensors = [value for value in step.inputs if not (value.is_constant and value.size == 1)]
    return tensors[0] if len(tensors) == 1 and not tensors[0].is_constant else None
