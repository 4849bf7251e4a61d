"""From a file's subgraphs to source graphs, in which every tensor is written once.

A file changes its variables in place. Here each write makes a new tensor, which later nodes read.
A branch or a loop that writes to variables takes them as more inputs, and returns them.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import UserDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import SourceGraph, SourceNode
from ferrule.limits import MAX_INLINED_NODES, MAX_SOURCE_NESTING
from ferrule_tflite.files import CUSTOM, File, Operation, Subgraph
from ferrule_tflite.tensors import Tensor

Handle: TypeAlias = tuple[str, ...]
"""The variables behind a resource: one, or a table's keys and values."""

STRUCTURAL_OPS = ("CALL_ONCE", "HASHTABLE", "VAR_HANDLE")
"""These become no node."""

_ASSIGNMENTS = ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT")
_CALLS = ("IF", "STABLEHLO_COMPOSITE", "WHILE")
_RECURRENT = ("LSTM", "RNN", "SVDF")


@dataclass(frozen=True, eq=False)
class Node(SourceNode):
    """A node with the file's tensors behind its inputs and outputs, for their types and scales."""

    operands: Sequence[Tensor | None] = ()
    results: Sequence[Tensor] = ()


class Constants(UserDict[str, Any]):
    """It is given functions that decode arrays, and calls them when it is asked for those."""

    def __getitem__(self, name: str) -> Any:
        return self.data[name]()


class Translation:
    """What the graphs of one model share. A name is used once among all of them.

    Attributes:
        constants: Those of all the graphs.
        names: Of each tensor and variable that has been met.
        setup: The nodes that compute the first values of variables.
        first: For each variable that has a first value, the tensor that holds it.
    """

    def __init__(self, file: File) -> None:
        self.file, self.constants = file, Constants()
        self.setup: list[SourceNode] = []
        self.first: dict[str, str] = {}
        self.names: dict[object, str] = {}
        self._uses: dict[str, int] = {}
        self._nodes = 0

    def name_of(self, thing: object, wanted: str) -> str:
        """The name of a tensor or a variable."""
        if thing not in self.names:
            self.names[thing] = self.new_name(wanted)
        return self.names[thing]

    def new_name(self, wanted: str) -> str:
        """`wanted`, with a number if it is taken."""
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 0
        return name

    def count_nodes(self, count: int) -> None:
        """A subgraph is translated for each call, so a small file could ask for any number."""
        self._nodes += count + 1
        if self._nodes > MAX_INLINED_NODES:
            raise UnsupportedError(f"the model's calls expand to over {MAX_INLINED_NODES:,} nodes")


