"""Running a graph at sizes other than those it was traced at.

TensorFlow makes a constant of every size that it knows, even for `tf.shape`, and Python computes
others from them. So each constant counts as such a *number*, unless it is a weight or stands where
no size would. An operator that brings a number to the data is refused.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.frontend import (
    ReadOptions,
    SizeGuards,
    SourceGraph,
    SourceModel,
    SourceNode,
    captured_names,
    input_types,
    needed_nodes,
    quoted,
    traced_values,
)
from ferrule.ir import TensorType
from ferrule_tensorflow.dilation import DILATED_CONVOLUTION
from ferrule_tensorflow.gelu import gelu_nodes

KEEP_BATCH = "ferrule::keep_batch"
"""A reshape to the operand's first size, and then to fixed ones."""

GUARDS = SizeGuards(
    "Trace or export the model with None for those sizes, or compile its Keras model or tf.function"
)

_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
_POOLS = ("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", "ExtractImagePatches")
_FIRST_SETTING = {
    op: first
    for first, names in {
        1: """
            All Any ArgMax ArgMin BiasAdd BiasAddV1 Conv Conv2D Conv3D Cumprod Cumsum
            DepthwiseConv2dNative Dequantize EuclideanNorm ExpandDims FakeQuantWithMinMaxVars
            FakeQuantWithMinMaxVarsPerChannel FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 Max
            Mean Min Prod QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4
            ReverseV2 Sum Transpose
        """,
        2: "GatherV2",
    }.items()
    for op in names.split()
}
"""From this operand on, an op takes only axes, ranges and weights, which a size cannot be."""
_GREATEST_EPSILON = 1.1e-3
_PIXEL_RANGES = tuple(map(np.float32, (255, 127.5, 1 / 255, 1 / 127.5)))


def resizable(model: SourceModel, options: ReadOptions, variables: Iterable[str]) -> SourceGraph:
    """The model's graph, with guards if `shapes` changes a size that was fixed in it."""
    graph = model.graph
    needed = {*graph.outputs, *(name for node in needed_nodes(graph) for name in _reads(node))}
    names = [name for name in graph.inputs if name in needed or options.outputs is None]
    traced: dict[str, Any] = {}
    changed: set[tuple[int, int]] = set()
    for name, type_ in input_types(model.inputs, options.shapes, names).items():
        declared = model.inputs[name]
        assert isinstance(type_, TensorType)
        assert isinstance(declared.type, TensorType)
        pairs = zip(declared.type.shape if declared.ranked else (), type_.shape, strict=False)
        own = {i: old for i, (old, new) in enumerate(pairs) if isinstance(old, int) and old != new}
        changed.update(own.items())
        traced[name] = tuple(own.get(axis, size) for axis, size in enumerate(type_.shape))
    if not changed:
        return graph
    model = SourceModel(dataclasses.replace(graph, inputs=names), model.inputs)
    rules = _Rules(model, dataclasses.replace(options, shapes=traced), changed, set(variables))
    nodes = [part for node in rules.nodes for part in rules.apply(node)]
    return dataclasses.replace(graph, nodes=[*nodes, *rules.refuse_constant_outputs()])


def _reads(node: SourceNode) -> list[str]:
    return [*node.reads(), *(name for graph in node.subgraphs() for name in captured_names(graph))]


