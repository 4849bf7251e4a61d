"""The one import driver: it turns any frontend's `SourceModel` into a typed `Graph`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from ferrule import ops
from ferrule.errors import FerruleError, ModelError, UnsupportedError, quoted
from ferrule.frontend.converters import ConverterMap, Results
from ferrule.frontend.forks import Scope, import_with_forks, is_unranked
from ferrule.frontend.plugin import ReadOptions
from ferrule.frontend.schedule import Scheduler
from ferrule.frontend.shapes import input_types
from ferrule.frontend.size_names import AllUnited, SizeNames
from ferrule.frontend.source import Argument, Reference, SourceGraph, SourceModel, SourceNode
from ferrule.frontend.state import apart_from, chosen_state
from ferrule.frontend.survey import by_operator, chosen_outputs, refusal, unsupported_operators
from ferrule.frozen import frozen
from ferrule.ir import (
    Array,
    Builder,
    Graph,
    Origin,
    Signature,
    State,
    Symbol,
    TensorType,
    Type,
    Value,
)
from ferrule.limits import MAX_SOURCE_NESTING
from ferrule.ops.basic.casting import source_operands


def build_graph(model: SourceModel, options: ReadOptions, *, name: str, plugin: str) -> Graph:
    """Convert what the outputs need. Messages call the model `name` and its frontend `plugin`."""
    driver = _Driver(options.converters, name, plugin)
    source, signature = model.graph, model.signature
    outputs = chosen_outputs(model, options.outputs)
    state, fed_back = apart_from(options.outputs or (), state_of(model, options))
    tensors = chosen_outputs(model, list(fed_back.values()), option="state")
    outputs |= {name: tensors[original] for name, original in fed_back.items()}
    source = dataclasses.replace(source, outputs=list(outputs.values()))
    if options.outputs is not None:
        needed = {*driver.schedule(source).free, *(item.input for item in state)}
        source = dataclasses.replace(
            source, inputs=[item for item in source.inputs if item in needed]
        )
        signature = Signature.flat(
            source.inputs, outputs, signature.frontend if signature else None
        )
    driver.survey(source)
    types = _input_types(model, options, source.inputs)
    if model.loose_size_names and not state:  # state starts with the sizes that it shares
        trusted = {Symbol(str(size)) for shape in options.shapes.values() for size in shape}
        types = driver.with_sizes_apart(source, types, trusted)
    with Builder(
        Graph(name, metadata=dict(model.metadata), signature=signature, state=state)
    ) as builder:
        results = driver.run(source, builder.inputs(types), ChainMap())
        builder.outputs(dict(zip(outputs, results, strict=True)))
    for item in state:
        item.check(builder.graph.inputs, builder.graph.outputs)
    return builder.graph


def state_of(model: SourceModel, options: ReadOptions) -> list[State]:
    """A source's own state, and the pairs that the options name or find."""
    state = chosen_state(
        options.state, model.state, model.graph.inputs, chosen_outputs(model, None)
    )
    defaults = {name: declared.default for name, declared in model.inputs.items()}
    return [
        dataclasses.replace(item, first=defaults.get(item.input)) if item.first is None else item
        for item in state
    ]


def _input_types(model: SourceModel, options: ReadOptions, names: Sequence[str]) -> dict[str, Type]:
    """A glob in `shapes` is for the inputs that the user knows of, not for a source's own state."""
    own = {item.input for item in model.state if item.input not in options.shapes}
    others = {name: declared for name, declared in model.inputs.items() if name not in own}
    types = input_types(others, options.shapes, [name for name in names if name not in own])
    return {name: model.inputs[name].type if name in own else types[name] for name in names}


@frozen
class Subgraph:
    """A graph attribute as its converter gets it. Calling it with its inputs imports it."""

    graph: SourceGraph
    _driver: _Driver
    _scope: Scope

    def __call__(self, *arguments: Value) -> list[Value]:
        """Build the graph's nodes where the builder now stands, and return its outputs."""
        return self._driver.run(self.graph, arguments, self._scope)


