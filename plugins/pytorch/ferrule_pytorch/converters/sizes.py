"""Python's arithmetic on sizes and on numbers read from tensors, and assertions about them.

Integers and conditions are scalar literals that hold dims, so their arithmetic leaves no node.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import BOOL, FLOAT64, INT64, Dim, Expr, Operand, Value, dims, require
from ferrule_pytorch.semantics.integers import (
    require_power_fits,
    require_product_fits,
    require_sum_fits,
)
from ferrule_pytorch.semantics.promotion import converted, result_type

converters = ConverterMap()


def _log2(x: Value) -> Value:
    """Exact at the powers of two, where a size is likely to be rounded from it."""
    estimate = ops.log(x) / ops.log(ops.constant(2.0))
    nearest = ops.round_even(estimate)
    return ops.where(ops.equal(2.0**nearest, x), nearest, estimate)


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "pos": lambda x: x,
    "abs": operator.abs,
    "and_": operator.and_,
    "or_": operator.or_,
    "xor": operator.xor,
    "sym_not": operator.invert,
    "sym_float": lambda x: x,
    "max": ops.maximum,
    "min": ops.minimum,
    "sym_max": ops.maximum,
    "sym_min": ops.minimum,
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "is_integer": lambda x: ops.equal(x % 1, 0),
    "sym_sqrt": ops.sqrt,
    "_sym_sqrt": ops.sqrt,
    "_sym_log2": _log2,
    **{
        f"_sym_{name}": getattr(ops, name)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
    },
}

# How each rounds a float, and how it rounds a quotient of dims.
_ROUNDINGS: dict[str, tuple[Callable[[Value], Value], Callable[[Dim, Dim], Dim]]] = {
    "floor": (ops.floor, operator.floordiv),
    "ceil": (ops.ceil, dims.ceildiv),
    "trunc": (lambda x: x, dims.truncdiv),
    "sym_int": (lambda x: x, dims.truncdiv),
}

_EXACT = 2**53
"""A float64 holds every integer up to this."""


def _is_float(number: Operand) -> bool:
    return isinstance(number, float) or (isinstance(number, Value) and number.dtype == FLOAT64)


def _promoted(numbers: Sequence[Operand], context: Context) -> list[Value]:
    floats = result_type(context) == FLOAT64 or any(map(_is_float, numbers))
    return [converted(number, FLOAT64 if floats else INT64) for number in numbers]


def _arithmetic(name: str, *numbers: Operand, context: Context) -> Value:
    if name in ("add", "sub"):
        require_sum_fits(numbers)
    elif name == "mul":
        require_product_fits(*numbers)
    is_logic = name in ("and_", "or_", "xor", "sym_not") and result_type(context) == BOOL
    values = [converted(x, BOOL) for x in numbers] if is_logic else _promoted(numbers, context)
    return ops.cast(_ARITHMETIC[name](*values), result_type(context))


def _division(name: str, a: Operand, b: Operand, *, context: Context) -> Value:
    if isinstance(b, (int, Expr)):
        require(dims.not_equal(b, 0), "a size is divided by zero")
    quotient: Value = getattr(operator, name)(*_promoted([a, b], context))
    return ops.cast(quotient, result_type(context))


def _rounding(name: str, number: Operand, *, context: Context) -> Value:
    round_float, round_quotient = _ROUNDINGS[name]
    if not _is_float(number):
        return converted(number, result_type(context))
    x = converted(number, FLOAT64)
    if (fraction := _as_fraction(x)) is not None:
        return converted(round_quotient(*fraction), result_type(context))
    require(
        ops.to_dim(abs(x) < 2.0**63), "a float that is NaN or beyond 64 bits is made an integer"
    )
    return ops.cast(ops.cast(round_float(x), INT64), result_type(context))


def _as_fraction(x: Value, *, last_step: bool = True) -> tuple[Dim, Dim] | None:
    """A float such as `height * 2.0` or `length / 3` as a quotient that rounds as it does.

    Every step must be exact in float64, except a last division, whose error cannot reach the next
    whole number. The size that is rounded from it is then an expression, and nothing is read.
    """
    numerator: Dim
    denominator: Dim
    step, operands = (x.producer.op.mnemonic, x.producer.inputs) if x.producer else ("", ())
    if (constant := x.constant) is not None and abs(constant) < _EXACT:
        numerator, denominator = float(constant).as_integer_ratio()
    elif step == "cast" and operands[0].contents is not None:
        numerator, denominator = ops.to_dim(operands[0]), 1
    elif step == "multiply" or (step == "divide" and last_step):
        a, b = (_as_fraction(operand, last_step=False) for operand in operands)
        if a is None or b is None:
            return None
        b = b if step == "multiply" else (b[1], b[0])
        numerator, denominator = a[0] * b[0], a[1] * b[1]
    else:
        return None
    is_exact = max(map(abs, (*dims.bounds(numerator), *dims.bounds(denominator)))) <= _EXACT
    return (numerator, denominator) if is_exact and dims.bounds(denominator)[0] > 0 else None


for _convert, _names in (
    (_arithmetic, _ARITHMETIC),
    (_division, ("truediv", "floordiv", "mod")),
    (_rounding, _ROUNDINGS),
):
    for _name in _names:
        converters.add(f"python::{_name}")(functools.partial(_convert, _name))


@converters.add("python::round")
def round_(number: Operand, digits: int | None = None, *, context: Context) -> Value:
    digits = digits or 0
    if not _is_float(number) and digits >= 0:
        return converted(number, result_type(context))
    scale = 10.0**digits
    return ops.cast(
        ops.round_even(converted(number, FLOAT64) * scale) / scale, result_type(context)
    )


@converters.add("python::pow")
def power(base: Operand, exponent: Operand, *, context: Context) -> Value:
    require_power_fits(1, base, exponent)
    if isinstance(base, Expr) and isinstance(exponent, int) and exponent >= 0:
        return converted(dims.product([base] * exponent), result_type(context))
    a, b = _promoted([base, exponent], context)
    return a**b


@converters.add("python::lshift")
def shift_left(number: Dim, bits: Dim) -> Value:
    require_power_fits(number, 2, bits)
    value = ops.from_dims(number)
    return value * 2**bits if isinstance(bits, int) else value << bits


@converters.add("python::rshift")
def shift_right(number: Dim, bits: Dim) -> Value:
    value = ops.from_dims(number)
    return value // 2**bits if isinstance(bits, int) else value >> bits


@converters.add("python::sym_sum")
def sym_sum(*terms: Dim | Sequence[Dim]) -> Value:
    flat = [x for term in terms for x in (term if isinstance(term, Sequence) else [term])]
    require_sum_fits(flat)
    return ops.from_dims(sum(flat))


@converters.add("python::sym_ite")
def sym_ite(condition: Dim, if_true: Operand, if_false: Operand, *, context: Context) -> Value:
    choices = (converted(choice, result_type(context)) for choice in (if_true, if_false))
    return ops.where(converted(condition, BOOL), *choices)


@converters.add("aten::sym_size.int")
def sym_size(x: Value, dim: int) -> Value:
    return ops.from_dims(x.shape[dim])


@converters.add("aten::sym_numel")
def sym_numel(x: Value) -> Value:
    return ops.from_dims(x.size)


@converters.add("aten::_local_scalar_dense", "aten::item", "prims::item")
def item(x: Value, *, context: Context) -> Value:
    return ops.cast(ops.reshape(x, []), result_type(context))


@converters.add(
    "aten::_assert_scalar",
    "aten::_assert_async",
    "aten::_assert_async.msg",
    "aten::_functional_assert_scalar",
    "aten::_functional_assert_async.msg",
)
def assertion(
    condition: Dim | Value,
    message: str = "an assertion of the model fails",
    token: Value | None = None,
) -> list[Value | None]:
    holds = ops.to_dim(ops.cast(condition, BOOL)) if isinstance(condition, Value) else condition
    require(dims.not_equal(holds, 0), message.replace("{", "{{").replace("}", "}}"))
    return [token]


@converters.add("aten::_functional_sym_constrain_range")
def constrain_range_after(
    number: Dim, low: int | None = None, high: int | None = None, token: Value | None = None
) -> list[Value | None]:
    if low is not None:
        require(dims.less_equal(low, number), "the model needs {} to be at least {}", number, low)
    if high is not None:
        require(dims.less_equal(number, high), "the model needs {} to be at most {}", number, high)
    return [token]


@converters.add("aten::_functional_sym_constrain_range_for_size")
def constrain_size_after(
    number: Dim, low: int | None = None, high: int | None = None, token: Value | None = None
) -> list[Value | None]:
    return constrain_range_after(number, low or 0, high, token)


@converters.add("aten::sym_constrain_range")
def constrain_range(number: Dim, **bounds: int | None) -> list[Value | None]:
    return constrain_range_after(number, bounds["min"], bounds["max"])


@converters.add("aten::sym_constrain_range_for_size")
def constrain_size(number: Dim, **bounds: int | None) -> list[Value | None]:
    return constrain_size_after(number, bounds["min"], bounds["max"])


@converters.add("aten::_make_dep_token", ignores=["dtype"])
def dependency_token(*, context: Context) -> Value:
    return ops.full([], 0, result_type(context))
