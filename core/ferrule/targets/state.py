"""Restating a graph that has state, so that a step costs what it touches.

Values never change, so by default each step writes a new copy of its state. Two kinds are instead
written in place, in memory that the session owns, and in such a way that a step that fails has
changed nothing:

- State that is only appended to lies at the start of a buffer with room to spare. A step writes
  beyond its end, and succeeds by giving the new length.
- Large state that is only scattered into has two copies, which take turns. A step brings the older
  up to date with the last step's rows, and then writes its own.

A length travels as the shape of an empty tensor, a *marker*, which also keeps its writes alive.
States that grow alike, as the layers of a cache do, share one marker and one capacity.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Container, Mapping, Sequence

from ferrule import ops
from ferrule.errors import quoted
from ferrule.frozen import frozen
from ferrule.ir import (
    INT64,
    STRING,
    UNKNOWN,
    Builder,
    Dim,
    Graph,
    Node,
    State,
    Symbol,
    TensorType,
    Value,
    dims,
)
from ferrule.ir.copying import inline
from ferrule.ir.expr import Call
from ferrule.ops.basic.common import apply, with_axis
from ferrule.ops.basic.movement import Concat, Reshape, Slice
from ferrule.ops.control.flow import If
from ferrule.ops.tensor.indexing import Scatter
from ferrule.targets.last_positions import is_language_model, keep_last_positions
from ferrule.targets.rules.owned import Append, Mark, Overwrite

NO_ROOM = "state {} needs room for a length of {}"
"""The message of a check after which the runtime lengthens a group's buffers, and tries again."""

_WORTH_TWO_COPIES = 1 << 16  # bytes; less is copied sooner than a step's rows are written twice

_Branches = Mapping[Dim, Sequence[Dim]]
"""For each size that an `If` binds, that of either branch."""


class Update(enum.Enum):
    """How a step changes a state, with the program's arguments for it and then its results."""

    REPLACE = "the state; its next value"
    APPEND = "a buffer for each state of a group, and a marker; the next marker"
    SCATTER = "the state, its older copy, the last indices and rows; this step's, and a marker"


@frozen
class Carried:
    """One state, as a program takes it.

    Attributes:
        next_shape: In the same symbols as `type`, and others that data may decide.
        choices: For each of those sizes, what branches and broadcasting choose it from.
        axis: The one that is appended to.
        rows: What each step scatters, with its first size left out.
    """

    state: State
    type: TensorType
    next_shape: Sequence[Dim]
    choices: Sequence[set[Dim]]
    update: Update = Update.REPLACE
    axis: int = 0
    rows: Sequence[int] = ()


def plan_state(graph: Graph) -> list[Carried]:
    """How a program for the graph would take each state."""
    inputs, outputs, branches = graph.inputs, graph.outputs, _sizes_in_branches(graph)
    return [_plan(item, inputs[item.input], outputs[item.output], branches) for item in graph.state]


def grouped(carried: Sequence[Carried]) -> list[list[int]]:
    """The places of the states that share their marker. Any other state is a group of its own."""
    groups: dict[object, list[int]] = {}
    for place, item in enumerate(carried):
        is_appended = item.update is Update.APPEND
        key = (item.type, item.axis, tuple(item.next_shape)) if is_appended else place
        groups.setdefault(key, []).append(place)
    return list(groups.values())


def with_state_in_place(graph: Graph) -> tuple[Graph, list[Carried]]:
    """The graph to lower, and how it takes each state.

    It takes the other inputs, each group's arguments, and for a language model the marker of
    `keep_last_positions`. It gives the other outputs, each group's results, and then their markers.
    """
    inputs, outputs, carried = graph.inputs, graph.outputs, list(map(_pinned, plan_state(graph)))
    with Builder(Graph(graph.name)) as builder:
        for symbol in graph.body.binds:
            builder.graph.claim_symbol(symbol)
        kept = {item.state.input for item in carried}
        own = {name: value.type for name, value in inputs.items() if name not in kept}
        arguments = dict(zip(own, builder.inputs(own), strict=True))
        groups = [_Ports(builder, [carried[at] for at in group]) for group in grouped(carried)]
        arguments |= {name: value for ports in groups for name, value in ports.values.items()}
        given = inline(graph.body, [arguments[name] for name in inputs])
        results = dict(zip(outputs, given, strict=True))
        _require_fit(builder, carried, [results[item.state.output] for item in carried])
        for index, ports in enumerate(groups):
            ports.finish(index, results)
        fed_back = {item.state.output for item in carried}
        values = [(name, value) for name, value in results.items() if name not in fed_back]
        values += [(ports.first.state.output, x) for ports in groups for x in ports.results]
        values += [(ports.first.state.output, x) for ports in groups for x in ports.markers]
        for name, value in values:
            builder.output(_unused(name, builder.graph.output_names), value)
    if is_language_model(graph):
        keep_last_positions(builder.graph, _unused("wanted", builder.graph.inputs))
    return builder.graph, carried


def _sizes_in_branches(graph: Graph) -> _Branches:
    return {
        size: [result.shape[axis] for result in results]
        for node in graph.body.walk()
        if isinstance(node.op, If)
        for output, *results in zip(node.outputs, *(r.results for r in node.regions), strict=True)
        if isinstance(output.type, TensorType)
        for axis, size in enumerate(output.shape)
        if size in node.binds
    }


