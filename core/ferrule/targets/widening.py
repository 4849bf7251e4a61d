"""Restating narrow types in those that they are computed in.

16-bit floats stay in float32 from op to op, as `Halves` describes. A tensor that is only moved
stays as it is stored, so a lookup widens a few rows and not its table. Narrower types are widened
and rounded back at each op.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, Builder, Graph, Halves, Node, TensorType, Value, widened
from ferrule.ir.dtypes import is_half
from ferrule.ir.types import is_half_tensor
from ferrule.ops.basic.casting import Cast
from ferrule.ops.control.flow import If, While

_Routes = Mapping[Node, Sequence[Sequence[Value]]]
"""For each node that only passes values on, those that each of its operands becomes."""


def in_wider_types(node: Node) -> list[Value]:
    """The same op on float32 or int32, rounded back to the narrow type."""
    results = Builder.current().emit(node.op, list(map(_widened, node.inputs)))
    return [ops.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


def may_be_widened(node: Node) -> bool:
    """Whether a node has 16-bit floats for which `widen_halves` may put float32."""
    values = (*node.inputs, *node.outputs)
    return node.op.halves is not Halves.STORED and any(is_half_tensor(x.type) for x in values)


def widen_halves(
    graph: Graph,
    has_kernel: Callable[[Node], object],
    stand_in: Callable[[Node, Value], Value | None],
) -> None:
    """Give each tensor of 16-bit floats the type that it is held in, and cast where that changes.

    Args:
        graph: The graph, which is changed in place.
        has_kernel: Whether the target computes a node from operands in 16 bits, as they are.
        stand_in: A float32 constant in place of a node's, if the target does not widen that now.
    """
    computing = {
        node
        for node in graph.body.walk()
        if node.op.halves is Halves.COMPUTED and may_be_widened(node) and not has_kernel(node)
    }
    routes = dict(_routes(graph))
    wide = _reached(routes, [x for node in computing if not _rounds(node) for x in node.outputs])
    stored_types = {value: value.dtype for value in wide}
    for value in wide:
        value.retype(TensorType(FLOAT32, value.shape))
    widened_constant = functools.cache(_widened)

    def operand(node: Node, index: int, value: Value) -> Value:
        if node in computing or (node in routes and not wide.isdisjoint(routes[node][index])):
            if not is_half_tensor(value.type):
                return value
            reaches_kernel = value.is_constant and not all(x.is_constant for x in node.inputs)
            if not reaches_kernel:
                return ops.cast(value, FLOAT32)
            return widened_constant(value) if (kept := stand_in(node, value)) is None else kept
        return ops.cast(value, stored_types[value]) if value in wide else value

    for node in [node for block in graph.body.blocks() for node in (*block, block.terminator)]:
        with Builder(graph, before=node) as builder:
            operands = []
            for index, value in enumerate(node.inputs):
                with builder.origins(*(node.origins or (value.producer or node).origins)):
                    operands.append(operand(node, index, value))
        node.inputs = tuple(operands)
    for node in computing:
        if isinstance(node.op, Cast):
            _settle_cast(node)


def _rounds(node: Node) -> bool:
    return isinstance(node.op, Cast) and is_half(node.op.dtype) and not node.op.implicit


def _routes(graph: Graph) -> Iterator[tuple[Node, Sequence[Sequence[Value]]]]:
    for node in graph.body.walk():
        if isinstance(node.op, If):
            results = [[value] for value in node.outputs]
            yield from ((region.terminator, results) for region in node.regions)
        elif isinstance(node.op, While):
            (body,) = node.regions
            carried = [(), *zip(body.parameters, node.outputs, strict=True)]
            yield from ((node, carried), (body.terminator, carried))
        elif node.op.halves is Halves.MOVED:
            yield node, [node.outputs] * len(node.inputs)


def _reached(routes: _Routes, computed: Sequence[Value]) -> set[Value]:
    """The tensors of 16-bit floats that are `computed`, or that one of those is passed on to."""
    successors: defaultdict[Value, list[Value]] = defaultdict(list)
    for node, destinations in routes.items():
        for source, values in zip(node.inputs, destinations, strict=True):
            successors[source] += values
    reached: set[Value] = set()
    waiting = list(computed)
    while waiting:
        if (value := waiting.pop()) not in reached and is_half_tensor(value.type):
            reached.add(value)
            waiting += successors[value]
    return reached


def _settle_cast(node: Node) -> None:
    """Make a cast agree with the types that its ends now have."""
    (source,), result = node.inputs, node.output
    if source.dtype == result.dtype:
        result.replace_with(source)
        node.remove()
    else:
        node.op = Cast(result.dtype)


def _widened(value: Value) -> Value:
    """A narrow weight is then held once: it can be recovered exactly from its float32 form."""
    dtype = value.dtype
    if dtype == FLOAT32 or widened(dtype) != FLOAT32 or (weight := value.constant) is None:
        return ops.cast(value, widened(dtype))
    wide = Value.literal(weight.astype(FLOAT32), FLOAT32, value.name)
    kept = wide.twin()  # it follows the weight into the kernel, and holds on to no node
    value.relocate(lambda: np.asarray(kept.constant).astype(dtype))
    return wide
