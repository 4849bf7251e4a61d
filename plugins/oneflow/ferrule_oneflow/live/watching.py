"""Following the sizes that a model's Python reads while it is traced.

A job shows neither what the model computed from a size, nor that it branched on one. So for the
length of a trace `Tensor.shape` and its kin answer in a subclass of `int`, which records both.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import oneflow as flow

from ferrule import UnsupportedError
from ferrule.frontend import printable
from ferrule.ir import Dim, Symbol, dims
from ferrule_oneflow.formulas import Assumption, size_of
from ferrule_oneflow.jobs import Job

_MARKER = "amp_black_identity"
"""A lazy tensor does not know its name in the job, so this op is put on each one that is read."""
_ONLOOKERS = ("oneflow.nn.graph.", "oneflow.framework.tensor_str", "oneflow.framework.graph_")
"""Modules that read shapes only to describe tensors."""

_FOLLOWED = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
_SHAPE, _GET_ITEM, _SET_ITEM = (
    vars(flow.Tensor)[x] for x in ("shape", "__getitem__", "__setitem__")
)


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


class Watch:
    """Observes one trace."""

    def __init__(self) -> None:
        self.record, self.is_active = Record(), False
        self._marked: dict[int, tuple[Any, list[_Size]]] = {}

    @contextlib.contextmanager
    def observe(self) -> Iterator[None]:
        """Follow the sizes of lazy tensors meanwhile. Eager ones answer as always."""
        stand_ins = self._stand_ins()
        originals = {name: vars(flow.Tensor)[name] for name in stand_ins}
        self.is_active = True
        try:
            for name, stand_in in stand_ins.items():
                setattr(flow.Tensor, name, stand_in)
            yield
        finally:
            self.is_active = False
            for name, original in originals.items():
                setattr(flow.Tensor, name, original)

    def finish(self, job: Job) -> tuple[Job, Record]:
        """The job without its markers, and the record in terms of the job's own tensors."""
        markers = [node for node in job.nodes if node.op_type == _MARKER]
        if len(markers) != len(self._marked):
            raise UnsupportedError(f"sizes cannot be freed in a model that uses {_MARKER}")
        symbols: dict[Symbol, Dim] = {
            size_of(str(number), axis): size_of(marker.reads()[0], axis)
            for number, marker in enumerate(markers)
            for axis in range(len(job.operand_shape(marker)))
        }
        record = self.record
        return dataclasses.replace(
            job, nodes=[x for x in job.nodes if x.op_type != _MARKER]
        ), Record(
            [dims.substitute(formula, symbols) for formula in dict.fromkeys(record.computed)],
            [Assumption(dims.substitute(x.condition, symbols), x.reason) for x in record.branches],
            [(dims.substitute(formula, symbols), place) for formula, place in record.escapes],
        )

    def _stand_ins(self) -> dict[str, object]:
        def size(tensor: Any, dim: int | None = None) -> Any:
            return self._shape(tensor) if dim is None else self._shape(tensor)[dim]

        def numel(tensor: Any) -> int:
            return math.prod(self._shape(tensor))

        def length(tensor: Any) -> int:
            if not (shape := self._shape(tensor)):
                raise TypeError("len() of a 0-d tensor")
            return _escaped(shape[0])

        def get_item(tensor: Any, index: object) -> Any:
            self._note_bounds(tensor, index)
            return _GET_ITEM(tensor, index)

        def set_item(tensor: Any, index: object, value: object) -> None:
            self._note_bounds(tensor, index)
            _SET_ITEM(tensor, index, value)

        return {
            "shape": property(self._shape),
            "size": size,
            "numel": numel,
            "nelement": numel,
            "__len__": length,
            "__getitem__": get_item,
            "__setitem__": set_item,
        }

    def _shape(self, tensor: Any) -> Any:
        shape = _SHAPE.__get__(tensor)
        if not tensor.is_lazy or _caller()[0].startswith(_ONLOOKERS):
            return shape
        if id(tensor) not in self._marked:
            getattr(flow._C, _MARKER)(tensor)
            name = str(len(self._marked))
            sizes = [_Size(size, size_of(name, axis), self) for axis, size in enumerate(shape)]
            self._marked[id(tensor)] = tensor, sizes
        return flow.Size(self._marked[id(tensor)][1])

    def _note_bounds(self, tensor: Any, index: object) -> None:
        """OneFlow cuts a slice's bounds to the axis, and leaves no op for a slice of all of it.

        The same comparisons and sums are made here, only so that they are recorded.
        """
        for axis, part in _slices(index):
            for bound in (part.start, part.stop):
                if isinstance(bound, int) and int(bound) != 0:
                    size = self._shape(tensor)[axis]
                    reach = -bound if bound < 0 else bound
                    if int(reach) >= int(size):
                        self._note_whole_axis(reach, size)
                    elif int(bound) < 0:
                        _ = size - reach

    def _note_whole_axis(self, reach: int, size: int) -> None:
        holds = dims.less_equal(_formula(size), _formula(reach))
        if not isinstance(holds, int):
            reason = f"a slice at {_caller()[1]} reaches the end of its axis in the example"
            self.record.branches.append(Assumption(holds, reason))


