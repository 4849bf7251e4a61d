"""The fused layers that ONNX Runtime's optimiser writes into transformers, other than attention."""

from __future__ import annotations

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT32, Value, widened
from ferrule_onnx.tensors import element_type

converters = ConverterMap()

_EPSILON = 1e-12


def _biased(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + ops.reshape(bias, x.shape[-1:])


@converters.add("com.microsoft::Gelu")
def gelu(x: Value) -> Value:
    return ops.gelu(x)


@converters.add("com.microsoft::BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return ops.gelu(_biased(x, bias))


@converters.add("com.microsoft::FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu_tanh(_biased(x, bias))


@converters.add("com.microsoft::QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return ops.silu(x, alpha)


@converters.add("com.microsoft::FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    product = ops.matmul(_matrices(a, transBatchA, transA), _matrices(b, transBatchB, transB))
    return product if alpha == 1 else product * alpha


def _matrices(x: Value, rows_lead: int, transposed: int) -> Value:
    if x.rank < 2:
        return x
    x = ops.move_axis(x, 0, -2) if rows_lead else x
    return ops.move_axis(x, -1, -2) if transposed else x


@converters.add("SimplifiedLayerNormalization")  # ONNX Runtime puts it in the default domain
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    dtype = x.dtype if x.dtype == scale.dtype else widened(x.dtype)
    x = ops.cast(x, dtype)
    result = ops.layer_norm(x, ops.cast(scale, dtype), epsilon=epsilon, axis=axis, center=False)
    axes = range(ops.normalize_axis(axis, x.rank), x.rank)
    inverse = 1 / ops.sqrt(ops.mean(ops.widen(x) * ops.widen(x), axes, keepdims=True) + epsilon)
    return ops.cast(result, scale.dtype), ops.cast(inverse, element_type(stash_type))


@converters.add("com.microsoft::SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value | None]:
    total = _biased(x, bias) + skip
    return [ops.layer_norm(total, gamma, beta, epsilon=epsilon), None, None, total]


@converters.add("com.microsoft::SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = _EPSILON
) -> list[Value | None]:
    total = _biased(x, bias) + skip
    return [ops.layer_norm(total, gamma, epsilon=epsilon, center=False), None, None, total]


@converters.add("com.microsoft::EmbedLayerNormalization", ignores=["mask_index_type"])
def embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value]:
    if input_ids.rank != 2 or word_embedding is None or position_embedding is None:
        raise ModelError("it needs [batch, length] ids, and embeddings of words and positions")
    if (segment_ids is None) != (segment_embedding is None):
        raise ModelError("segment_ids and segment_embedding go together")
    batch, length = input_ids.shape
    places = ops.iota(length) if position_ids is None else position_ids
    total = ops.gather(word_embedding, input_ids) + ops.gather(position_embedding, places)
    if segment_ids is not None and segment_embedding is not None:
        total = total + ops.gather(segment_embedding, segment_ids)
    if mask is None:
        lengths = ops.full([batch], 0, INT32)
    else:
        lengths = ops.reduce("sum", ops.cast(ops.equal(mask, 1), INT32), [1])
    return [ops.layer_norm(total, gamma, beta, epsilon=epsilon), lengths, total]


@converters.add("com.microsoft::QEmbedLayerNormalization", ignores=["mask_index_type"])
def quantized_embed_layer_normalization(
    input_ids: Value, *operands: Value | None, epsilon: float = _EPSILON
) -> list[Value]:
    """The three tables, gamma and beta are codes, whose scales and zero points follow the mask."""
    if len(operands) != 17:
        raise ModelError(f"it takes 18 inputs, not {len(operands) + 1}")
    segment_ids, tensors, mask = operands[0], operands[1:6], operands[6]
    words, places, segments, gamma, beta = map(_real, tensors, operands[7:12], operands[12:])
    return embed_layer_normalization(
        input_ids, segment_ids, words, places, segments, gamma, beta, mask, epsilon=epsilon
    )[:2]


def _real(codes: Value | None, scale: Value | None, zero: Value | None) -> Value | None:
    if codes is None:
        return None
    if scale is None or zero is None:
        raise ModelError("a tensor of codes lacks its scale or its zero point")
    return ops.dequantize(codes, ops.reshape(scale, []), ops.reshape(zero, []), scale.dtype)
