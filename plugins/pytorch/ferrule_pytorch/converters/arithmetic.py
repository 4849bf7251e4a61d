"""Elementwise arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import BOOL, Kind, Operand, Value, kind
from ferrule_pytorch.semantics.promotion import converted, overloads, promoting, result_type

converters = ConverterMap()

_EITHER_SCALAR = "Tensor Scalar Scalar_Tensor"


def _plus(a: Value, b: Value) -> Value:
    return a | b if a.dtype == BOOL else a + b


def _times(a: Value, b: Value) -> Value:
    return a & b if a.dtype == BOOL else a * b


def _with_alpha(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    """The converter for `combine(a, alpha * b)`. Some overloads take `alpha` by keyword."""
    plain = promoting(combine, 2, one_step=True)
    scaled = promoting(lambda a, b, alpha: combine(a, _times(b, alpha)), 3)

    def converter(
        a: Operand, b: Operand, factor: Operand = 1, *, alpha: Operand = 1, context: Context
    ) -> Value:
        for scale in (factor, alpha):
            if scale != 1:
                return scaled(a, b, scale, context=context)
        return plain(a, b, context=context)

    return converter


converters.add(*overloads("add"), "prims::add")(_with_alpha(_plus))
converters.add(*overloads("sub"), "prims::sub")(_with_alpha(operator.sub))


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return a // b
    if rounding_mode not in (None, "trunc"):
        raise UnsupportedError(f"there is no rounding mode {rounding_mode!r}")
    return ops.trunc(a / b) if rounding_mode else a / b


def _unless_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: ops.where(ops.is_nan(a), b, ops.where(ops.is_nan(b), a, choose(a, b)))


_BINARY: list[tuple[Callable[..., Value], list[str]]] = [
    (_times, [*overloads("mul"), "prims::mul"]),
    (_divide, [*overloads("div", "Tensor Scalar Tensor_mode Scalar_mode"), "prims::div"]),
    (operator.floordiv, ["aten::floor_divide", "aten::floor_divide.Scalar"]),
    (operator.mod, [*overloads("remainder", _EITHER_SCALAR), "prims::remainder"]),
    (ops.fmod, [*overloads("fmod"), "prims::fmod"]),
    (operator.pow, [*overloads("pow", "Tensor_Tensor Scalar"), "prims::pow"]),
    (ops.atan2, ["aten::atan2", "prims::atan2"]),
    (ops.hypot, ["aten::hypot", "prims::hypot"]),
    (ops.minimum, ["aten::minimum", "prims::minimum"]),
    (ops.maximum, ["aten::maximum", "prims::maximum"]),
    (_unless_nan(ops.minimum), ["aten::fmin", "prims::fmin"]),
    (_unless_nan(ops.maximum), ["aten::fmax", "prims::fmax"]),
]
for _formula, _keys in _BINARY:
    converters.add(*_keys)(promoting(_formula, 2, one_step=True))

# PyTorch computes these powers by the same formulas, which differ from `pow` at -0 and -inf.
_POWERS: dict[object, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: _times(x, x),
    3: lambda x: _times(_times(x, x), x),
    0.5: ops.sqrt,
    -0.5: lambda x: 1 / ops.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@converters.add("aten::pow.Tensor_Scalar")
def power_of_scalar(x: Value, exponent: Operand, *, context: Context) -> Value:
    if exponent == 0:
        return ops.full(x.shape, 1, result_type(context))
    if exponent in _POWERS:
        return promoting(_POWERS[exponent], 1)(x, context=context)
    return promoting(operator.pow, 2)(x, exponent, context=context)


@converters.add("aten::clamp", "aten::clamp.Tensor", "aten::clamp_min", "aten::clamp_min.Tensor")
@converters.add("aten::hardtanh")
def clamp(
    x: Value, low: Operand | None = None, high: Operand | None = None, *, context: Context
) -> Value:
    dtype = result_type(context)
    bounds = [None if bound is None else converted(bound, dtype) for bound in (low, high)]
    return ops.clip(ops.cast(x, dtype), *bounds)


@converters.add("aten::clamp_max", "aten::clamp_max.Tensor")
def clamp_max(x: Value, high: Operand, *, context: Context) -> Value:
    return clamp(x, None, high, context=context)


def _sign(x: Value) -> Value:
    """Unlike `ops.sign`, this gives 0 for NaN."""
    return x if x.dtype == BOOL else ops.where(ops.is_nan(x), 0, ops.sign(x))


def _rounding(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if kind(x.dtype) is Kind.FLOAT else x


_UNARY: dict[str, Callable[[Value], Value]] = {
    "neg": operator.neg,
    "sign": _sign,
    "reciprocal": lambda x: 1 / x,
    "floor": _rounding(ops.floor),
    "ceil": _rounding(ops.ceil),
    "round": _rounding(ops.round_even),
    "trunc": ops.trunc,
}
for _name, _formula in _UNARY.items():
    converters.add(f"aten::{_name}", f"prims::{_name}")(promoting(_formula, 1, one_step=True))

converters.add("aten::abs", "prims::abs")(ops.magnitude)


@converters.add("aten::round.decimals")
def round_to_decimals(x: Value, *, decimals: int) -> Value:
    if kind(x.dtype) is not Kind.FLOAT:
        return x
    wide, scale = ops.widen(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return ops.cast(ops.round_even(wide / scale) * scale, x.dtype)
    return ops.cast(ops.round_even(wide * scale) / scale, x.dtype)


def _greatest_common_divisor(a: Value, b: Value) -> Value:
    """Euclid's algorithm on all the pairs at once, until the last has finished."""

    def unfinished(remainder: Value) -> Value:
        return ops.reduce("max", ops.not_equal(remainder, 0))

    def step(larger: Value, smaller: Value) -> list[Value]:
        done = ops.equal(smaller, 0)
        remainder = ops.fmod(larger, ops.where(done, 1, smaller))
        return [unfinished(remainder), ops.where(done, larger, smaller), remainder]

    shape = ops.broadcast_shapes(a.shape, b.shape)
    pair = [ops.broadcast_to(abs(x), shape) for x in (a, b)]
    return ops.while_loop(unfinished(pair[1]), pair, step)[0]


converters.add("aten::gcd", "prims::gcd")(promoting(_greatest_common_divisor, 2))