@frozen
class Context:
    """What a converter may need beyond inputs and attributes.

    A frontend that calls a converter itself makes one from the node alone. That cannot `inline`.
    """

    node: SourceNode
    _driver: _Driver | None = None

    def wants(self, output: int) -> bool:
        """Whether the node has this output."""
        return output < len(self.node.outputs) and self.node.outputs[output] is not None

    def inline(self, graph: SourceGraph, *arguments: Value | None) -> list[Value]:
        """Import a graph that defines this node. Its own nodes count as parts of this one."""
        if self._driver is None:
            raise UnsupportedError(
                f"{self.node.op_type} can be converted only within a whole model"
            )
        return self._driver.call(graph, arguments, self.node.origin)


class _Driver:
    def __init__(self, converters: ConverterMap, name: str, plugin: str) -> None:
        self.schedule = Scheduler()
        self._converters, self._name, self._plugin = converters, name, plugin
        self._find_converter = functools.cache(converters.find)
        self._unsupported: dict[str, list[SourceNode]] = {}
        self._caller: Origin | None = None
        self._depth = 0
        self._located: FerruleError | None = None
        self._has_unranked = False
        self._trial: SizeNames | None = None
        self._weights: dict[SourceGraph, dict[str, Array]] = {}

    def survey(self, graph: SourceGraph) -> None:
        """Find every unsupported operator. One in a subgraph may yet prove to be dead code."""
        self._unsupported = unsupported_operators(graph, self._converters, self.schedule)
        needed = set(self.schedule(graph).nodes)
        if not all(map(needed.isdisjoint, self._unsupported.values())):
            raise refusal(self._unsupported, self._name, self._plugin)

    def with_sizes_apart(
        self, graph: SourceGraph, types: dict[str, Type], trusted: set[Symbol]
    ) -> dict[str, Type]:
        """The inputs' types, with new names for sizes that share only that. See `size_names`."""
        read = set(self.schedule(graph).free)
        trial = SizeNames({name: types[name] for name in types if name in read}, trusted)
        if trial.is_open:
            self._trial = trial
            with contextlib.suppress(AllUnited, FerruleError), Builder() as builder:
                self.run(graph, builder.inputs(types | trial.types()), ChainMap())
                types = types | trial.types()
            builder.graph.body.discard()
            self._trial = None
        return types

    def run(self, graph: SourceGraph, arguments: Sequence[Value], outer: Scope) -> list[Value]:
        """Import a graph that can see the tensors of `outer`."""
        if len(arguments) != len(graph.inputs):
            raise ModelError(
                f"a subgraph with {len(graph.inputs)} inputs is given {len(arguments)}"
            )
        return self._run(graph, outer.new_child(dict(zip(graph.inputs, arguments, strict=True))))

    def call(
        self, graph: SourceGraph, arguments: Sequence[Value | None], caller: Origin | None
    ) -> list[Value]:
        """Import a function's body, which sees only its arguments. Those left out stay out."""
        if len(arguments) > len(graph.inputs):
            raise ModelError(
                f"a function with {len(graph.inputs)} inputs is given {len(arguments)}"
            )
        given = {
            name: value
            for name, value in zip(graph.inputs, arguments, strict=False)
            if value is not None
        }
        absent = dict.fromkeys(set(graph.inputs) - set(given), _ABSENT)
        outer, self._caller = self._caller, self._caller or caller
        try:
            return self._run(graph, ChainMap(given, absent))
        finally:
            self._caller = outer

    def _run(self, graph: SourceGraph, scope: Scope) -> list[Value]:
        if self._depth > MAX_SOURCE_NESTING:
            raise UnsupportedError(
                f"subgraphs and functions are nested more than {MAX_SOURCE_NESTING} deep"
            )
        schedule = self.schedule(graph)
        names = [x for x in schedule.free if x in graph.constants and x not in scope.maps[0]]
        for name, array in zip(names, self._constants(graph, names), strict=True):
            scope[name] = ops.constant(array, name=name)
        self._has_unranked |= any(is_unranked(scope.get(name)) for name in graph.inputs)
        self._depth += 1
        try:
            for place, node in enumerate(schedule.nodes):
                if self._has_unranked:
                    rest, reads = schedule.nodes[place:], self.schedule.reads
                    import_with_forks(rest, graph.outputs, scope, reads, self._import)
                    break
                self._import(node, scope)
            if self._trial is not None:
                self._trial.learn_from(Builder.current().block)
        finally:
            self._depth -= 1
        return [_look_up(scope, name) for name in graph.outputs]

    def _constants(self, graph: SourceGraph, names: Sequence[str]) -> list[Array]:
        """Each is read once, however often its graph is imported."""
        read = self._weights.setdefault(graph, {})
        if unread := [name for name in names if name not in read]:
            read.update(zip(unread, graph.read_constants(unread), strict=True))
        return [read[name] for name in names]

    def _import(self, node: SourceNode, scope: Scope) -> None:
        try:
            builder = Builder.current()
            with builder.origins(self._caller or node.origin):
                if self._trial is not None:
                    self._trial.learn_from(builder.block)
                    scope |= {x: self._trial.updated(scope[x]) for x in node.reads() if x in scope}
                results = _assign(node, self._convert(node, scope), scope)
            self._has_unranked |= any(map(is_unranked, results))
        except Exception as error:
            if error is self._located or isinstance(error, MemoryError) or self._caller is not None:
                raise
            self._located = _locate(error, node, scope)
            raise self._located from error

    def _convert(self, node: SourceNode, scope: Scope) -> Results:
        inputs = [
            _operand(scope, item) if isinstance(item, str) else self._resolve(item, scope)
            for item in node.inputs
        ]
        if node.body is not None:
            return self.call(node.body, inputs, None)
        converter = self._find_converter(node.op_type, node.version)
        if converter is None:
            operators = self._unsupported or by_operator([node], self._converters)
            self._located = refusal(operators, self._name, self._plugin)
            raise self._located
        attributes = {name: self._resolve(item, scope) for name, item in node.attributes.items()}
        if self._caller is not None:  # the casts in an operator's definition are not the model's
            return converter(inputs, attributes, Context(node, self))
        token = source_operands.set(lambda: {scope[name] for name in node.reads() if name in scope})
        try:
            return converter(inputs, attributes, Context(node, self))
        finally:
            source_operands.reset(token)

    def _resolve(self, item: object, scope: Scope) -> Any:
        if isinstance(item, Argument):
            return Argument(self._opened(item.value, scope))
        return Subgraph(item, self, scope) if isinstance(item, SourceGraph) else item

    def _opened(self, part: object, scope: Scope) -> object:
        if isinstance(part, (tuple, list)):
            return tuple(self._opened(item, scope) for item in part)
        if isinstance(part, Reference):
            value = _look_up(scope, part.name)
            return ops.to_dim(value) if part.as_dim else value
        return Subgraph(part, self, scope) if isinstance(part, SourceGraph) else part


