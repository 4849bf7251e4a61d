"""Recovering softmax and the layer norms from their arithmetic."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.ir import Dim, Op, Value, dims
from ferrule.ir.dtypes import is_half, rounds_at_each_op
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.movement import Reshape, Transpose
from ferrule.ops.nn.normalization import LayerNorm
from ferrule.ops.tensor.reduction import Reduce
from ferrule.passes.patterns import Pattern, capture, node, scalar
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import (
    fill_of,
    filled,
    is_from,
    number_of,
    op_of,
    operands_of,
    varies_only_along,
)

rewrites = Rewrites()

_X = capture("x")

# Without the maximum subtracted it is not softmax: it overflows to NaN where softmax does not.
_SHIFTED = node("subtract", _X, node(Reduce, _X, name="peak"), name="shifted")
_POWERS = node("exp", _SHIFTED, name="powers")
_TOTAL = node(Reduce, _POWERS, name="total")


@rewrites.add(_POWERS / _TOTAL | _SHIFTED - node("log", _TOTAL, name="logarithm"))
def recover_softmax(
    x: Value, peak: Value, shifted: Value, total: Value, logarithm: Value | None = None
) -> Value:
    """`exp(x - max(x))` over its sum, and the logarithm of that."""
    axes = op_of(total, Reduce).axes
    guard(op_of(total, Reduce).reduction == "sum", "it does not divide by a sum")
    guard(op_of(peak, Reduce) == Reduce("max", axes), "it does not subtract that axis's maximum")
    guard(len(axes) == 1, "it spans several axes")
    if rounds_at_each_op(x.dtype):  # the difference is rounded coarsely, and `exp` magnifies that
        x = shifted
    return ops.softmax(x, axes[0]) if logarithm is None else ops.log_softmax(x, axes[0])


def _mean(operand: Pattern, name: str) -> Pattern:
    return node("divide", node(Reduce, operand), capture(), name=name)


def _standardized(deviation: Pattern) -> Pattern:
    spread = _mean(deviation * deviation, "variance") + scalar("epsilon")
    inverse = filled(1) / node("sqrt", spread) | node("power", spread, filled(-0.5))
    return deviation / node("sqrt", spread) | deviation * inverse


@rewrites.add(
    _standardized(node("subtract", _X, _mean(_X, "average"), name="centered")) | _standardized(_X)
)
def recover_layer_norm(
    x: Value, variance: Value, epsilon: Value, average: Value | None = None
) -> Value:
    """A layer norm or RMS norm, over the last axes or any single one."""
    axes = _averaged_axes(variance)
    guard(average is None or _averaged_axes(average) == axes, "the means are over different axes")
    guard(0 <= number_of(epsilon) < math.inf, "its epsilon is negative or not finite")

    def normalize(rows: Value, axis: int) -> Value:
        return ops.layer_norm(
            rows, epsilon=number_of(epsilon), axis=axis, center=average is not None
        )

    if axes == tuple(range(axes[0], x.rank)):
        return normalize(x, axes[0])
    guard(len(axes) == 1, "it spans several axes that are not the last")
    return ops.move_axis(normalize(ops.move_axis(x, axes[0], -1), -1), -1, axes[0])


def _averaged_axes(mean: Value) -> tuple[int, ...]:
    total, divisor = operands_of(mean)
    op, (x,) = op_of(total, Reduce), operands_of(total)
    count = dims.product(x.shape[axis] for axis in op.axes)
    is_mean = op.reduction == "sum" and mean.shape == total.shape and _holds(divisor, count)
    guard(op.axes and is_mean, "it is not a mean")
    return op.axes


def _holds(value: Value, count: Dim) -> bool:
    """Whether a float tensor holds `count`."""
    if isinstance(count, int):
        return fill_of(value) == count
    if not is_from(value, Cast) or (is_half(value.dtype) and not op_of(value, Cast).implicit):
        return False
    contents = operands_of(value)[0].contents
    return contents is not None and list(contents.flat) == [count]


def _rearranged_norm(scale: Pattern) -> Pattern:
    """A layer norm without a bias, perhaps behind the movement that brought its axes last."""
    norm = node(LayerNorm, _X, scale, filled(0, "bias"), name="norm", main=True)
    return norm | node((Reshape, Transpose), norm, name="moved")


@rewrites.add(_rearranged_norm(filled(1)) * capture("scale"))
def layer_norm_scale(
    norm: Value, x: Value, scale: Value, bias: Value, moved: Value | None = None
) -> Value:
    """A factor that is the same for every row becomes the norm's scale."""
    result = ops.apply(op_of(norm, LayerNorm), x, _as_row(scale, norm, moved), bias)
    return result if moved is None else ops.apply(op_of(moved, Op), result)


@rewrites.add(_rearranged_norm(capture("scale")) + capture("shift"))
def layer_norm_bias(
    norm: Value, x: Value, scale: Value, shift: Value, moved: Value | None = None
) -> Value:
    """A term that is the same for every row becomes the norm's bias."""
    result = ops.apply(op_of(norm, LayerNorm), x, scale, _as_row(shift, norm, moved))
    return result if moved is None else ops.apply(op_of(moved, Op), result)


def _as_row(operand: Value, norm: Value, moved: Value | None) -> Value:
    """An operand that broadcasts against the norm's result, as a vector as long as its rows."""
    last, width = norm.rank - 1, norm.shape[-1:]
    if moved is not None and is_from(moved, Reshape):
        inner = moved.shape[last:]
        guard(moved.shape[:last] == norm.shape[:last], "the rows are regrouped")
        guard(operand.shape == inner, "the operand is not shaped like a row")
        return ops.reshape(operand, width)
    axis = last if moved is None else op_of(moved, Transpose).permutation.index(last)
    guard(varies_only_along(operand, norm if moved is None else moved, axis), "it varies by row")
    return ops.broadcast_to(ops.reshape(operand, [operand.size]), width)
