"""Judging a run of a model that has steps, stretch by stretch.

Two right runs of a quantised model drift apart: a value next to a tie gets the neighbouring code,
and each later layer spreads that. So their outputs alone cannot show that either is wrong.

A replay runs the graph by its ops' references, beside a *witness*: the tensors that some other
runner computed. At each *cut* it goes on from the witness's value and not from its own, so nothing
carries over from one stretch to the next. Where a step rounds, the replay also moves its operand
down and up by the error of float arithmetic. The witness may have any code between those two, which
for all but the elements next to a boundary is one code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.ir import (
    FLOAT64,
    Array,
    Builder,
    Graph,
    Kind,
    Node,
    Op,
    TensorType,
    Value,
    evaluate,
    kind,
    widened,
)
from ferrule.ir.copying import copy_graph
from ferrule.runtime.feeds import prepare, present
from ferrule.tools.steps import is_local, is_reproducible, rounds
from ferrule.tools.tolerance import Tolerance


def run_references(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Like `Model.run`, with no kernel: each op is run by its NumPy reference."""
    types = {name: value.type for name, value in graph.inputs.items()}
    arguments = prepare(types, {name: feeds[name] for name in types})
    results = evaluate(graph, dict(zip(types, arguments, strict=True)))
    return {name: present(results[name], value.type) for name, value in graph.outputs.items()}


def replay(
    graph: Graph,
    feeds: Mapping[str, Any],
    witness: Mapping[str, Any],
    tolerance: Tolerance,
    slack: int = 0,
) -> dict[str, Any]:
    """What a graph's outputs should be, given the `witness`'s values for those that are cuts.

    Where a step leaves a choice of codes and the witness has one of them, that is the result.
    So is a code within `slack` of those, for a witness that computes in fixed point.
    """
    graph = copy_graph(graph)
    cuts = {
        value: np.asarray(witness[name])
        for name, value in reversed(graph.outputs.items())  # of two names, the first counts
        if name in witness and isinstance(value.type, TensorType)
    }
    nodes, results = list(graph.body), list(graph.body.results)
    rigging = _Rigging(tolerance, slack)
    for node, following in zip(nodes, [*nodes[1:], graph.body.terminator], strict=False):
        with Builder(graph, before=following):
            rigging.bracket(node)
            for value in node.outputs:
                if value in cuts:
                    rigging.cut(value, cuts[value])
    graph.body.results = [rigging.settled.get(value, value) for value in results]
    return run_references(graph, feeds)


@dataclass(frozen=True)
class _Tap(Op):
    """A function of arrays, whose result has the type of the first."""

    name = "tap"
    pure = False
    function: Callable[..., Array]

    def infer(self, first: TensorType, *_: TensorType) -> TensorType:
        return first

    def reference(self, *operands: Array) -> Array:
        return self.function(*operands)


class _Rigging:
    """Adds the nodes of a replay to a graph, from its first node to its last."""

    def __init__(self, tolerance: Tolerance, slack: int) -> None:
        self.settled: dict[Value, Value] = {}
        self._tolerance, self._slack = tolerance, slack
        self._adopted: set[Value] = set()
        self._brackets: dict[Value, list[Value]] = {}

    def bracket(self, node: Node) -> None:
        """Compute a node twice more: with the steps since the last cut moved down, and moved up."""
        if is_local(node) and any(x in self._brackets for x in node.inputs):
            sides = list(zip(*(self._brackets.get(x, [x, x]) for x in node.inputs), strict=True))
        elif rounds(node) and not is_reproducible(node, self._adopted):
            sides = [(_tap(functools.partial(self._moved, way), *node.inputs),) for way in (-1, 1)]
        else:
            return
        self._brackets[node.output] = [Builder.current().emit(node.op, side)[0] for side in sides]

    def cut(self, value: Value, witnessed: Array) -> None:
        """Have what follows read the witness's array in the place of a value."""
        stand_in = Value(value.type)
        value.replace_with(stand_in)
        adopted = _tap(lambda own: witnessed if _fits(witnessed, own) else own, value)
        stand_in.replace_with(adopted)
        self._adopted.add(adopted)
        are_codes = kind(value.dtype) in Kind.INTEGER and value.dtype.itemsize <= 2
        slack = self._slack if are_codes else 0
        if value in self._brackets or slack:
            choose = functools.partial(_settle, witnessed, slack)
            self.settled[value] = _tap(choose, value, *self._brackets.get(value, ()))

    def _moved(self, way: int, array: Array) -> Array:
        wide = array.astype(FLOAT64)
        if np.array_equal(wide, np.rint(wide), equal_nan=True):
            return array  # codes on their way to an integer type: no rounding has touched them
        moved = wide + way * self._tolerance.rounding_error(array)
        return np.where(np.isfinite(array), moved, array).astype(array.dtype)


def _tap(function: Callable[..., Array], *operands: Value) -> Value:
    return Builder.current().emit(_Tap(function), operands)[0]


def _fits(witnessed: Array, own: Array) -> bool:
    return (witnessed.dtype, witnessed.shape) == (own.dtype, own.shape)


def _settle(witnessed: Array, slack: int, own: Array, *brackets: Array) -> Array:
    if not _fits(witnessed, own):
        return own
    wanted, *choices = (x.astype(widened(x.dtype), copy=False) for x in (witnessed, own, *brackets))
    low, high = (functools.reduce(pick, choices) for pick in (np.minimum, np.maximum))
    if slack:
        low, high = low.astype(FLOAT64) - slack, high.astype(FLOAT64) + slack
    return np.where((low <= wanted) & (wanted <= high), witnessed, own)