class _Rules:
    def __init__(
        self,
        model: SourceModel,
        as_traced: ReadOptions,
        changed: set[tuple[int, int]],
        variables: set[str],
    ) -> None:
        graph = self._graph = model.graph
        self.nodes = needed_nodes(graph)
        self._values = traced_values(model, as_traced, "ferrule-tensorflow")
        self._changed, self._variables = changed, variables
        self._data = set(graph.inputs)
        self._numbers: dict[str, str] = {}
        """For each tensor that holds a number and no data, the constant that it comes from."""
        self._producers = {name: node for node in self.nodes for name in node.outputs}
        self._in_gelu = gelu_nodes(self._producers, self._scalar)
        self._readers: dict[str | None, list[SourceNode]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads():
                self._readers[name].append(node)

    def apply(self, node: SourceNode) -> list[SourceNode]:
        """The node with its guards. Producers must come first."""
        reads = _reads(node)
        outputs = list(filter(None, node.outputs))
        is_shape_known = node.op_type == "Reshape" and reads[0] not in self._data
        operands = reads[:1] if is_shape_known else self._operands(node, reads)
        number = next(filter(None, map(self._number_in, operands)), None)
        if not self._data.isdisjoint(reads):
            self._data.update(outputs)
            nodes = self._by_sizes(node)
            if nodes is not None or number is None:
                return nodes or [node]
        elif number is None:
            return [node]
        elif outputs and set(outputs).isdisjoint(self._graph.outputs):
            self._numbers.update(dict.fromkeys(outputs, number))
            return [node]
        return GUARDS.refusing(node, f"the constant {quoted(number)} may have been made from one")

    def refuse_constant_outputs(self) -> Iterator[SourceNode]:
        """Refusals for outputs that are numbers themselves."""
        for name in self._graph.outputs:
            if name in self._graph.constants and self._number_in(name):
                node = SourceNode(name, "Const", [], [])
                yield from GUARDS.refusing(node, "an output may have been made from one")

    def _number_in(self, name: str) -> str | None:
        if name not in self._graph.constants or name in self._variables:
            return self._numbers.get(name)
        array = self._graph.constants[name]
        if array.dtype.kind in "OT":
            return None
        is_weight = (
            (array.dtype.kind not in "biu" or array.itemsize == 1 < array.ndim)
            and array.size > 1
            and (array != array.flat[0]).any()
            and not any(size in array.shape for axis, size in self._changed if axis or size > 1)
        )
        return None if is_weight else name

    def _operands(self, node: SourceNode, reads: Sequence[str]) -> Sequence[str]:
        """Those where a number would matter."""
        op = node.op_type
        if op in _FIRST_SETTING:
            first = _FIRST_SETTING[op]
            return [*reads[:first], *(x for x in reads[first:] if self._is_computed_float(x))]
        if op in _PRODUCTS:
            return [x for x in reads if x not in self._graph.constants]
        if op in ("ConcatV2", "Split"):
            axis = node.inputs[-1 if op == "ConcatV2" else 0]
            return [x for x in reads if x != axis]
        return [x for x in reads if not self._is_part_of_a_layer(node, x)]

    def _is_computed_float(self, name: str) -> bool:
        return name not in self._graph.constants and self._values[name].dtype.kind == "f"

    def _is_part_of_a_layer(self, node: SourceNode, name: str) -> bool:
        """Whether it is a norm's epsilon, of an activation, or of the scaling of pixels."""
        if (number := self._scalar(name)) is None:
            return False
        if node in self._in_gelu:
            return True
        following = {reader.op_type for reader in self._readers[node.outputs[0]]}
        earlier = [self._producers[x] for x in node.reads() if x in self._producers]
        if node.op_type in ("Add", "AddV2"):
            is_epsilon = 0 < number < _GREATEST_EPSILON and following <= {"Rsqrt", "Sqrt"}
            is_offset = number in (0, -1) and any(map(self._scales_pixels, earlier))
            return bool(following) and (
                is_epsilon or is_offset or (number == 3 and following == {"Relu6"})
            )
        if node.op_type == "Maximum":
            return bool(0 < number < _GREATEST_EPSILON) and any(
                x.op_type == "Sqrt" for x in earlier
            )
        if node.op_type in ("Mul", "RealDiv") and number in (6, np.float32(1 / 6)):
            return any(x.op_type == "Relu6" for x in earlier)
        return self._scales_pixels(node)

    def _scales_pixels(self, node: SourceNode) -> bool:
        """Whether an input image is brought to a unit range, with only a batch of 1 changed."""
        if node.op_type not in ("Mul", "RealDiv") or self._changed != {(0, 1)}:
            return False
        image, factor = node.reads()
        while image in self._producers and self._producers[image].op_type == "Cast":
            image = self._producers[image].reads()[0]
        is_image = image in self._graph.inputs and self._values[image].rank == 4
        return is_image and self._scalar(factor) in _PIXEL_RANGES

    def _scalar(self, name: str) -> np.float32 | None:
        array = self._values[name].constant if name in self._values else None
        is_scalar = array is not None and array.size == 1 and array.dtype.kind == "f"
        return np.float32(array.item()) if array is not None and is_scalar else None

    def _by_sizes(self, node: SourceNode) -> list[SourceNode] | None:
        """The guards of an op whose numbers belong to some of its operand's axes, if it is one."""
        op, reads = node.op_type, node.reads()
        if not reads or reads[0] not in self._data or not self._data.isdisjoint(reads[1:]):
            return None
        rank = self._values[reads[0]].rank
        if op == "Reshape":
            return self._reshape(node)
        if op == "StridedSlice":
            return self._slice(node)
        if op in _POOLS:
            window: Any = node.attributes.get("ksize") or node.attributes["ksizes"]
            shape = self._values[reads[0]].shape
            whole = [axis for axis in range(1, rank) if 1 < window[axis] == shape[axis]]
            return self._keeping(node, whole, "its window may be meant to span the image")
        is_image_op = op.startswith("Resize") or op == DILATED_CONVOLUTION
        is_image_op |= op in ("Pad", "PadV2", "MirrorPad") and self._spares_batch(reads[1])
        if is_image_op and rank > 2 and all(axis == 0 for axis, _ in self._changed):
            return self._keeping(node, range(1, rank), "its widths may follow from a size")
        return None

    def _spares_batch(self, paddings: str) -> bool:
        array = self._values[paddings].constant
        return array is not None and not array[0].any()

    def _reshape(self, node: SourceNode) -> list[SourceNode]:
        """Its first size may follow its operand's, if the others are known to be fixed."""
        x, shape = node.reads()
        result, given = self._values.get(str(node.outputs[0])), self._values[shape].constant
        if given is not None and given.tolist() == [-1]:
            return [node]
        before, after = self._values[x].shape, () if result is None else result.shape
        keeps_batch = given is not None and len(after) > 1 and before[:1] == after[:1]
        if keeps_batch:
            assert given is not None
            same = [[size for size in sizes[1:] if size != 1] for sizes in (before, after)]
            is_image = 4 in (len(before), len(after)) and len(before) != len(after)
            only_units = is_image and same[0] == same[1] and -1 not in given[1:]
            keeps_batch = only_units or (len(after) == 2 and self._meets_weights(node))
        reason = "it holds its sizes as numbers"
        if not keeps_batch:
            return GUARDS.refusing(node, reason)
        node = dataclasses.replace(node, op_type=KEEP_BATCH, inputs=[x])
        node = dataclasses.replace(node, attributes={"sizes": after[1:]})
        return self._keeping(node, range(1, len(before)), reason)

    def _meets_weights(self, node: SourceNode) -> bool:
        """Whether its rows are multiplied by a matrix, which fixes their length."""
        return any(
            reader.op_type == "MatMul"
            and not reader.attributes["transpose_a"]
            and reader.reads()[0] == node.outputs[0]
            and reader.reads()[1] not in self._data
            for reader in self._readers[node.outputs[0]]
        )

    def _slice(self, node: SourceNode) -> list[SourceNode] | None:
        """One that takes whole axes, or the first or the last element, holds no size."""
        x, *bounds = node.reads()
        begins, _, steps = (self._values[name].constant for name in bounds)
        masks: Mapping[str, Any] = node.attributes
        if begins is None or steps is None or (abs(steps) != 1).any():
            return None
        free = masks["begin_mask"] & masks["end_mask"] | masks["new_axis_mask"]
        for index, begin in enumerate(begins):
            is_end = masks["shrink_axis_mask"] >> index & 1 and begin in (0, -1)
            if not (is_end or (free | masks["ellipsis_mask"]) >> index & 1):
                return None
        ones = [axis for axis, size in enumerate(self._values[x].shape) if size == 1]
        if not (masks["new_axis_mask"] or masks["ellipsis_mask"]):
            ones = [axis for axis in ones if masks["shrink_axis_mask"] >> axis & 1]
        reason = "the first element of one may be meant as the last"
        return self._keeping(node, ones if masks["shrink_axis_mask"] else (), reason)

    def _keeping(self, node: SourceNode, axes: Iterable[int], reason: str) -> list[SourceNode]:
        shape = self._values[node.reads()[0]].shape
        sizes = {axis: size for axis in axes if isinstance(size := shape[axis], int)}
        return GUARDS.keeping(node, sizes, reason)
