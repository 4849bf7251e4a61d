"""From an `ExportedProgram` to a `SourceModel`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram, ModuleCallSignature
from torch.export.exported_program import _get_shape_env
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from ferrule import InputError, UnsupportedError
from ferrule.frontend import (
    ConverterMap,
    ReadOptions,
    Rehearsal,
    SourceGraph,
    SourceModel,
    quoted,
    with_state,
)
from ferrule.ir import Array, Signature, State
from ferrule_pytorch.exported.decompositions import decomposed
from ferrule_pytorch.exported.execution import ProgramModel, run_program, state_of
from ferrule_pytorch.exported.graphs import GraphReader, type_of
from ferrule_pytorch.exported.writes import (
    beyond_functional_form,
    carried_tensors,
    changed_inputs,
    sharing_memory,
    writes_to_inputs,
)
from ferrule_pytorch.interop.tensors import memory_of, to_array
from ferrule_pytorch.interop.trees import from_spec, trees
from ferrule_pytorch.shapes import assumptions
from ferrule_pytorch.shapes.assumptions import Assumption
from ferrule_pytorch.shapes.input_sizes import InputSizes, Place, Shapes

FRONTEND = "pytorch"


def read_program(
    program: ExportedProgram, options: ReadOptions, call: ModuleCallSignature | None = None
) -> SourceModel:
    """Read a program for the sizes that it was exported for, with its own `call` by default."""
    parameters, results = _call_trees(program, call or program.module_call_graph[0].signature)
    reader = ProgramReader(program, parameters, results, options.converters)
    exported = reader.sizes(options.shapes)
    for place, size in exported.traced.items():
        if size.is_Integer and exported.requested[place] != int(size):
            raise InputError(
                f"`shapes` cannot change {place}: the program has it fixed at {size}. "
                "Export it again with dynamic_shapes, or pass the module itself with `example`"
            )
    if exported.were_loaded:
        assumptions.restore_symbols(exported.shape_env)
    carried = reader.decompose()
    if carried and options.state != "auto":
        raise Rehearsal.refusal(map(reader.name_of, carried), can_carry=True)
    sizes = reader.sizes(options.shapes)
    for place, size in sizes.traced.items():
        if size.is_Integer and exported.requested[place] != int(size):
            raise cannot_free(place, sizes, exported.traced[place])
    found = [*assumptions.guards(sizes), *assumptions.ranges(program, sizes)]
    if exported.were_loaded:
        found += assumptions.saved_guards(program._guards_code, parameters, sizes)
    return reader.model(sizes, list(map(assumptions.without_artificial_minimum, found)), carried)


def cannot_free(place: Place, sizes: InputSizes, symbol: Any, line: str = "") -> UnsupportedError:
    """Says that tracing fixed the size for which `symbol` stood, and by which guard."""
    size = sizes.traced[place]
    fixing = [
        guard for guard in sizes.shape_env.guards if guard.expr.free_symbols & symbol.free_symbols
    ]
    reason = (
        f", by the guard {fixing[-1].expr.xreplace({symbol: place.variable})}" if fixing else ""
    )
    where = line or (fixing[-1].sloc if fixing else "")
    return UnsupportedError(
        f"{place} cannot be freed: tracing fixes it at {size}{reason}"
        + (f"\n  at {where}" if where else "")
        + "\nPin it in `shapes`, or, if that code uses it as a Python number, rewrite the code."
    )


def _call_trees(program: ExportedProgram, call: Any) -> tuple[dict[str, object], object]:
    def items(specs: Sequence[Any], kind: object) -> Iterator[object]:
        for argument in (spec.arg for spec in specs if spec.kind is kind):
            yield argument.value if isinstance(argument, ConstantArgument) else trees.VALUE

    signature = program.graph_signature
    positional, named = from_spec(call.in_spec, items(signature.input_specs, InputKind.USER_INPUT))
    names = call.forward_arg_names or [f"input_{index}" for index in range(len(positional))]
    return (
        dict(zip(names, positional, strict=False)) | dict(named),
        from_spec(call.out_spec, items(signature.output_specs, OutputKind.USER_OUTPUT)),
    )


class ProgramReader:
    """Reads a program whose inputs and outputs, constants aside, are the `VALUE`s of two trees.

    The paths of its modules start with `root`, which the user's do not. `paths` says how the
    model reaches tensors that are in no module, by their ids. `threaded` names more inputs, which
    come last and are in no tree; so do their next values among the outputs.

    Attributes:
        original: The program as it was given.
        program: The same, until `decompose` replaces it.
        structure: The tree of its results.
    """

    def __init__(
        self,
        program: ExportedProgram,
        parameters: dict[str, object],
        results: object,
        converters: ConverterMap,
        root: str = "",
        paths: Mapping[int, str] | None = None,
        threaded: Sequence[str] = (),
    ) -> None:
        self.structure, self._paths = results, paths or {}
        self.program = self.original = program
        self._converters, self._root = converters, root
        self._parameters, self._input_names = trees.named_parameters(parameters)
        self._results, self._output_names = trees.named_results(results)
        self._input_names += threaded

    def decompose(self) -> list[str]:
        """Leave only operators that have converters, and refuse the writes that would be lost.

        Returns:
            The targets of the weights through which one call may change a later one's results.
        """
        inputs = self._inputs()
        if names := beyond_functional_form(self.original):
            if given := [inputs[name] for name in names if name in inputs]:
                raise writes_to_inputs(given)
            specs = self.original.graph_signature.input_specs
            raise Rehearsal.refusal(self.name_of(x.target) for x in specs if x.arg.name in names)
        self.program = decomposed(self.original, self._converters)
        if names := changed_inputs(self.program):
            raise writes_to_inputs(self._inputs()[name] for name in names)
        carried = carried_tensors(self.program)
        if shared := [x for x in carried if x in sharing_memory(self.program).values()]:
            raise Rehearsal.refusal(map(self.name_of, shared))
        return carried

    def name_of(self, target: Any) -> str:
        """What the user calls a weight."""
        tensor = state_of(self.original).get(target)
        return self._paths.get(id(tensor)) or str(target).removeprefix(self._root)

    def sizes(self, shapes: Shapes) -> InputSizes:
        """The sizes of the inputs, as they now stand."""
        placeholders = self.program.graph.find_nodes(op="placeholder")
        values = {node.name: node.meta.get("val") for node in placeholders}
        examples = {name: values[node] for node, name in self._inputs().items()}
        return InputSizes(examples, _get_shape_env(self.program.graph_module), shapes)

    def model(
        self, sizes: InputSizes, assumed: Sequence[Assumption], carried: Sequence[str] = ()
    ) -> ProgramModel:
        """The model, which checks what is `assumed` in every run. `carried` weights are state."""
        weight_names, weights = self._weights()
        names = self._inputs() | weight_names
        reader = GraphReader(self.program.graph_module, names, self._root)
        graph = reader.read()
        specs = list(zip(self.program.graph_signature.output_specs, graph.outputs, strict=True))
        results = [output for spec, output in specs if spec.kind is OutputKind.USER_OUTPUT]
        # Decomposing may find a number to be a constant, but the signature is settled before.
        declared = self.original.graph_signature.output_specs
        arguments = [spec.arg for spec in declared if spec.kind is OutputKind.USER_OUTPUT]
        outputs = [
            output
            for output, argument in zip(results, arguments, strict=True)
            if not isinstance(argument, ConstantArgument)
        ]
        nodes = [*assumptions.assertion_nodes(assumed, sizes), *graph.nodes]
        model = ProgramModel(
            SourceGraph(self._input_names, nodes, outputs, {**graph.constants, **weights}),
            sizes.inputs,
            output_names=self._output_names,
            signature=Signature(self._parameters, self._results, FRONTEND),
            call=functools.partial(run_program, self.original),
            program=self.program,
            tensor_names=reader.names,
            result_form=self.form(),
        )
        following = {spec.target: output for spec, output in specs if spec.target in carried}
        state = [
            State(name, following[spec.target], weights[name].copy())
            for spec in self.program.graph_signature.input_specs
            if spec.target in following and (name := weight_names.get(spec.arg.name))
        ]
        return with_state(model, state) if state else model

    def form(self) -> object:
        """The structure and element types of the results."""
        (results,) = self.original.graph.output_node().args
        types = (type_of(getattr(node, "meta", {}).get("val")) for node in trees.leaves(results))
        return self._results, [type_ and type_.dtype for type_ in types]

    def _inputs(self) -> dict[str, str]:
        """The input's name for each placeholder that is one."""
        nodes = [
            spec.arg.name
            for spec in self.program.graph_signature.input_specs
            if spec.kind is InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)
        ]
        return dict(zip(nodes, self._input_names, strict=True))

    def _weights(self) -> tuple[dict[str, str], dict[str, Array]]:
        """The name for each placeholder of a weight, and its array. Tied weights have one name."""
        used = {node.name for node in self.program.graph.find_nodes(op="placeholder") if node.users}
        state = state_of(self.program)
        names: dict[str, str] = {}
        arrays: dict[str, Array] = {}
        by_memory: dict[object, str] = {}
        for spec in self.program.graph_signature.input_specs:
            if spec.kind is InputKind.USER_INPUT or spec.arg.name not in used:
                continue
            name = (spec.target or spec.arg.name).removeprefix(self._root)
            if not isinstance(tensor := state.get(spec.target), torch.Tensor):
                raise UnsupportedError(f"the model uses {quoted(name)}, which is not a tensor")
            while name in self._input_names or name in arrays:
                name += "'"
            names[spec.arg.name] = name = by_memory.setdefault(memory_of(tensor), name)
            if name not in arrays:
                arrays[name] = to_array(tensor)
        return names, arrays
