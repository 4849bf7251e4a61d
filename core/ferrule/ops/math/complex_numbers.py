"""The way between complex tensors and their real parts. Both ops run as host kernels."""

from __future__ import annotations

import math

import numpy as np

from ferrule.errors import UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import (
    FLOAT32,
    FLOAT64,
    Array,
    Builder,
    Kind,
    Op,
    TensorType,
    Value,
    kind,
    register,
)
from ferrule.ops.basic.common import apply, broadcast_shapes, common_dtype
from ferrule.ops.basic.elementwise import equal, maximum, minimum, sqrt, where
from ferrule.ops.basic.movement import broadcast_to


@register
@frozen
class ComplexFrom(Op):
    """Complex numbers from their real and imaginary parts, which broadcast."""

    name = "complex_from"

    def infer(self, real: TensorType, imaginary: TensorType) -> TensorType:
        dtype = common_dtype(self, Kind.FLOAT, real, imaginary)
        if dtype not in (FLOAT32, FLOAT64):
            raise UnsupportedError(f"there is no complex type with parts of {dtype}")
        shape = broadcast_shapes(real.shape, imaginary.shape)
        return TensorType(np.result_type(dtype, np.complex64), shape)

    def reference(self, real: Array, imaginary: Array) -> Array:
        pairs = np.stack(np.broadcast_arrays(real, imaginary), -1)
        return np.ascontiguousarray(pairs).view(np.result_type(real.dtype, np.complex64))[..., 0]


@register
@frozen
class ComplexParts(Op):
    """The real and the imaginary part."""

    name = "complex_parts"

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        part = TensorType(np.finfo(common_dtype(self, Kind.COMPLEX, x)).dtype, x.shape)
        return part, part

    def reference(self, x: Array) -> tuple[Array, Array]:
        return x.real, x.imag


def complex_from(real: Value, imaginary: Value) -> Value:
    """`real + imaginary * 1j`, exact for infinities too. The parts are float32 or float64."""
    return apply(ComplexFrom(), real, imaginary)


def complex_parts(x: Value) -> tuple[Value, Value]:
    """The real and the imaginary part. It undoes `complex_from` at no cost."""
    if x.producer is not None and isinstance(x.producer.op, ComplexFrom):
        real, imaginary = (broadcast_to(part, x.shape) for part in x.producer.inputs)
    else:
        real, imaginary = Builder.current().emit(ComplexParts(), [x])
    return real, imaginary


def hypot(a: Value, b: Value) -> Value:
    """`sqrt(a * a + b * b)`. No square overflows or underflows, and infinity prevails over NaN."""
    longer, shorter = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    ratio = where(longer > 0, shorter / longer, 0)
    infinite = equal(abs(a), math.inf) | equal(abs(b), math.inf)
    return where(infinite, math.inf, longer * sqrt(1 + ratio * ratio))


def magnitude(x: Value) -> Value:
    """The absolute value of real or complex numbers."""
    return hypot(*complex_parts(x)) if kind(x.dtype) is Kind.COMPLEX else abs(x)
