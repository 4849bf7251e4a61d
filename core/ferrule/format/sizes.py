"""Dims and types in a file.

A dim is an integer, or `"$k"` for entry `k` of a table in which each expression follows its
operands. Reading builds every expression again by the algebra, so a file depends on no canonical
form, and cannot lie about an expression's bounds.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from ferrule.errors import ModelError
from ferrule.format.records import Record, deeper, expect, refuse_unknown, shown, tagged
from ferrule.ir import (
    STRING,
    UNKNOWN,
    Dim,
    DType,
    Expr,
    OptionalType,
    SequenceType,
    Symbol,
    TensorType,
    Type,
    as_dtype,
    dims,
)
from ferrule.ir.dtypes import KINDS, dtype_name
from ferrule.ir.expr import Call, postorder, terms, total
from ferrule.ir.types import UnrankedType, cases_of, join, span
from ferrule.limits import MAX_RANK, MAX_SIZE


def read_dtype(item: object) -> DType:
    """The element type that `dtype_name` calls this."""
    name = expect(item, str)
    if name == "string":
        return STRING
    if name not in KINDS or name == STRING.name:
        refuse_unknown("element type", name)
    return as_dtype(name)


class SizeWriter:
    """Gives dims and types their JSON forms, and gathers the `table` that those refer to."""

    def __init__(self) -> None:
        self.table: list[dict[str, Any]] = []
        self._references: dict[Expr, str] = {}

    def dim(self, dim: Dim) -> int | str:
        """An integer, or a reference into the table."""
        if not isinstance(dim, Expr):
            return int(dim)
        for expr in postorder([dim], self._references.__contains__):
            entry = self._entry(expr)
            self._references[expr] = f"${len(self.table)}"
            self.table.append(entry)
        return self._references[dim]

    def dims(self, items: Iterable[Dim]) -> list[int | str]:
        """A list of dims."""
        return list(map(self.dim, items))

    def type(self, type_: Type | None) -> dict[str, Any] | None:
        """A type; in its shape, `None` stands for `UNKNOWN`."""
        if isinstance(type_, SequenceType):
            container = "optional" if isinstance(type_, OptionalType) else "sequence"
            return {container: self.type(type_.element)}
        if type_ is None:
            return None
        if isinstance(type_, UnrankedType):
            return {"unranked": list(map(self.type, type_.cases))}
        shape = [None if dim is UNKNOWN else self.dim(dim) for dim in type_.shape]
        return {"tensor": {"dtype": dtype_name(type_.dtype), "shape": shape}}

    def _entry(self, expr: Expr) -> dict[str, Any]:
        if isinstance(expr, Symbol):
            return {"number" if expr.signed else "size": expr.name}
        if isinstance(expr, Call):
            return {expr.function: self.dims(expr.arguments)}
        return {"sum": [[factor, *self.dims(atoms)] for atoms, factor in terms(expr).items()]}


class SizeReader:
    """The inverse of `SizeWriter`."""

    def __init__(self, table: Iterable[object]) -> None:
        self._table: dict[str, Dim] = {}
        self._replaced: dict[Symbol, Dim] = {}
        for index, entry in enumerate(table):
            self._table[f"${index}"] = self._entry(entry)

    def symbols(self) -> set[Symbol]:
        """Every symbol that the file mentions."""
        return dims.symbols_in(self._table.values())

    def replace(self, symbol: Symbol, dim: Dim) -> None:
        """Read `symbol` as `dim` from now on."""
        self._replaced[symbol] = dim

    def dim(self, item: object) -> Dim:
        """An integer, or what a reference stands for."""
        if type(item) is int:
            return item
        if not isinstance(item, str) or item not in self._table:
            raise ModelError(f"expected a dim, not {shown(item)}")
        dim = self._table[item]
        return dims.substitute(dim, self._replaced) if self._replaced else dim

    def dims(self, item: object) -> tuple[Dim, ...]:
        """A list of dims."""
        return tuple(map(self.dim, expect(item, list)))

    def type(self, item: object, depth: int = 0) -> Type:
        """A tensor, sequence or optional type."""
        tag, content = tagged(item, ("tensor", "unranked", "sequence", "optional"))
        if tag == "unranked":
            cases = [self.type(case, deeper(depth)) for case in expect(content, list)]
            if len(cases) < 2 or list(cases_of(joined := functools.reduce(join, cases))) != cases:
                raise ModelError(f"{shown(content)} are not tensors of ascending ranks")
            return joined
        if tag != "tensor":
            element = None if content is None else self.type(content, deeper(depth))
            return OptionalType(element) if tag == "optional" else SequenceType(element)
        record = Record(content, "dtype", "shape")
        sizes = expect(record["shape"], list)
        shape = tuple(UNKNOWN if size is None else self.dim(size) for size in sizes)
        is_negative = any(isinstance(size, int) and size < 0 for size in shape)
        if len(shape) > MAX_RANK or is_negative or span(shape) > MAX_SIZE:
            raise ModelError(f"no tensor has the shape {shown(sizes)}")
        return TensorType(read_dtype(record["dtype"]), shape)

    def _entry(self, entry: object) -> Dim:
        tag, content = tagged(entry, ("size", "number", "sum", *dims.FUNCTIONS))
        if tag in ("size", "number"):
            if expect(content, str) == UNKNOWN.name:
                raise ModelError(f"a symbol cannot be called {content!r}")
            return Symbol(content, tag == "number")
        if tag == "sum":
            return total(dims.product(self.dims(term)) for term in expect(content, list))
        return dims.FUNCTIONS[tag](*self.dims(content))  # type: ignore[index]
