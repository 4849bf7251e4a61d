"""ONNX's graphs, nodes, attributes and functions as the driver's source graphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from ferrule import FerruleError, ModelError, UnsupportedError
from ferrule.frontend import SourceGraph, SourceNode, captured_names, quoted
from ferrule.ir import Array, Origin
from ferrule.limits import MAX_INLINED_NODES, MAX_SOURCE_NESTING
from ferrule_onnx.declarations import read_type
from ferrule_onnx.opsets import normalize_domain, qualify, read_opsets, version_of
from ferrule_onnx.protos import AttributeProto, FunctionProto, GraphProto, NodeProto
from ferrule_onnx.storage import Storage
from ferrule_onnx.tensors import Weights, read_tensor
from ferrule_onnx.wire import text

_SINGLE_FIELDS: dict[int, str] = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
}
_LIST_FIELDS: dict[int, tuple[str, str]] = {
    AttributeProto.FLOATS: ("floats", "f"),
    AttributeProto.INTS: ("ints", "i"),
    AttributeProto.STRINGS: ("strings", "s"),
    AttributeProto.TENSORS: ("tensors", "t"),
    AttributeProto.GRAPHS: ("graphs", "g"),
    AttributeProto.SPARSE_TENSORS: ("sparse_tensors", "sparse_tensor"),
    AttributeProto.TYPE_PROTOS: ("type_protos", "tp"),
}
"""The field of each kind of list, and the field that would hold one of its items."""

_BLOCKED_LAYOUT = "com.microsoft.nchwc"

_FunctionKey: TypeAlias = tuple[str, str, str]


class Scope(NamedTuple):
    """What the nodes of a model or of one call of a function are read against.

    Attributes:
        opsets: The version of each domain.
        arguments: The attributes of the call, to which its nodes' attributes may refer.
        callers: The functions whose bodies are being read, outermost first.
    """

    opsets: Mapping[str, int]
    arguments: Mapping[str, object] = MappingProxyType({})
    callers: tuple[_FunctionKey, ...] = ()


@dataclass(frozen=True, eq=False)
class _DeclaredGraph(SourceGraph):
    """A graph that remembers the declared ranks of its inputs, and reads its weights in bulk."""

    ranks: Sequence[int] = ()

    def read_constants(self, names: Sequence[str]) -> list[Array]:
        if isinstance(self.constants, Weights):
            return self.constants.read(names)
        return super().read_constants(names)


def declared_rank(graph: SourceGraph, position: int) -> int:
    """The rank that a subgraph declares for one of its inputs, or 0 if it declares none."""
    ranks = graph.ranks if isinstance(graph, _DeclaredGraph) else ()
    return ranks[position] if position < len(ranks) else 0


class GraphReader:
    """Reads the graphs of one model, which has these `functions` and came from `storage`."""

    def __init__(
        self, functions: Iterable[FunctionProto] = (), storage: Storage | None = None
    ) -> None:
        self._functions = {_key(item.domain, item.name, item.overload): item for item in functions}
        self._storage = storage
        self._bodies: dict[object, SourceGraph] = {}
        self._sizes: dict[SourceGraph, int] = {}

    def graph(self, proto: GraphProto, scope: Scope) -> SourceGraph:
        """A graph. An initializer is a weight even if it is listed among the inputs."""
        weights, nodes = Weights(proto, self._storage), self._nodes(proto.node, scope)
        inputs = [item for item in proto.input if text(item.name) not in weights]
        # Tools that merge graphs repeat constants. As in ONNX Runtime, the last of a name counts.
        last = {tuple(node.outputs): node for node in nodes if node.op_type == "Constant"}
        nodes = [x for x in nodes if x.op_type != "Constant" or last[tuple(x.outputs)] is x]
        weights.discard(name for outputs in last for name in outputs if name)
        return _DeclaredGraph(
            [text(item.name) for item in inputs],
            nodes,
            [text(item.name) for item in proto.output],
            weights,
            [len(item.type.tensor_type.shape.dim) for item in inputs],
        )

    def body(self, function: FunctionProto, wanted: Sequence[bool], scope: Scope) -> SourceGraph:
        """A function's graph for a call with the `wanted` outputs and the `scope`'s arguments."""
        if len(wanted) > len(function.output):
            raise ModelError(f"it has {len(wanted)} outputs, its function {len(function.output)}")
        pairs = list(zip(map(text, function.output), wanted, strict=False))
        # An output that is left out repeats another, so that nothing is converted for its sake.
        spare = next((name for name, is_wanted in pairs if is_wanted), "")
        outputs = [name if is_wanted else spare for name, is_wanted in pairs] if spare else []
        inner = Scope(
            {**scope.opsets, **read_opsets(function.opset_import)},
            {**self.attributes(function.attribute_proto, scope), **scope.arguments},
            scope.callers,
        )
        return SourceGraph(
            list(map(text, function.input)), self._nodes(function.node, inner), outputs
        )

    def attributes(self, protos: Iterable[AttributeProto], scope: Scope) -> dict[str, object]:
        """Attributes by name. One that refers to an argument which was not given is left out."""
        attributes = {}
        for proto in protos:
            if text(proto.name).startswith("__"):  # ONNX reserves these for tools' own notes
                continue
            if not proto.ref_attr_name:
                attributes[text(proto.name)] = self._attribute(proto, scope)
            elif proto.ref_attr_name in scope.arguments:
                attributes[text(proto.name)] = scope.arguments[proto.ref_attr_name]
        return attributes

    def _nodes(self, protos: Iterable[NodeProto], scope: Scope) -> list[SourceNode]:
        nodes, inlined = [], 0
        for proto in protos:
            nodes.append(self._node(proto, scope))
            inlined += self._nodes_within(nodes[-1])
            if inlined > MAX_INLINED_NODES:
                raise UnsupportedError(
                    f"the model's functions expand to more than {MAX_INLINED_NODES:,} nodes"
                )
        return nodes

    def _nodes_within(self, node: SourceNode) -> int:
        """How many nodes a node's graphs come to when every call in them is expanded."""
        graphs = [graph for graph in (*node.subgraphs(), node.body) if graph is not None]
        for graph in graphs:
            if graph not in self._sizes:
                self._sizes[graph] = sum(1 + self._nodes_within(inner) for inner in graph.nodes)
        return sum(self._sizes[graph] for graph in graphs)

    def _node(self, proto: NodeProto, scope: Scope) -> SourceNode:
        key = domain, operator, _ = _key(proto.domain, proto.op_type, proto.overload)
        inputs = [text(name) or None for name in proto.input]
        outputs = [text(name) or None for name in proto.output]
        name = text(proto.name) or next(filter(None, outputs), "")
        op_type = qualify(domain, operator)
        try:
            if domain == _BLOCKED_LAYOUT:
                raise UnsupportedError(
                    "ONNX Runtime laid its weights out for one CPU, and the file does not say "
                    "which; use the original model, or one saved at ORT_ENABLE_EXTENDED"
                )
            attributes = self.attributes(proto.attribute, scope)
        except FerruleError as error:
            raise type(error)(f"{Origin(name, op_type)}: {error}") from None
        if key in self._functions:
            body = self._call(key, attributes, tuple(map(bool, outputs)), scope)
            return SourceNode(name, op_type, inputs, outputs, body=body)
        version = version_of(domain, operator, scope.opsets)
        return SourceNode(name, op_type, inputs, outputs, attributes, version)

    def _call(
        self,
        key: _FunctionKey,
        arguments: dict[str, object],
        wanted: tuple[bool, ...],
        scope: Scope,
    ) -> SourceGraph:
        """The body for a call. Calls that are alike share one, and with it its constants."""
        function = f"the function {quoted(qualify(*key[:2]))}"
        if key in scope.callers:
            raise ModelError(f"{function} calls itself")
        if len(scope.callers) >= MAX_SOURCE_NESTING:
            raise UnsupportedError(f"functions are nested more than {MAX_SOURCE_NESTING} deep")
        graphs = (item for item in arguments.values() if isinstance(item, SourceGraph))
        if any(map(captured_names, graphs)):
            raise UnsupportedError(f"{function} is given a graph that reads its caller's tensors")
        call = key, wanted, frozenset((name, _identity(item)) for name, item in arguments.items())
        if call not in self._bodies:
            inner = Scope(scope.opsets, arguments, (*scope.callers, key))
            self._bodies[call] = self.body(self._functions[key], wanted, inner)
        return self._bodies[call]

    def _attribute(self, proto: AttributeProto, scope: Scope) -> object:
        type_ = proto.type or _type_by_content(proto)
        if type_ in _LIST_FIELDS:
            name, item_field = _LIST_FIELDS[type_]
            if item_field in ("f", "i"):  # a forest's lists of numbers are long
                return tuple(getattr(proto, name))
            return tuple(self._item(item_field, item, scope) for item in getattr(proto, name))
        return self._item(_SINGLE_FIELDS[type_], getattr(proto, _SINGLE_FIELDS[type_]), scope)

    def _item(self, field_name: str, item: Any, scope: Scope) -> object:
        match field_name:
            case "s":  # custom operators keep binary data here too, and must still be listed
                return item.decode(errors="surrogateescape")
            case "t" | "sparse_tensor":
                return read_tensor(item, self._storage)
            case "g":
                return self.graph(item, scope)
            case "tp":
                return read_type(item)
        return item


def _key(domain: str, name: str, overload: str) -> _FunctionKey:
    return normalize_domain(text(domain)), text(name), overload


def _type_by_content(proto: AttributeProto) -> int:
    """The kind of an attribute from before attributes stated theirs."""
    for type_, name in _SINGLE_FIELDS.items():
        if proto.HasField(name):
            return type_
    for type_, (name, _) in _LIST_FIELDS.items():
        if getattr(proto, name):
            return type_
    raise ModelError(f"its attribute {quoted(text(proto.name))} has neither a type nor a value")


def _identity(argument: Any) -> object:
    """A key that is equal for two arguments only if they are the same in every bit."""
    if isinstance(argument, tuple):
        return tuple(map(_identity, argument))
    if isinstance(argument, (int, float, str)):
        return repr(argument)
    if hasattr(argument, "tobytes"):
        contents = repr(argument.tolist()) if argument.dtype.hasobject else argument.tobytes()
        return argument.dtype, argument.shape, contents
    return argument
