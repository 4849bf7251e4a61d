"""A tensor's reference value, with how far a correct implementation may be from it."""

from typing import NamedTuple

import numpy as np

from ferrule.ir import Kind, finite_range, kind, widened
from ferrule.ir.dtypes import epsilon_of

ANYTHING = np.nan
"""The radius of an element that rounding leaves open. As a NaN, it spreads to all that reads it."""


class UndecidedError(Exception):
    """Rounding decides an index, a size or a branch, so nothing after it can be bounded."""


class Ball(NamedTuple):
    """Each element lies within `radius` of `center`. At radius 0 it is that, be it NaN or infinite.

    `signs_zeros` says whether the sign of each zero is settled too.
    """

    center: np.ndarray
    radius: np.ndarray
    signs_zeros: bool = False

    @classmethod
    def exactly(cls, array):
        return cls(array, np.zeros(array.shape), True)

    @property
    def is_exact(self):
        return not self.radius.any()

    @property
    def wide(self):
        return self.center.astype(np.float64)

    @property
    def ends(self):
        return self.wide - self.radius, self.wide + self.radius

    @property
    def magnitude(self):
        """The center's, counting only what is finite."""
        return np.where(np.isfinite(wide := self.wide), np.abs(wide), 0)

    @property
    def may_change_sign(self):
        reaches_zero = np.abs(self.wide) <= self.radius
        return reaches_zero & (self.radius > 0) if self.signs_zeros else reaches_zero

    def insist(self):
        """The center, where a run's course depends on it."""
        if not self.is_exact:
            raise UndecidedError
        return self.center

    def excludes(self, actual):
        """Where `actual`, which has the center's type, cannot be right."""
        center, family = self.center, kind(self.center.dtype)
        if family in Kind.FLOAT | Kind.COMPLEX:
            wide = np.float64 if family is Kind.FLOAT else np.complex128
            actual, center = actual.astype(wide), center.astype(wide)
            fits = distance(actual, center) <= self.radius
            if self.signs_zeros and family is Kind.FLOAT:
                fits &= (center != 0) | (np.signbit(actual) == np.signbit(center))
        else:
            fits = np.asarray(actual == center)
            if family is not Kind.STRING and not self.is_exact:
                is_near = distance(actual.astype(np.float64), self.wide) <= self.radius
                fits = fits | ((self.radius > 0) & is_near)
        return ~(fits | np.isnan(self.radius))

    def sharpness(self):
        """The shares of the elements that are held exactly, closely, loosely and not at all."""
        if self.is_exact:
            return {"outputs exact": 1}
        scale = self.magnitude.max() if is_float(self.center.dtype) else 0
        exact, is_open = np.mean(self.radius == 0), np.mean(np.isnan(self.radius))
        loose = np.mean(self.radius > scale / 1000)
        shares = {"exact": exact, "close": 1 - exact - loose - is_open, "loose": loose}
        return {f"outputs {name}": float(x) for name, x in (shares | {"open": is_open}).items()}


def is_float(dtype):
    return kind(dtype) is Kind.FLOAT


def distance(a, b):
    """0 between equal infinities and between NaNs, and NaN between a NaN and a number."""
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))


def opened(radius, where):
    return np.where(where, ANYTHING, radius)


def rounding(dtype, magnitude, roundings):
    """The error of some `roundings` in the type that `dtype` is computed in, and one into it.

    What underflows may be flushed to zero.
    """
    wide = widened(dtype)
    error = roundings * epsilon_of(wide) * magnitude + float(np.finfo(wide).tiny)
    if wide == dtype:
        return error
    return error + epsilon_of(dtype) * (magnitude + float(np.finfo(np.float16).tiny))


def may_overflow(dtype, magnitude):
    """Whether a number, or a square or partial result of its size, could leave a type's range."""
    if not is_float(dtype):
        return magnitude > min(finite_range(dtype)[1], 2**52)
    return magnitude > min(finite_range(dtype)[1], finite_range(widened(dtype))[1] ** 0.5 / 256)