class Scope:
    """One call of a subgraph, translated. It starts from the variables of its `caller`.

    Attributes:
        handles: What each resource tensor refers to.
        written: For each variable that this call or its caller has written, its latest tensor.
    """

    def __init__(
        self,
        shared: Translation,
        subgraph: Subgraph,
        caller: Scope | None = None,
        arguments: Sequence[Tensor | None] = (),
    ) -> None:
        self._shared, self.subgraph = shared, subgraph
        self._stack: tuple[Subgraph, ...] = (*caller._stack, subgraph) if caller else (subgraph,)
        if subgraph in self._stack[:-1] or len(self._stack) > MAX_SOURCE_NESTING:
            raise UnsupportedError(f"subgraph {subgraph.index} calls itself, or lies too deep")
        self.nodes: list[SourceNode] = []
        self.written: dict[str, str] = dict(caller.written) if caller else {}
        self.handles: dict[Tensor | None, Handle] = {
            parameter: caller.handles[argument]
            for parameter, argument in zip(subgraph.inputs, arguments, strict=False)
            if caller and argument in caller.handles
        }
        self._defined = set(subgraph.inputs)
        self.inputs = [self._name(x) for x in subgraph.inputs if x not in self.handles]
        for tensor in subgraph.outputs:  # they keep their names, whichever others have the same
            self._name(tensor)
        shared.count_nodes(len(subgraph.operations))
        for operation in subgraph.operations:
            self._translate(operation)
        self.outputs = [self._read(x) for x in subgraph.outputs if x not in self.handles]

    def _name(self, tensor: Tensor) -> str:
        prefix = f"subgraph_{self.subgraph.index}/" if len(self._stack) > 1 else ""
        return self._shared.name_of(tensor, prefix + tensor.name)

    def _latest(self, variable: str) -> str:
        return self.written.get(variable, variable)

    def _write(self, variable: str) -> str:
        self.written[variable] = self._shared.new_name(f"{variable}.written")
        return self.written[variable]

    def _read(self, tensor: Tensor) -> str:
        name, shared = self._name(tensor), self._shared
        if tensor in self._defined:
            return name
        if not tensor.record["is_variable"]:
            shared.constants[name] = tensor.array
            return name
        if name not in shared.first:
            shared.first[name] = shared.new_name(f"{name}.first")
            shared.constants[shared.first[name]] = tensor.zeros
        return self._latest(name)

    def _define(self, tensors: Sequence[Tensor]) -> list[str]:
        self._defined.update(tensors)
        return list(map(self._name, tensors))

    def _translate(self, operation: Operation) -> None:
        op_type, options = operation.op_type, operation.options
        if op_type == "CALL_ONCE":
            self._initialize(options["init_graph"])
        elif op_type == "VAR_HANDLE":
            key = options["container"], options["shared_name"]
            variable = self._shared.name_of(key, options["shared_name"] or "variable")
            self.handles |= dict.fromkeys(operation.results, (variable,))
        elif op_type == "HASHTABLE":
            parts = (f"table_{options['table_id']}.{part}" for part in ("keys", "values"))
            handle = tuple(self._shared.name_of(part, part) for part in parts)
            self.handles |= dict.fromkeys(operation.results, handle)
        elif op_type in _CALLS:
            self._call(operation)
        elif op_type in _ASSIGNMENTS:
            self._assign(operation)
        else:
            self._compute(operation)

    def _add(self, operation: Operation, inputs: list[str | None], outputs: list[str]) -> None:
        name = outputs[0] if outputs else f"{operation.op_type}_{len(self.nodes)}"
        plain = name, operation.op_type, inputs, outputs, operation.options
        self.nodes.append(Node(*plain, operands=operation.operands, results=operation.results))

    def _inputs(self, operands: Sequence[Tensor | None]) -> list[str | None]:
        """A resource stands for what it holds."""
        inputs: list[str | None] = []
        for tensor in operands:
            if tensor in self.handles:
                inputs += map(self._latest, self.handles[tensor])
            else:
                inputs.append(self._read(tensor) if tensor else None)
        return inputs

    def _compute(self, operation: Operation) -> None:
        """An operator that updates variable tensors gives their new values after its results."""
        inputs, outputs = self._inputs(operation.operands), self._define(operation.results)
        if operation.op_type.endswith(_RECURRENT) or operation.op_type.startswith(CUSTOM):
            updated = [x for x in operation.operands if x and x.record["is_variable"]]
            outputs += [self._write(self._name(tensor)) for tensor in updated]
            operation = dataclasses.replace(operation, results=operation.results + updated)
        self._add(operation, inputs, outputs)

    def _assign(self, operation: Operation) -> None:
        target, *values = operation.operands or [None]
        if target not in self.handles:
            raise UnsupportedError(f"{operation.op_type} writes to a resource that is not known")
        self._add(operation, self._inputs(values), list(map(self._write, self.handles[target])))

    def _initialize(self, index: int) -> None:
        scope = Scope(self._shared, self._shared.file.subgraph(index), self)
        if self.written or len(self._stack) > 1:
            raise UnsupportedError("CALL_ONCE comes after a write, or within control flow")
        if scope.inputs or not self._shared.first.keys().isdisjoint(scope.written):
            raise ModelError("CALL_ONCE has inputs, or gives a variable a second first value")
        self._shared.setup += scope.nodes
        self._shared.first |= scope.written

    def _call(self, operation: Operation) -> None:
        """Within a subgraph, an input hides the tensor of its name that a variable had outside."""
        arguments = operation.operands[operation.op_type == "IF" :]
        scopes = {
            name: Scope(self._shared, self._shared.file.subgraph(index), self, arguments)
            for name, index in operation.options.items()
            if name.endswith("_graph")
        }
        test = scopes.get("cond_graph")
        if test and test.written != self.written:
            raise UnsupportedError("the condition of a WHILE writes to a variable")
        bodies = [scope for scope in scopes.values() if scope is not test]
        self._return_handles(operation, bodies)
        writes = itertools.chain.from_iterable(body.written.items() for body in bodies)
        changed = list({key: None for key, name in writes if name != self._latest(key)})
        before = list(map(self._latest, changed))
        graphs = {
            name: SourceGraph(
                scope.inputs + before,
                scope.nodes,
                scope.outputs + ([] if scope is test else list(map(scope._latest, changed))),
                self._shared.constants,
            )
            for name, scope in scopes.items()
        }
        inputs = self._inputs([x for x in operation.operands if x not in self.handles])
        outputs = self._define([x for x in operation.results if x not in self.handles])
        if outputs := outputs + list(map(self._write, changed)):
            operation = dataclasses.replace(operation, options=operation.options | graphs)
            self._add(operation, [*inputs, *before], outputs)

    def _return_handles(self, operation: Operation, bodies: Sequence[Scope]) -> None:
        choices = [list(map(body.handles.get, body.subgraph.outputs)) for body in bodies]
        if operation.op_type == "WHILE":
            choices.append(list(map(self.handles.get, operation.operands)))
        if any(len(choice) != len(operation.results) for choice in choices):
            raise ModelError(f"the results of {operation.op_type} do not fit its subgraphs")
        if choices[0] != choices[-1]:
            raise UnsupportedError(f"{operation.op_type} chooses a resource at run time")
        pairs = zip(operation.results, choices[0], strict=True)
        self.handles |= {tensor: handle for tensor, handle in pairs if handle}
