"""Roots, exponentials, logarithms and trigonometry. An integer operand becomes a float."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, Value
from ferrule_pytorch.semantics.promotion import is_complex, promoting

converters = ConverterMap()

_SAME_IN_FERRULE = """
    sqrt expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc
"""
for _name in _SAME_IN_FERRULE.split():
    converters.add(f"aten::{_name}", f"prims::{_name}")(
        promoting(getattr(ops, _name), 1, one_step=True)
    )
converters.add("aten::sigmoid")(promoting(ops.sigmoid, 1, one_step=True))


def _exponential(x: Value) -> Value:
    if not is_complex(x.dtype):
        return ops.exp(x)
    real, angle = ops.complex_parts(x)
    radius = ops.exp(real)
    imaginary = ops.where(ops.equal(angle, 0), angle, radius * ops.sin(angle))
    return ops.complex_from(radius * ops.cos(angle), imaginary)


converters.add("aten::exp", "prims::exp")(promoting(_exponential, 1, one_step=True))


def _logarithm(base: int) -> Callable[[Value], Value]:
    """It is exact at the powers of `base`, since models round it to count bits and digits."""

    def formula(x: Value) -> Value:
        if is_complex(x.dtype):
            raise UnsupportedError("logarithms are converted only for real operands")
        result = ops.log(ops.cast(x, FLOAT64)) / math.log(base)
        if x.dtype != FLOAT64:
            return result
        whole = ops.round_even(result)
        return ops.where(ops.equal(base**whole, x), whole, result)

    return formula


_FORMULAS: dict[str, Callable[[Value], Value]] = {
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "exp2": lambda x: 2**x,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
}
for _name, _formula in _FORMULAS.items():
    converters.add(f"aten::{_name}", f"prims::{_name}")(promoting(_formula, 1))
