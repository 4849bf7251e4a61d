"""The discrete Fourier transform."""

from __future__ import annotations

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import Array, Dim, Halves, Kind, Op, TensorType, Value, dims, register, require
from ferrule.ir.op import as_dim
from ferrule.ops.basic.casting import precise, rounded
from ferrule.ops.basic.common import apply, common_dtype, normalize_axis, with_axis
from ferrule.ops.basic.movement import concrete


@register
@frozen
class Fourier(Op):
    """The transform of `length` points along `axis`, which is cut or padded with zeros to fit.

    The last axis holds a real part and, if its size is 2, an imaginary one. The `inverse` divides
    by `length`. With `onesided` the signal is real and its spectrum has only the first
    `length // 2 + 1` bins, since the rest mirror them.
    """

    name = "fourier"
    halves = Halves.COMPUTED
    axis: int
    length: Dim
    inverse: bool = False
    onesided: bool = False

    def infer(self, x: TensorType) -> TensorType:
        dtype = common_dtype(self, Kind.FLOAT, x)
        if self.axis >= x.rank - 1:
            raise ModelError(f"axis {self.axis} of {x} is not an axis of the signal")
        real_input = self.onesided and not self.inverse
        require(
            dims.any_of(*(dims.equal(x.shape[-1], n) for n in ((1,) if real_input else (1, 2)))),
            f"shape {{}} must end in {'1, for a real signal' if real_input else '1 or 2'}",
            x.shape,
        )
        require(dims.less(0, self.length), "cannot transform {} points", self.length)
        points = self.length // 2 + 1 if real_input else self.length
        parts = 1 if self.onesided and self.inverse else 2
        return TensorType(dtype, (*with_axis(x.shape[:-1], self.axis, points), parts))

    def reference(self, x: Array) -> Array:
        (length,) = concrete([self.length])
        wide = np.ascontiguousarray(precise(x))
        signal: Array = (wide.view(np.complex128) if x.shape[-1] == 2 else wide)[..., 0]
        if self.onesided and self.inverse:
            return rounded(np.fft.irfft(signal, length, self.axis)[..., None], x.dtype)
        transform = np.fft.ifft if self.inverse else np.fft.rfft if self.onesided else np.fft.fft
        spectrum = transform(signal, length, self.axis)
        return rounded(np.stack([spectrum.real, spectrum.imag], -1), x.dtype)


def fourier(
    x: Value, axis: int, length: Dim, *, inverse: bool = False, onesided: bool = False
) -> Value:
    """See `Fourier`."""
    return apply(Fourier(normalize_axis(axis, x.rank), as_dim(length), inverse, onesided), x)
