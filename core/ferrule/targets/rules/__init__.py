"""Which ops have kernels, in which types, and what becomes of the rest.

The rules in this package serve every target, since all have kernels of the same names for them.
A target adds its own for matrix products and convolution, where they differ most.
"""

from __future__ import annotations

from collections.abc import Callable

from ferrule import ops
from ferrule.frozen import frozen
from ferrule.ir import (
    FLOAT32,
    FLOAT64,
    INT64,
    Block,
    DType,
    Graph,
    Kind,
    Node,
    Op,
    Value,
    as_dtype,
    kind,
    widened,
)
from ferrule.ir.dtypes import is_narrow, rounds_at_each_op
from ferrule.ir.op import ReadDims
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Concat, Pad
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.convolution import Conv, OverlapAdd
from ferrule.ops.nn.normalization import LayerNorm, Softmax
from ferrule.ops.nn.pooling import Pool
from ferrule.ops.tensor.creation import Iota, Random
from ferrule.ops.tensor.indexing import Gather, Scatter, WrapIndex
from ferrule.ops.tensor.reduction import ArgReduce, Cumulative, Reduce, TopK
from ferrule.ops.vision.detection import Suppress
from ferrule.targets.expansion import Expansion, decomposition, expand_all, restating
from ferrule.targets.fusion import Group, find_groups
from ferrule.targets.lowering import STRUCTURAL_OPS
from ferrule.targets.rules import axes, concatenation, elementwise, movement, owned, windows
from ferrule.targets.rules.context import Rule
from ferrule.targets.widening import in_wider_types, may_be_widened, widen_halves

_FLOAT16 = as_dtype("float16")

_ANY_TYPE: dict[type[Op], Rule] = {
    Concat: concatenation.concat,
    owned.Append: owned.append,
    owned.Mark: owned.mark,
    owned.Overwrite: owned.overwrite,
    Gather: movement.gather,
    Iota: movement.iota,
    Pad: movement.pad,
    Random: movement.random,
    Scatter: movement.scatter,
    WrapIndex: movement.wrap_index,
}
_REAL_TYPES: dict[type[Op], Rule] = {
    ArgReduce: axes.scan,
    Cast: elementwise.elementwise,
    Cumulative: axes.scan,
    Elementwise: elementwise.elementwise,
    OverlapAdd: windows.overlap_add,
    Reduce: axes.reduce,
    TopK: axes.top_k,
    Where: elementwise.elementwise,
}
_FLOAT32_ONLY: dict[type[Op], Rule] = {
    LayerNorm: axes.layer_norm,
    Pool: windows.pool,
    Softmax: axes.softmax,
    Suppress: axes.suppress,
}
_COMPUTING = {*_REAL_TYPES, *_FLOAT32_ONLY, Attention, Conv, MatMul} - {Where}
_COMBINING_SCATTERS = (Scatter("add"), Scatter("multiply"), Scatter("minimum"), Scatter("maximum"))


@frozen
class RuleSet:
    """The shared rules with a target's own.

    Attributes:
        own: The target's rule for a product, a convolution or attention, in the types it has.
        leads: Whether a node's rule takes an epilogue.
        fuse: Whether anything is fused.
    """

    own: Callable[[Node], Rule | None]
    leads: Callable[[Node], bool]
    fuse: bool

    def find(self, node: Node) -> Rule | None:
        """The rule for a node, if there is one for its types."""
        op = type(node.op)
        if op in _FLOAT32_ONLY:
            return _FLOAT32_ONLY[op] if node.inputs[0].dtype == FLOAT32 else None
        if op in _REAL_TYPES:
            values = (*node.inputs, *node.outputs)
            is_complex = any(kind(value.dtype) is Kind.COMPLEX for value in values)
            return None if is_complex else _REAL_TYPES[op]
        return _ANY_TYPE.get(op) or self.own(node)

    def groups(self, block: Block) -> dict[Node, Group]:
        """The nodes of a block that are fused."""
        return find_groups(block, self.fuses, self.leads) if self.fuse else {}

    def restated(self, graph: Graph, *, fold: bool) -> Graph:
        """`graph` in the ops and types that have kernels. It is copied first if any has none."""
        if not any(may_be_widened(node) or self._expansion(node) for node in graph.body.walk()):
            return graph
        with restating(graph, fold=fold) as copy:
            # Decompositions may bring 16-bit floats, and which kernels there are depends on types.
            expand_all(copy, lambda node: None if may_be_widened(node) else self._expansion(node))
            if any(map(may_be_widened, copy.body.walk())):
                widen_halves(copy, self.own, self.stand_in)
                expand_all(copy, self._expansion)
        return copy

    def stand_in(self, node: Node, constant: Value) -> Value | None:  # noqa: ARG002
        """What stands for a node's 16-bit constant in float32, if its kernel does the widening."""
        return None

    def _expansion(self, node: Node) -> Expansion | None:
        """How to restate a node that has no kernel as it stands."""
        op = node.op
        if isinstance(op, ReadDims):
            return None if node.inputs[0].dtype == INT64 else _reading_int64
        if isinstance(op, Cast):
            return None if _casts_directly(node.inputs[0].dtype, op.dtype) else _cast_in_steps
        computes = type(op) in _COMPUTING or op in _COMBINING_SCATTERS
        if computes and rounds_at_each_op(node.inputs[0].dtype):
            return in_wider_types
        return None if type(op) in STRUCTURAL_OPS or self.find(node) else decomposition

    def fuses(self, node: Node) -> bool:
        """Whether a node can be part of an elementwise program."""
        return self.find(node) is elementwise.elementwise


def _reading_int64(node: Node) -> None:
    node.inputs = (ops.cast(node.inputs[0], INT64),)


def _casts_directly(source: DType, target: DType) -> bool:
    if is_narrow(source):
        return target == widened(source)
    return (
        not is_narrow(target)
        or source == widened(target)
        or (source, target) == (FLOAT64, _FLOAT16)
    )


def _cast_in_steps(node: Node) -> Value:
    x, target = node.inputs[0], node.output.dtype
    return ops.cast(ops.cast(x, widened(x.dtype if is_narrow(x.dtype) else target)), target)
