"""Complex numbers and Fourier transforms.

The transforms work on pairs: real tensors with a last axis for the real and the imaginary part.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import FLOAT64, Dim, Kind, Operand, Value, dims, kind
from ferrule_pytorch.semantics.promotion import converted, result_type

converters = ConverterMap()


converters.add("aten::view_as_real", "aten::view_as_real_copy")(ops.complex_to_pairs)
converters.add("aten::view_as_complex", "aten::view_as_complex_copy")(ops.complex_from_pairs)


@converters.add("aten::complex")
def from_parts(real: Value, imaginary: Value) -> Value:
    return ops.complex_from(real, imaginary)


@converters.add("aten::polar")
def polar(length: Value, angle: Value) -> Value:
    return ops.complex_from(length * ops.cos(angle), length * ops.sin(angle))


@converters.add("aten::angle")
def angle(x: Value, *, context: Context) -> Value:
    if kind(x.dtype) is Kind.COMPLEX:
        real, imaginary = ops.complex_parts(x)
        return ops.atan2(imaginary, real)
    x = ops.cast(x, result_type(context))
    return ops.where(x < 0, math.pi, ops.where(ops.is_nan(x), x, 0))


# PyTorch only marks a view as conjugate; here it is done at once.
converters.add("aten::_conj", "aten::_conj_copy", "aten::_conj_physical")(ops.conjugate)
converters.add("prims::conj", "prims::conj_physical")(ops.conjugate)


@converters.add("aten::_neg_view", "aten::_neg_view_copy")
def negated(x: Value) -> Value:
    return -x


def _transform(pairs: Value, axes: Sequence[int], *, inverse: bool) -> Value:
    for axis in axes:
        pairs = ops.fourier(pairs, axis, pairs.shape[axis], inverse=inverse)
    return pairs


def _normalized(x: Value, lengths: Sequence[Dim], normalization: int, *, inverse: bool) -> Value:
    """PyTorch divides by the number of points to the power of `normalization / 2`."""
    exponent = int(inverse) - normalization / 2  # `ops.fourier` has divided an inverse already
    if not exponent:
        return x
    return x * ops.cast(converted(dims.product(lengths), FLOAT64) ** exponent, x.dtype)


@converters.add("aten::_fft_c2c")
def complex_transform(x: Value, dim: Sequence[int], normalization: int, forward: bool) -> Value:
    axes = ops.normalize_axes(dim, x.rank)
    pairs = _transform(ops.complex_to_pairs(x), axes, inverse=not forward)
    lengths = [x.shape[axis] for axis in axes]
    return ops.complex_from_pairs(_normalized(pairs, lengths, normalization, inverse=not forward))


@converters.add("aten::_fft_r2c")
def real_transform(x: Value, dim: Sequence[int], normalization: int, onesided: bool) -> Value:
    *others, last = axes = ops.normalize_axes(dim, x.rank)
    pairs = ops.fourier(ops.unsqueeze(x, [-1]), last, x.shape[last], onesided=onesided)
    pairs = _transform(pairs, others, inverse=False)
    lengths = [x.shape[axis] for axis in axes]
    return ops.complex_from_pairs(_normalized(pairs, lengths, normalization, inverse=False))


@converters.add("aten::_fft_c2r")
def inverse_real_transform(x: Value, dim: Sequence[int], normalization: int, length: Dim) -> Value:
    *others, last = axes = ops.normalize_axes(dim, x.rank)
    pairs = _transform(ops.complex_to_pairs(x), others, inverse=True)
    signal = ops.squeeze(ops.fourier(pairs, last, length, inverse=True, onesided=True), [-1])
    lengths = [signal.shape[axis] for axis in axes]
    return _normalized(signal, lengths, normalization, inverse=True)


def _in_hertz(bins: Value, points: Dim, spacing: Operand, context: Context) -> Value:
    duration = converted(spacing, FLOAT64) * points
    return ops.cast(ops.cast(bins, FLOAT64) / duration, result_type(context))


@converters.add("aten::fft_fftfreq", ignores=["dtype"])
def frequencies(points: Dim, spacing: Operand, *, context: Context) -> Value:
    bins = ops.iota(points)
    return _in_hertz(ops.where(2 * bins < points, bins, bins - points), points, spacing, context)


@converters.add("aten::fft_rfftfreq", ignores=["dtype"])
def one_sided_frequencies(points: Dim, spacing: Operand, *, context: Context) -> Value:
    return _in_hertz(ops.iota(points // 2 + 1), points, spacing, context)
