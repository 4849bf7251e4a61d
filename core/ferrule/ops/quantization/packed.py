"""The product of floats with weights that stay compressed, several to a byte."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrule.errors import ModelError, UnsupportedError
from ferrule.ir import FLOAT32, Array, Dim, Kind, Op, TensorType, Value, dims, register, require
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import apply, common_dtype, require_broadcasts_to
from ferrule.ops.basic.literals import constant
from ferrule.ops.basic.movement import broadcast_to, narrow, reshape, transpose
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
@dataclass(frozen=True)
class PackedMatMul(Op):
    """Float32 `[..., M, K]` times the transpose of the weights `(code - zero) * scale`.

    `codes` is uint8 `[N, ceil(K * bits / 8)]`, as `pack_codes` gives it. Each `block` codes of a
    row share a float32 scale and a uint8 or float32 zero point: those broadcast to
    `[N, ceil(K / block)]`.
    """

    name = "packed_matmul"
    bits: int
    block: int

    def infer(
        self, x: TensorType, codes: TensorType, scales: TensorType, zeros: TensorType
    ) -> TensorType:
        if self.bits not in (2, 4, 8) or self.block < 1:
            raise UnsupportedError(f"codes cannot have {self.bits} bits in blocks of {self.block}")
        found = [common_dtype(self, Kind.REAL, item) for item in (x, codes, scales, zeros)]
        if found[:3] != [FLOAT32, _BYTE, FLOAT32] or found[3] not in (_BYTE, FLOAT32):
            raise UnsupportedError(f"{self.name} does not take {x}, {codes}, {scales} and {zeros}")
        if x.rank < 2 or codes.rank != 2:
            raise ModelError(f"cannot multiply {x} by the packed codes {codes}")
        depth, columns = x.shape[-1], codes.shape[0]
        fits = dims.equal(codes.shape[1], dims.ceildiv(depth, 8 // self.bits))
        require(fits, "cannot multiply {} by packed codes of shape {}", x.shape, codes.shape)
        for item in (scales, zeros):
            require_broadcasts_to(item.shape, (columns, dims.ceildiv(depth, self.block)))
        return TensorType(FLOAT32, (*x.shape[:-1], columns))

    def reference(self, x: Array, codes: Array, scales: Array, zeros: Array) -> Array:
        depth = x.shape[-1]
        blocks, shape = np.arange(depth) // self.block, (len(codes), -(-depth // self.block))
        scale, zero = (np.broadcast_to(item, shape)[:, blocks] for item in (scales, zeros))
        weights = (unpack_codes(codes, self.bits)[:, :depth].astype(FLOAT32) - zero) * scale
        return MatMul().reference(x, weights.T)

    def decompose(self, x: Value, codes: Value, scales: Value, zeros: Value) -> Value:
        depth, (columns, size) = x.shape[-1], codes.shape
        fields = (reshape(codes, [columns, size, 1]) >> constant(_shifts(self.bits))) & (
            2**self.bits - 1
        )
        fields = narrow(reshape(fields, [columns, size * (8 // self.bits)]), 1, 0, depth)
        blocks = positions((depth,), 0) // self.block
        shape = (columns, dims.ceildiv(depth, self.block))
        scale, zero = (gather(broadcast_to(item, shape), blocks, 1) for item in (scales, zeros))
        weights = (cast(fields, FLOAT32) - cast(zero, FLOAT32)) * scale
        return apply(MatMul(), x, transpose(weights, [1, 0]))

    def cost(self, x: TensorType, codes: TensorType, *_: TensorType) -> Dim:
        return x.size * codes.shape[0]


def packed_matmul(
    x: Value, codes: Value, scales: Value, zeros: Value | None = None, *, bits: int, block: int
) -> Value:
    """Float32 `[..., K]` times weights of 2, 4 or 8 bits, giving `[..., N]`; see `PackedMatMul`.

    The zero point defaults to the middle code, `2 ** (bits - 1)`.
    """
    zeros = constant(1 << (bits - 1) % 8, _BYTE) if zeros is None else zeros
    rows = reshape(x, [1, *x.shape]) if x.rank == 1 else x
    product = apply(PackedMatMul(bits, block), rows, codes, scales, zeros)
    return reshape(product, [*x.shape[:-1], product.shape[-1]])
