"""From TensorFlow's operations to a `SourceGraph`.

The translation starts at the wanted tensors and follows data and control edges, so the rest of a
graph is never looked at. Calls are inlined, identities become aliases, and the bodies of control
flow become subgraphs. A variable's handle stands for its value, as `writes` describes.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import ChainMap, Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import Argument, SourceGraph, SourceNode, quoted
from ferrule.ir import Array
from ferrule.limits import MAX_INLINED_NODES
from ferrule_tensorflow.coded import mark_factors
from ferrule_tensorflow.converters.checks import TAKEN
from ferrule_tensorflow.converters.layers import RECURRENT
from ferrule_tensorflow.dilation import fold_dilations
from ferrule_tensorflow.frames import rebuild_control_flow
from ferrule_tensorflow.nodes import Parts, flatten, part_counts, source_node
from ferrule_tensorflow.operations import Body, Endpoint, Library, Operation
from ferrule_tensorflow.tensors import decode_shape, decode_tensor
from ferrule_tensorflow.writes import ASSIGN, Values, Writes, current

Loader = Callable[[], Array]

_FORWARD_FIRST = frozenset(
    """
    Enter Identity LoopCond NextIteration PlaceholderWithDefault Print RefEnter RefIdentity
    RefNextIteration
    """.split()  # noqa: SIM905
)
_SWITCHES = frozenset({"Switch", "RefSwitch"})
_IGNORED = frozenset({"NoOp", "ControlTrigger", "PrintV2", "TensorArrayCloseV3"})
_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
_LOOPS = frozenset({"While", "StatelessWhile"})

STRUCTURAL_OPS = frozenset({"Const", "Placeholder", "IdentityN", "Merge", "Exit"}).union(
    _FORWARD_FIRST, _SWITCHES, _IGNORED, _CALLS, _BRANCHES, _LOOPS
)
"""The ops that the translation deals with itself."""

_MAX_DEPTH = 64


class Constants(Mapping[str, Array]):
    """Arrays that are loaded when they are asked for."""

    def __init__(self) -> None:
        self.loaders: dict[str, Loader] = {}

    def __getitem__(self, name: str) -> Array:
        return self.loaders[name]()

    def __contains__(self, name: object) -> bool:
        return name in self.loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self.loaders)

    def __len__(self) -> int:
        return len(self.loaders)

    def without(self, names: Container[str]) -> Constants:
        """The others."""
        result = Constants()
        result.loaders = {name: load for name, load in self.loaders.items() if name not in names}
        return result


@dataclass(frozen=True)
class _Scope:
    """One use of a graph or body: the outputs of its operations so far, and where its nodes go."""

    operations: Mapping[str, Operation]
    outputs: ChainMap[str, Sequence[Parts]] = field(default_factory=ChainMap)
    nodes: list[SourceNode] = field(default_factory=list)
    prefix: str = ""
    depth: int = 0
    values: Values = field(default_factory=ChainMap)

    def parts(self, endpoint: Endpoint) -> Parts:
        outputs = self.outputs[endpoint.operation]
        if not 0 <= endpoint.port < len(outputs):
            raise ModelError(f"node {quoted(endpoint.operation)} has no output {endpoint.port}")
        return outputs[endpoint.port]


@dataclass(frozen=True)
class _Region:
    """A body as a graph, how many parts each of its results has, and the variables at its end."""

    graph: SourceGraph
    counts: Sequence[int]
    values: Values

    @property
    def written(self) -> list[str]:
        """The handles that it writes to."""
        return list(self.values.maps[0])

    def giving(self, outputs: Iterable[str]) -> SourceGraph:
        """The graph with these outputs, where a handle gives its variable's value."""
        return dataclasses.replace(self.graph, outputs=current(self.values, tuple(outputs)))


