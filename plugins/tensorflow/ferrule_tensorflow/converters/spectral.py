"""Complex numbers and Fourier transforms."""

from __future__ import annotations

import functools

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import DType, Shape, Value
from ferrule_tensorflow.converters.shapes import transpose
from ferrule_tensorflow.operands import require_shape, sizes_in

converters = ConverterMap()

# The type of a result follows from that of the operand, whatever these attributes repeat.
converters.add("Complex", ignores=["Tout"])(ops.complex_from)
converters.add("ComplexAbs", ignores=["Tout"])(ops.magnitude)
converters.add("Real", ignores=["Tout"])(lambda x: ops.complex_parts(x)[0])
converters.add("Imag", ignores=["Tout"])(lambda x: ops.complex_parts(x)[1])
converters.add("Angle", ignores=["Tout"])(lambda x: ops.atan2(*reversed(ops.complex_parts(x))))
converters.add("Conj")(ops.conjugate)


@converters.add("ConjugateTranspose")
def conjugate_transpose(x: Value, permutation: Value) -> Value:
    return transpose(ops.conjugate(x), permutation)


def _transform(pairs: Value, first_axis: int, lengths: Shape, *, inverse: bool) -> Value:
    if first_axis < 0:
        raise ModelError("it transforms more axes than its input has")
    for axis, length in enumerate(lengths, first_axis):
        pairs = ops.fourier(pairs, axis, length, inverse=inverse)
    return pairs


def _complex_transform(count: int, inverse: bool, x: Value) -> Value:
    return ops.complex_from_pairs(
        _transform(ops.complex_to_pairs(x), x.rank - count, x.shape[-count:], inverse=inverse)
    )


def _real_transform(count: int, x: Value, fft_length: Value, *, Tcomplex: DType) -> Value:
    require_shape(fft_length, [count], "lengths")
    lengths = sizes_in(fft_length)
    pairs = ops.fourier(ops.unsqueeze(x, [-1]), -2, lengths[-1], onesided=True)
    pairs = _transform(pairs, x.rank - count, lengths[:-1], inverse=False)
    return ops.cast(ops.complex_from_pairs(pairs), Tcomplex)


def _inverse_real_transform(count: int, x: Value, fft_length: Value, *, Treal: DType) -> Value:
    require_shape(fft_length, [count], "lengths")
    lengths = sizes_in(fft_length)
    pairs = _transform(ops.complex_to_pairs(x), x.rank - count, lengths[:-1], inverse=True)
    signal = ops.fourier(pairs, -2, lengths[-1], inverse=True, onesided=True)
    return ops.cast(ops.squeeze(signal, [-1]), Treal)


for _count, _suffix in enumerate(("", "2D", "3D"), 1):
    converters.add(f"FFT{_suffix}")(functools.partial(_complex_transform, _count, False))
    converters.add(f"IFFT{_suffix}")(functools.partial(_complex_transform, _count, True))
    converters.add(f"RFFT{_suffix}")(functools.partial(_real_transform, _count))
    converters.add(f"IRFFT{_suffix}")(functools.partial(_inverse_real_transform, _count))
