"""Where a target holds float32 values in 16 bits.

The graph that is lowered computes in float32 throughout. Kernels widen what they read and
round what they write, so 16 bits are only a way to store a value, and a cast to or from them
seldom needs a kernel. Two things ask for them: the model's `precision`, and its own types.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ferrule import ops
from ferrule.ir import FLOAT32, Builder, DType, Graph, Node, TensorType, Value
from ferrule.ir.dtypes import is_half
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.nn.normalization import LayerNorm, Softmax
from ferrule.ops.nn.pooling import Pool
from ferrule.ops.tensor.reduction import Reduce
from ferrule.targets.expansion import Expansion, expanded, restating
from ferrule.targets.fusion import Group

# Shallower products, such as those that make rotary angles, gain nothing from rounding.
_MIN_DEPTH = 8

_PRODUCTS = (MatMul, Conv, Attention)
_VIEWS = (Reshape, Transpose, Slice, Broadcast)
_GATHERING = (Concat, Pad, Pool)
_CONVERTING = (*_PRODUCTS, *_GATHERING, Cast, Elementwise, Where, LayerNorm, Softmax, Reduce)


def is_conversion(node: Node) -> bool:
    """Whether a node casts between float32 and a 16-bit float."""
    if not isinstance(node.op, Cast):
        return False
    source, target = node.inputs[0].dtype, node.op.dtype
    return (source == FLOAT32 and is_half(target)) or (is_half(source) and target == FLOAT32)


def before_conversion(value: Value) -> Value:
    """What a value is converted from, or else the value."""
    return value.producer.inputs[0] if value.producer and is_conversion(value.producer) else value


def is_deep(node: Node) -> bool:
    """Whether a product has enough terms to be worth rounding."""
    depth = node.inputs[0].shape[-1]
    return not (isinstance(node.op, MatMul) and isinstance(depth, int) and depth < _MIN_DEPTH)


def in_one_half_type(graph: Graph) -> dict[type, DType]:
    """The 16-bit type that all of a graph's convolutions have, if any; and so for attention.

    Attention and depthwise convolution reach their rules in float32, with their own types lost.
    """
    found: dict[type, set[DType]] = {}
    for node in graph.body.walk():
        if isinstance(node.op, (Conv, Attention)):
            found.setdefault(type(node.op), set()).add(node.output.dtype)
    return {op: dtype for op, (dtype, *others) in found.items() if is_half(dtype) and not others}


def with_casts_kept(graph: Graph) -> Graph:
    """`graph` with an explicit rounding wherever it takes a 16-bit product on to float32.

    Once all is float32, what the model computes from there would pass for the product's epilogue,
    and be stored in 16 bits.
    """
    if not _exits(graph):
        return graph
    with restating(graph, fold=False) as copy:
        for node in _exits(copy):
            with Builder(copy, before=node) as builder, builder.origins(*node.origins):
                node.inputs = tuple(
                    builder.emit(Cast(x.dtype), [x])[0] if is_half(x.dtype) else x
                    for x in node.inputs
                )
    return copy


def _exits(graph: Graph) -> set[Node]:
    """Where elementwise chains that go from a 16-bit product to float32 leave 16 bits."""
    passed: dict[Value, set[Node]] = {}  # for each value on a chain, the exits behind it
    found: set[Node] = set()
    for node in graph.body.walk():
        chained = [x for x in node.inputs if x in passed]
        if isinstance(node.op, _PRODUCTS) and is_half(node.output.dtype):
            passed[node.output] = set()
        elif chained and isinstance(node.op, (Elementwise, Where, Cast)):
            exits = {earlier for x in chained for earlier in passed[x]}
            if not is_half(node.output.dtype) and any(is_half(x.dtype) for x in chained):
                exits.add(node)
            if node.output.dtype == FLOAT32:
                found |= exits
            else:
                passed[node.output] = exits
    return found


def widened_products(graph: Graph) -> tuple[Graph, dict[Node, DType]]:
    """`graph` with its 16-bit products in float32, and the type that each of those had."""
    types: dict[Node, DType] = {}

    def widen(node: Node) -> Value:
        operands = [ops.cast(before_conversion(value), FLOAT32) for value in node.inputs]
        (result,) = Builder.current().emit(node.op, operands)
        if result.producer:
            types[result.producer] = node.output.dtype
        for user in filter(is_conversion, list(node.output.users)):
            user.output.replace_with(result)
        return ops.cast(result, node.output.dtype)

    def choose(node: Node) -> Expansion | None:
        return widen if isinstance(node.op, _PRODUCTS) and is_half(node.output.dtype) else None

    return expanded(graph, choose, fold=False), types


class Rounding:
    """Which products round their operands, and how each float32 value is stored.

    A value is stored in 16 bits if it is a rounding convolution's result, or if it only goes to
    products that would round it anyway and to the sums that follow them, as a residual does.
    """

    def __init__(
        self,
        graph: Graph,
        own_types: Mapping[Node, DType],
        allowed: Mapping[type, DType],
        has_kernel: Callable[[Node], object],
    ) -> None:
        """`own_types` are for single products, and `allowed` for the rest of each kind."""
        self._operand_types = dict(own_types)
        self._readable: set[Value] = set()
        self._stored: dict[Value, DType] = {}
        nodes = [node for node in graph.body.walk() if len(node.outputs) == 1]
        self._converting = {
            node for node in nodes if isinstance(node.op, _CONVERTING) and has_kernel(node)
        }
        for node in self._converting - own_types.keys():
            if type(node.op) in allowed and node.output.dtype == FLOAT32 and is_deep(node):
                self._operand_types[node] = allowed[type(node.op)]
        for node in reversed(nodes):
            self._decide(node.output)

    def operand_type(self, product: Node) -> DType:
        """What a product or attention multiplies in."""
        return self._operand_types.get(product, FLOAT32)

    def may_be_narrow(self, value: Value) -> bool:
        """Whether all that reads a value can take it in 16 bits."""
        return value in self._readable

    def rounded_type(self, value: Value) -> DType:
        """What a value is stored as, for the sake of the products around it."""
        return self._stored.get(value, value.dtype)

    def stored_type(self, value: Value) -> DType:
        """What a kernel that can also do a cast's work is to write a value as."""
        if value in self._stored:
            return self._stored[value]
        # Concatenations share their memory, so one cast does not speak for all that read it.
        if len(value.users) == 1 and value.producer and not isinstance(value.producer.op, Concat):
            (user,) = value.users
            if is_conversion(user) and value.dtype == FLOAT32:
                return user.output.dtype
        return value.dtype

    def round_result(self, group: Group) -> None:
        """Store a convolution's result as its operands are, where its readers can take that."""
        value = group.last.output
        if group.leader in self._operand_types and value in self._readable:
            self._stored.setdefault(value, self._operand_types[group.leader])

    def _decide(self, value: Value) -> None:
        """Once the results of all its readers have been decided."""
        is_float32 = isinstance(value.type, TensorType) and value.dtype == FLOAT32
        if not is_float32 or not all(map(self._takes_narrow, value.users)):
            return
        self._readable.add(value)
        wanted = {
            self._wanted(user, value) for user in value.users if not self._is_sum(user, value)
        }
        if len(wanted) == 1 and (dtype := wanted.pop()) != FLOAT32:
            self._stored[value] = dtype

    def _takes_narrow(self, node: Node) -> bool:
        return (
            node.output in self._readable
            if isinstance(node.op, _VIEWS)
            else node in self._converting
        )

    def _wanted(self, user: Node, value: Value) -> DType:
        if isinstance(user.op, (*_VIEWS, *_GATHERING)):
            return self._stored.get(user.output, FLOAT32)
        is_bias = value in user.inputs[3:]
        return FLOAT32 if is_bias else self.operand_type(user)

    def _is_sum(self, user: Node, value: Value) -> bool:
        """Whether a node adds a value to a rounding product, or to that and its bias."""

        def terms(node: Node) -> list[Node]:
            others = [x.producer for x in node.inputs if x is not value and x.producer]
            return others if node.op == Elementwise("add") else []

        near = terms(user)
        return any(
            node in self._operand_types for node in (*near, *(n for t in near for n in terms(t)))
        )
