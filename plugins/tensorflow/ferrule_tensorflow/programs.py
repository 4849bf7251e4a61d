"""What every kind of source comes down to: a graph, and what its ends are bound to."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf

from ferrule import InputError, ModelError, UnsupportedError
from ferrule.frontend import (
    ReadOptions,
    SourceGraph,
    SourceInput,
    SourceModel,
    SourceNode,
    needed_state,
    quoted,
)
from ferrule.ir import UNKNOWN, Signature, TensorType
from ferrule_tensorflow.coded import mark_factors
from ferrule_tensorflow.dilation import fold_dilations
from ferrule_tensorflow.frames import guard_of
from ferrule_tensorflow.nodes import part_counts
from ferrule_tensorflow.operations import Endpoint, Library, Operation
from ferrule_tensorflow.refusals import changes_state, refuse
from ferrule_tensorflow.resizing import resizable
from ferrule_tensorflow.tensors import Sizes, element_type, to_array
from ferrule_tensorflow.translation import Loader, Translation
from ferrule_tensorflow.variables import Variable, with_variables
from ferrule_tensorflow.writes import WRITES

_T = TypeVar("_T")

Runner = Callable[[Mapping[str, Any], Sequence[str]], Sequence[Any]]
"""Runs a graph in TensorFlow: from feeds by tensor name, and tensor names, to those tensors."""

Borrowing = Callable[[Sequence[str]], contextlib.AbstractContextManager[object]]
"""Surrounds runs that go on from one another, and then undoes their writes to these variables."""

_USE_THE_OPTION = (
    'To carry its variables from call to call, pass state="auto" and call it through a session.'
)


class Input(NamedTuple):
    """The operation that an input takes the place of, and the input's type."""

    operation: str
    declared: SourceInput


@dataclass(frozen=True)
class Program:
    """A graph with named inputs and outputs.

    Attributes:
        state: By operation, the value of each variable and the keys and values of each table.
        effects: Operations that run even if no output needs them.
        variables: Those operations of `state` that are handles of variables.
        is_traced_anew: Whether Ferrule has traced it, at the sizes that `shapes` asks for.
    """

    operations: Mapping[str, Operation]
    library: Library
    inputs: Mapping[str, Input]
    outputs: Mapping[str, Endpoint]
    runner: Runner
    signature: Signature
    state: Mapping[str, Sequence[Loader]] = field(default_factory=dict)
    effects: Sequence[str] = ()
    variables: Mapping[str, Variable] = field(default_factory=dict)
    borrowing: Borrowing = lambda _: contextlib.nullcontext()
    is_traced_anew: bool = False


@dataclass(frozen=True, kw_only=True)
class TensorFlowModel(SourceModel):
    """A translated program, which can still be run in TensorFlow.

    Attributes:
        written: The variables that a call writes to, by their operations.
    """

    program: Program
    written: Sequence[str] = ()

    def run(self, inputs: Mapping[str, Any], outputs: Sequence[str] | None) -> dict[str, Any]:
        """TensorFlow's results. It cannot show a tensor within a function, or a list."""
        program, wanted = self.program, outputs or self.output_names or ()
        wanted = [name for name in wanted if name not in {item.output for item in self.state}]
        ends = {name: program.outputs.get(name) or Endpoint.parse(name) for name in wanted}
        ends = {name: end for name, end in ends.items() if _can_fetch(program, end)}
        feeds = {f"{program.inputs[name].operation}:0": array for name, array in inputs.items()}
        whole_step = program.outputs.values() if self.state else ()
        fetches = list(map(str, [*ends.values(), *whole_step]))
        results = program.runner(feeds, fetches) if fetches else []
        return dict(zip(ends, map(to_array, results), strict=False))


def _can_fetch(program: Program, endpoint: Endpoint) -> bool:
    operation = program.operations.get(endpoint.operation)
    if operation is None:
        return False
    if operation.op.startswith("TensorArray") and part_counts(operation)[endpoint.port] != 1:
        return False
    return bool(tf.as_dtype(operation.output_types()[endpoint.port]).is_numpy_compatible)


def declared_input(dtype: Any, sizes: Sizes | None) -> SourceInput:
    """An input of a TensorFlow type and shape, where `None` is an unknown size or rank."""
    shape = tuple(UNKNOWN if size is None else size for size in sizes or ())
    return SourceInput(TensorType(element_type(dtype), shape), ranked=sizes is not None)


def choose_signature(signatures: Mapping[str, _T], name: str | None) -> _T:
    """The signature called `name`; by default, the one for serving or the only one."""
    names = sorted(key for key in signatures if not key.startswith("__saved_model"))
    if not names:
        raise ModelError("it has no signatures; pass `signatures` to tf.saved_model.save")
    if name is None and (len(names) == 1 or "serving_default" in names):
        name = names[0] if len(names) == 1 else "serving_default"
    if name is None or name not in names:
        problem = "no default signature" if name is None else f"no signature {quoted(name)}"
        raise InputError(
            f"the model has {problem}. Choose one of {', '.join(map(quoted, names))}, "
            f"as in frontend_options={{'signature': {quoted(names[0])}}}"
        )
    return signatures[name]


