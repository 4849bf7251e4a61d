"""The attention operators that ONNX Runtime's optimiser writes into transformers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT64, Dim, Value, dims, finite_range, require
from ferrule_onnx.heads import merge_heads, scaled, split_heads
from ferrule_onnx.quantized import integer_matmul, product_scale

converters = ConverterMap()

_MASK_FILTER_VALUE = -10000.0


@dataclass(frozen=True)
class _Scoring:
    """How scores are scaled and masked. Padding is not hidden, but only lowered by a `penalty`."""

    scale: float
    causal: bool
    penalty: float
    mask: Value | None
    bias: Value | None = None

    def attend(self, query: Value, key: Value, value: Value, past: Dim) -> Value:
        """The merged heads, where the first `past` keys come before the first query."""
        query, factor = scaled(query, self.scale or None)
        batch, _, queries, _ = query.shape
        keys, zero = key.shape[2], ops.constant(0, query.dtype)
        bias = self.bias
        if self.mask is not None:
            penalty = max(self.penalty, finite_range(query.dtype)[0])
            padding = ops.where(_unpadded(self.mask, batch, keys), zero, penalty)
            bias = padding if bias is None else bias + padding
        if self.causal:
            reach = dims.select(dims.equal(queries, 1), keys, past)  # a lone query sees every key
            visible = ops.iota(keys) <= ops.positions([queries, keys], 0) + reach
            bias = ops.where(visible, zero if bias is None else bias, -math.inf)
        return merge_heads(ops.attention(query, key, value, bias, scale=factor))


def _unpadded(mask: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys are no padding, from flags or from each item's end and, optionally, start."""
    if mask.rank in (2, 3):
        return ops.unsqueeze(mask > 0, range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of {mask.rank} axes is not implemented")
    has_starts = dims.equal(mask.size, 2 * batch)
    require(
        dims.any_of(has_starts, dims.equal(mask.size, batch)),
        "a mask of {} indices is not one or two for each of {} batch items",
        mask.size,
        batch,
    )
    ends, starts = (
        ops.reshape(ops.narrow(ops.cast(mask, INT64), 0, at, batch), [batch, 1, 1, 1])
        for at in (0, mask.size - batch)
    )
    return (ops.iota(keys) >= starts * has_starts) & (ops.iota(keys) < ends)


def refuse(**options: object) -> None:
    """Raise `UnsupportedError` if one of the options is given."""
    for name, option in options.items():
        if isinstance(option, Value) or option:
            raise UnsupportedError(f"{name} is not implemented")


def _self_attention(
    projected: Value, sizes: Sequence[Dim], heads: int, past: Value | None, scoring: _Scoring
) -> list[Value | None]:
    """Attention over query, key and value that lie side by side, and the stacked cache."""
    if projected.rank != 3 or len(sizes) not in (0, 3):
        raise ModelError(f"cannot cut a query, a key and a value from {projected.type}")
    parts = ops.split(projected, sizes or [projected.shape[2] // 3] * 3, 2)
    query, key, value = (split_heads(part, heads) for part in parts)
    fresh = key.shape[2]
    if past is not None:
        past_key, past_value = (ops.squeeze(half, [0]) for half in ops.split(past, [1, 1], 0))
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    present = ops.stack([key, value], 0) if key.shape[3] == value.shape[3] else None
    return [scoring.attend(query, key, value, key.shape[2] - fresh), present]


@converters.add("com.microsoft::Attention", ignores=["rotary_embedding_dim"])
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value | None]:
    refuse(
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    projected = ops.matmul(x, weights) if bias is None else ops.matmul(x, weights) + bias
    scoring = _Scoring(scale, bool(unidirectional), mask_filter_value, mask_index, attention_bias)
    return _self_attention(projected, qkv_hidden_sizes, num_heads, past, scoring)


@converters.add("com.microsoft::QAttention")
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    input_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    input_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value | None]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    sums = integer_matmul(x, weights, input_zero_point, weight_zero_point)
    unit = product_scale(x, input_scale, weights, weight_scale)
    projected = ops.dequantize(sums, unit, None, bias.dtype) + bias
    scoring = _Scoring(scale, bool(unidirectional), mask_filter_value, mask_index)
    return _self_attention(projected, (), num_heads, past, scoring)


@converters.add("com.microsoft::MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None or value is None:
        raise UnsupportedError(
            "a key or value that is packed into another input is not implemented"
        )
    if bias is not None:
        hidden = query.shape[-1]
        query_bias, key_bias, value_bias = ops.split(
            bias, [hidden, hidden, bias.size - 2 * hidden], 0
        )
        query = query + query_bias
        if key.rank == 3:  # with 4 axes they come from a cache, and have their bias already
            key, value = key + key_bias, value + value_bias
    query, key, value = (split_heads(part, num_heads) for part in (query, key, value))
    fresh = key.shape[2]
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None:
            raise ModelError("past_key and past_value go together")
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    scoring = _Scoring(
        scale, bool(unidirectional), mask_filter_value, key_padding_mask, attention_bias
    )
    return [scoring.attend(query, key, value, key.shape[2] - fresh), key, value]