def _choices(size: Dim, branches: _Branches) -> set[Dim]:
    found, waiting = {size}, [size]
    leaves = set()
    while waiting:
        size = waiting.pop()
        if isinstance(size, Call) and size.function == "broadcast":
            parts: Sequence[Dim] = size.arguments
        elif not (parts := branches.get(size, ())):
            leaves.add(size)
        waiting += set(parts) - found
        found.update(parts)
    return leaves


def _plan(state: State, before: Value, after: Value, branches: _Branches) -> Carried:
    common = state, before.tensor, after.shape, [_choices(size, branches) for size in after.shape]
    if (node := after.producer) is None or before.dtype == STRING:
        return Carried(*common)
    if isinstance(node.op, Concat) and node.inputs[0] is before:
        length = before.shape[node.op.axis]
        if isinstance(length, Symbol) and before.shape.count(length) == 1:
            return Carried(*common, Update.APPEND, axis=node.op.axis)
    node = _before_reshapes(after).producer
    if node and node.op == Scatter("replace") and _before_reshapes(node.inputs[0]) is before:
        rows = [size for size in node.output.shape[1:] if isinstance(size, int)]
        is_large = dims.bounds(before.size)[1] * before.dtype.itemsize >= _WORTH_TWO_COPIES
        if is_large and len(rows) == node.output.rank - 1 and after.shape == before.shape:
            return Carried(*common, Update.SCATTER, rows=rows)
    return Carried(*common)


def _pinned(item: Carried) -> Carried:
    """Kernels should know the sizes that what is appended fixes, such as the depth of a head."""
    if item.update is not Update.APPEND:
        return item
    pairs = zip(item.type.shape, item.next_shape, strict=True)
    shape = (after if isinstance(after, int) else before for before, after in pairs)
    return dataclasses.replace(item, type=item.type.with_shape(shape))


def _before_reshapes(value: Value) -> Value:
    while value.producer and isinstance(value.producer.op, Reshape):
        value = value.producer.inputs[0]
    return value


def _require_fit(builder: Builder, carried: Sequence[Carried], results: Sequence[Value]) -> None:
    """The next values must be valid inputs: fixed sizes hold, and sizes of one name agree."""
    sizes: dict[Dim, Dim] = {}
    for item, result in zip(carried, results, strict=True):
        pairs = zip(item.type.shape, result.shape, strict=True)
        wanted = tuple(a if isinstance(a, int) else sizes.setdefault(a, b) for a, b in pairs)
        name = quoted(item.state.input).replace("{", "{{").replace("}", "}}")
        message = f"state {name} needs the shape {{}}, but its next value has {{}}"
        fits = dims.all_of(*map(dims.equal, wanted, result.shape))
        builder.require(fits, message, wanted, result.shape)


class _Ports:
    """The program's arguments and results for one group of states.

    Attributes:
        values: What the graph reads as each state, by name.
    """

    def __init__(self, builder: Builder, group: Sequence[Carried]) -> None:
        self._builder, self._group, self.first = builder, group, group[0]
        self.results: list[Value] = []
        self.markers: list[Value] = []
        name, type_, axis = self.first.state.input, self.first.type, self.first.axis
        if self.first.update is Update.APPEND:
            self._capacity = builder.graph.new_symbol("capacity")
            roomy = type_.with_shape(with_axis(type_.shape, axis, self._capacity))
            start = Slice(axis, 0, type_.shape[axis], 1)
            self.values = {x.state.input: apply(start, self._input(roomy, x)) for x in group}
            self._input(type_.with_shape((*type_.shape, 0)))
            return
        self.values = {name: self._input(type_)}
        if self.first.update is Update.SCATTER:
            self._older, indices = self._input(type_), self._input(TensorType(INT64, (UNKNOWN,)))
            rows = self._input(type_.with_shape((*indices.shape, *self.first.rows)))
            self._last = indices, rows

    def finish(self, index: int, outputs: Mapping[str, Value]) -> None:
        """Have the step that gives these `outputs` write in place."""
        following = [outputs[item.state.output] for item in self._group]
        if self.first.update is Update.REPLACE:
            self.results += following
            return
        nodes = [node for x in following if (node := _before_reshapes(x).producer)]
        if self.first.update is Update.APPEND:
            self._append(index, nodes)
        else:
            self._scatter(*nodes)
        self.markers.append(apply(Mark(), *(node.output for node in nodes)))

    def _append(self, index: int, nodes: Sequence[Node]) -> None:
        for node in nodes:
            node.op = Append(self.first.axis)
        length = nodes[0].output.shape[self.first.axis]
        self._builder.require(dims.less_equal(length, self._capacity), NO_ROOM, index, length)

    def _scatter(self, node: Node) -> None:
        target, *written = node.inputs
        with Builder(self._builder.graph, before=node) as builder:
            older = ops.reshape(self._older, target.shape)
            (current,) = builder.emit(Overwrite(), [older, *self._last])
        node.op, node.inputs = Overwrite(), (current, *written)
        self.results += written

    def _input(self, type_: TensorType, owner: Carried | None = None) -> Value:
        name = _unused((owner or self.first).state.input, self._builder.graph.inputs)
        return self._builder.input(name, type_)


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "'"
    return name
