"""Finding the dilated convolutions that TensorFlow spells in three to five nodes.

`tf.nn.convolution` and `tf.nn.atrous_conv2d` deal an image's pixels out over the batch, convolve
the small images and interleave the results. For one axis, the convolution stands between an
`ExpandDims` and a `Squeeze`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from ferrule.frontend import SourceNode

DILATED_CONVOLUTION = "SpaceToBatchND+convolution+BatchToSpaceND"
"""The op of a node that stands for a whole chain."""

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def fold_dilations(nodes: Sequence[SourceNode]) -> list[SourceNode]:
    """`nodes` with the last of each chain replaced. The others stay for any reader they have."""
    producers = {name: node for node in nodes for name in node.outputs if name is not None}
    return [
        _folded(node, producers) if node.op_type == "BatchToSpaceND" else node for node in nodes
    ]


def _folded(last: SourceNode, producers: Mapping[str, SourceNode]) -> SourceNode:
    def before(node: SourceNode | None, *op_types: str) -> SourceNode | None:
        source = node.inputs[0] if node is not None and node.inputs else None
        found = producers.get(source) if isinstance(source, str) else None
        return found if found is not None and found.op_type in op_types else None

    squeeze = before(last, "Squeeze")
    convolution = before(squeeze or last, *_CONVOLUTIONS)
    expand = before(convolution, "ExpandDims")
    first = before(expand or convolution, "SpaceToBatchND")
    if convolution is None or first is None or (squeeze is None) != (expand is None):
        return last
    inputs = [*first.inputs, *convolution.inputs[1:], *last.inputs[1:]]
    attributes = {**convolution.attributes, "depthwise": convolution.op_type.startswith("Depth")}
    if squeeze is not None and expand is not None:
        inputs += expand.inputs[1:]
        attributes.update(squeeze.attributes)
    return dataclasses.replace(
        last, op_type=DILATED_CONVOLUTION, inputs=inputs, attributes=attributes
    )