def _slices(index: object) -> Iterator[tuple[int, slice]]:
    """Each slice of an index, with its axis; after an ellipsis that counts from the back."""
    parts = [x for x in (index if isinstance(index, tuple) else (index,)) if x is not None]
    shift = 0
    for position, part in enumerate(parts):
        if part is Ellipsis:
            shift = len(parts)
        elif isinstance(part, slice):
            yield position - shift, part


def _caller() -> tuple[str, str]:
    """The module and the line of the nearest code outside this module."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals is globals():
        frame = frame.f_back
    line = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
    return frame.f_globals.get("__name__", ""), printable(line)


def _formula(number: int) -> Dim:
    """A size that a module kept from an earlier trace is just a number."""
    return number.formula if isinstance(number, _Size) and number.watch.is_active else int(number)


def _escaped(number: int) -> int:
    if isinstance(number, _Size) and number.watch.is_active:
        number.watch.record.escapes.append((number.formula, _caller()[1]))
    return int(number)


def _arithmetic(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    def method(self: _Size, other: object) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        if isinstance(a, float) or isinstance(b, float) or function not in _FOLLOWED:
            return function(*(x if isinstance(x, float) else _escaped(x) for x in (a, b)))
        value, formula = function(int(a), int(b)), function(_formula(a), _formula(b))
        return value if isinstance(formula, int) else _Size(value, formula, _active_watch(a, b))

    return method


def _comparison(function: Callable[[Any, Any], bool], condition: Callable[[Dim, Dim], Dim]) -> Any:
    def method(self: _Size, other: object) -> Any:
        if not isinstance(other, int):
            return function(_escaped(self), other) if isinstance(other, Real) else NotImplemented
        outcome, holds = function(int(self), int(other)), condition(_formula(self), _formula(other))
        if not isinstance(holds, int):
            reason = f"it branches on a size at {_caller()[1]}"
            branch = Assumption(holds if outcome else dims.equal(holds, 0), reason)
            _active_watch(self, other).record.branches.append(branch)
        return outcome

    return method


def _active_watch(*numbers: int) -> Watch:
    return next(x.watch for x in numbers if isinstance(x, _Size) and x.watch.is_active)


class _Size(int):
    """An int that knows its formula."""

    formula: Dim
    watch: Watch

    def __new__(cls, value: int, formula: Dim, watch: Watch) -> _Size:
        size = super().__new__(cls, value)
        size.formula, size.watch = formula, watch
        watch.record.computed.append(formula)
        return size

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, reflected=True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, reflected=True)
    __and__, __rand__ = _arithmetic(operator.and_), _arithmetic(operator.and_, reflected=True)
    __lshift__, __rshift__ = _arithmetic(operator.lshift), _arithmetic(operator.rshift)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, reflected=True)
    __eq__, __ne__ = _comparison(operator.eq, dims.equal), _comparison(operator.ne, dims.not_equal)
    __lt__, __le__ = _comparison(operator.lt, dims.less), _comparison(operator.le, dims.less_equal)
    __gt__ = _comparison(operator.gt, lambda a, b: dims.less(b, a))
    __ge__ = _comparison(operator.ge, lambda a, b: dims.less_equal(b, a))
    __hash__ = int.__hash__

    def __neg__(self) -> int:
        return self * -1  # type: ignore[no-any-return]

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __float__(self) -> float:
        return float(_escaped(self))

    def __truediv__(self, other: float) -> float:
        """Models count blocks with `int(size / width)`, so both roundings count as computed."""
        if not isinstance(other, (int, float)):
            return NotImplemented
        if isinstance(other, float) and not other.is_integer():
            return _escaped(self) / other
        if not _caller()[0].startswith("oneflow."):
            whole = other if isinstance(other, int) else int(other)
            _ = self // whole, -(-self // whole)
        return int(self) / (int(other) if isinstance(other, int) else other)

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (_escaped(self),)
