"""Scaled dot-product attention, and the fused layers that `nn` calls outside training."""

from __future__ import annotations

import math

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import BOOL, Dim, DType, Value
from ferrule_pytorch.converters.products import linear
from ferrule_pytorch.semantics.promotion import converted

converters = ConverterMap()

_KEY_PADDING_MASK = 1
"""The `mask_type` of a `[batch, keys]` mask. The others broadcast to the scores as they are."""


@converters.add("aten::scaled_dot_product_attention", "ferrule::attention")
def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | Value | None,
    enable_gqa: bool,
) -> Value:
    if dropout:
        raise UnsupportedError("attention with dropout is for training; call `eval()` on the model")
    dtype = query.dtype
    query, key, value = map(ops.widen, (query, key, value))
    query, factor = _with_fixed_scale(query, scale)
    bias = _bias(query, key, mask, is_causal=is_causal)
    if enable_gqa and key.shape[-3] != value.shape[-3]:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    result = ops.attention(
        query, key, value, bias, scale=factor, zero_rows="masked", grouped=enable_gqa
    )
    return ops.cast(result, dtype)


@converters.add("aten::_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Value | None,
    scale: float | Value | None,
    context: Context,
) -> list[Value]:
    result = scaled_dot_product_attention(
        query, key, value, attn_mask, dropout, is_causal, scale=scale, enable_gqa=True
    )
    if not context.wants(1):
        return [result]
    query, factor = _with_fixed_scale(ops.widen(query), scale)
    scores = _scores(query, _repeat_heads(ops.widen(key), query.shape[-3]), factor)
    bias = _bias(query, key, attn_mask, is_causal=is_causal)
    totals = ops.log_sum_exp(scores if bias is None else scores + bias, [-1])
    return [result, ops.where(ops.equal(totals, -math.inf), 0, totals)]


def _with_fixed_scale(query: Value, scale: float | Value | None) -> tuple[Value, float]:
    """A scale that is known only at run time goes into the query."""
    depth = query.shape[-1]
    if scale is None and isinstance(depth, int):
        return query, 1 / math.sqrt(max(depth, 1))
    if scale is None:
        return query / ops.sqrt(converted(depth, query.dtype)), 1
    if isinstance(scale, (int, float)):
        return query, scale
    return query * converted(scale, query.dtype), 1


def _bias(query: Value, key: Value, mask: Value | None, *, is_causal: bool) -> Value | None:
    """What is added to the scores. A causal mask starts at the top left corner."""
    bias = None if mask is None else _as_bias(mask, query.dtype)
    if not is_causal:
        return bias
    causal = _as_bias(ops.triangle(query.shape[-2], key.shape[-2]), query.dtype)
    return causal if bias is None else bias + causal


def _as_bias(mask: Value, dtype: DType) -> Value:
    if mask.dtype != BOOL:
        return ops.cast(mask, dtype)
    return ops.where(mask, ops.constant(0, dtype), -math.inf)


def _scores(query: Value, key: Value, scale: float) -> Value:
    return ops.matmul(query, ops.move_axis(key, -1, -2)) * scale


def _repeat_heads(x: Value, heads: Dim) -> Value:
    *batch, own, rows, columns = x.shape
    repeated = ops.broadcast_to(ops.unsqueeze(x, [-3]), [*batch, own, heads // own, rows, columns])
    return ops.reshape(repeated, [*batch, heads, rows, columns])


@converters.add("aten::_native_multi_head_attention")
def multi_head_attention(
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> list[Value]:
    """Here a mask of any type hides a key wherever it is not zero."""
    depth = width // heads

    def project(x: Value, weight: Value, bias: Value) -> Value:
        by_head = ops.reshape(linear(x, weight, bias), [*x.shape[:2], heads, depth])
        return ops.move_axis(by_head, 2, 1)

    weights, biases = (ops.split(item, [width] * 3, 0) for item in (in_weight, in_bias))
    queries, keys, values = map(project, (query, key, value), weights, biases)
    bias = None if mask is None else _as_bias(~ops.cast(mask, BOOL), query.dtype)
    if bias is not None and mask_type == _KEY_PADDING_MASK and bias.rank == 2:
        bias = ops.unsqueeze(bias, [1, 2])
    mixed = ops.attention(queries, keys, values, bias, scale=depth**-0.5)
    result = linear(ops.reshape(ops.move_axis(mixed, 1, 2), query.shape), out_weight, out_bias)
    if not need_weights:
        return [result]
    scores = _scores(queries, keys, depth**-0.5)
    shares = ops.softmax(scores if bias is None else scores + bias)
    return [result, ops.mean(shares, [1]) if average_weights else shares]


@converters.add("aten::_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_scale: Value,
    first_shift: Value,
    second_scale: Value,
    second_shift: Value,
    up_weight: Value,
    up_bias: Value,
    down_weight: Value,
    down_bias: Value,
    mask: Value | None,
    mask_type: int | None,
) -> Value:
    def attend(x: Value) -> Value:
        layer = width, heads, in_weight, in_bias, out_weight, out_bias
        return multi_head_attention(x, x, x, *layer, mask, False, False, mask_type)[0]

    def feed_forward(x: Value) -> Value:
        activation = ops.gelu if use_gelu else ops.relu
        return linear(activation(linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, scale, shift in (
        (attend, first_scale, first_shift),
        (feed_forward, second_scale, second_shift),
    ):
        if norm_first:
            x = x + block(ops.layer_norm(x, scale, shift, epsilon=epsilon))
        else:
            x = ops.layer_norm(x + block(x), scale, shift, epsilon=epsilon)
    return x
