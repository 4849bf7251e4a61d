"""What a model's Python gets for a size while it is traced.

A subclass of `int` would not do, since C code reads its value unseen, as `range` and NumPy do. A
`Size` only poses as one, so each use goes through a method here. A use that yields a size extends
its formula, a comparison is recorded as a branch, and any other is an escape.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import oneflow as flow

from ferrule.frontend import printable
from ferrule.ir import Dim, dims
from ferrule_oneflow.formulas import Assumption

_FLOW_SIZE = flow.Size
_BETWEEN = (f"{__package__}.", "numpy.")


@dataclass
class Record:
    """What a model did with sizes, in formulas.

    Attributes:
        computed: Each size that it read or computed.
        branches: Each comparison, as it came out.
        escapes: Each size that went where it cannot be followed, with the place in the code.
    """

    computed: list[Dim] = field(default_factory=list)
    branches: list[Assumption] = field(default_factory=list)
    escapes: list[tuple[Dim, str]] = field(default_factory=list)


def caller() -> tuple[str, str]:
    """The module of the nearest code outside this package and NumPy, and the model's own line."""
    frame = _outside(sys._getframe(1), _BETWEEN)
    own = _outside(frame, (*_BETWEEN, "oneflow."))
    line = f"{Path(own.f_code.co_filename).name}:{own.f_lineno}"
    return frame.f_globals.get("__name__", ""), printable(line)


def _outside(frame: FrameType, packages: tuple[str, ...]) -> FrameType:
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(packages):
        frame = frame.f_back
    return frame


def formula_of(number: Any) -> Dim:
    """The formula of a size or of an int."""
    return number.formula if type(number) is Size else int(number)


def plain(item: Any) -> Any:
    """An argument as OneFlow's C++ takes it. What becomes of a size there shows in the job."""
    kind = type(item)
    if kind is Size:
        return item.value
    if kind is Quotient:
        return escaped(item)
    if kind is Shape:
        return _FLOW_SIZE([plain(size) for size in item])
    if kind is slice:
        return slice(*plain((item.start, item.stop, item.step)))
    if kind is _StandIn:
        return item.real
    return kind(map(plain, item)) if kind in (tuple, list) else item


def escaped(number: Any) -> Any:
    """A number's value, with a record that it is followed no further."""
    if type(number) is Quotient:
        return escaped(number.above) / escaped(number.below)
    if type(number) is not Size:
        return number
    number.record.escapes.append((number.formula, caller()[1]))
    return number.value


def _is_oneflows() -> bool:
    """OneFlow's own Python converts a size only to make an attribute, which the job shows."""
    return caller()[0].startswith("oneflow.")


def _is_whole(number: object) -> bool:
    return isinstance(number, (int, np.integer))


