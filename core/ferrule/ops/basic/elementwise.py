"""Ops that compute each element on its own. Operands broadcast, and never change type unasked."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import field

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import (
    BOOL,
    Array,
    DType,
    Expr,
    Halves,
    Kind,
    Op,
    Operand,
    TensorType,
    Value,
    dims,
    finite_range,
    kind,
    register,
    widened,
)
from ferrule.ir.arithmetic import Arithmetic
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.expr import terms
from ferrule.ops.basic.casting import precise, recast, rounded
from ferrule.ops.basic.common import ANY_KIND, apply, broadcast_shapes, common_dtype
from ferrule.ops.basic.functions import FUNCTIONS
from ferrule.ops.basic.literals import constant, from_dims

_LARGEST_FACTOR = 2**32


@register
@frozen
class Elementwise(Op):
    """Apply one of `FUNCTIONS`. Integers wrap around, and `minimum` and `maximum` keep a NaN."""

    name = "elementwise"
    halves = Halves.COMPUTED
    function: str = field(repr=False)

    @property
    def mnemonic(self) -> str:
        return self.function

    def infer(self, *operands: TensorType) -> TensorType:
        function = FUNCTIONS[self.function]
        if len(operands) != function.arity:
            raise ModelError(
                f"{self.function} takes {function.arity} operands, not {len(operands)}"
            )
        dtype = common_dtype(self, function.kinds, *operands)
        return TensorType(
            BOOL if function.compares else dtype, broadcast_shapes(*(x.shape for x in operands))
        )

    def reference(self, *operands: Array) -> Array:
        function = FUNCTIONS[self.function]
        # Arithmetic is exactly rounded as it is, and large weights are folded with it.
        exact = function.arity == 2 and self.function not in ("power", "atan2")
        wide = [x.astype(widened(x.dtype), copy=False) if exact else precise(x) for x in operands]
        return rounded(function.reference(*wide), BOOL if function.compares else operands[0].dtype)

    def symbolic(self, *operands: Array) -> Array | None:
        function = FUNCTIONS[self.function].symbolic
        if function is None:
            return None
        result = np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)
        # Dims do not wrap around. Sums of huge numbers may, as in a hash, so a kernel does those.
        grows = self.function in ("add", "subtract", "multiply", "negative", "abs")
        factors = (factor for dim in result.flat for factor in terms(dim).values())
        return None if grows and max(map(abs, factors), default=0) > _LARGEST_FACTOR else result

    def decompose(self, *operands: Value) -> Value | None:
        x = operands[0]
        if self.function == "gelu":
            return 0.5 * x * erfc(x * -math.sqrt(0.5))
        if self.function == "gelu_tanh":
            return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
        return None


@register
@frozen
class Where(Op):
    """Take each element from one of two tensors. The other's NaN or infinity has no effect."""

    name = "where"
    halves = Halves.MOVED

    def infer(self, condition: TensorType, if_true: TensorType, if_false: TensorType) -> TensorType:
        common_dtype(self, Kind.BOOL, condition)
        dtype = common_dtype(self, ANY_KIND, if_true, if_false)
        return TensorType(dtype, broadcast_shapes(condition.shape, if_true.shape, if_false.shape))

    def reference(self, condition: Array, if_true: Array, if_false: Array) -> Array:
        return np.where(condition, if_true, if_false)

    def symbolic(self, condition: Array, if_true: Array, if_false: Array) -> Array:
        return np.asarray(np.frompyfunc(dims.select, 3, 1)(condition, if_true, if_false), object)


def as_value(operand: Operand, dtype: DType) -> Value:
    """A scalar or a dim as a tensor of `dtype`, which must be able to hold it; a value as it is."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Expr):
        return recast(from_dims(operand), dtype)
    if kind(dtype) in Kind.INTEGER | Kind.BOOL:
        low, high = finite_range(dtype)
        if not low <= operand <= high or operand != int(operand):
            raise ModelError(f"{operand} is not a value of {dtype_name(dtype)}")
    return constant(operand, dtype)


def _values(*operands: Operand) -> list[Value]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    if not values:
        raise TypeError("one operand must be a Value, to give the others their element type")
    return [as_value(operand, values[0].dtype) for operand in operands]


def elementwise(function: str, *operands: Operand) -> Value:
    """Apply one of `FUNCTIONS` by its name."""
    values = _values(*operands)
    if values[0].dtype == BOOL and all(value.is_literal for value in values):
        function, values = _as_arithmetic(function, values)
    return apply(Elementwise(function), *values)


def _as_arithmetic(function: str, values: list[Value]) -> tuple[str, list[Value]]:
    """Logic on conditions, restated in functions that dims have."""
    if function == "bitwise_not":
        return "equal", [values[0], constant(False)]
    twins = {"bitwise_and": "minimum", "bitwise_or": "maximum", "bitwise_xor": "not_equal"}
    return twins.get(function, function), values


Arithmetic.apply = staticmethod(elementwise)


def _unary(function: str, meaning: str) -> Callable[[Value], Value]:
    def call(x: Value) -> Value:
        return elementwise(function, x)

    call.__name__, call.__doc__ = function, meaning
    return call


def _binary(function: str, meaning: str) -> Callable[[Operand, Operand], Value]:
    def call(a: Operand, b: Operand) -> Value:
        return elementwise(function, a, b)

    call.__name__, call.__doc__ = function, meaning
    return call


sign = _unary("sign", "-1, 0 or 1; NaN stays NaN.")
floor = _unary("floor", "Round down.")
ceil = _unary("ceil", "Round up.")
round_even = _unary("round", "Round to the nearest whole number, ties to even.")
sqrt = _unary("sqrt", "The square root.")
exp = _unary("exp", "The exponential.")
expm1 = _unary("expm1", "`exp(x) - 1`, exact near zero.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "`log(1 + x)`, exact near zero.")
sin = _unary("sin", "The sine.")
cos = _unary("cos", "The cosine.")
tan = _unary("tan", "The tangent.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
erf = _unary("erf", "The error function.")
erfc = _unary("erfc", "`1 - erf(x)`, exact for large `x`.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`.")
gelu = _unary("gelu", "`x` times the normal distribution function of `x`.")
gelu_tanh = _unary("gelu_tanh", "GELU as it is approximated with `tanh`.")
fmod = _binary("fmod", "The remainder with the sign of `a`, as in C; `a % b` has that of `b`.")
atan2 = _binary("atan2", "The angle of the point `(b, a)`.")
minimum = _binary("minimum", "The lesser; NaN if either is.")
maximum = _binary("maximum", "The greater; NaN if either is.")
equal = _binary("equal", "`a == b`, for each element.")
not_equal = _binary("not_equal", "`a != b`, for each element.")


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """`if_true` where `condition` holds, else `if_false`."""
    return apply(Where(), condition, *_values(if_true, if_false))


def clip(x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    """`x` limited to `[low, high]`; `high` wins if they cross, and NaN stays NaN."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def relu(x: Value) -> Value:
    """`max(x, 0)`; NaN stays NaN."""
    return maximum(x, 0)


def is_nan(x: Value) -> Value:
    """Where `x` is NaN."""
    return not_equal(x, x)


def widen(x: Value) -> Value:
    """A narrow float as float32, a sub-byte integer as int32, and anything else as it is."""
    return recast(x, widened(x.dtype))
