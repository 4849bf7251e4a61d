"""The block formats of GGUF, each as a function from `[blocks, bytes]` to `[blocks, elements]`.

A block holds a few scales and many small codes. The codes are stored in bit planes: a run of bytes
gives its lowest bits first, one code from each byte, then its next bits, and so on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, INT32, Value

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class Format:
    """A block of `elements` values: the sizes of its `fields` in bytes, and what decodes them."""

    elements: int
    fields: tuple[int, ...]
    decode: Callable[..., Value]


FORMATS: dict[str, Format] = {}
"""The formats by name. Those that index a lattice of vectors (IQ1, IQ2, IQ3) are not here."""


def _format(name: str, elements: int, *fields: int) -> Callable[[Callable[..., Value]], None]:
    def register(decode: Callable[..., Value]) -> None:
        FORMATS[f"gguf:{name}"] = Format(elements, fields, decode)

    return register


def _float(field: Value) -> Value:
    """The little-endian float16 or float32 that a field holds."""
    size = field.shape[1]
    word = np.dtype(f"u{size}")
    shifts = ops.cast(ops.iota(size) * 8, word)
    bits = ops.reduce("sum", ops.cast(field, word) << shifts, [1], keepdims=True)
    return ops.widen(ops.bitcast(bits, f"f{size}"))


def _codes(field: Value, bits: int, run: int) -> Value:
    """The int32 codes of `bits` bits in a field whose planes are `run` bytes long."""
    blocks, size = field.shape
    runs = ops.reshape(ops.cast(field, INT32), [blocks, size // run, 1, run])
    shifts = ops.constant(np.arange(0, 8, bits)[:, None], INT32)
    return ops.reshape((runs >> shifts) & (2**bits - 1), [blocks, size * 8 // bits])


def _signed(field: Value) -> Value:
    return ops.bitcast(field, np.int8)


def _levels(table: tuple[int, ...], codes: Value) -> Value:
    return ops.gather(ops.constant(table, FLOAT32), codes)


def _scaled(codes: Value, scales: Value, offsets: Value | None = None) -> Value:
    """`codes * scales + offsets`, where each scale serves an equal share of its block's codes."""
    blocks, groups = scales.shape
    grouped = ops.reshape(ops.cast(codes, FLOAT32), [blocks, groups, codes.shape[1] // groups])
    values = grouped * ops.unsqueeze(scales, [2])
    return ops.reshape(
        values if offsets is None else values + ops.unsqueeze(offsets, [2]), codes.shape
    )


def _group_scales(scale: Value, codes: Value) -> Value:
    """The scales of a block's groups, which are themselves quantised under one float."""
    return _scaled(codes, _float(scale))


def _five_bit_codes(high: Value, low: Value) -> Value:
    return _codes(low, 4, 16) | _codes(high, 1, 1) << 4


def _k_affine(codes: Value, scale: Value, minimum: Value, packed: Value) -> Value:
    """Apply the eight 6-bit scales and eight 6-bit minima that the 12 `packed` bytes hold."""
    first, second, nibbles = ops.split(ops.cast(packed, INT32), [4, 4, 4], 1)
    scales = ops.concat([first & 63, nibbles & 15 | first >> 6 << 4], 1)
    minima = ops.concat([second & 63, nibbles >> 4 | second >> 6 << 4], 1)
    return _scaled(codes, _group_scales(scale, scales), -_group_scales(minimum, minima))


@_format("q1_0", 128, 2, 16)
def _q1_0(scale: Value, codes: Value) -> Value:
    return _scaled(_codes(codes, 1, 1) * 2 - 1, _float(scale))


@_format("q2_0", 64, 2, 16)
def _q2_0(scale: Value, codes: Value) -> Value:
    return _scaled(_codes(codes, 2, 1) - 1, _float(scale))


@_format("q4_0", 32, 2, 16)
def _q4_0(scale: Value, codes: Value) -> Value:
    return _scaled(_codes(codes, 4, 16) - 8, _float(scale))


@_format("q4_1", 32, 2, 2, 16)
def _q4_1(scale: Value, offset: Value, codes: Value) -> Value:
    return _scaled(_codes(codes, 4, 16), _float(scale), _float(offset))


@_format("q5_0", 32, 2, 4, 16)
def _q5_0(scale: Value, high: Value, low: Value) -> Value:
    return _scaled(_five_bit_codes(high, low) - 16, _float(scale))


@_format("q5_1", 32, 2, 2, 4, 16)
def _q5_1(scale: Value, offset: Value, high: Value, low: Value) -> Value:
    return _scaled(_five_bit_codes(high, low), _float(scale), _float(offset))


@_format("q8_0", 32, 2, 32)
def _q8_0(scale: Value, codes: Value) -> Value:
    return _scaled(_signed(codes), _float(scale))


@_format("q8_1", 32, 2, 2, 32)
def _q8_1(scale: Value, _sum: Value, codes: Value) -> Value:
    return _scaled(_signed(codes), _float(scale))


@_format("q2_k", 256, 16, 64, 2, 2)
def _q2_k(groups: Value, codes: Value, scale: Value, minimum: Value) -> Value:
    scales, minima = _group_scales(scale, groups & 15), _group_scales(minimum, groups >> 4)
    return _scaled(_codes(codes, 2, 32), scales, -minima)


@_format("q3_k", 256, 32, 64, 8, 4, 2)
def _q3_k(high: Value, low: Value, groups_low: Value, groups_high: Value, scale: Value) -> Value:
    groups = _codes(groups_low, 4, 8) | _codes(groups_high, 2, 4) << 4
    codes = _codes(low, 2, 32) | _codes(high, 1, 32) << 2
    return _scaled(codes - 4, _group_scales(scale, groups - 32))


@_format("q4_k", 256, 2, 2, 12, 128)
def _q4_k(scale: Value, minimum: Value, groups: Value, codes: Value) -> Value:
    return _k_affine(_codes(codes, 4, 32), scale, minimum, groups)


@_format("q5_k", 256, 2, 2, 12, 32, 128)
def _q5_k(scale: Value, minimum: Value, groups: Value, high: Value, low: Value) -> Value:
    return _k_affine(_codes(low, 4, 32) | _codes(high, 1, 32) << 4, scale, minimum, groups)


@_format("q6_k", 256, 128, 64, 16, 2)
def _q6_k(low: Value, high: Value, groups: Value, scale: Value) -> Value:
    codes = _codes(low, 4, 64) | _codes(high, 2, 32) << 4
    return _scaled(codes - 32, _group_scales(scale, _signed(groups)))


@_format("q8_k", 256, 4, 256, 32)
def _q8_k(scale: Value, codes: Value, _sums: Value) -> Value:
    return _scaled(_signed(codes), _float(scale))


@_format("iq4_nl", 32, 2, 16)
def _iq4_nl(scale: Value, codes: Value) -> Value:
    return _scaled(_levels(_NONLINEAR_LEVELS, _codes(codes, 4, 16)), _float(scale))


@_format("iq4_xs", 256, 2, 2, 4, 128)
def _iq4_xs(scale: Value, groups_high: Value, groups_low: Value, codes: Value) -> Value:
    groups = _codes(groups_low, 4, 1) | _codes(groups_high, 2, 1) << 4
    levels = _levels(_NONLINEAR_LEVELS, _codes(codes, 4, 16))
    return _scaled(levels, _group_scales(scale, groups - 32))


@_format("tq1_0", 256, 32, 16, 4, 2)
def _tq1_0(first: Value, second: Value, last: Value, scale: Value) -> Value:
    # A byte is a fraction of 256, whose leading digits in base 3 are the planes.
    planes = [
        (ops.cast(run, INT32) * 3**place & 255) * 3 >> 8
        for run, digits in ((first, 5), (second, 5), (last, 4))
        for place in range(digits)
    ]
    return _scaled(ops.concat(planes, 1) - 1, _float(scale))


@_format("tq2_0", 256, 64, 2)
def _tq2_0(codes: Value, scale: Value) -> Value:
    return _scaled(_codes(codes, 2, 32) - 1, _float(scale))


@_format("mxfp4", 32, 1, 16)
def _mxfp4(exponent: Value, codes: Value) -> Value:
    halved_powers = ops.constant(np.ldexp(0.5, np.arange(256) - 127), FLOAT32)
    levels = _levels(_DOUBLED_FLOAT4, _codes(codes, 4, 16))
    return _scaled(levels, ops.gather(halved_powers, exponent))


@_format("nvfp4", 64, 4, 32)
def _nvfp4(groups: Value, codes: Value) -> Value:
    # A scale is a float8 without its sign. The code of NaN means 0, or 480 with the sign bit set.
    magnitudes = ops.widen(ops.bitcast(groups & 127, "float8_e4m3fn"))
    scales = ops.where(
        ops.equal(groups, 127), 0, ops.where(ops.equal(groups, 255), 480, magnitudes)
    )
    return _scaled(_levels(_DOUBLED_FLOAT4, _codes(codes, 4, 8)), scales / 2)
