"""Dims behind PyTorch's `SymInt` and `SymBool`, and the answers that Python has had about them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ferrule.ir import Dim, Symbol, dims
from ferrule_pytorch.interop.diagnostics import running_line

Point = Mapping[Symbol, int]
"""A value for each symbol."""


class Sizes:
    """The free sizes of one recording.

    Attributes:
        at: Their values in the example.
        guards: The conditions on which the path through the model's Python rests, with their lines.
    """

    def __init__(self, at: Point) -> None:
        self.at = at
        self.guards: dict[Dim, str] = {}

    def number(self, dim: Dim) -> Any:
        """What the model sees for a dim."""
        return dim if isinstance(dim, int) else torch.SymInt(_Number(self, dim, int))  # type: ignore[arg-type,unused-ignore]

    def example(self, dim: Dim) -> int:
        """A dim's value in the example."""
        value = dims.substitute(dim, self.at)
        assert isinstance(value, int)
        return value

    def fixed(self, dim: Dim) -> int:
        """A dim's value in the example. The recording then holds only where it has that value."""
        if not isinstance(dim, int):
            self.guards.setdefault(dims.equal(dim, self.example(dim)), running_line())
        return self.example(dim)

    def decided(self, condition: Dim) -> bool:
        """Whether a condition holds in the example, and so wherever the recording does."""
        holds = bool(self.example(condition))
        if not isinstance(condition, int):
            self.guards.setdefault(condition if holds else 1 - condition, running_line())
        return holds


def unwrapped(item: object) -> object:
    """The dim or float that a symbolic number stands for. Anything else is kept."""
    if not isinstance(item, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return item
    number: Any = item.node
    return number.guard_bool() if number.is_bool() else number.value


def _method(function: Callable[..., Any], kind: type) -> Callable[..., _Number]:
    def apply(*operands: _Number) -> _Number:
        sizes = operands[0].sizes
        if kind is float or any(x.is_float() for x in operands):
            plain = _ON_FLOATS.get(function, function)
            result = plain(*(x.guard_float() for x in operands))
            return _Number(sizes, result, type(result))
        return _Number(sizes, function(*(x.value for x in operands)), kind)

    return apply


def _greater(a: Dim, b: Dim) -> Dim:
    return dims.less(b, a)


def _greater_equal(a: Dim, b: Dim) -> Dim:
    return dims.less_equal(b, a)


_ON_FLOATS: Mapping[object, Callable[..., Any]] = {
    dims.equal: operator.eq,
    dims.not_equal: operator.ne,
    dims.less: operator.lt,
    dims.less_equal: operator.le,
    _greater: operator.gt,
    _greater_equal: operator.ge,
    dims.minimum: min,
    dims.maximum: max,
}


class _Number:
    """What PyTorch calls a `SymNode`. A float is never free: making one fixes its operands."""

    def __init__(self, sizes: Sizes, value: Any, kind: type) -> None:
        self.sizes, self.value, self.pytype = sizes, value, kind

    add = _method(operator.add, int)
    sub = _method(operator.sub, int)
    mul = _method(operator.mul, int)
    neg = _method(operator.neg, int)
    mod = _method(operator.mod, int)
    floordiv = int_floordiv = _method(operator.floordiv, int)
    sym_min = _method(dims.minimum, int)
    sym_max = _method(dims.maximum, int)
    eq = _method(dims.equal, bool)
    ne = _method(dims.not_equal, bool)
    lt = _method(dims.less, bool)
    le = _method(dims.less_equal, bool)
    gt = _method(_greater, bool)
    ge = _method(_greater_equal, bool)
    sym_and = and_ = _method(dims.all_of, bool)
    sym_or = or_ = _method(dims.any_of, bool)
    sym_not = _method(lambda condition: 1 - condition, bool)
    sym_float = _method(float, float)
    truediv = int_truediv = float_truediv = _method(operator.truediv, float)
    float_pow = _method(operator.pow, float)

    def pow_by_natural(self, exponent: _Number) -> _Number:
        return _Number(self.sizes, dims.product([self.value] * exponent.int_()), int)

    def wrap_int(self, value: float) -> _Number:
        return _Number(self.sizes, value, type(value))

    wrap_float = wrap_bool = wrap_int

    def clone(self) -> _Number:
        return self

    def is_int(self) -> bool:
        return self.pytype is int

    def is_float(self) -> bool:
        return self.pytype is float

    def is_bool(self) -> bool:
        return self.pytype is bool

    def is_constant(self) -> bool:
        return isinstance(self.value, (int, float)) and not self.is_float()

    def is_symbolic(self) -> bool:
        return not self.is_constant()

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def maybe_as_int(self) -> int | None:
        return self.value if isinstance(self.value, int) else None

    def guard_int(self, *_place: object) -> int:
        return self.sizes.fixed(self.value)

    def guard_float(self, *_place: object) -> float:
        return self.value if self.is_float() else self.guard_int()

    def guard_bool(self, *_place: object) -> bool:
        return self.sizes.decided(self.value)

    int_, bool_, guard_size_oblivious = guard_int, guard_bool, guard_bool

    # PyTorch asks these four where it has a path for any size, or an operator that checks anyway.
    def guard_or_false(self, *_place: object) -> bool:
        return bool(self.value == 1)

    def guard_or_true(self, *_place: object) -> bool:
        return bool(self.value != 0)

    statically_known_true = guard_or_false

    def expect_true(self, *_place: object) -> bool:
        return bool(self.sizes.example(self.value))

    def _graph_repr(self) -> str:
        return str(self.value)

    str = _graph_repr
