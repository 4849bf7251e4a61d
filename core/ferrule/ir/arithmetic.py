"""Python's operators on values, each of which builds an elementwise node."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NoReturn, TypeAlias

from ferrule.ir.expr import Expr

if TYPE_CHECKING:
    from ferrule.ir.nodes import Value

Operand: TypeAlias = "Value | Expr | bool | int | float"
"""A value, or a scalar that takes the element type of the values beside it."""


def _forward(function: str) -> Callable[[Arithmetic, Operand], Value]:
    return lambda self, other: Arithmetic.apply(function, self, other)


def _reflected(function: str) -> Callable[[Arithmetic, Operand], Value]:
    return lambda self, other: Arithmetic.apply(function, other, self)


class Arithmetic:
    """The operators of `Value`. `==` stays identity; use `ops.equal` to compare elements.

    On integers `/` rounds toward zero and `//` rounds down; `%` has the sign of the divisor.
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that `np.float32(2) * value` comes here

    apply: ClassVar[Callable[..., Value]]
    """Set by `ferrule.ops`, which defines the functions that are named below."""

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("mod"), _reflected("mod")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("shift_left"), _reflected("shift_left")
    __rshift__, __rrshift__ = _forward("shift_right"), _reflected("shift_right")
    __lt__, __gt__ = _forward("less"), _reflected("less")
    __le__, __ge__ = _forward("less_equal"), _reflected("less_equal")

    def __neg__(self) -> Value:
        return Arithmetic.apply("negative", self)

    def __invert__(self) -> Value:
        return Arithmetic.apply("bitwise_not", self)

    def __abs__(self) -> Value:
        return Arithmetic.apply("abs", self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a Value has no truth value; to test for a missing one, use `is None`")
