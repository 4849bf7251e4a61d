"""ONNX Runtime's operators on weights that are quantised in blocks, several codes to a byte."""

from __future__ import annotations

import itertools

import numpy as np

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, INT64, Dim, Value, dims, require

converters = ConverterMap()

_FLOAT4 = [sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3)]


def _normal_float4() -> list[float]:
    """QLoRA's levels: quantiles of a normal distribution, seven below 0 and eight above."""
    from statistics import NormalDist  # noqa: PLC0415 (slow to import)

    outermost = 1 - (1 / 30 + 1 / 32) / 2
    chances = [*np.linspace(1 - outermost, 0.5, 8), *np.linspace(0.5, outermost, 9)[1:]]
    quantiles = list(map(NormalDist().inv_cdf, chances))
    return [quantile / quantiles[-1] for quantile in quantiles]


def _check_blocks(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"bits is {bits}, not 2, 4 or 8")
    if block_size <= 0 or block_size % (8 // bits):
        raise ModelError(f"blocks of {block_size} codes do not fill whole bytes")


def _unpacked(packed: Value, bits: int, count: Dim) -> Value:
    """The first `count` codes along the last axis, from each byte's low bits up."""
    if bits == 8:
        return ops.narrow(packed, -1, 0, count)
    if (array := packed.constant) is not None:  # folding would refuse a result that grows
        fields = ops.constant((array[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) % 2**bits)
    else:
        shifts = ops.constant(np.arange(0, 8, bits), np.uint8)
        fields = (ops.unsqueeze(packed, [-1]) >> shifts) & (2**bits - 1)
    codes = ops.reshape(fields, [*packed.shape[:-1], packed.shape[-1] * (8 // bits)])
    return ops.narrow(codes, -1, 0, count)


@converters.add("com.microsoft::MatMulNBits")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    weight_prepacked: int = 0,
    accuracy_level: int = 0,
) -> Value:
    """`accuracy_level` permits rounding `a`. Only the last level, of 8 bits, is made use of."""
    _check_blocks(bits, block_size)
    if weight_prepacked:
        raise UnsupportedError("its weights are laid out for one kind of GPU")
    require(dims.equal(a.shape[-1], K) if a.rank else 0, "K is {}, but A is {}", K, a.shape)
    blocks, per_byte = -(-K // block_size), 8 // bits
    codes = ops.reshape(b, [N, blocks * block_size // per_byte])
    scales = ops.cast(ops.reshape(scales, [N, blocks]), FLOAT32)
    if zero_points is None:
        zeros = ops.constant(2 ** (bits - 1), np.uint8)
    elif zero_points.dtype == np.uint8:
        zeros = _unpacked(ops.reshape(zero_points, [N, -(-blocks // per_byte)]), bits, blocks)
    else:
        zeros = ops.cast(ops.reshape(zero_points, [N, blocks]), FLOAT32)
    x = ops.cast(a, FLOAT32)
    if g_idx is None:
        codes = ops.narrow(codes, 1, 0, -(-K // per_byte))
        rounds = accuracy_level == 4
        product = ops.packed_matmul(
            x, codes, scales, zeros, bits=bits, block=block_size, rounds=rounds
        )
    else:  # each row of the weights names its block
        chosen = ops.narrow(ops.cast(g_idx, INT64), 0, 0, K)
        scales, zeros = (ops.gather(p, chosen, 1) if p.rank else p for p in (scales, zeros))
        weights = ops.dequantize(_unpacked(codes, bits, K), scales, zeros, FLOAT32)
        product = ops.matmul(x, ops.transpose(weights, [1, 0]))
    return ops.cast(product if bias is None else product + ops.cast(bias, FLOAT32), a.dtype)


@converters.add("com.microsoft::GatherBlockQuantized")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the chosen rows are unpacked. As in `Gather`, an index out of range is an error."""
    along, axis = (ops.normalize_axis(item, data.rank) for item in (gather_axis, quantize_axis))
    indices = ops.cast(indices, INT64)
    if scales.rank != data.rank or block_size < 0:
        raise ModelError(f"scales {scales.type} do not fit {data.type} in blocks of {block_size}")
    if data.dtype != np.uint8:
        block = block_size or 1  # 0 stands for the whole axis, whose one scale broadcasts
        table = ops.dequantize(data, scales, zero_points, FLOAT32, axis=axis, block=block)
        return ops.cast(ops.gather(table, indices, along), scales.dtype)
    _check_blocks(bits, block_size)
    if along != 0 or axis != data.rank - 1 or data.rank < 2:
        raise UnsupportedError("uint8 data must have rows on its first axis and blocks on its last")
    codes = _unpacked(ops.gather(data, indices), bits, data.shape[-1] * (8 // bits))
    if zero_points is None:
        zeros = ops.constant(2 ** (bits - 1), np.uint8)
    else:
        zeros = _unpacked(ops.gather(zero_points, indices), bits, scales.shape[-1])
    return ops.dequantize(codes, ops.gather(scales, indices), zeros, scales.dtype, block=block_size)


@converters.add("com.microsoft::MatMulBnb4", ignores=["training_mode"])
def matmul_bnb4(
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
) -> Value:
    """Each code picks one of 16 levels, a byte's high bits first. Blocks run on from row to row."""
    _check_blocks(4, block_size)
    levels = choose("quant_type", quant_type, {0: _FLOAT4, 1: _normal_float4()})
    if not transB:
        raise UnsupportedError("transB=0 is for the backward pass of training")
    packed, scales = b.constant, absmax.constant
    if packed is None or scales is None:
        raise UnsupportedError("its weights and their scales must be initializers")
    if 2 * packed.size < N * K or scales.size * block_size < N * K:
        raise ModelError(f"{b.type} and {absmax.type} are too few for {N} by {K} weights")
    pairs = np.array(list(itertools.product(levels, repeat=2)), FLOAT32)
    weights = pairs[packed.ravel()].ravel()[: N * K]
    weights *= scales.astype(FLOAT32).repeat(block_size)[: N * K]
    matrix = weights.reshape(N, K).T
    return ops.cast(ops.matmul(ops.cast(a, FLOAT32), ops.constant(matrix)), a.dtype)
