"""Converting an input's numbers to the model's element type, where that loses none of them."""

from __future__ import annotations

import functools
import math
import numbers

import numpy as np

from ferrule.errors import InputError, quoted
from ferrule.ir import FLOAT32, FLOAT64, Array, DType, Kind, finite_range, kind
from ferrule.ir.dtypes import KINDS, dtype_name, epsilon_of, is_from_numpy, widened

_INEXACT = Kind.FLOAT | Kind.COMPLEX


def converted(name: str, value: object, array: Array, dtype: DType) -> Array:
    """`array`, which NumPy made of the input `value`, as a row-major array of `dtype`.

    Integers must be kept exactly, and floats may be rounded. Python's own numbers have no type to
    keep, so they go to any type of their kind or above.
    """
    untyped = isinstance(value, (list, tuple, int, float, complex)) and not isinstance(
        value, np.generic
    )
    given = array.dtype.newbyteorder("=")
    if untyped and not array.size:
        return np.empty(array.shape, dtype)
    if given == dtype:
        result = np.require(array, dtype, ["C", "A"])
    elif (given, dtype) == (FLOAT64, FLOAT32) or (untyped and _promotes(given, dtype)):
        result = _as_floats(name, array, dtype)
    elif _kind(given) in Kind.INTEGER and kind(dtype) in Kind.INTEGER:
        result = _as_integers(name, array.astype(widened(given), copy=False), dtype)
    else:
        raise InputError(
            f"input {quoted(name)} is {array.dtype}, but the model takes {dtype_name(dtype)}"
        )
    if untyped and kind(dtype) in _INEXACT:
        _require_whole_numbers_kept(name, value, array, result)
    return result


@functools.lru_cache(64)
def _kind(dtype: DType) -> Kind:
    return KINDS.get(dtype.name, Kind.STRING)


def _promotes(given: DType, dtype: DType) -> bool:
    return kind(dtype) in _INEXACT and _kind(given) in Kind.REAL | kind(dtype)


def _as_integers(name: str, array: Array, dtype: DType) -> Array:
    low, high = finite_range(dtype)
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not low <= extreme <= high:
            raise _misfit(name, extreme, dtype)
    return array.astype(dtype, order="C")


def _as_floats(name: str, array: Array, dtype: DType) -> Array:
    """Rounding keeps a number's class: finite, infinite or NaN.

    It also errs by little beside the largest element. So a tiny one may become 0, but not all.
    """
    if is_from_numpy(dtype):
        try:  # the processor's flags tell, at no cost, that every element was in the normal range
            with np.errstate(all="raise"):
                return array.astype(dtype, order="C")
        except FloatingPointError:
            pass
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        before, after = _parts(array), _parts(result)
    lost = (np.isnan(before) != np.isnan(after)) | (np.isinf(before) != np.isinf(after))
    lost |= np.isfinite(before) & (np.abs(before) > _reach(dtype))  # some types saturate
    if not after[np.isfinite(after)].any():
        lost |= np.isfinite(before) & (before != 0)
    if lost.any():
        raise _misfit(name, array.flat[lost.any(axis=0).argmax()], dtype)
    return result


def _parts(array: Array) -> Array:
    """A row of the real parts and, if there are any, one of the imaginary parts, in float64."""
    flat = array.reshape(1, -1)
    return (np.vstack([flat.real, flat.imag]) if array.dtype.kind == "c" else flat).astype(FLOAT64)


@functools.cache
def _real_type(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype if kind(dtype) is Kind.COMPLEX else dtype


def _reach(dtype: DType) -> float:
    """Half a step beyond a type's greatest number."""
    real = _real_type(dtype)
    greatest = finite_range(real)[1]
    return greatest + math.ldexp(epsilon_of(real), math.frexp(greatest)[1] - 2)


def _require_whole_numbers_kept(name: str, value: object, array: Array, result: Array) -> None:
    """They are looked for in `value`, since NumPy makes floats of a list that holds any float."""
    with np.errstate(over="ignore"):
        large = np.abs(array.real.astype(FLOAT64, copy=False)) >= _first_gap(result.dtype)
    if large.any():
        given = np.asarray(value, object)[large]
        for number, kept in zip(given, _parts(result[large])[0].tolist(), strict=True):
            if isinstance(number, numbers.Integral) and int(number) != kept:
                raise _misfit(name, number, result.dtype)


@functools.cache
def _first_gap(dtype: DType) -> float:
    """Up to here, a floating type has every integer."""
    return 2 / epsilon_of(_real_type(dtype))


def _misfit(name: str, number: object, dtype: DType) -> InputError:
    return InputError(
        f"input {quoted(name)} holds {number}, which does not fit the model's {dtype}"
    )
