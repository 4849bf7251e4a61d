"""Roots, exponentials, logarithms and trigonometry. An integer operand becomes a float."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, Value
from ferrule_pytorch.promotion import promoting

converters = ConverterMap()

_SAME_IN_FERRULE = """
    sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc
    sigmoid
"""
for _name in _SAME_IN_FERRULE.split():
    converters.add(f"aten::{_name}", f"prims::{_name}")(
        promoting(getattr(ops, _name), 1, one_step=True)
    )


def _logarithm(base: int) -> Callable[[Value], Value]:
    """It is exact at the powers of `base`, since models round it to count bits and digits."""

    def formula(x: Value) -> Value:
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


def _hypotenuse(a: Value, b: Value) -> Value:
    """No square overflows or underflows, and an infinity prevails even over NaN."""
    longer, shorter = ops.maximum(abs(a), abs(b)), ops.minimum(abs(a), abs(b))
    ratio = ops.where(longer > 0, shorter / longer, 0)
    infinite = ops.equal(abs(a), math.inf) | ops.equal(abs(b), math.inf)
    return ops.where(infinite, math.inf, longer * ops.sqrt(1 + ratio * ratio))


converters.add("aten::hypot", "prims::hypot")(promoting(_hypotenuse, 2))
