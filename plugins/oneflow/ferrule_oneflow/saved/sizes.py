"""Running a saved graph at sizes other than those it was saved with.

Tracing turns every size that the model's Python reads into a plain number, and a folder cannot be
traced again. So other sizes are allowed only where no operator holds a number that may be one.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ferrule import ModelError
from ferrule.frontend import SizeGuards, SourceNode
from ferrule_oneflow.jobs import Job

_GUARDS = SizeGuards(
    "Compile the live module, which can be traced again, or save the graph at the sizes you need"
)
_SETTINGS = frozenset(
    (
        *("axis", "dim", "dims", "perm", "keepdim", "keepdims", "unbiased", "max_dim_size"),
        *("dtype", "pin_memory", "direction", "padding_idx", "scale_grad_by_freq"),
        *("transpose_a", "transpose_b", "alpha", "beta", "lambd", "min_val", "max_val"),
        *("threshold", "threshold_val", "value", "epsilon", "momentum", "training", "rate"),
    )
)
"""Attributes that name an axis, a type or a layer's setting."""


def resizable(job: Job) -> Job:
    """The job, made to refuse at import wherever a changed size may hide in an attribute."""
    rules, nodes = _Rules(job), []
    for node in job.nodes:
        try:
            nodes += rules.apply(dataclasses.replace(node, result_types=()))
        except (LookupError, TypeError):  # no converter has looked at the node yet
            raise ModelError(f"{node.origin}: its attributes do not fit its operands") from None
    return dataclasses.replace(job, nodes=nodes)


class _Rules:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._readers: dict[str | None, list[SourceNode]] = defaultdict(list)
        for node in job.nodes:
            for name in node.reads():
                self._readers[name].append(node)

    def apply(self, node: SourceNode) -> list[SourceNode]:
        """The node, with a check of the sizes that it needs unchanged."""
        op_type = node.op_type
        attributes: Mapping[str, Any] = node.attributes
        shape = self._job.operand_shape(node)
        image = range(2, len(shape))
        if op_type == "reshape":
            return self._reshape(node)
        if op_type == "reduce_mean":
            return self._needing(
                node, attributes["axis"], "its divisor may or may not be the count"
            )
        if op_type == "reduce_sum":
            single = [axis for axis in attributes["axis"] if shape[axis] == 1]
            return self._needing(node, single, "a sum of one element may have been a mean")
        if op_type == "squeeze":
            return self._needing(node, range(len(shape)), "it may be meant for any axis of size 1")
        if op_type.startswith("adaptive_"):
            is_global = attributes.get("output_size") == (1,) * len(image)
            is_pinned = is_global or self._is_flattened_for_weights(node)
            return self._needing(node, () if is_pinned else image, "its output size is a number")
        if "_pool_" in op_type:
            window = attributes["kernel_size"]
            whole = [
                axis for axis, width in zip(image, window, strict=False) if width == shape[axis]
            ]
            return self._needing(node, whole, "its window may be meant to span the image")
        if op_type.startswith("upsample_"):
            axes = image if attributes.get("output_size") else ()
            return self._needing(node, axes, "its output size is a number")
        if op_type == "pad" or "_pad" in op_type:
            return self._needing(node, range(1, len(shape)), "its widths may follow from a size")
        if "conv" in op_type or attributes.keys() <= _SETTINGS:
            return [node]
        return _GUARDS.refusing(node, "a number among its attributes may have been a size")

    def _reshape(self, node: SourceNode) -> list[SourceNode]:
        """Its first size may follow its operand's if the others are known to be fixed."""
        before, after = self._job.operand_shape(node), self._job.shapes[str(node.outputs[0])]
        keeps_first = len(after) == 2 and before[:1] == after[:1]
        is_result = before[:2] == after and not self._readers[node.outputs[0]]
        is_free = keeps_first and (is_result or self._meets_weights(node))
        if is_free:
            node = dataclasses.replace(node, attributes={"shape": (-1, after[1])})
        return self._needing(node, range(is_free, len(before)), "it holds its sizes as numbers")

    def _meets_weights(self, node: SourceNode) -> bool:
        """Whether its rows are multiplied by a variable, which fixes their length."""
        return any(
            reader.op_type == "matmul"
            and not reader.attributes.get("transpose_a")
            and reader.inputs[0] == node.outputs[0]
            and reader.inputs[-1] in self._job.variables
            for reader in self._readers[node.outputs[0]]
        )

    def _is_flattened_for_weights(self, node: SourceNode) -> bool:
        return any(
            reader.op_type == "reshape" and self._meets_weights(reader)
            for reader in self._readers[node.outputs[0]]
        )

    def _needing(self, node: SourceNode, axes: Iterable[int], reason: str) -> list[SourceNode]:
        shape = self._job.operand_shape(node)
        return _GUARDS.keeping(node, {axis: shape[axis] for axis in axes}, reason)
