"""The product of floats with weights that stay compressed, several to a byte."""

from __future__ import annotations

import numpy as np

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import FLOAT32, Array, Dim, Kind, Op, TensorType, Value, dims, register, require
from ferrule.ir.dtypes import is_half
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import apply, broadcast_shapes, common_dtype, require_broadcasts_to
from ferrule.ops.basic.literals import constant
from ferrule.ops.basic.movement import broadcast_to, move_axis, narrow, reshape
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.tensor.creation import positions
from ferrule.ops.tensor.indexing import gather

_BYTE = np.dtype(np.uint8)


def _shifts(bits: int) -> Array:
    return np.arange(0, 8, bits, dtype=_BYTE)


def pack_codes(codes: Array, bits: int) -> Array:
    """Unsigned codes of `bits` bits, packed along the last axis from each byte's low bits up."""
    *rows, count = codes.shape
    each = 8 // bits
    size = -(-count // each)
    whole = np.zeros((*rows, size * each), _BYTE)
    whole[..., :count] = codes
    packed = np.zeros((*rows, size), _BYTE)
    for place, shift in enumerate(_shifts(bits)):
        packed |= whole[..., place::each] << shift
    return packed


def unpack_codes(packed: Array, bits: int) -> Array:
    """The inverse of `pack_codes`, with any codes that filled up the last byte."""
    codes = (packed[..., None] >> _shifts(bits)) & np.uint8(2**bits - 1)
    return np.asarray(codes).reshape(*packed.shape[:-1], packed.shape[-1] * (8 // bits))


@register
@frozen
class PackedMatMul(Op):
    """Float32 `[..., M, K]` times the transpose of the weights `(code - zero) * scale`.

    `codes` is uint8 `[..., N, ceil(K * bits / 8)]`, as `pack_codes` gives it, and its leading axes
    broadcast with those of `x`. Each `block` codes of a row share a scale, of 16 or 32 bits, and a
    uint8 or float32 zero point: those broadcast to `[..., N, ceil(K / block)]`. `rounds` permits a
    target to round `x` to 8 bits, with a scale for each 32 of its elements.
    """

    name = "packed_matmul"
    bits: int
    block: int
    rounds: bool = False

    def infer(
        self, x: TensorType, codes: TensorType, scales: TensorType, zeros: TensorType
    ) -> TensorType:
        if self.bits not in (2, 4, 8) or self.block < 1:
            raise UnsupportedError(f"codes cannot have {self.bits} bits in blocks of {self.block}")
        found = [common_dtype(self, Kind.REAL, item) for item in (x, codes, scales, zeros)]
        has_scales = found[2] == FLOAT32 or is_half(found[2])
        if found[:2] != [FLOAT32, _BYTE] or not has_scales or found[3] not in (_BYTE, FLOAT32):
            raise UnsupportedError(f"{self.name} does not take {x}, {codes}, {scales} and {zeros}")
        if x.rank < 2 or codes.rank < 2:
            raise ModelError(f"cannot multiply {x} by the packed codes {codes}")
        depth, (*matrices, columns, size) = x.shape[-1], codes.shape
        fits = dims.equal(size, dims.ceildiv(depth, 8 // self.bits))
        require(fits, "cannot multiply {} by packed codes of shape {}", x.shape, codes.shape)
        for item in (scales, zeros):
            require_broadcasts_to(item.shape, (*matrices, columns, dims.ceildiv(depth, self.block)))
        batch = broadcast_shapes(x.shape[:-2], tuple(matrices))
        return TensorType(FLOAT32, (*batch, x.shape[-2], columns))

    def reference(self, x: Array, codes: Array, scales: Array, zeros: Array) -> Array:
        depth = x.shape[-1]
        blocks, shape = np.arange(depth) // self.block, (*codes.shape[:-1], -(-depth // self.block))
        scale, zero = (
            np.broadcast_to(item.astype(FLOAT32), shape)[..., blocks] for item in (scales, zeros)
        )
        weights = (unpack_codes(codes, self.bits)[..., :depth].astype(FLOAT32) - zero) * scale
        return MatMul().reference(x, weights.swapaxes(-1, -2))

    def decompose(self, x: Value, codes: Value, scales: Value, zeros: Value) -> Value:
        weights = unpacked(codes, scales, zeros, x.shape[-1], bits=self.bits, block=self.block)
        return apply(MatMul(), x, move_axis(weights, -1, -2))

    def cost(self, x: TensorType, *others: TensorType) -> Dim:
        return self.infer(x, *others).size * x.shape[-1]

    def has_whole_words(self, depth: Dim) -> bool:
        """Whether no 32 bits of a row's codes belong to two blocks."""
        return self.block * self.bits % 32 == 0 or dims.less_equal(depth, self.block) == 1


def unpacked(
    codes: Value, scales: Value, zeros: Value, depth: Dim, *, bits: int, block: int
) -> Value:
    """The float32 rows, of `depth` weights, that the operands of a `PackedMatMul` stand for."""
    *rows, size = codes.shape
    count = size * (8 // bits)
    if bits < 8:
        fields = (reshape(codes, [*rows, size, 1]) >> constant(_shifts(bits))) & (2**bits - 1)
        codes = reshape(fields, [*rows, count])
    steps, blocks = cast(narrow(codes, -1, 0, depth), FLOAT32), dims.ceildiv(depth, block)
    scale, zero = (broadcast_to(cast(item, FLOAT32), (*rows, blocks)) for item in (scales, zeros))
    if depth % block == 0:
        steps = reshape(steps, [*rows, blocks, block])
        scale, zero = (reshape(item, [*rows, blocks, 1]) for item in (scale, zero))
    else:
        scale, zero = (gather(item, positions((depth,), 0) // block, -1) for item in (scale, zero))
    return reshape((steps - zero) * scale, [*rows, depth])


def packed_matmul(
    x: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int,
    block: int,
    rounds: bool = False,
) -> Value:
    """Float32 `[..., K]` times weights of 2, 4 or 8 bits, giving `[..., N]`; see `PackedMatMul`.

    The zero point defaults to the middle code, `2 ** (bits - 1)`.
    """
    zeros = constant(1 << (bits - 1) % 8, _BYTE) if zeros is None else zeros
    rows = reshape(x, [1, *x.shape]) if x.rank == 1 else x
    product = apply(PackedMatMul(bits, block, rounds), rows, codes, scales, zeros)
    return reshape(product, [*product.shape[:-2], *x.shape[-2:-1], product.shape[-1]])
