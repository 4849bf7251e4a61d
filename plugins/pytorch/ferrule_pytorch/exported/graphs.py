"""An FX graph of ATen operators as source nodes.

A converter gets every argument of its operator's schema, in order, with defaults filled in; those
that the schema takes only by keyword come as keywords. A tensor is a `Value`, a list a tuple, a
symbolic integer or boolean a `Dim`, a symbolic float a float64 `Value`, a dtype Ferrule's, and a
graph a `Subgraph`. Keywords that say only where or how a tensor is stored are left out.
"""

from __future__ import annotations

import copy
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram

from ferrule import UnsupportedError
from ferrule.frontend import Argument, Reference, SourceGraph, SourceNode
from ferrule.ir import BOOL, FLOAT64, INT64, UNKNOWN, Array, TensorType
from ferrule_pytorch.interop.diagnostics import is_users
from ferrule_pytorch.interop.strides import placement_keywords
from ferrule_pytorch.interop.tensors import element_type, to_array

STORAGE_KEYWORDS = frozenset({"device", "layout", "memory_format", "non_blocking", "pin_memory"})
_SWITCHES = ("dropout", "dropout_p", "train", "training")
_FRAME = re.compile(r'File "(.+?)", line (\d+)')


def operator_name(target: object) -> str:
    """An operator's key in the converter map: `aten::add.Tensor`, `aten::relu`, `python::mul`."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    return f"python::{getattr(target, '__name__', target)}"


def type_of(example: object) -> TensorType | None:
    """The type of what a node holds as its example value."""
    if isinstance(example, torch.Tensor):
        shape = tuple(size if isinstance(size, int) else UNKNOWN for size in example.shape)
        return TensorType(element_type(example.dtype), shape)
    for kinds, dtype in (
        ((bool, torch.SymBool), BOOL),
        ((int, torch.SymInt), INT64),
        ((float, torch.SymFloat), FLOAT64),
    ):
        if isinstance(example, kinds):
            return TensorType(dtype, ())
    return None


class GraphReader:
    """Reads one graph. Its tensors have their nodes' names, except where `names` gives others."""

    def __init__(
        self, module: fx.GraphModule, names: Mapping[str, str] | None = None, root: str = ""
    ) -> None:
        """`root` is cut from the start of modules' paths."""
        self._module, self._root = module, root
        self.names = dict(names or {})
        self._taken = set(self.names.values())
        self._subgraphs: dict[fx.Node, SourceGraph] = {}
        self._constants: dict[str, Array] = {}
        self._nodes: list[SourceNode] = []

    def name(self, node: fx.Node) -> str:
        """The name of a node's tensor."""
        if node.name not in self.names:
            name = node.name
            while name in self._taken:
                name += "'"
            self.names[node.name] = name
            self._taken.add(name)
        return self.names[node.name]

    def read(self) -> SourceGraph:
        """The graph, with every placeholder as an input and every leaf of its result an output."""
        inputs, outputs = [], []
        for node in self._module.graph.nodes:
            if node.op == "placeholder":
                inputs.append(self.name(node))
            elif node.op == "get_attr":
                self._read_attribute(node)
            elif node.op == "output":
                leaves = Argument(node.args[0]).leaves()
                outputs = [self._output(leaf, index) for index, leaf in enumerate(leaves)]
            elif node.op != "call_function":
                raise UnsupportedError(f"the graph calls {node.target}, which is not an operator")
            elif is_operation(node):
                self._nodes.append(self._node(node))
        return SourceGraph(inputs, self._nodes, outputs, self._constants)

    def _read_attribute(self, node: fx.Node) -> None:
        item = operator.attrgetter(str(node.target))(self._module)
        if isinstance(item, fx.GraphModule):
            self._subgraphs[node] = GraphReader(item, root=self._root).read()
        elif isinstance(item, torch.Tensor):
            self._constants[self.name(node)] = to_array(item)

    def _output(self, leaf: object, index: int) -> str:
        """`None` has no tensor; the name that it gets here is defined nowhere."""
        if isinstance(leaf, fx.Node):
            return self.name(leaf)
        if isinstance(leaf, (bool, int, float)):
            self._constants[f"result {index}"] = np.array(leaf)
        return f"result {index}"

    def _node(self, node: fx.Node) -> SourceNode:
        positional, keywords = arguments_of(node)
        keywords = {**keywords, **placement_keywords(node)}
        example = node.meta.get("val")
        outputs: list[str | None] = [] if example is None and not node.users else [self.name(node)]
        if isinstance(example, (tuple, list)):
            outputs = [None] * max(len(example), 1)
            for user in filter(lambda user: user.users and _picks_a_result(user), node.users):
                index = cast("int", user.args[1])
                outputs[index] = self.names[user.name] = outputs[index] or self.name(user)
        return SourceNode(
            _module_path(node, self._root),
            operator_name(node.target),
            [Argument(self._argument(item)) for item in positional],
            outputs,
            {
                name: Argument(self._argument(item))
                for name, item in keywords.items()
                if name not in STORAGE_KEYWORDS
            },
            location=_location(node),
            result_types=list(
                map(type_of, example if isinstance(example, (tuple, list)) else [example])
            ),
        )

    def _argument(self, item: object) -> object:
        if isinstance(item, (tuple, list)):
            return tuple(map(self._argument, item))
        if isinstance(item, torch.dtype):
            return element_type(item)
        if not isinstance(item, fx.Node):
            return item
        is_size = isinstance(item.meta.get("val"), (int, torch.SymInt, torch.SymBool))
        return self._subgraphs.get(item) or Reference(self.name(item), is_size)