class Translation:
    """The nodes for the tensors of one graph that have been asked for so far.

    Attributes:
        nodes: Those of the main graph, producers first.
        reached: Every operation that would run, in bodies too, under its full name.
        writes: Those of them that write to the variables of `bind_variable`.
        values: What those variables hold afterwards.
    """

    def __init__(
        self, operations: Mapping[str, Operation], library: Library, *, checks_calls: bool = False
    ) -> None:
        """With `checks_calls`, a function that was traced at fixed sizes is given no others."""
        self._library, self._checks_calls = library, checks_calls
        self._function = functools.cache(self._read_function)
        self._main = _Scope(rebuild_control_flow(operations)[0])
        self._uses: Counter[str] = Counter()
        self._inlined: dict[str, Sequence[Parts]] = {}
        self.constants = Constants()
        self.nodes = self._main.nodes
        self.reached: list[Operation] = []
        self.writes, self.values = Writes(), self._main.values

    def bind_input(self, operation: str, name: str) -> None:
        """Let the input called `name` take the place of an operation."""
        self._uses[name] += 1
        self._main.outputs[operation] = [(name,)]

    def bind_constant(self, operation: str, *parts: Loader) -> None:
        """Let a tensor, a variable's value, or a table's keys and values take its place."""
        self._main.outputs[operation] = [self._constant(operation, parts)]

    def bind_variable(self, operation: str, value: Loader) -> str:
        """The same for a variable whose writes are to be followed. Returns its handle."""
        self.bind_constant(operation, value)
        (handle,) = self._main.parts(Endpoint(operation))
        self.writes.add_handle(handle)
        return handle

    def run(self, operations: Iterable[str]) -> None:
        """Translate these operations, and all that they depend on."""
        self._evaluate(self._main, operations)

    def require_taken(self, name: str, predicate: Endpoint, side: int) -> None:
        """Have every run check that the branch which holds the tensor `name` is taken."""
        self.run([predicate.operation])
        attributes = {"side": bool(side), "tensor": name}
        self.nodes.append(SourceNode(name, TAKEN, self._main.parts(predicate), [], attributes))

    def tensor(self, endpoint: Endpoint) -> Parts | None:
        """What stands for a tensor that has been translated, which may be of an inlined call."""
        outputs = self._main.outputs.get(endpoint.operation) or self._inlined.get(
            endpoint.operation, ()
        )
        return outputs[endpoint.port] if endpoint.port < len(outputs) else None

    def _evaluate(self, scope: _Scope, wanted: Iterable[str]) -> None:
        waiting, opened = list(wanted)[::-1], set()
        while waiting:
            name = waiting[-1]
            if name in scope.outputs:
                waiting.pop()
                continue
            if name not in scope.operations:
                raise ModelError(f"the graph refers to a node {quoted(name)} that it lacks")
            operation = scope.operations[name]
            missing = [other for other in operation.predecessors() if other not in scope.outputs]
            if not missing:
                scope.outputs[name] = self._visit(scope, operation)
            elif name in opened:
                raise ModelError(f"the graph has a cycle that is no loop, at node {quoted(name)}")
            opened.add(name)
            waiting += reversed(missing)

    def _visit(self, scope: _Scope, operation: Operation) -> Sequence[Parts]:
        if len(self.reached) >= MAX_INLINED_NODES:
            raise UnsupportedError(
                f"with its calls inlined it has over {MAX_INLINED_NODES:,} nodes"
            )
        operation = dataclasses.replace(operation, name=scope.prefix + operation.name)
        self.reached.append(operation)
        outputs = self._translate(scope, operation, list(map(scope.parts, operation.inputs)))
        if scope.nodes is self.nodes:
            self._inlined.setdefault(operation.name, outputs)
        return outputs

    def _translate(
        self, scope: _Scope, operation: Operation, inputs: Sequence[Parts]
    ) -> Sequence[Parts]:
        op = operation.op
        if op == "Const":
            load = functools.partial(decode_tensor, operation.attributes["value"].tensor)
            return [self._constant(operation.name, [load])]
        if op in _FORWARD_FIRST or op in _SWITCHES:
            return [inputs[0]] * (2 if op in _SWITCHES else 1)
        if op == "IdentityN" or op in _IGNORED:
            return inputs
        if op in _CALLS or op in self._library:
            callee = operation.attributes["f"].func.name if op in _CALLS else op
            body = self._function(callee)
            if body.implements.startswith(RECURRENT):
                return self._recurrent(scope, operation.name, body, inputs)
            if self._checks_calls:
                inputs = self._as_traced(scope, operation.name, body, inputs)
            return self._inline(scope, operation.name, body, inputs)
        if op in _BRANCHES:
            return self._branch(scope, operation, inputs)
        if op in _LOOPS:
            return self._loop(scope, operation, inputs)
        operands = [current(scope.values, parts) for parts in inputs]
        if self.writes.note(operation, inputs):
            (scope.values[inputs[0][0]],) = self._written(scope, operation, operands)
            return []
        outputs = self._new_tensors(operation.name, part_counts(operation))
        scope.nodes.append(source_node(operation, operation.name, operands, outputs))
        return outputs

    def _written(self, scope: _Scope, operation: Operation, operands: Sequence[Parts]) -> Parts:
        """What a variable holds after a write. An assignment does not read what it held."""
        (result,) = self._new_tensors(operation.name, [1])
        if operation.op == ASSIGN:
            scope.nodes.append(SourceNode(operation.name, "Snapshot", operands[1], result))
        else:
            scope.nodes.append(source_node(operation, operation.name, operands, [result]))
        return result

    def _recurrent(
        self, scope: _Scope, name: str, body: Body, arguments: Sequence[Parts]
    ) -> list[Parts]:
        """It has a result for each state, and the outputs. What its body captures comes last."""
        outputs = self._new_tensors(name, [1] * len(body.results))
        operands = flatten(arguments[: 3 + len(outputs)])
        cell = {"cell": body.implements.removeprefix(RECURRENT).strip()}
        scope.nodes.append(SourceNode(name, RECURRENT, operands, flatten(outputs), cell))
        return outputs

    def _as_traced(
        self, scope: _Scope, caller: str, body: Body, arguments: Sequence[Parts]
    ) -> list[Parts]:
        checked = list(arguments)
        for index, (name, parts) in enumerate(zip(body.parameters, arguments, strict=False)):
            sizes = decode_shape(body.shapes[name]) if name in body.shapes else None
            if sizes and set(sizes) != {None} and parts[0] not in self.constants:
                checked[index] = (self._unique(f"{caller}/{name}"),)
                node = SourceNode(caller, "EnsureShape", parts, checked[index], {"shape": sizes})
                scope.nodes.append(node)
        return checked

    def _inline(
        self, scope: _Scope, caller: str, body: Body, arguments: Sequence[Parts]
    ) -> list[Parts]:
        """Translate a body into `scope.nodes`. One that was a frame sees the scope's tensors."""
        if scope.depth >= _MAX_DEPTH:
            raise UnsupportedError(f"functions are recursive, or nested over {_MAX_DEPTH} deep")
        if len(arguments) != len(body.parameters):
            raise ModelError(
                f"node {quoted(caller)} gives {len(arguments)} arguments "
                f"to a function of {len(body.parameters)}"
            )
        was_frame = body.operations is scope.operations
        inner = _Scope(
            body.operations,
            scope.outputs.new_child() if was_frame else ChainMap(),
            scope.nodes,
            scope.prefix if was_frame else f"{caller}/",
            scope.depth + 1,
            scope.values,
        )
        for name, argument in zip(body.parameters, arguments, strict=True):
            inner.outputs[name] = [argument]
        self._evaluate(inner, [*(result.operation for result in body.results), *body.effects])
        return list(map(inner.parts, body.results))

    def _subgraph(
        self,
        scope: _Scope,
        name: str,
        body: Body,
        arguments: Sequence[Parts],
        inputs: Sequence[str] = (),
    ) -> _Region:
        inner = dataclasses.replace(scope, nodes=[], values=scope.values.new_child())
        results = self._inline(inner, name, body, arguments)
        graph = SourceGraph(inputs, mark_factors(fold_dilations(inner.nodes)), flatten(results))
        region = _Region(graph, list(map(len, results)), inner.values)
        if body.operations is scope.operations:  # a frame has no list of its effects
            self.writes.lose(region.written)
        return region

    def _branch(self, scope: _Scope, operation: Operation, inputs: Sequence[Parts]) -> list[Parts]:
        name, is_if = operation.name, operation.op.endswith("If")
        bodies = self._bodies(
            operation, *(["then_branch", "else_branch"] if is_if else ["branches"])
        )
        if is_if and (known := self._known_truth(inputs[0])) is not None:
            return self._inline(scope, name, bodies[0 if known else 1], inputs[1:])
        regions = [
            self._subgraph(scope, f"{name}/{i}", x, inputs[1:]) for i, x in enumerate(bodies)
        ]
        if any(region.counts != regions[0].counts for region in regions):
            raise ModelError(f"the branches of node {quoted(name)} give different results")
        self.writes.lose(output for region in regions for output in region.graph.outputs)
        written = list(dict.fromkeys(handle for region in regions for handle in region.written))
        graphs = tuple(region.giving([*region.graph.outputs, *written]) for region in regions)
        outputs = self._new_tensors(name, regions[0].counts)
        after = flatten(self._new_tensors(f"{name}/written", [1] * len(written)))
        attributes = {"branches": Argument(graphs), "lists": _list_positions(outputs)}
        op_type, results = "If" if is_if else "Case", [*flatten(outputs), *after]
        self._add_control(scope, SourceNode(name, op_type, inputs[0], results, attributes))
        scope.values.update(zip(written, after, strict=True))
        return outputs

    def _known_truth(self, condition: Parts) -> bool | None:
        """The value of a constant such as `is_training`. The branch not taken may hold any op."""
        value = self.constants.get(condition[0])
        return None if value is None or value.ndim else bool(value)

    def _loop(self, scope: _Scope, operation: Operation, inputs: Sequence[Parts]) -> list[Parts]:
        """What the body hands back untouched, as it does every weight, is not carried."""
        name, counts = operation.name, list(map(len, inputs))
        parameters = self._new_tensors(f"{name}/variable", counts)
        names = flatten(parameters)
        given = dict(zip(names, flatten(inputs), strict=True))
        for parameter, argument in given.items():
            self.writes.add_handle(parameter, like=argument)
        test, step = self._bodies(operation, "cond", "body")
        condition = self._subgraph(scope, f"{name}/cond", test, parameters, names)
        body = self._subgraph(scope, f"{name}/body", step, parameters, names)
        if body.counts != counts:
            raise ModelError(f"the body of node {quoted(name)} does not return what it takes")
        outputs = self._new_tensors(name, counts)
        attributes = {
            "condition": condition.graph,
            "body": body.giving(body.graph.outputs),
            "lists": _list_positions(outputs),
        }
        operands = current(scope.values, tuple(given.values()))
        self._add_control(scope, SourceNode(name, "While", operands, flatten(outputs), attributes))
        returned = dict(zip(names, body.graph.outputs, strict=True))
        self.writes.lose(end for pair in returned.items() if pair[0] != pair[1] for end in pair)
        self.writes.lose(condition.written)
        self.writes.lose_doubles(body.written, names)
        for parameter, result in zip(names, flatten(outputs), strict=True):
            if parameter in body.written:
                scope.values[given[parameter]] = result
        return [
            before if all(returned[part] == part for part in parameter) else after
            for before, parameter, after in zip(inputs, parameters, outputs, strict=True)
        ]

    @staticmethod
    def _add_control(scope: _Scope, node: SourceNode) -> None:
        """An assertion within it must hold even if no result is read, so one more node reads it."""
        if any(not inner.outputs for graph in node.subgraphs() for inner in graph.nodes):
            done = f"{(node.outputs or [node.name])[0]} has run"
            attributes = {**node.attributes, "witnessed": True}
            node = dataclasses.replace(node, outputs=[*node.outputs, done], attributes=attributes)
            scope.nodes.extend([node, SourceNode(node.name, "Witness", [done], [])])
        elif node.outputs:
            scope.nodes.append(node)

    def _bodies(self, operation: Operation, *attributes: str) -> Sequence[Body]:
        if operation.bodies:
            return operation.bodies
        values = [operation.attributes[name] for name in attributes]
        return [
            self._function(function.name)
            for value in values
            for function in value.list.func or [value.func]
        ]

    def _read_function(self, name: str) -> Body:
        body = self._library.function(name)
        operations, conditional = rebuild_control_flow(body.operations)
        effects = [effect for effect in body.effects if effect not in conditional]
        return dataclasses.replace(body, operations=operations, effects=effects)

    def _constant(self, name: str, loaders: Sequence[Loader]) -> Parts:
        (parts,) = self._new_tensors(name, [len(loaders)])
        self.constants.loaders.update(zip(parts, loaders, strict=True))
        return parts

    def _new_tensors(self, name: str, counts: Sequence[int]) -> list[Parts]:
        return [
            tuple(self._unique(f"{name}:{port}") for _ in range(count))
            for port, count in enumerate(counts)
        ]

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"


def _list_positions(tensors: Sequence[Parts]) -> tuple[int, ...]:
    """Where, among all the parts, the first part of each tensor of two is."""
    firsts = {parts[0] for parts in tensors if len(parts) == 2}
    return tuple(index for index, name in enumerate(flatten(tensors)) if name in firsts)
