"""The losses that PyTorch does not decompose."""

from __future__ import annotations

import math

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT64, Value, dims, require
from ferrule_pytorch.converters.products import linear

converters = ConverterMap()


@converters.add("torch_nn::_linear_cross_entropy_batch_chunked")
def linear_cross_entropy(
    x: Value,
    matrix: Value,
    target: Value,
    bias: Value | None,
    class_weights: Value | None,
    reduction: str,
    ignored: int,
    label_smoothing: float,
    *_chunking_and_gradients: object,
) -> Value:
    """The target is a class for each row of `x`, or a probability for each class."""
    _check_reduction(reduction)
    if label_smoothing:
        raise UnsupportedError("label smoothing is not supported in chunks")
    surprises = -ops.log_softmax(linear(ops.widen(x), ops.widen(matrix), bias))
    weights = ops.full(matrix.shape[:1], 1, x.dtype) if class_weights is None else class_weights
    weights = ops.cast(weights, surprises.dtype)
    if target.rank == x.rank:
        losses = ops.reduce("sum", surprises * weights * ops.cast(target, weights.dtype), [1])
        shares = ops.full(losses.shape, 1, losses.dtype)
    else:
        counts = ops.not_equal(target, ignored)
        classes = ops.wrap_index(ops.where(counts, target, 0), matrix.shape[0], from_end=False)
        chosen = ops.squeeze(ops.gather_elements(surprises, ops.unsqueeze(classes, [1]), 1), [1])
        shares = ops.where(counts, ops.gather(weights, classes), 0)
        losses = ops.where(counts, chosen * shares, 0)
    if reduction != "none":
        losses = ops.reduce("sum", losses)
    return ops.cast(losses / ops.reduce("sum", shares) if reduction == "mean" else losses, x.dtype)


@converters.add("torch_nn::_linear_cross_entropy_batch_chunked_no_reduction")
def unreduced_linear_cross_entropy(
    x: Value,
    matrix: Value,
    target: Value,
    bias: Value | None,
    class_weights: Value | None,
    ignored: int,
    *_chunking: object,
) -> Value:
    return linear_cross_entropy(x, matrix, target, bias, class_weights, "none", ignored, 0)


def _check_reduction(reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ModelError(f"reduction cannot be {reduction!r}")


@converters.add("ferrule::ctc_loss")
def ctc_loss(
    scores: Value,
    targets: Value,
    input_lengths: Value,
    target_lengths: Value,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Value:
    _check_reduction(reduction)
    steps = ops.widen(scores if scores.rank == 3 else ops.unsqueeze(scores, [1]))
    input_lengths, target_lengths = (
        ops.reshape(ops.cast(lengths, INT64), [steps.shape[1]])
        for lengths in (input_lengths, target_lengths)
    )
    labels = _padded(ops.cast(targets, INT64), target_lengths, blank)
    losses = -_log_likelihood(steps, labels, input_lengths, target_lengths, blank)
    if zero_infinity:
        losses = ops.where(ops.equal(losses, math.inf), 0, losses)
    if reduction == "mean":
        losses = ops.mean(losses / ops.cast(ops.maximum(target_lengths, 1), losses.dtype))
    elif reduction == "sum" or scores.rank == 2:
        losses = ops.reduce("sum", losses)
    return ops.cast(losses, scores.dtype)


def _padded(targets: Value, lengths: Value, blank: int) -> Value:
    """A row of labels for each sequence, filled with blanks. They may come end to end."""
    longest = ops.to_dim(ops.maximum(ops.reduce("max", lengths), 0), signed=False)
    inside = ops.iota(longest) < ops.unsqueeze(lengths, [1])
    if targets.rank == 2:
        return ops.where(inside, ops.narrow(targets, 1, 0, longest), blank)
    starts = ops.unsqueeze(ops.cumulative("sum", lengths, 0) - lengths, [1])
    rows = ops.gather(targets, ops.where(inside, starts + ops.iota(longest), 0))
    return ops.where(inside, rows, blank)


def _log_likelihood(
    scores: Value, labels: Value, input_lengths: Value, target_lengths: Value, blank: int
) -> Value:
    """The forward algorithm, over the labels with a blank before, between and after them."""
    (batch, longest), width = labels.shape, 2 * labels.shape[1] + 1
    pairs = ops.stack([ops.full(labels.shape, blank, INT64), labels], 2)
    path = ops.pad(ops.reshape(pairs, [batch, 2 * longest]), [0, 0], [0, 1], fill=blank)
    may_skip = ops.not_equal(path, _shifted(path, 2, blank))
    steps = ops.to_dim(ops.maximum(ops.reduce("max", input_lengths), 0), signed=False)
    message = "an input length of {} exceeds the {} steps of the scores"
    require(dims.less_equal(steps, scores.shape[0]), message, steps, scores.shape[0])

    def step(time: Value, totals: Value) -> list[Value]:
        skipping = ops.where(may_skip, _shifted(totals, 2, -math.inf), -math.inf)
        ways = ops.stack([totals, _shifted(totals, 1, -math.inf), skipping], 0)
        emitted = ops.gather_elements(ops.gather(scores, time), path, 1)
        is_live = time < ops.unsqueeze(input_lengths, [1])
        return [ops.where(is_live, ops.log_sum_exp(ways, [0]) + emitted, totals)]

    place, end = ops.iota(width), 2 * ops.unsqueeze(target_lengths, [1])
    start = ops.where(place > 0, ops.full([batch, width], -math.inf, scores.dtype), 0)
    (totals,) = ops.for_loop(steps, [start], step)
    return ops.log_sum_exp(ops.where((place >= end - 1) & (place <= end), totals, -math.inf), [1])


def _shifted(rows: Value, distance: int, fill: float) -> Value:
    return ops.narrow(ops.pad(rows, [0, distance], [0, 0], fill=fill), 1, 0, rows.shape[1])
