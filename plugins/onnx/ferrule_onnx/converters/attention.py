"""Attention and its relatives: rotary embeddings, and the recurrences of linear attention."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap, Subgraph
from ferrule.ir import BOOL, Dim, DType, Value, dims, require, widened
from ferrule_onnx.heads import grouped_matmul, merge_heads, rotated, scaled, split_heads
from ferrule_onnx.tensors import element_type

converters = ConverterMap()


@converters.add("Attention", since=23)
def attention(
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    context: Context,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> list[Value | None]:
    if qk_matmul_output_mode not in range(4):
        raise ModelError(f"qk_matmul_output_mode cannot be {qk_matmul_output_mode}")
    if min(left_window_size, right_window_size) < -1:
        raise ModelError("a window size must be -1 or more")
    query, factor = scaled(split_heads(q, q_num_heads), scale)
    key, value = split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None or nonpad_kv_seqlen is not None:
            raise ModelError("past_key and past_value go together, and without nonpad_kv_seqlen")
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)

    window = left_window_size, 0 if is_causal else right_window_size
    past = 0 if past_key is None else past_key.shape[2]
    rules = list(_visibility(query.shape[2], key.shape[2], past, nonpad_kv_seqlen, *window))
    bias = _bias(attn_mask, rules, key.shape[2], q.dtype)
    # A query that sees no key gives zeros. Asking the bias, not the result, keeps the NaNs of data.
    blind = None
    sees_first_key = attn_mask is None and nonpad_kv_seqlen is None and left_window_size < 0
    if bias is not None and not sees_first_key:
        blind = ops.equal(ops.reduce("max", bias, [-1], keepdims=True), -math.inf)

    precision = element_type(softmax_precision) if softmax_precision else q.dtype
    if context.wants(3) or precision not in (q.dtype, widened(q.dtype)):
        stages = _stages(query, key, factor, softcap, bias, precision)
        stages[3] = _zeroed(stages[3], blind)
        result = grouped_matmul(stages[3], ops.cast(value, stages[3].dtype))
        shown = ops.cast(stages[qk_matmul_output_mode], q.dtype)
    else:
        operands = query, key, ops.cast(value, q.dtype), bias
        result = ops.attention(*operands, scale=factor, softcap=max(softcap, 0), grouped=True)
        result, shown = _zeroed(result, blind), None
    result = ops.cast(result, q.dtype)
    return [merge_heads(result) if q.rank == 3 else result, key, value, shown]


def _visibility(
    queries: Dim, keys: Dim, past: Dim, lengths: Value | None, left: int, right: int
) -> Iterator[Value]:
    """The conditions for a query to see a key: that it is no padding, and is in the window."""
    key_at, query_at = ops.iota(keys), ops.positions([queries, keys], 0) + past
    if lengths is not None:
        lengths = ops.reshape(lengths, [lengths.size, 1, 1, 1])
        query_at = query_at + (lengths - queries)
        yield key_at < lengths
    if left >= 0:
        yield query_at - key_at <= left
    if right >= 0:
        yield key_at - query_at <= right


def _bias(mask: Value | None, rules: list[Value], keys: Dim, dtype: DType) -> Value | None:
    """What is added to the scores. A mask that is too short hides the keys beyond it."""
    bias = None
    if mask is not None:
        if mask.rank not in range(1, 5):
            raise ModelError(f"a mask has 1 to 4 axes, unlike {mask.type}")
        if mask.dtype == BOOL:
            mask = ops.where(mask, ops.constant(0, dtype), -math.inf)
        missing = keys - mask.shape[-1]
        require(dims.less_equal(0, missing), "a mask {} is too long for {} keys", mask.shape, keys)
        after = [*[0] * (mask.rank - 1), missing]
        bias = ops.pad(ops.cast(mask, dtype), [0] * mask.rank, after, fill=-math.inf)
    if not rules:
        return bias
    visible = functools.reduce(operator.and_, rules)
    return ops.where(visible, ops.constant(0, dtype) if bias is None else bias, -math.inf)


def _stages(
    query: Value, key: Value, factor: float, softcap: float, bias: Value | None, precision: DType
) -> list[Value]:
    """The scores as they are raw, capped, biased and normalised, in the query's widened type."""
    raw = grouped_matmul(ops.widen(query), ops.move_axis(ops.widen(key), 2, 3)) * factor
    capped = ops.tanh(raw / softcap) * softcap if softcap > 0 else raw
    biased = capped if bias is None else capped + ops.broadcast_to(ops.widen(bias), raw.shape)
    if precision == query.dtype:
        return [raw, capped, biased, ops.softmax(biased)]
    weights = ops.cast(ops.softmax(ops.widen(ops.cast(biased, precision))), precision)
    return [raw, capped, biased, ops.cast(weights, raw.dtype)]


def _zeroed(x: Value, rows: Value | None) -> Value:
    return x if rows is None else ops.where(rows, 0, x)


@converters.add("ai.onnx.preview::FlexAttention")
def flex_attention(
    q: Value,
    k: Value,
    v: Value,
    *,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int | None = None,
) -> Value:
    if not q.rank == k.rank == v.rank == 4:
        raise ModelError("query, key and value must have 4 axes")
    query, factor = scaled(q, scale)
    wide = widened(q.dtype)
    precision = element_type(softmax_precision) if softmax_precision else wide
    if score_mod is None and prob_mod is None and precision == wide:
        return ops.attention(query, k, v, scale=factor, grouped=True)
    scores = grouped_matmul(ops.widen(query), ops.move_axis(ops.widen(k), 2, 3)) * factor
    weights = _modified(ops.softmax(_modified(ops.cast(scores, precision), score_mod)), prob_mod)
    return ops.cast(grouped_matmul(ops.cast(weights, wide), ops.widen(v)), q.dtype)


def _modified(x: Value, modifier: Subgraph | None) -> Value:
    if modifier is None:
        return x
    results = modifier(x)
    if len(results) != 1:
        raise ModelError(f"a modifier has one output, not {len(results)}")
    return ops.broadcast_to(results[0], x.shape)


@converters.add("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Value:
    width = rotary_embedding_dim or split_heads(x, num_heads).shape[3]

    def angles(cache: Value) -> Value:
        fits = dims.equal(cache.shape[-1] * 2, width)
        require(fits, "a cache of shape {} cannot rotate {} elements", cache.shape, width)
        return cache if position_ids is None else ops.gather(cache, position_ids)

    return rotated(x, num_heads, angles(cos_cache), angles(sin_cache), interleaved=interleaved)


@converters.add("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    if activation not in ("none", "silu", "swish"):
        raise ModelError(f"activation cannot be {activation!r}")
    if x.rank != 3 or weight.rank != 3 or not isinstance(channels := weight.shape[0], int):
        raise ModelError(f"cannot convolve {x.type} with weights {weight.type}")
    history = [*x.shape[:2], (weight.shape[2] - 1) * dilation]
    past = ops.full(history, 0, x.dtype) if past_state is None else ops.reshape(past_state, history)
    samples = ops.concat([past, x], 2)
    result = ops.conv(
        ops.widen(samples),
        ops.widen(weight),
        None if bias is None else ops.widen(bias),
        dilations=[dilation],
        groups=channels,
    )
    result = result if activation == "none" else ops.silu(result)
    return ops.cast(result, x.dtype), ops.narrow(samples, 2, x.shape[2], history[2])