def translate(program: Program, options: ReadOptions) -> TensorFlowModel:
    """The model that gives a program's outputs, or else the tensors that `options` asks for."""
    (translation, handles), wanted = _translation(program), options.outputs
    carries = options.state == "auto"
    names = list(program.outputs if wanted is None else dict.fromkeys(wanted))
    ends = {name: program.outputs.get(name) or Endpoint.parse(name) for name in names}
    roots = [end.operation for end in ends.values() if end.operation in program.operations]
    may_be_in_a_call = len(roots) < len(ends)
    if wanted is None or may_be_in_a_call or (carries and program.variables):
        roots += [*(end.operation for end in program.outputs.values()), *program.effects]
    translation.run(roots)
    for name, end in ends.items():
        for predicate, side in sorted(guard_of(program.operations, end)):
            translation.require_taken(name, predicate, side)
    outputs = [_output(translation, name, end) for name, end in ends.items()]
    following = {handle: translation.values[handle] for handle in translation.writes.followed()}
    kept = needed_state(SourceGraph([], translation.nodes, outputs), following)
    _refuse_the_rest(program, translation, [x for x in following if carries or x not in kept])
    nodes = mark_factors(fold_dilations(translation.nodes))
    model = TensorFlowModel(
        SourceGraph(
            list(program.inputs),
            nodes,
            [*outputs, *map(following.__getitem__, kept)],
            translation.constants,
        ),
        {name: item.declared for name, item in program.inputs.items()},
        output_names=names,
        signature=program.signature,
        program=program,
        written=[handles[handle] for handle in following],
    )
    graph = dataclasses.replace(resizable(model, options, _variables(program)), outputs=outputs)
    model = dataclasses.replace(model, graph=graph)
    if not kept:
        return model
    variables = {handle: program.variables[handles[handle]] for handle in kept}
    return with_variables(model, translation.constants, variables, {x: following[x] for x in kept})


def _refuse_the_rest(program: Program, translation: Translation, allowed: Sequence[str]) -> None:
    """Refuse what a compiled model must not do, apart from writing to the `allowed` variables."""
    writes = translation.writes
    passed = {id(operation) for handle in allowed for operation in writes.by_variable[handle]}
    followed = {id(x) for handle in writes.followed() for x in writes.by_variable[handle]}
    elsewhere = _writes_elsewhere(program, translation)
    would_help = followed - passed or any(operation.op in WRITES for operation in elsewhere)
    reached = (operation for operation in translation.reached if id(operation) not in passed)
    refuse([*reached, *elsewhere], advice=_USE_THE_OPTION if would_help else "")


def _translation(program: Program, follows: bool = True) -> tuple[Translation, dict[str, str]]:
    """A translation with its ends bound, and the operation for each handle that it `follows`."""
    translation = Translation(
        program.operations, program.library, checks_calls=program.is_traced_anew
    )
    handles = {}
    for operation, loaders in program.state.items():
        if follows and operation in program.variables:
            handles[translation.bind_variable(operation, *loaders)] = operation
        else:
            translation.bind_constant(operation, *loaders)
    for name, (operation, _) in program.inputs.items():
        translation.bind_input(operation, name)
    return translation, handles


def _writes_elsewhere(program: Program, chosen: Translation) -> list[Operation]:
    """What changes the state that some chosen tensors read, in the part of a call left out."""
    done = {operation.name for operation in chosen.reached}
    if not program.state or done.issuperset(program.effects):
        return []
    whole, _ = _translation(program, follows=False)
    whole.run(program.effects)
    read = {name for node in _all_nodes(chosen.nodes) for name in node.reads()}
    writers = {
        node.name
        for node in _all_nodes(whole.nodes)
        if changes_state(node.op_type) and (node not in whole.nodes or node.reads()[0] in read)
    }
    return [item for item in whole.reached if item.name in writers - done]


def _all_nodes(nodes: Iterable[SourceNode]) -> Iterator[SourceNode]:
    for node in nodes:
        yield node
        for graph in node.subgraphs():
            yield from _all_nodes(graph.nodes)


def _variables(program: Program) -> Iterator[str]:
    """The tensors that are variables, or that freezing made of variables."""
    for name, operation in program.operations.items():
        is_frozen = name.endswith("/resource") or f"{name}/read" in program.operations
        if _is_handle(operation) if name in program.state else is_frozen:
            yield f"{name}:0"


def _is_handle(operation: Operation) -> bool:
    return operation.op != "Placeholder" or operation.attributes["dtype"].type == tf.resource


def _output(translation: Translation, name: str, endpoint: Endpoint) -> str:
    parts = translation.tensor(endpoint)
    if parts is None:
        raise InputError(f"`outputs` has {quoted(name)}, but the model has no tensor of that name")
    if len(parts) != 1:
        raise UnsupportedError(f"output {quoted(name)} is a list or a table, not a tensor")
    return parts[0]
