"""How far a result is from what it should be."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.errors import InputError, quoted
from ferrule.ir import STRING, Array, Kind, as_dtype, kind, widened
from ferrule.ir.dtypes import dtype_name


@dataclass(frozen=True)
class Difference:
    """The error of one result.

    Attributes:
        size: How many elements were compared.
        wrong: How many of them are outside the tolerance.
        max_absolute: The greatest error. It is infinite where a NaN or an infinity stands on one
            side alone, and if the results cannot be compared at all.
        max_relative: The greatest ratio of an error to an expected value that is not zero.
        problem: What is wrong, in a clause about the result, or `None`.
    """

    size: int = 0
    wrong: int = 0
    max_absolute: float = 0.0
    max_relative: float = 0.0
    problem: str | None = None

    @property
    def ok(self) -> bool:
        """Whether the result is within the tolerance."""
        return self.problem is None


def check_bounds(**bounds: object) -> None:
    """Refuse tolerances that are not finite, which everything would be within, or are negative."""
    for name, bound in bounds.items():
        if not isinstance(bound, numbers.Real) or not 0 <= float(bound) < math.inf:
            raise InputError(f"`{name}` must be a number that is not negative, not {bound!r}")


def measure(actual: object, expected: object, *, rtol: float, atol: float) -> Difference:
    """Compare arrays, `None`s or lists of those. Types and shapes must be the same.

    A float may be off by `atol + rtol * abs(expected)`, and an integer by `atol` alone. NaN equals
    NaN, and an infinity only itself.
    """
    check_bounds(rtol=rtol, atol=atol)
    if (form := _form(actual)) != _form(expected):
        return _incomparable(form, _form(expected))
    if isinstance(actual, list) and isinstance(expected, list):
        pairs = zip(actual, expected, strict=True)
        return together([measure(*pair, rtol=rtol, atol=atol) for pair in pairs], "item", 0)
    if actual is None:
        return Difference()
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (as_dtype(actual.dtype), actual.shape) != (as_dtype(expected.dtype), expected.shape):
        return _incomparable(_type(actual), _type(expected))
    with np.errstate(all="ignore"):
        return _measure_arrays(actual, expected, rtol, atol)


def _form(result: object) -> str:
    if isinstance(result, list):
        return f"a list of {len(result)}"
    return "None" if result is None else "an array"


def _type(array: Array) -> str:
    return f"{dtype_name(as_dtype(array.dtype))}{list(array.shape)}"


def _incomparable(actual: str, expected: str) -> Difference:
    return Difference(0, 0, np.inf, np.inf, f"it is {actual}, but should be {expected}")


def together(items: Sequence[Difference], noun: str, first: int) -> Difference:
    """The error of several results, which its problem calls `noun` and numbers from `first`."""
    problems = (f"in {noun} {i}, {x.problem}" for i, x in enumerate(items, first) if not x.ok)
    return Difference(
        sum(item.size for item in items),
        sum(item.wrong for item in items),
        max((item.max_absolute for item in items), default=0.0),
        max((item.max_relative for item in items), default=0.0),
        next(problems, None),
    )


def _measure_arrays(actual: Array, expected: Array, rtol: float, atol: float) -> Difference:
    family = kind(as_dtype(expected.dtype))
    errors, scales = element_errors(actual.ravel(), expected.ravel(), family)
    if family in Kind.FLOAT | Kind.COMPLEX:
        wrong = errors > atol + rtol * scales
    else:
        wrong = errors > (atol if family in Kind.INTEGER else 0)
    problem = None
    if count := int(np.count_nonzero(wrong)):
        worst = int(np.argmax(np.where(wrong, errors, -1)))
        index = [int(i) for i in np.unravel_index(worst, expected.shape)]
        problem = (
            f"{count} of {errors.size} elements differ; at {index} it is "
            f"{_shown(actual.flat[worst])}, but should be {_shown(expected.flat[worst])}"
        )
    relative = (errors / scales).max(initial=0, where=scales > 0)
    return Difference(errors.size, count, float(errors.max(initial=0)), float(relative), problem)


def element_errors(actual: Array, expected: Array, family: Kind) -> tuple[Array, Array]:
    """Each element's error, and the magnitude of the expected one where that is finite."""
    if family is Kind.STRING:
        unequal = _texts(actual) != _texts(expected)
        return unequal.astype(np.float64), np.zeros(expected.size)
    if family in Kind.BOOL | Kind.INTEGER:
        actual, expected = (x.astype(widened(x.dtype), copy=False) for x in (actual, expected))
        high, low = (pick(actual, expected).astype(np.uint64) for pick in (np.maximum, np.minimum))
        return (high - low).astype(np.float64), np.abs(expected.astype(np.float64))
    wide = np.complex128 if family is Kind.COMPLEX else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    errors = np.abs(actual - expected)
    errors[np.isnan(errors)] = np.inf
    errors[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
    return errors, np.where(np.isfinite(expected), np.abs(expected), 0)


def _texts(array: Array) -> Array:
    items = [
        item.decode(errors="surrogateescape") if isinstance(item, bytes) else item
        for item in array.tolist()
    ]
    return np.array(items, STRING)


def _shown(element: object) -> str:
    return quoted(element) if isinstance(element, str) else str(element)
