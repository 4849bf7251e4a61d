"""Classification losses."""

from __future__ import annotations

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT64, Value, dims, require

converters = ConverterMap()


@converters.add("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    if reduction not in ("none", "sum", "mean"):
        raise ModelError(f"reduction cannot be {reduction!r}")
    agree = dims.all_of(*map(dims.equal, target.shape, x.shape[:1] + x.shape[2:]))
    fits = agree if target.rank == x.rank - 1 > 0 else 0
    require(fits, "targets of shape {} do not fit scores of shape {}", target.shape, x.shape)
    classes, counted = ops.cast(target, INT64), ops.constant(True)
    if ignore_index is not None:
        counted = ops.not_equal(classes, ignore_index)
        classes = ops.where(counted, classes, 0)
    chosen = ops.widen(ops.squeeze(ops.gather_elements(x, ops.unsqueeze(classes, [1]), 1), [1]))
    if weight is None:
        weights = ops.full(chosen.shape, 1, chosen.dtype)
    else:
        weights = ops.widen(ops.gather(ops.reshape(weight, [x.shape[1]]), classes))
    loss = ops.where(counted, -chosen * weights, 0)
    if reduction != "none":
        loss = ops.reduce("sum", loss)
    if reduction == "mean":
        loss = loss / ops.reduce("sum", ops.where(counted, weights, 0))
    return ops.cast(loss, x.dtype)


@converters.add("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Value, Value]:
    log_probabilities = ops.log_softmax(ops.widen(scores), 1)
    loss = negative_log_likelihood_loss(
        log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return ops.cast(loss, scores.dtype), ops.cast(log_probabilities, scores.dtype)
