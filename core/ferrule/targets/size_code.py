"""Compiling symbolic sizes to the straight-line code that the runtime evaluates."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ferrule._native import SizeInstruction, SizeOp
from ferrule.ir import Dim, Expr, Symbol
from ferrule.ir.expr import Call, postorder, terms

_WIDEST = 2**126
"""The runtime computes in 128 bits, though an instruction holds only 64."""


class SizeCode:
    """The code of one segment. Each distinct size is computed once, into a numbered slot."""

    def __init__(self) -> None:
        self.symbols: list[Symbol] = []
        self.instructions: list[SizeInstruction] = []
        self._slots: dict[Dim, int] = {}
        self._emitted: dict[tuple[SizeOp, int, int, int], int] = {}

    def slot(self, dim: Dim) -> int:
        """The slot that holds a dim's value."""
        if dim not in self._slots:
            if isinstance(dim, int):
                self._slots[dim] = self._constant(min(max(dim, -_WIDEST), _WIDEST))
            for expr in postorder([dim], self._slots.__contains__):
                self._slots[expr] = self._compile(expr)
        return self._slots[dim]

    def slots(self, sizes: Iterable[Dim]) -> list[int]:
        """`slot` for each of `sizes`."""
        return [self.slot(size) for size in sizes]

    def _constant(self, number: int) -> int:
        if -(2**63) <= number < 2**63:
            return self._emit(SizeOp.CONSTANT, number)
        high, low = map(self._constant, divmod(number, 2**62))
        return self._emit(SizeOp.ADD, self._emit(SizeOp.MULTIPLY, high, self.slot(2**62)), low)

    def _compile(self, expr: Expr) -> int:
        if isinstance(expr, Symbol):
            self.symbols.append(expr)
            return self._emit(SizeOp.SYMBOL, len(self.symbols) - 1)
        if isinstance(expr, Call):
            op, operands = getattr(SizeOp, expr.function.upper()), self.slots(expr.arguments)
            return self._emit(op, *operands) if op is SizeOp.SELECT else self._chain(op, operands)
        products = [
            self._chain(
                SizeOp.MULTIPLY, self.slots(atoms if atoms and factor == 1 else (*atoms, factor))
            )
            for atoms, factor in terms(expr).items()
        ]
        return self._chain(SizeOp.ADD, products)

    def _chain(self, op: SizeOp, operands: list[int]) -> int:
        return functools.reduce(functools.partial(self._emit, op), operands)

    def _emit(self, op: SizeOp, a: int, b: int = 0, c: int = 0) -> int:
        if (op, a, b, c) not in self._emitted:
            self._emitted[op, a, b, c] = len(self.instructions)
            self.instructions.append(SizeInstruction(op, a, b, c))
        return self._emitted[op, a, b, c]
