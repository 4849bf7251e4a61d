"""What the CPU keeps in 16 bits, and which of its products multiply in them.

A product rounds its operands to bfloat16 if the model's `precision` allows that, or if that is the
product's own type. Other 16-bit weights stay as they are in memory, and are widened as they are
used. So are float32 weights that 16 bits hold exactly, as those of most checkpoints are.
"""

from __future__ import annotations

import math

import numpy as np

from ferrule import _native
from ferrule.ir import FLOAT32, Array, DType, Graph, Node, Value, as_dtype, dims
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.basic.movement import concrete
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.convolution import Conv
from ferrule.targets.fusion import Group
from ferrule.targets.rounding import Rounding, is_deep

_MIN_FILTERS = 12  # fewer leave most of a vector unused, and have kernels of their own
_FEW_ROWS, _LEAST_STREAMED, _SAMPLE = 24, 2**14, 256
_LOST_IN_FLOAT16, _LOST_IN_BFLOAT16 = 0x1FFF, 0xFFFF


def has_packed_weights(node: Node) -> bool:
    """Whether it is a product whose weights become panels for a microkernel."""
    if not isinstance(node.op, (MatMul, Conv)) or not (weights := node.inputs[1]).is_constant:
        return False
    if isinstance(node.op, MatMul):
        return weights.size != 0
    return weights.size != 0 and dims.less(weights.shape[0] // node.op.groups, _MIN_FILTERS) == 0


def _own_type(value: Value) -> DType:
    """That of the source model, which a frontend may have widened to compute with."""
    node = value.producer
    is_widened = node is not None and node.op == Cast(FLOAT32, implicit=True)
    return node.inputs[0].dtype if node and is_widened else value.dtype


class NarrowWeights:
    """The 16-bit weights of a graph's products, for each of which a float32 constant stands."""

    def __init__(self) -> None:
        self._stand_ins: dict[Value, Value] = {}
        self._narrow: dict[Value, Value] = {}
        self._exact: dict[Value, Value] = {}

    def stand_in(self, node: Node, weights: Value) -> Value | None:
        """A constant that takes no memory, if the node's kernel reads these weights as they are."""
        if not has_packed_weights(node) or weights is not node.inputs[1]:
            return None
        if weights not in self._stand_ins:
            blank = np.broadcast_to(FLOAT32.type(0), concrete(weights.shape))
            wide, narrow = Value.literal(blank, FLOAT32, weights.name), weights.twin()
            wide.relocate(lambda: np.asarray(narrow.constant).astype(FLOAT32))
            self._stand_ins[weights], self._narrow[wide] = wide, narrow
        return self._stand_ins[weights]

    def stored(self, weights: Value) -> Value:
        """What a constant stands for, or else the constant."""
        return self._narrow.get(weights, weights)

    def standing_for(self, weights: Value) -> Value:
        """The constant that stands for these, or else these."""
        return self._stand_ins.get(weights, weights)

    def compact(self, product: Node, weights: Value) -> Value:
        """What a kernel is to pack. Only a product that may have few rows gains by fewer bytes."""
        weights = self.stored(weights)
        if not isinstance(product.op, MatMul) or not weights.is_constant:
            return weights
        rows = math.prod(size for size in product.inputs[0].shape[:-1] if isinstance(size, int))
        is_streamed = rows <= _FEW_ROWS and dims.bounds(weights.size)[0] >= _LEAST_STREAMED
        return self.exactly_narrowed(weights) if is_streamed else weights

    def exactly_narrowed(self, constant: Value) -> Value:
        """The same numbers in 16 bits, if all fit. The constant is then recovered from those."""
        if constant not in self._exact:
            self._exact[constant] = constant
            array = (
                _in_16_bits(np.asarray(constant.constant)) if constant.dtype == FLOAT32 else None
            )
            if array is not None:
                narrow = self._exact[constant] = Value.literal(array, array.dtype, constant.name)
                constant.relocate(lambda: np.asarray(narrow.constant).astype(FLOAT32))
        return self._exact[constant]


def _in_16_bits(floats: Array) -> Array | None:
    """A few elements turn most arrays away. One in bfloat16 is a view of the upper halves."""
    bits = floats.view(np.uint32)
    if np.bitwise_or.reduce(bits.flat[:_SAMPLE]) & _LOST_IN_FLOAT16:
        return None
    if not np.bitwise_or.reduce(bits, axis=None) & _LOST_IN_BFLOAT16:
        return floats[..., None].view(as_dtype("bfloat16"))[..., int(np.little_endian)]
    with np.errstate(all="ignore"):
        halves = floats.astype(np.float16)
    return halves if np.array_equal(halves.astype(FLOAT32), floats) else None


class Precision:
    """The choices for one graph, which computes in float32 throughout.

    Attributes:
        assumed: Whether the CPU multiplies in bfloat16, if some choice has depended on that.
    """

    def __init__(
        self,
        source: Graph,
        graph: Graph,
        weights: NarrowWeights,
        loader: _native.CpuLoader,
        *,
        allowed: bool,
        is_native: bool | None,
    ) -> None:
        """`graph` is `source` restated. The model's options say if rounding is `allowed`.

        `is_native` says whether the CPU multiplies in bfloat16, or is `None` to ask the `loader`.
        """
        self.assumed: bool | None = None
        self._is_told_native = is_native
        self.weights, self._loader, self._allowed = weights, loader, allowed
        attending = (node for node in source.body.walk() if isinstance(node.op, Attention))
        self._attention_rounds = allowed or all(
            _own_type(value).name == "bfloat16" for node in attending for value in node.inputs[:3]
        )
        self._rounding: Rounding | None = None
        if products := list(filter(self.takes_rounded, graph.body.walk())):
            types = dict.fromkeys(products, as_dtype("bfloat16"))
            self._rounding = Rounding(graph, types, {}, self._reads_rounded)

    def rounds(self, node: Node) -> bool:
        """Whether a node may round its operands to bfloat16."""
        if isinstance(node.op, Attention):
            return self._attention_rounds
        if not has_packed_weights(node) or node.output.dtype != FLOAT32 or not is_deep(node):
            return False
        is_own_type = self.weights.stored(node.inputs[1]).dtype.name == "bfloat16"
        # What stands in for bfloat16 would make the exact terms of such a product inexact.
        return self._allowed or (is_own_type and self._is_native)

    def takes_rounded(self, product: Node) -> bool:
        """Whether its input, its addend and its result may be stored in bfloat16."""
        return not isinstance(product.op, Attention) and self.rounds(product) and self._is_native

    def stored_type(self, value: Value) -> DType:
        """What a kernel that can round its result is to write a value as."""
        return self._rounding.rounded_type(value) if self._rounding else value.dtype

    def result_type(self, group: Group) -> DType:
        """What a product is to write its group's result as."""
        assert group.leader is not None
        if self._rounding is None or not self.takes_rounded(group.leader):
            return group.last.output.dtype
        if isinstance(group.leader.op, Conv):
            self._rounding.round_result(group)
        return self.stored_type(group.last.output)

    @property
    def _is_native(self) -> bool:
        """Asked only when there is a use for the answer, since asking may switch AMX on."""
        if self.assumed is None:
            told = self._is_told_native
            self.assumed = (
                self._loader.microkernel("bfloat16") is not None if told is None else told
            )
        return self.assumed

    def _reads_rounded(self, node: Node) -> bool:
        """Beside products, only the sums of residuals do."""
        if node.op == Elementwise("add"):
            return all(value.shape == node.output.shape for value in node.inputs)
        return self.takes_rounded(node)
