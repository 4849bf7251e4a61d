"""Recovering a layer norm whose variance is that of the corrected two-pass algorithm.

That subtracts the square of the deviations' own mean, which is zero but for rounding.
"""

from __future__ import annotations

from ferrule.ir import Value
from ferrule.ops.tensor.reduction import Reduce
from ferrule.passes.patterns import capture, node, scalar
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.normalization import recover_layer_norm
from ferrule.passes.rewrites.queries import fill_of, filled, op_of, operands_of

rewrites = Rewrites()

_X = capture("x")
_CENTERED = node(
    "subtract", _X, node("divide", node(Reduce, _X), capture(), name="average"), name="centered"
)
_VARIANCE = node("divide", node(Reduce, _CENTERED * _CENTERED), capture(), name="variance")
_DRIFT = node("divide", node(Reduce, _CENTERED), capture(), name="drift")
_SPREAD = node("maximum", _VARIANCE - _DRIFT * _DRIFT, filled(0)) + scalar("epsilon")
_INVERSE = filled(1) / node("sqrt", _SPREAD)


@rewrites.add(_CENTERED * (_INVERSE | _INVERSE * capture("scale")))
def recover_corrected_layer_norm(
    x: Value,
    average: Value,
    variance: Value,
    drift: Value,
    epsilon: Value,
    scale: Value | None = None,
) -> Value:
    """`d / sqrt(max(mean(d * d) - mean(d) ** 2, 0) + epsilon) * scale`, for `d = x - mean(x)`."""
    (total, count), (squares, other_count) = operands_of(drift), operands_of(variance)
    guard(op_of(total, Reduce) == op_of(squares, Reduce), "the correction is over other axes")
    is_mean = count is other_count or (fill_of(count) and fill_of(count) == fill_of(other_count))
    guard(is_mean and drift.shape == variance.shape, "the correction is not a mean")
    normalized = recover_layer_norm(x, variance, epsilon, average)
    return normalized if scale is None else normalized * scale