def _escaping(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    def method(self: object, *others: object) -> Any:
        if any(isinstance(other, flow.Tensor) for other in others):
            return NotImplemented
        return function(*map(escaped, (*others, self) if reflected else (self, *others)))

    return method


class _Number:
    """Every use of it is an escape, unless a subclass follows that use."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(escaped(self), name)

    def __array__(self, dtype: Any = None) -> Any:
        return np.asarray(escaped(self), dtype)

    def __reduce_ex__(self, _protocol: object) -> Any:
        value = escaped(self)
        return type(value), (value,)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift divmod".split():  # noqa: SIM905
    _function: Any = {"divmod": divmod, "pow": pow}.get(_name) or getattr(operator, f"__{_name}__")
    setattr(_Number, f"__{_name}__", _escaping(_function))
    setattr(_Number, f"__r{_name}__", _escaping(_function, reflected=True))
for _name in "eq ne lt le gt ge neg pos abs invert".split():  # noqa: SIM905
    setattr(_Number, f"__{_name}__", _escaping(getattr(operator, _name)))
for _function in (bool, int, float, complex, hash, repr, str, format, round):
    setattr(_Number, f"__{_function.__name__}__", _escaping(_function))


def _arithmetic(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    otherwise = _escaping(function, reflected=reflected)

    def method(self: Size, other: object) -> Any:
        if not _is_whole(other):
            return otherwise(self, other)
        a, b = (other, self) if reflected else (self, other)
        value = function(int(plain(a)), int(plain(b)))
        formula = function(formula_of(a), formula_of(b))
        return value if isinstance(formula, int) else Size(value, formula, self.record)

    return method


def _comparison(function: Callable[[Any, Any], bool], condition: Callable[[Dim, Dim], Dim]) -> Any:
    otherwise = _escaping(function)

    def method(self: Size, other: Any) -> Any:
        if type(other) is float and math.isfinite(other):
            exact = Fraction(other).limit_denominator(1024)
            if exact == other:
                return function(self * exact.denominator, exact.numerator)
        if not _is_whole(other):
            return NotImplemented if other is None else otherwise(self, other)
        outcome = bool(function(self.value, plain(other)))
        holds = condition(self.formula, formula_of(other))
        if not isinstance(holds, int):
            reason = f"it branches on a size at {caller()[1]}"
            branch = Assumption(holds if outcome else dims.equal(holds, 0), reason)
            self.record.branches.append(branch)
        return outcome

    return method


class Size(_Number):
    """An integer that knows its formula."""

    def __init__(self, value: int, formula: Dim, record: Record) -> None:
        self.value, self.formula, self.record = value, formula, record
        record.computed.append(formula)

    __class__ = int  # type: ignore[assignment]
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, reflected=True)
    __eq__, __ne__ = _comparison(operator.eq, dims.equal), _comparison(operator.ne, dims.not_equal)
    __lt__, __le__ = _comparison(operator.lt, dims.less), _comparison(operator.le, dims.less_equal)
    __gt__ = _comparison(operator.gt, lambda a, b: dims.less(b, a))
    __ge__ = _comparison(operator.ge, lambda a, b: dims.less_equal(b, a))
    __hash__ = _escaping(hash)

    def __index__(self) -> int:
        return self.value if _is_oneflows() else int(escaped(self))

    __int__ = __index__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, flow.Tensor):
            return NotImplemented
        if _is_oneflows():
            return self.value / plain(other)
        other = escaped(other) if type(other) is Quotient else other
        if type(other) is float and other.is_integer():
            other = int(other)
        if _is_whole(other) and other > 0:
            return Quotient(self, other)
        return escaped(self) / escaped(other)

    def __rtruediv__(self, other: Any) -> Any:
        return other / (self.value if _is_oneflows() else escaped(self))

    def __deepcopy__(self, _memo: object = None) -> Size:
        return self

    __copy__ = __floor__ = __ceil__ = __trunc__ = __pos__ = __deepcopy__


class Quotient(_Number):
    """A size over a positive integer. Models count blocks by rounding one."""

    def __init__(self, above: Size, below: Any) -> None:
        self.above, self.below = above, below

    __class__ = float  # type: ignore[assignment]

    def __floor__(self) -> Any:
        return self.above // self.below

    def __ceil__(self) -> Any:
        return -(-self.above // self.below)

    def __trunc__(self) -> Any:
        return self.__floor__() if self.above >= 0 else self.__ceil__()


class Shape(tuple[Any, ...]):
    """A `flow.Size` that can hold a `Size`."""

    __slots__ = ()
    __class__ = _FLOW_SIZE

    def numel(self) -> Any:
        """The product of the sizes."""
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Shape(item) if isinstance(index, slice) else item


class _StandIn(type):
    """A class that passes for `real`, but whose call may give something that is followed."""

    real: type
    follow: Callable[..., Any]

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        followed = cls.follow(*arguments) if len(arguments) == 1 else None
        return cls.real(*arguments, **keywords) if followed is None else followed

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.real)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.real)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.real

    def __hash__(cls) -> int:
        return hash(cls.real)

    def __getattr__(cls, name: str) -> Any:
        return np.dtype(cls.real) if name == "dtype" else getattr(cls.real, name)


def _truncated(number: Any) -> Any:
    return math.trunc(number) if type(number) in (Size, Quotient) else None


def _shape(sizes: Any) -> Any:
    is_followed = isinstance(sizes, (tuple, list)) and Size in map(type, sizes)
    return Shape(sizes) if is_followed else None


INT = _StandIn("int", (), {"real": int, "follow": _truncated})
"""For a model's global `int`, since the real one must answer with a plain number."""
FLOW_SIZE = _StandIn("Size", (), {"real": _FLOW_SIZE, "follow": _shape})
"""For `flow.Size`, which holds nothing but plain numbers."""
