"""PyTorch's symbolic sizes, which are SymPy's or Python's text, as Ferrule's dims."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import sympy
from torch.utils._sympy import functions

from ferrule import UnsupportedError
from ferrule.frontend import printable
from ferrule.ir import Dim, dims

_LARGEST_POWER = 16


class _Ratio(NamedTuple):
    """A real number, exactly. Its denominator is taken to be positive, as sizes are."""

    top: Dim
    bottom: Dim = 1

    def plus(self, other: _Ratio) -> _Ratio:
        return _Ratio(self.top * other.bottom + other.top * self.bottom, self.bottom * other.bottom)

    def times(self, other: _Ratio) -> _Ratio:
        return _Ratio(self.top * other.top, self.bottom * other.bottom)

    def over(self, other: _Ratio) -> _Ratio:
        return _Ratio(self.top * other.bottom, self.bottom * other.top)

    def rounded(self, divide: Callable[[Dim, Dim], Dim] = operator.floordiv) -> _Ratio:
        return _Ratio(divide(self.top, self.bottom))


def _on_numerators(function: Callable[..., Dim], *, scales: bool) -> Callable[..., _Ratio]:
    """Apply `function` over a common denominator, which its result keeps if it `scales`."""

    def apply(*operands: _Ratio) -> _Ratio:
        bottom = dims.product(dict.fromkeys(operand.bottom for operand in operands))
        top = function(*(operand.top * (bottom // operand.bottom) for operand in operands))
        return _Ratio(top, bottom if scales else 1)

    return apply


def _power(base: _Ratio, exponent: _Ratio) -> _Ratio:
    count = exponent.top
    if not isinstance(count, int) or exponent.bottom != 1 or abs(count) > _LARGEST_POWER:
        raise NotImplementedError
    result = functools.reduce(_Ratio.times, [base] * abs(count), _Ratio(1))
    return result if count >= 0 else _Ratio(1).over(result)


def _nearest(top: Dim, bottom: Dim) -> Dim:
    """Rounds a tie to the even number, as Python does."""
    up = (2 * top + bottom) // (2 * bottom)
    return dims.select(dims.equal((2 * top + bottom) % (2 * bottom), 0), up - up % 2, up)


_CONDITIONS: Mapping[str, Callable[..., Dim]] = {
    "Equality": dims.equal,
    "Unequality": dims.not_equal,
    "StrictLessThan": dims.less,
    "LessThan": dims.less_equal,
    "StrictGreaterThan": lambda a, b: dims.less(b, a),
    "GreaterThan": lambda a, b: dims.less_equal(b, a),
    "And": dims.all_of,
    "Or": dims.any_of,
    "Not": lambda a: dims.equal(a, 0),
    "BooleanTrue": lambda: 1,
    "BooleanFalse": lambda: 0,
}


def _rounding(divide: Callable[[Dim, Dim], Dim]) -> Callable[[_Ratio], _Ratio]:
    return functools.partial(_Ratio.rounded, divide=divide)


def _folding(function: Callable[[_Ratio, _Ratio], _Ratio]) -> Callable[..., _Ratio]:
    return lambda *operands: functools.reduce(function, operands)


_ALIKE: Mapping[str, Callable[..., _Ratio]] = {
    "Add": _folding(_Ratio.plus),
    "Mul ToFloat Identity": _folding(_Ratio.times),
    "Pow PowByNatural FloatPow": _power,
    "IntTrueDiv FloatTrueDiv": _Ratio.over,
    "FloorDiv CleanDiv": _on_numerators(operator.floordiv, scales=False),
    "Mod PythonMod": _on_numerators(operator.mod, scales=True),
    "Min": _on_numerators(dims.minimum, scales=True),
    "Max": _on_numerators(dims.maximum, scales=True),
    "Abs": _on_numerators(lambda a: dims.maximum(a, -a), scales=True),
    "floor FloorToInt": _Ratio.rounded,
    "ceiling CeilToInt": _rounding(dims.ceildiv),
    "TruncToInt TruncToFloat": _rounding(dims.truncdiv),
    "RoundToInt": _rounding(_nearest),
}
_FUNCTIONS = {name: function for names, function in _ALIKE.items() for name in names.split()} | {
    name: _on_numerators(function, scales=False) for name, function in _CONDITIONS.items()
}


def to_dim(expression: sympy.Basic, values: Mapping[sympy.Symbol, Dim]) -> Dim:
    """An integer or a condition, given the `values` of its symbols."""

    def ratio(part: sympy.Basic) -> _Ratio:
        if part.is_Symbol:
            return _Ratio(values[part])
        if part.is_Rational:
            return _Ratio(part.p, part.q)
        if part.is_Float:  # 0.1 stands for a tenth
            return _Ratio(*Fraction(float(part)).limit_denominator(10**6).as_integer_ratio())
        return _FUNCTIONS[type(part).__name__](*map(ratio, part.args))

    try:
        return ratio(expression).rounded().top
    except (KeyError, NotImplementedError):
        raise UnsupportedError(
            f"tracing assumed {expression}, which Ferrule cannot check; pin those sizes in `shapes`"
        ) from None


_SYNTAX: Mapping[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: functions.FloorDiv,
    ast.Mod: functions.PythonMod,
    ast.Pow: lambda base, exponent: sympy.Pow(base, exponent, evaluate=False),
    ast.USub: operator.neg,
    ast.Not: sympy.Not,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
}
_CALLS: Mapping[str, Callable[..., Any]] = {
    "abs": sympy.Abs,
    "min": functions.Min,
    "max": functions.Max,
    "torch.sym_min": functions.Min,
    "torch.sym_max": functions.Max,
    "float": lambda a: a,
    "torch.sym_float": lambda a: a,
    "round": functions.RoundToInt,
    "math.floor": functions.FloorToInt,
    "math.ceil": functions.CeilToInt,
    "math.trunc": functions.TruncToInt,
}


def parse_guard(code: str, sizes: Callable[[str], sympy.Expr | None]) -> sympy.Basic:
    """Read a guard without running it. `sizes` interprets text like `L['x'].size()[0]`."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=bool(number) | int(number) | float(number)):
                return sympy.S(number)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _SYNTAX[type(op)](read(left), read(right))
            case ast.UnaryOp(unary, operand):
                return _SYNTAX[type(unary)](read(operand))
            case ast.BoolOp(connective, operands):
                return _SYNTAX[type(connective)](*map(read, operands))
            case ast.Call(function, operands, []):
                return _CALLS[ast.unparse(function)](*map(read, operands))
        if (size := sizes(ast.unparse(node))) is None:
            raise KeyError(node)
        return size

    try:
        return read(ast.parse(code, mode="eval").body)
    except (KeyError, SyntaxError, TypeError):
        raise UnsupportedError(
            f"the program holds only where {printable(code)}, which Ferrule cannot check"
        ) from None
