"""The attention and rotary embedding that ONNX Runtime GenAI writes into language models."""

from __future__ import annotations

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT64, Builder, Dim, Value, dims, require
from ferrule_onnx.converters.microsoft_attention import refuse
from ferrule_onnx.heads import merge_heads, rotated, scaled, split_heads

converters = ConverterMap()


@converters.add("com.microsoft::RotaryEmbedding", ignores=["scale"])  # as ONNX Runtime does
def rotary_embedding(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    refuse(is_packed_batching=is_packed_batching)
    if x.rank not in (3, 4) or cos_cache.rank != 2:
        raise ModelError(f"cannot rotate {x.type} by a cache {cos_cache.type}")
    width = 2 * cos_cache.shape[1]
    heads = num_heads or x.shape[-1] // dims.maximum(width, 1)
    wanted = rotary_embedding_dim or split_heads(x, heads).shape[3]
    message = "a cache of shape {} cannot rotate {} elements"
    require(dims.equal(width, wanted), message, cos_cache.shape, wanted)
    if position_ids.rank < 2:
        position_ids = _counted_on(position_ids, x.shape[-2])
    cos, sin = (_rows(cache, position_ids) for cache in (cos_cache, sin_cache))
    return rotated(x, heads, cos, sin, interleaved=interleaved)


def _counted_on(first: Value, count: Dim) -> Value:
    return ops.reshape(first, [1, 1]) + ops.iota(count)


def _rows(cache: Value, positions: Value) -> Value:
    return ops.gather(cache, ops.wrap_index(positions, cache.shape[0], from_end=False))


@converters.add("com.microsoft::GroupQueryAttention", ignores=["kv_cache_bit_width"])
def group_query_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Value]:
    """The cache grows by each step's keys, so a session can append to it in place."""
    refuse(k_scale=k_scale, v_scale=v_scale, qk_output=qk_output)
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    if sliding_window_cache:
        raise UnsupportedError(
            "sliding_window_cache is not implemented; export the model with "
            "`--extra_options windowed_kv_cache=false`"
        )
    if seqlens_k is None or total_sequence_length is None:
        raise ModelError("it needs seqlens_k and total_sequence_length")
    query, key, value = _heads(query, key, value, num_heads, kv_num_heads)
    fresh, past = query.shape[2], 0 if past_key is None else past_key.shape[2]
    require(dims.equal(key.shape[2], fresh), "{} queries come with {} keys", fresh, key.shape[2])
    lengths = _checked_lengths(seqlens_k, total_sequence_length, past, fresh)
    query, key = (
        x if weight is None else ops.layer_norm(x, weight, epsilon=qk_norm_epsilon, center=False)
        for x, weight in ((query, q_norm_weight), (key, k_norm_weight))
    )
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        cos, sin = (_angles(cache, position_ids, past, fresh) for cache in (cos_cache, sin_cache))
        query, key = (
            rotated(x, None, cos, sin, interleaved=rotary_interleaved) for x in (query, key)
        )
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None:
            raise ModelError("past_key and past_value go together")
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)

    # Keys before the first query's window are not even read.
    unread = dims.maximum(past + 1 - local_window_size, 0) if local_window_size > 0 else 0
    after = ops.positions([fresh, 1], 0) + (past + 1 - unread)

    def in_window(x: Value, axis: int) -> Value:
        return ops.narrow(x, axis, unread, past + fresh - unread)

    if head_sink is None and smooth_softmax:
        head_sink = ops.constant([0], query.dtype)
    query, factor = scaled(query, scale or None)
    result = ops.attention(
        query,
        in_window(key, 2),
        in_window(value, 2),
        None if attention_bias is None else in_window(attention_bias, -1),
        scale=factor,
        softcap=max(softcap, 0),
        start=after - local_window_size if local_window_size > 0 else None,
        end=after if causal else lengths - unread,
        hiding="replace",
        sink=None if head_sink is None else ops.reshape(head_sink, [head_sink.size, 1, 1]),
        grouped=True,
    )
    return [merge_heads(result), key, value]


def _heads(
    query: Value, key: Value | None, value: Value | None, heads: int, key_heads: int
) -> list[Value]:
    """Each as `[batch, heads, length, width]`. The first may hold all three."""
    if key is not None and value is not None:
        return [split_heads(query, heads), *(split_heads(x, key_heads) for x in (key, value))]
    if key is not None or value is not None:
        raise ModelError("key and value go together")
    counts = [heads, key_heads, key_heads]
    return list(ops.split(split_heads(query, sum(counts)), counts, 1))


def _checked_lengths(last: Value, total: Value, past: Dim, fresh: Dim) -> Value:
    """Each item's length, as `[batch, 1, 1, 1]`. Only a first step may be padded."""
    require(
        dims.equal(length := ops.to_dim(total), past + fresh),
        "the total length is {}, but the cache holds {} tokens and {} are new; "
        "a cache with room to spare is not implemented",
        length,
        past,
        fresh,
    )
    lengths = ops.reshape(ops.cast(last, INT64), [last.size, 1, 1, 1]) + 1
    (is_even,) = Builder.current().read_once(
        (_checked_lengths, last, total),
        lambda: ops.reduce("min", ops.equal(lengths, length)),
    )
    require(
        dims.any_of(is_even, dims.equal(past, 0)),
        "not every item of the batch has the length {}; a padded cache is not implemented",
        length,
    )
    return lengths


def _angles(cache: Value, position_ids: Value | None, past: Dim, fresh: Dim) -> Value:
    """The rows of a cache for this step, as `[batch or 1, length, pairs]`."""
    if position_ids is not None:
        counted = _counted_on(ops.narrow(ops.flatten(position_ids), 0, 0, 1), fresh)
        is_first = ops.cast(ops.from_dims(dims.equal(past, 0)), bool)
        return _rows(cache, ops.where(is_first, counted, position_ids))
    message = "{} tokens are more than the {} positions that the model has"
    require(dims.less_equal(past + fresh, cache.shape[0]), message, past + fresh, cache.shape[0])
    return ops.unsqueeze(ops.narrow(cache, 0, past, fresh), [0])