_ABSENT = ops.constant(False, name="an input that is left out")


def _operand(scope: Scope, name: str) -> Value | None:
    try:
        value = scope[name]
    except KeyError:
        raise _undefined(name) from None
    return None if value is _ABSENT else value


def _look_up(scope: Scope, name: str) -> Value:
    if (value := _operand(scope, name)) is None:
        raise _undefined(name)
    return value


def _undefined(name: str) -> ModelError:
    return ModelError(f"nothing defines the tensor {quoted(name)}")


def _assign(node: SourceNode, results: Results, scope: Scope) -> list[Value]:
    """Put the results that the node names into the scope, and return them."""
    values, named = [results] if isinstance(results, Value) else list(results), []
    for index, name in enumerate(node.outputs):
        if name is None:
            continue
        value = values[index] if index < len(values) else None
        if value is None:
            raise UnsupportedError(f"its converter does not give output {index}, {quoted(name)}")
        if index < len(node.result_types) and not _agrees(value, node.result_types[index]):
            raise UnsupportedError(
                f"its converter gives {value.type} where the source has {node.result_types[index]}"
            )
        value.name = value.name or name
        scope[name] = value
        named.append(value)
    return named


def _agrees(value: Value, declared: TensorType | None) -> bool:
    if declared is None:
        return True
    fixed = [
        pair
        for pair in zip(value.shape, declared.shape, strict=False)
        if all(isinstance(size, int) for size in pair)
    ]
    return (value.dtype, value.rank) == (declared.dtype, declared.rank) and all(
        a == b for a, b in fixed
    )


def _locate(error: Exception, node: SourceNode, scope: Scope) -> FerruleError:
    """An error with its node's name and operand types. A converter's crash is a `ModelError`."""
    kind, text = (
        (type(error), str(error)) if isinstance(error, FerruleError) else (ModelError, repr(error))
    )
    operands = ", ".join(
        str(scope[name].type) for name in node.reads() if scope.get(name, _ABSENT) is not _ABSENT
    )
    return kind(f"{node.origin}: {text}" + (f"\n  its inputs: {operands}" if operands else ""))