def is_operation(node: fx.Node) -> bool:
    """Whether a node needs a converter. A check of types and strides is spent once it is traced."""
    return (
        node.op == "call_function"
        and node.target is not torch.ops.aten._assert_tensor_metadata.default
        and not _picks_a_result(node)
    )


def draws(node: fx.Node) -> bool:
    """Whether a node draws random numbers. Dropout that is switched off does not."""
    op = node.target
    if (
        not isinstance(op, torch._ops.OpOverload)
        or torch.Tag.nondeterministic_seeded not in op.tags
    ):
        return False
    given = zip(op._schema.arguments, arguments_of(node)[0], strict=False)
    return all(item for formal, item in given if formal.name in _SWITCHES)


def is_random(program: ExportedProgram) -> bool:
    """Whether any node of a program `draws`."""
    graphs = (x.graph for x in program.graph_module.modules() if isinstance(x, fx.GraphModule))
    return any(draws(node) for graph in graphs for node in graph.nodes)


def _picks_a_result(node: fx.Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else None
    return isinstance(source, fx.Node) and isinstance(source.meta.get("val"), (tuple, list))


def arguments_of(node: fx.Node) -> tuple[Sequence[object], Mapping[str, object]]:
    """Every argument of a node's schema, with defaults filled in: by position, and by keyword."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.args, node.kwargs
    return bound_arguments(node.target, node.args, node.kwargs)


def bound_arguments(
    op: Any, given: Sequence[object], named: Mapping[str, object]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """`arguments_of` for a call of an ATen operator."""
    positional: list[object] = []
    keywords: dict[str, object] = {}
    for index, formal in enumerate(op._schema.arguments):
        item = given[index] if index < len(given) else named.get(formal.name, _default(formal))
        if formal.N and isinstance(item, int):  # one number stands for a list of a fixed length
            item = [item] * formal.N
        if formal.kwarg_only:
            keywords[formal.name] = item
        else:
            positional.append(item)
    return positional, keywords


def _default(formal: torch.Argument) -> object:
    """A schema holds a default dtype as a bare number; the node's result type says it better."""
    return None if "ScalarType" in str(formal.real_type) else formal.default_value


def _module_path(node: fx.Node, root: str) -> str:
    """Such as `layer1.0.conv1/conv2d_1`."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path]
    path = f"{paths[-1]}.".removeprefix(root)[:-1] if paths else ""
    return f"{path}/{node.name}" if path else node.name


def _location(node: fx.Node) -> str:
    """The innermost line that is the model's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [f"{file}:{line}" for file, line in frames if is_users(file)]
    return own[-1] if own else ""


def copy_of(graph: fx.Graph) -> fx.Graph:
    """A copy that keeps the nodes' names, by which a program's signature knows them."""
    result = copy.deepcopy(graph)
    for node, original in zip(result.nodes, graph.nodes, strict=True):
        node.name = original.name  # copying renames an `input`
    return result
