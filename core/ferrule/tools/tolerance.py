"""How close is close enough, when the user has not said."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrule.ir import FLOAT32, FLOAT64, Array, Graph, Kind, TensorType, as_dtype, kind
from ferrule.ir.dtypes import epsilon_of
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.tools.difference import Difference, check_bounds, measure

_RTOL = 1e-3
_ROUNDINGS_ALLOWED = 16
_ROUNDINGS_IN_A_STRETCH = 256
_MIN_SCALE = 0.01
_SENTINEL = 1e30
"""Anything larger is a mask's stand-in for infinity, and says nothing of a tensor's scale."""


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `atol + rtol * abs(expected)`.

    A sum that cancels has the error of its terms, so by default `atol` is `rtol` times the typical
    magnitude in the tensor. Integers must then be exact.

    Attributes:
        rounding: The relative error that arithmetic alone accounts for between two steps. Only so
            much may be forgiven before a step, however much `rtol` allows of an output.
    """

    rtol: float
    atol: float | None
    rounding: float = 0.0

    @classmethod
    def of_model(
        cls, graph: Graph, precision: str | None, rtol: float | None, atol: float | None
    ) -> Tolerance:
        """The user's bounds, and for the rest those that suit the types that a model uses."""
        usual = default_rtol(graph, precision)
        given = cls(usual if rtol is None else rtol, atol)
        rounding = usual if usual > _RTOL else _ROUNDINGS_IN_A_STRETCH * epsilon_of(FLOAT32)
        return cls(given.rtol, atol, min(given.rtol, rounding))

    def __post_init__(self) -> None:
        check_bounds(rtol=self.rtol, atol=self.atol or 0)

    def of_output(self, actual: object, expected: object) -> Difference:
        """The error of an output."""
        atol = self.rtol * _scale(expected) if self.atol is None else self.atol
        return measure(actual, expected, rtol=self.rtol, atol=atol)

    def of_intermediate(self, actual: object, expected: object) -> Difference:
        """The error of a tensor within the model, whose scale may be far from the outputs'."""
        atol = max(max(self.rtol, _RTOL / 100) * _scale(expected), self.atol or 0)
        return measure(actual, expected, rtol=self.rtol, atol=atol)

    def of_rounding(self, actual: object, expected: object) -> Difference:
        """The error of a tensor that may differ by the rounding of float arithmetic alone."""
        atol = max(self.rounding * _scale(expected), self.atol or 0)
        return measure(actual, expected, rtol=self.rounding, atol=atol)

    def rounding_error(self, array: Array) -> Array:
        """How far that rounding may have moved each of some floats."""
        return np.asarray(self.rounding * (np.abs(array.astype(FLOAT64)) + _scale(array)))


def default_rtol(graph: Graph, precision: str | None) -> float:
    """A thousandth, or more if the model computes in a 16-bit float or may round to as few bits."""
    names = {
        value.dtype.name
        for node in graph.body.walk()
        for value in node.outputs
        if isinstance(value.type, TensorType)
    }
    if any(isinstance(node.op, PackedMatMul) and node.op.rounds for node in graph.body.walk()):
        names.add("bfloat16")
    if precision is not None:  # TF32 has the ten bits of float16
        names.add("float16" if precision == "tf32" else precision)
    coarse = [epsilon_of(as_dtype(name)) for name in names & {"float16", "bfloat16"}]
    return max([_RTOL, *(_ROUNDINGS_ALLOWED * epsilon for epsilon in coarse)])


def _scale(expected: object) -> float:
    """The median magnitude of the floats that are not zero; 0 for other types."""
    if isinstance(expected, list):
        return max(map(_scale, expected), default=0.0)
    array = np.asarray(expected)
    if kind(as_dtype(array.dtype)) not in Kind.FLOAT | Kind.COMPLEX:
        return 0.0
    sizes = np.abs(array).astype(np.float64).ravel()
    sizes = sizes[(sizes > 0) & (sizes < _SENTINEL)]
    return max(float(np.median(sizes)) if sizes.size else 0.0, _MIN_SCALE)
