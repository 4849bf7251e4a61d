"""Finding the fake quantisations whose results are multiplied as integer codes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ferrule.frontend import SourceNode
from ferrule_tensorflow.dilation import DILATED_CONVOLUTION

_QUANTIZERS = ("FakeQuantWithMinMax", "QuantizeAndDequantize")
_PRODUCTS = frozenset(
    """
    BatchMatMul BatchMatMulV2 BatchMatMulV3 Conv Conv2D Conv3D DepthwiseConv2dNative Einsum MatMul
    """.split()  # noqa: SIM905
) | {DILATED_CONVOLUTION}
_KEEP_CODES = frozenset(
    """
    ConcatV2 EnsureShape ExpandDims GatherV2 MaxPool MaxPool3D Pad Reshape Slice Snapshot Split
    SplitV Squeeze StopGradient StridedSlice Transpose Unpack
    """.split()  # noqa: SIM905
)


def mark_factors(nodes: Sequence[SourceNode]) -> list[SourceNode]:
    """`nodes`, with `is_factor` set on the quantisers of each product of two quantised tensors."""
    sources: dict[str | None, set[SourceNode]] = {}
    factors: set[SourceNode] = set()
    for node in nodes:
        found = [sources[name] for name in node.reads() if name in sources]
        if node.op_type.startswith(_QUANTIZERS) or node.op_type == "Dequantize":
            sources[node.outputs[0]] = {node}
        elif node.op_type in _KEEP_CODES and found:
            sources.update(dict.fromkeys(node.outputs, set().union(*found)))
        elif node.op_type in _PRODUCTS and len(found) == 2:
            factors.update(*found)
    return [
        dataclasses.replace(node, attributes={**node.attributes, "is_factor": True})
        if node in factors and node.op_type.startswith(_QUANTIZERS)
        else node
        for node in nodes
    ]
