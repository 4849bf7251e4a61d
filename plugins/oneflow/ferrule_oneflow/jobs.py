"""A OneFlow job, in the one form that both live graphs and saved folders are brought to."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ferrule import ModelError
from ferrule.frontend import SourceGraph, SourceInput, SourceNode, quoted
from ferrule.ir import Array, TensorType

Sizes = tuple[int, ...]


def tensor_name(op_name: str, index: int = 0) -> str:
    """What an op's result is called."""
    return f"{op_name}/{index}"


@dataclass(frozen=True)
class Job:
    """Operators over tensors whose sizes are all fixed.

    Attributes:
        inputs: The type of each input tensor, in the order of the arguments.
        nodes: The operators, producers first. Operands stand in the order of OneFlow's definition.
        outputs: The tensors that are returned, in the order of the results.
        variables: The values of the tensors that nothing computes.
        shapes: The shape of every tensor, as OneFlow gives it.
    """

    inputs: Mapping[str, TensorType]
    nodes: Sequence[SourceNode]
    outputs: Sequence[str]
    variables: Mapping[str, Array]
    shapes: Mapping[str, Sizes]

    def graph(self, names: Sequence[str]) -> tuple[SourceGraph, dict[str, SourceInput]]:
        """The job for the import driver, with its inputs under these names."""
        for name in names:
            if name in self.shapes and name not in self.inputs:
                raise ModelError(f"the input {quoted(name)} has the name of another tensor")
        renamed = dict(zip(self.inputs, names, strict=True))
        read = {name for node in self.nodes for name in node.reads()}.union(self.outputs)
        nodes = [
            dataclasses.replace(
                node,
                inputs=[renamed.get(x, x) if isinstance(x, str) else x for x in node.inputs],
                # Later results are mostly kept for training, and need not be computed.
                outputs=[*node.outputs[:1], *(x if x in read else None for x in node.outputs[1:])],
            )
            for node in self.nodes
        ]
        outputs = [renamed.get(name, name) for name in self.outputs]
        inputs = {renamed[name]: SourceInput(type_) for name, type_ in self.inputs.items()}
        return SourceGraph(names, nodes, outputs, self.variables), inputs

    def operand_shape(self, node: SourceNode) -> Sizes:
        """The shape of a node's first operand; that of a scalar if it has none."""
        return self.shapes[node.reads()[0]] if node.reads() else ()


def with_means(job: Job) -> Job:
    """OneFlow writes a mean as a sum times the reciprocal of its count. This undoes that.

    The count then no longer hides in a number, and the passes can recognise a layer norm.
    """
    sums = {node.outputs[0]: node for node in job.nodes if node.op_type == "reduce_sum"}

    def restated(node: SourceNode) -> SourceNode:
        total = sums.get(node.reads()[0]) if node.op_type == "scalar_mul" and node.reads() else None
        if total is None or not node.attributes.get("has_float_operand"):
            return node
        kept = math.prod(job.operand_shape(node))
        count = math.prod(job.operand_shape(total)) // max(kept, 1)
        if not count or node.attributes.get("float_operand") != 1 / count:
            return node
        return dataclasses.replace(
            node, op_type="reduce_mean", inputs=total.inputs, attributes=total.attributes
        )

    return dataclasses.replace(job, nodes=list(map(restated, job.nodes)))
