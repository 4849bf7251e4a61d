"""Functions of complex tensors by way of their parts."""

from __future__ import annotations

from ferrule.ir import Kind, Value, kind
from ferrule.ops.math.complex_numbers import complex_from, complex_parts
from ferrule.ops.tensor.shaping import split, squeeze, stack


def conjugate(x: Value) -> Value:
    """The complex conjugate. A real tensor is its own."""
    if kind(x.dtype) is not Kind.COMPLEX:
        return x
    real, imaginary = complex_parts(x)
    return complex_from(real, -imaginary)


def complex_to_pairs(x: Value) -> Value:
    """The real and imaginary parts along a new last axis, as `fourier` takes them."""
    return stack(complex_parts(x), -1)


def complex_from_pairs(pairs: Value) -> Value:
    """The inverse of `complex_to_pairs`."""
    return complex_from(*(squeeze(part, [-1]) for part in split(pairs, [1, 1], -1)))
