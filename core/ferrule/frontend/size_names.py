"""Sizes that a source gives one name, though they need not be equal.

Exporters call both a prompt's length and its cache's length "sequence". Yet to treat every size as
its own would hide what the optimiser needs to know. So a trial import starts with all of them
apart, and unites two as soon as the model compares or broadcasts them. The rest stay apart.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from ferrule import ops
from ferrule.ir import UNKNOWN, Block, Dim, Expr, Symbol, TensorType, Type, Value, dims
from ferrule.ir.expr import Call, postorder
from ferrule.ir.types import map_dims


class AllUnited(BaseException):
    """Ends a trial that has nothing left to learn. It is no error, so no converter may catch it."""


class SizeNames:
    """The sizes of some inputs that share their names, other than the `trusted` ones.

    Attributes:
        is_open: Whether any two of one name are still apart.
    """

    def __init__(self, types: Mapping[str, Type], trusted: Collection[Dim]) -> None:
        tensors = {name: item for name, item in types.items() if isinstance(item, TensorType)}
        counts = Counter(size for item in tensors.values() for size in item.shape)
        self._declared: dict[Symbol, Symbol] = {}
        self._types = dict(types)
        for name, item in tensors.items():
            shape = list(item.shape)
            for axis, size in enumerate(item.shape):
                is_named = isinstance(size, Symbol) and size is not UNKNOWN and size not in trusted
                if isinstance(size, Symbol) and is_named and counts[size] > 1:
                    shape[axis] = own = Symbol(f"{name}.{axis}") if size in self._declared else size
                    self._declared[own] = size
            self._types[name] = item.with_shape(shape)
        self._leaders = {own: own for own in self._declared}
        self._seen: set[Expr] = set()
        self.is_open = bool(self._declared)

    def types(self) -> dict[str, Type]:
        """The inputs' types, with one symbol for the sizes that are united."""
        return {name: map_dims(item, self._current) for name, item in self._types.items()}

    def updated(self, value: Value) -> Value:
        """A value in terms of the united sizes."""
        stale = any(self._leaders.get(symbol, symbol) is not symbol for symbol in value.symbols())
        if not stale or not isinstance(value.type, TensorType):
            return value
        if value.is_literal:
            return Value.literal(np.asarray(value.elements(self._leaders)), value.dtype)
        return ops.reshape(value, map(self._current, value.shape))

    def learn_from(self, block: Block) -> None:
        """Unite the sizes that a block's newest checks test for being equal."""
        for condition in reversed(block.checks):
            if condition in self._seen:
                break
            for expr in postorder([condition], self._seen.__contains__):
                self._seen.add(expr)
                if (gap := _compared(expr)) is not None:
                    self._close(self._current(gap))
        self.is_open = len(set(self._leaders.values())) > len(set(self._declared.values()))
        if not self.is_open:
            raise AllUnited

    def _current(self, size: Dim) -> Dim:
        return dims.substitute(size, self._leaders)

    def _close(self, gap: Dim) -> None:
        """If the declared names make a gap 0, unite the sizes that it takes to do so."""
        met = {symbol for symbol in dims.symbols_in([gap]) if symbol in self._declared}
        if not met or dims.substitute(gap, self._declared) != 0:
            return
        for name in {self._declared[symbol] for symbol in met}:
            others = {own: size for own, size in self._declared.items() if size is not name}
            if dims.substitute(gap, others) != 0:
                group = [
                    own
                    for own, leader in self._leaders.items()
                    if leader in met and self._declared[own] is name
                ]
                self._leaders |= dict.fromkeys(group, group[0])


def _compared(expr: Expr) -> Expr | None:
    """`a - b`, if this is the distance between them, by which `dims.equal` compares them."""
    if isinstance(expr, Call) and expr.function == "max" and len(expr.operands) == 2:
        gap, negated = expr.operands
        return gap if gap + negated == 0 else None
    return None
