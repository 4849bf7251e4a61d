"""Running a TorchScript graph under `torch.export`, which records the operators that it calls.

Control flow that constants decide is followed. Any other is recorded as control flow, or refused.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

import torch
from torch.fx import traceback

from ferrule import FerruleError, ModelError, UnsupportedError
from ferrule.frontend import printable
from ferrule_pytorch.torchscript.branches import OneSidedError, branch
from ferrule_pytorch.torchscript.loops import Loop
from ferrule_pytorch.torchscript.memory import Memory
from ferrule_pytorch.torchscript.operators import Operators, changes_layout
from ferrule_pytorch.torchscript.regions import Block, Border
from ferrule_pytorch.torchscript.state import State, constant_of
from ferrule_pytorch.torchscript.values import (
    SYMBOLS,
    UNSET,
    Module,
    RaisedError,
    Rows,
    decided,
    negation,
    settled,
)

MAX_UNROLLED = 10_000
"""The most iterations of one loop that are written out."""

_PLACE = re.compile(r'File "(.+?)", line (\d+)|^(\S.*)\((\d+)\): ', re.MULTILINE)
_NOWHERE = ("TorchScript", "0")
_HARMLESS_CONTEXTS = ("no_grad", "enable_grad", "record_function")
_PYTHON_TYPES: Mapping[str, Any] = {
    "BoolType": bool,
    "DictType": dict,
    "FloatType": (float, torch.SymFloat),
    "IntType": (int, torch.SymInt),
    "ListType": list,
    "NoneType": type(None),
    "StringType": str,
    "TensorType": torch.Tensor,
    "TupleType": tuple,
}


@dataclass(frozen=True)
class _Scope:
    """The variables of a graph, or of a block that is decided at run time."""

    outer: _Scope | None = None
    border: Border | None = None
    variables: dict[int, Any] = field(default_factory=dict)

    def __getitem__(self, variable: torch.Value) -> Any:
        if variable.unique() not in self.variables:
            assert self.outer is not None
            assert self.border is not None
            self.variables[variable.unique()] = self.border(self.outer[variable])
        return self.variables[variable.unique()]

    def admit(self, value: Any) -> Any:
        """A value from outside every block, as it is known here."""
        return self.border(self.outer.admit(value)) if self.outer and self.border else value

    def assign(self, variables: Sequence[torch.Value], values: Sequence[Any]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.variables[variable.unique()] = value


class Interpreter:
    """One run of a program."""

    def __init__(self, state: State, memory: Memory, permits: Callable[[str], bool]) -> None:
        self._state, self._memory = state, memory
        self._operators = Operators(memory, permits)
        self._checks = 0
        self._located: BaseException | None = None

    def run(self, graph: torch.Graph, arguments: Sequence[Any]) -> Any:
        """What the graph returns."""
        try:
            with traceback.preserve_node_meta():
                [result] = self._block(graph, _Scope(), arguments)
        except RaisedError as error:
            raise ModelError(f"for these inputs the model raises an error: {error}") from None
        return result

    def _block(self, block: Any, scope: _Scope, arguments: Sequence[Any]) -> list[Any]:
        scope.assign(list(block.inputs()), arguments)
        for node in block.nodes():
            self._node(node, scope)
        results = [scope[variable] for variable in block.outputs()]
        for variable, result in zip(block.outputs(), results, strict=True):
            with self._at(variable.node()):
                self._memory.check(result)
        return results

    def _node(self, node: torch.Node, scope: _Scope) -> None:
        with self._at(node):
            arguments = [scope[variable] for variable in node.inputs()]
            self._memory.check(arguments)
            if node.kind() not in ("prim::Constant", "prim::GetAttr"):
                file, line = _place(node)
                traceback.set_stack_trace([f'File "{file}", line {line}, in forward\n'])
            scope.assign(list(node.outputs()), self._results(node, scope, arguments))

    @contextlib.contextmanager
    def _at(self, node: torch.Node) -> Iterator[None]:
        """Give an error the place of the innermost node that it passes."""
        try:
            yield
        except Exception as error:
            if error is self._located:
                raise
            self._located = _locate(error, node)
            raise self._located from error

    def _results(self, node: torch.Node, scope: _Scope, arguments: list[Any]) -> Sequence[Any]:
        match node.kind():
            case "prim::If":
                return self._if(node, scope, decided(arguments[0]))
            case "prim::Loop":
                return self._loop(node, scope, *arguments)
            case "prim::TupleUnpack" | "prim::ListUnpack":
                return self._unpack(arguments[0], node.outputsSize())
            case "prim::SetAttr":
                self._set_attribute(arguments[0], node.s("name"), arguments[1], scope)
                return []
        if scope.border is not None and changes_layout(node):
            raise UnsupportedError("it reshapes in place, in a block that is decided at run time")
        result = self._value(node, scope, arguments)
        count = node.outputsSize()
        return list(result) if count > 1 else [result][:count]

    def _value(self, node: torch.Node, scope: _Scope, arguments: list[Any]) -> Any:
        first: Any = arguments[0] if arguments else None
        match node.kind():
            case "prim::Constant":
                return scope.admit(self._state.admit(constant_of(node)))
            case "prim::GetAttr" if isinstance(first, Module):
                return scope.admit(self._state.attribute(first, node.s("name")))
            case "prim::GetAttr":
                return first[node.s("name")]
            case "prim::ModuleContainerIndex":
                return self._state.child(first, arguments[1])
            case "prim::CreateObject":
                return {}
            case "prim::CallMethod" if isinstance(first, Module):
                graph = first.stored._get_method(node.s("name")).inlined_graph
                return self._call(graph, scope, arguments)
            case "prim::fork":
                graph = node.g("Subgraph").copy()
                torch._C._jit_pass_inline(graph)
                return self._call(graph, scope, arguments)
            case "prim::Enter" | "prim::Exit" if _is_harmless(next(node.inputs())):
                return None
            case "prim::isinstance":
                return any(_is_instance(first, kind) for kind in node.tys("types"))
            case "prim::TupleSlice":
                return first[node.i("beg") : node.i("end")]
            case "prim::ConstantChunk":
                chunks = first.chunk(node.i("chunks"), node.i("dim"))
                return chunks if node.outputsSize() > 1 else chunks[0]
            case "prim::requires_grad":
                return self._state.requires_grad(first)
        return self._operators.call(node, arguments)

    def _call(self, graph: torch.Graph, scope: _Scope, arguments: Sequence[Any]) -> Any:
        return self._block(graph, dataclasses.replace(scope, variables={}), arguments)[0]

    def _unpack(self, items: Any, count: int) -> Sequence[Any]:
        self._memory[items].read = True
        if any(isinstance(item, Rows) for item in items):
            raise UnsupportedError("it unpacks a list whose length is decided at run time")
        if len(items) != count:
            raise RaisedError(f"expected {count} values to unpack, but found {len(items)}")
        return list(map(settled, items))

    def _set_attribute(self, owner: Any, name: str, value: Any, scope: _Scope) -> None:
        if not isinstance(owner, Module):
            owner[name] = value
            self._memory.write(owner)
        elif scope.border is not None:
            raise UnsupportedError(f"it sets `{name}` in a block that is decided at run time")
        else:
            self._state.set_attribute(owner, name, value)

    def _if(self, node: torch.Node, scope: _Scope, flag: Any) -> Sequence[Any]:
        blocks = list(node.blocks())
        if not isinstance(flag, torch.Tensor):
            return self._block(blocks[not flag], scope, ())
        checks, wanted = self._checks, [bool(output.uses()) for output in node.outputs()]
        try:
            sides = [self._region(block, scope, wanted) for block in blocks]
            results, done = branch(flag, sides, self._memory)
        except OneSidedError as error:
            self._check(negation(flag) if error.survivor else flag, str(error))
            return self._block(blocks[error.survivor], scope, ())
        if self._checks > checks:  # so that the branch is kept even if nothing reads its results
            self._check(done, "")
        return results

    def _check(self, flag: torch.Tensor, message: str) -> None:
        self._checks += 1
        torch._assert_async(flag, message)

    def _loop(
        self, node: torch.Node, scope: _Scope, limit: Any, condition: Any, *variables: Any
    ) -> Sequence[Any]:
        [block] = node.blocks()
        for number in range(MAX_UNROLLED + 1):
            condition = decided(condition)
            if condition is False or (isinstance(limit, int) and number >= limit):
                return variables
            if isinstance(condition, torch.Tensor) or isinstance(limit, SYMBOLS):
                break
            condition, *rest = self._block(block, scope, [number, *variables])
            variables = tuple(rest)
        else:
            raise UnsupportedError(f"it would be unrolled more than {MAX_UNROLLED} times")
        checks, body = self._checks, self._region(block, scope, [True] * (len(variables) + 1))
        results, done = Loop(body, number, limit, variables, self._memory).run(condition)
        if self._checks > checks:
            self._check(done, "")
        return results

    def _region(self, block: torch.Block, scope: _Scope, wanted: Sequence[bool]) -> Block:
        def run(border: Border, arguments: Sequence[Any]) -> list[Any]:
            results = self._block(block, _Scope(scope, border), arguments)
            return [item if keep else UNSET for item, keep in zip(results, wanted, strict=True)]

        return run


def _is_harmless(manager: torch.Value) -> bool:
    return str(manager.type()).rpartition(".")[2] in _HARMLESS_CONTEXTS


def _is_instance(value: Any, kind: Any) -> bool:
    parts = kind.containedTypes()
    if kind.kind() in ("OptionalType", "UnionType"):
        return (value is None and kind.kind() == "OptionalType") or any(
            _is_instance(value, part) for part in parts
        )
    if kind.kind() not in _PYTHON_TYPES:
        raise UnsupportedError(f"it tests for the type {kind}")
    if not isinstance(value, _PYTHON_TYPES[kind.kind()]):
        return False
    if isinstance(value, tuple):
        return len(value) == len(parts) and all(map(_is_instance, value, parts))
    if isinstance(value, (list, dict)):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_instance(item, parts[-1]) for item in items)
    return isinstance(value, bool) == bool(kind.kind() == "BoolType")


def _place(node: torch.Node) -> tuple[str, str]:
    """The file and line that a node comes from: the innermost that is not PyTorch's own."""
    places = [(a or c, b or d) for a, b, c, d in _PLACE.findall(str(node.sourceRange()))]
    if not places:  # a block that TorchScript has rewritten, such as a loop with a `return`
        places = [_place(inner) for block in node.blocks() for inner in block.nodes()]
        places = [place for place in places if place != _NOWHERE]
    own = [place for place in places if "/torch/" not in place[0] and "__torch__" not in place[0]]
    return (own or places or [_NOWHERE])[0]


def _locate(error: Exception, node: torch.Node) -> Exception:
    what = {"prim::If": "the branch", "prim::Loop": "the loop"}.get(node.kind(), node.kind())
    place = printable(":".join(_place(node)))
    if isinstance(error, RaisedError):  # its text may be saved with the model, so no folders
        return RaisedError(f"{printable(str(error))} ({PureWindowsPath(place).name})")
    if isinstance(error, FerruleError):
        return type(error)(f"{what} at {place}: {error}")
    reason = printable(str(error).strip().partition("\n")[0])
    return UnsupportedError(f"{what} at {place}: PyTorch cannot export it: {reason}")
