"""Running ops by their NumPy references: to fold constants, and as the oracle in tests."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.errors import InputError
from ferrule.ir import dims
from ferrule.ir.dtypes import FLOAT32, Array, DType, is_half
from ferrule.ir.expr import Dim, Symbol
from ferrule.ir.graph import Graph
from ferrule.ir.nodes import Block, Node, Value
from ferrule.ir.op import Halves, Op, ReadDims
from ferrule.ir.types import TensorType, is_half_tensor


def run_reference(op: Op, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The results of an op with concrete attributes: arrays, and lists for sequences."""
    with np.errstate(all="ignore"):
        results = op.reference(*arguments)
    results = results if isinstance(results, tuple) else (results,)
    return tuple(result if isinstance(result, list) else _as_array(result) for result in results)


def _as_array(result: object) -> Any:
    """NumPy hands back the one element of a rank-0 result bare."""
    return np.array(result, object) if isinstance(result, str) else np.asarray(result)


def as_held(array: Array, dtype: DType) -> Array:
    """A tensor of 16-bit floats in float32, or rounded from that to its own type."""
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(dtype, copy=False)


def evaluate(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Run a graph slowly and plainly. Sequences and optionals are lists, going in and out."""
    arguments = [feeds[name] for name in graph.inputs]
    return dict(zip(graph.output_names, _Interpreter().call(graph.body, *arguments), strict=True))


class _Interpreter:
    """Holds a tensor of 16-bit floats in its own type or in float32, as `Halves` describes."""

    def __init__(self) -> None:
        self._values: dict[Value, Any] = {}
        self._sizes: dict[Symbol, Dim] = {}

    def call(self, body: Block, *arguments: Any) -> list[Any]:
        """Run a graph's body, whose results leave in their own types."""
        self.run(body, *arguments)
        return self._operands(body.terminator)

    def run(self, block: Block, *arguments: Any) -> tuple[Any, ...]:
        for symbol in block.local_symbols():
            self._sizes.pop(symbol, None)
        self._assign(block.parameters, arguments, block.binds)
        self._check(block)
        unread: dict[Value, int] = {}
        for node in block:
            self._run_node(node)
            self._release_operands(node, unread)
            if node.binds:
                self._check(block)
        return tuple(map(self._read, block.results))

    def _release_operands(self, node: Node, unread: dict[Value, int]) -> None:
        """Drop a result after its last user. One that a region reads or that is returned stays."""
        for value in unread.keys() & node.inputs:
            unread[value] -= 1
            if not unread[value]:
                del unread[value], self._values[value]
        unread.update((value, len(value.users)) for value in node.outputs)

    def _run_node(self, node: Node) -> None:
        arguments = self._operands(node)
        if isinstance(node.op, ReadDims):
            for symbol, number in zip(node.binds, map(int, arguments[0].flat), strict=True):
                if not symbol.low <= number <= symbol.high:
                    raise InputError(f"{number} cannot be a size")
                self._sizes[symbol] = number
            return
        regions = [functools.partial(self.run, region) for region in node.regions]
        self._assign(
            node.outputs,
            run_reference(node.op.map_dims(self._size), regions + arguments),
            node.binds,
        )

    def _operands(self, node: Node) -> list[Any]:
        items = list(map(self._read, node.inputs))
        halves = {i: x.dtype for i, x in enumerate(node.inputs) if is_half_tensor(x.type)}
        are_wide = node.op.halves is Halves.COMPUTED or (
            node.op.halves is Halves.MOVED and any(items[i].dtype == FLOAT32 for i in halves)
        )
        for i, dtype in halves.items():
            items[i] = self._hold(items[i], FLOAT32 if are_wide else dtype)
        return items

    def _hold(self, array: Array, dtype: DType) -> Array:
        return as_held(array, dtype)

    def _assign(
        self, values: Iterable[Value], items: Iterable[Any], binds: Sequence[Symbol]
    ) -> None:
        for value, item in zip(values, items, strict=True):
            self._values[value] = item
            if isinstance(value.type, TensorType):
                for dim, size in zip(value.shape, item.shape, strict=True):
                    if isinstance(dim, Symbol) and dim in binds:
                        self._sizes.setdefault(dim, size)
                is_wide = is_half(value.dtype) and item.dtype == FLOAT32
                actual = TensorType(value.dtype if is_wide else item.dtype, item.shape)
                if actual != value.type.with_shape(map(self._size, value.shape)):
                    raise AssertionError(
                        f"{value.producer or value} gave {actual} as a {value.type}"
                    )

    def _check(self, block: Block) -> None:
        for check in block.checks.values():
            if check.symbols() <= self._sizes.keys() and self._size(check.condition) == 0:
                raise InputError(check.explain(map(self._size, check.dims())))

    def _size(self, dim: Dim) -> Dim:
        return dims.substitute(dim, self._sizes)

    def _read(self, value: Value) -> Any:
        elements = value.elements(self._sizes)
        return self._values[value] if elements is None else elements.astype(value.dtype, copy=False)
