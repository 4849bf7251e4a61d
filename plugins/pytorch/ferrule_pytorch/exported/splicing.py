"""Decomposing the few operators of an ordinary network one by one, where they stand.

`run_decompositions` traces the whole program again, which takes longer than exporting it did. Most
networks need it only for a reshape, a batch norm or an activation that works in place.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx

from ferrule_pytorch.exported.graphs import copy_of, is_operation, operator_name
from ferrule_pytorch.exported.terms import aten

_SPLICED = aten(
    "__and__ __or__ batch_norm contiguous diff dropout flatten new_ones new_zeros reshape to"
)
_MAKE_NEW_TENSORS = aten("batch_norm conv1d conv2d conv3d group_norm layer_norm linear")
"""Besides pointwise operators. A schema does not tell: a composite may return its operand."""


def spliced(
    program: ExportedProgram,
    is_ready: Callable[[object], bool],
    decompositions: Mapping[Any, Callable[..., Any]],
) -> ExportedProgram | None:
    """A copy of the program with only operators that are ready, if local changes can give one."""
    graph = copy_of(program.graph)
    for node in graph.nodes:
        if node.op == "get_attr" or node.meta.get("unbacked_bindings"):
            return None
        if out_of_place := _out_of_place(node):
            node.target = out_of_place
    waiting = [node for node in filter(is_operation, graph.nodes) if not is_ready(node.target)]
    if not all(_family(node) in _SPLICED and not _is_training(node) for node in waiting):
        return None
    pieces: dict[str, fx.Graph] = {}
    for node in waiting:
        try:
            if (key := _signature(node)) not in pieces:
                pieces[key] = _decomposition(node, decompositions)
        except Exception:  # PyTorch's own pass may manage, or else will say what is wrong
            return None
        piece = pieces[key]
        if not all(is_ready(x.target) for x in piece.nodes if is_operation(x)):
            return None
        _replace(node, piece)
    result = copy.copy(program)
    result._graph_module = fx.GraphModule(program.graph_module, graph)
    return result


def _family(node: fx.Node) -> str:
    return operator_name(node.target).partition(".")[0] if is_operation(node) else ""


def _is_training(node: fx.Node) -> bool:
    op: Any = node.target
    given = dict(zip((x.name for x in op._schema.arguments), node.args, strict=False))
    return any(map((given | dict(node.kwargs)).get, ("train", "training")))


def _is_pointwise(op: object) -> bool:
    """Whether it is that, and gives a new tensor."""
    return (
        isinstance(op, OpOverload)
        and torch.Tag.pointwise in op.tags
        and torch.Tag.maybe_aliasing_or_mutating not in op.tags
        and not any(result.alias_info for result in op._schema.returns)
    )


def _out_of_place(node: fx.Node) -> OpOverload | None:
    """The pure form of a pointwise write, if nothing else can see the tensor that is written to."""
    op, name = node.target, _family(node)
    if not isinstance(op, OpOverload) or op.namespace != "aten" or not name.endswith("_"):
        return None
    packet = getattr(torch.ops.aten, name.removeprefix("aten::")[:-1], None)
    pure: OpOverload | None = getattr(packet, op._overloadname, None)
    if not _is_pointwise(pure) or not isinstance(written := node.args[0], fx.Node):
        return None
    is_new = _is_pointwise(written.target) or _family(written) in _MAKE_NEW_TENSORS
    readers = {user for user in written.users if _family(user) != "aten::sym_size"}
    dtypes = {getattr(operand.meta.get("val"), "dtype", None) for operand in node.all_input_nodes}
    keeps_type = len(dtypes) == 1 and written.meta["val"].is_floating_point()
    return pure if is_new and readers == {node} and keeps_type else None


def _signature(node: fx.Node) -> str:
    """All that a node's decomposition depends on. Layer after layer has the same."""

    def operand(item: fx.Node) -> Any:
        x = item.meta["val"]
        if isinstance(x, torch.Tensor):
            x = x.dtype, x.device, x.layout, x.shape, x.stride(), x.storage_offset(), x.is_conj()
        return node.all_input_nodes.index(item), type(x), x

    return repr((node.target, fx.map_arg((node.args, node.kwargs), operand)))


def _decomposition(node: fx.Node, table: Mapping[Any, Callable[..., Any]]) -> fx.Graph:
    """A graph of the node's operands. What it asks about sizes joins the program's guards."""
    op: Any = node.target
    examples = [operand.meta["val"] for operand in node.all_input_nodes]

    def call(*values: object) -> object:
        by_node = dict(zip(node.all_input_nodes, values, strict=True))
        positional, named = fx.map_arg((node.args, node.kwargs), by_node.__getitem__)  # type: ignore[arg-type]
        return op(*positional, **named)

    with detect_fake_mode(examples), enable_python_dispatcher():  # type: ignore[union-attr]
        graph: fx.Graph = make_fx(call, table)(*examples).graph
    graph.eliminate_dead_code()
    return graph


def _replace(node: fx.Node, piece: fx.Graph) -> None:
    """The new nodes keep the old one's module and line."""
    copies = dict(zip(piece.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    with node.graph.inserting_before(node):
        for inner in piece.nodes:
            if inner.op == "call_function":
                copies[inner] = node.graph.node_copy(inner, copies.__getitem__)
                copies[inner].meta = node.meta | {"val": inner.meta.get("val")}
    node.replace_all_uses_with(copies[piece.output_node().all_input_nodes[0]])
    node.graph.erase_node(node)
