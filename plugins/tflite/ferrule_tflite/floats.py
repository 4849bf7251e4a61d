"""Letting a converter that is written for floats serve quantised tensors and fused activations.

A quantised tensor is held as its codes, as in LiteRT. An operator dequantises its operands and
quantises its results, and Ferrule's rewrites then find the integer products in between.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, Converter, choose
from ferrule.ir import FLOAT32, INT64, Array, Kind, Value, finite_range, kind
from ferrule_tflite.tensors import Coding, Tensor
from ferrule_tflite.translation import Node

Bounds: TypeAlias = tuple[int | None, int | None]

CLAMPS: dict[str, Bounds] = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU_N1_TO_1": (-1, 1),
    "RELU6": (0, 6),
}
"""The activations that an operator may have fused into it."""

_MOVE_CODES = """BROADCAST_TO CONCATENATION DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP
    EXPAND_DIMS GATHER GATHER_ND MATRIX_DIAG MIRROR_PAD PACK RESHAPE RESIZE_NEAREST_NEIGHBOR
    REVERSE_SEQUENCE REVERSE_V2 SCATTER_ND SELECT SELECT_V2 SLICE SPACE_TO_DEPTH SPLIT SPLIT_V
    SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK""".split()  # noqa: SIM905
_HYBRID = ("CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "LSTM", "RNN", "SVDF")
_BIASED = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], (0, 1, 2)),
    "TRANSPOSE_CONV": (2, 1, 3),
}
"""Where each product has its input, its weights and its bias."""


def node_of(context: Context) -> Node:
    """The node that is being converted."""
    assert isinstance(context.node, Node)
    return context.node


def on_floats(converter: Converter) -> Callable[..., Sequence[Value]]:
    """A converter that takes and gives the file's own types, from one that computes on numbers."""

    def convert(
        *inputs: Value | None, context: Context, fused_activation: str = "NONE", **options: Any
    ) -> list[Value]:
        node = node_of(context)
        keeps_codes = fused_activation == "NONE" and _keeps_codes(node)
        numbers = (_as_numbers(*pair, node) for pair in zip(inputs, node.operands, strict=False))
        results = converter(inputs if keeps_codes else list(numbers), options, context)
        values = [results] if isinstance(results, Value) else [x for x in results if x is not None]
        stores = (partial(stored, tensor=x, activation=fused_activation) for x in node.results)
        return values if keeps_codes else list(map(ops.for_each_rank, values, stores))

    return convert


def _keeps_codes(node: Node) -> bool:
    """Whether a node only moves codes. Of such, LiteRT heeds the scales only to concatenate."""
    coded = [x for x in node.operands if x and x.coding]
    dtypes = {x.dtype for x in (*coded, *node.results)}
    if node.op_type not in _MOVE_CODES or not coded or len(dtypes) > 1:
        return False
    return node.op_type != "CONCATENATION" or all(
        x.coding and x.coding.matches(y.coding) for x in coded for y in node.results
    )


def _as_numbers(x: Value | None, tensor: Tensor | None, node: Node) -> Value | None:
    if x is None or tensor is None:
        return x
    if (scale := _scale_as_bias(tensor, node)) is not None:
        return ops.dequantize(x, ops.constant(scale), None, FLOAT32)
    # LiteRT computes on wide integers as they are, whatever scale they carry.
    if tensor.coding is None or (x.dtype.itemsize >= 4 and x.dtype == node.results[0].dtype):
        return x
    is_hybrid = node.op_type.endswith(_HYBRID) and all(y.dtype == FLOAT32 for y in node.results)
    if is_hybrid and x.dtype == np.uint8 and not tensor.coding.zero.any():
        x = ops.bitcast(x, np.int8)  # old converters called their signed weights unsigned
    return dequantized(x, tensor)


def _scale_as_bias(tensor: Tensor, node: Node) -> Array | None:
    """An integer bias is added to the sums of codes, and so has their scale rather than its own."""
    if node.op_type not in _BIASED or kind(tensor.dtype) not in Kind.INTEGER:
        return None
    x, weights, bias = map(dict(enumerate(node.operands)).get, _BIASED[node.op_type])
    if tensor is not bias or not (x and x.coding and weights and weights.coding):
        return None
    return np.asarray(np.squeeze(x.coding.scale * weights.coding.scale))


def dequantized(x: Value, tensor: Tensor) -> Value:
    """The numbers that the contents of a tensor stand for."""
    if (coding := tensor.coding) is None:
        return x
    zero = ops.constant(coding.zero) if coding.zero.any() else None
    return ops.dequantize(x, ops.constant(coding.scale), zero, FLOAT32, block=coding.block)


def stored(x: Value, tensor: Tensor, activation: str = "NONE") -> Value:
    """Numbers as a tensor holds them. Converters give indices and sizes as int64."""
    coding, bounds = tensor.coding, choose("its fused activation", activation, CLAMPS)
    if coding and coding.block == 1 and kind(x.dtype) is Kind.FLOAT:
        scale, zero = ops.constant(coding.scale), ops.constant(coding.zero)
        if coding.scale.size > 1:
            return ops.quantize(ops.clip(x, *bounds), scale, zero, tensor.dtype)
        return ops.quantize(x, scale, zero, tensor.dtype, ends=_ends(coding, bounds))
    if x.dtype != tensor.dtype and (x.dtype != INT64 or kind(tensor.dtype) not in Kind.INTEGER):
        raise UnsupportedError(f"it gives {x.type} where the file has {tensor.dtype}")
    return ops.cast(x if activation == "NONE" else ops.clip(x, *bounds), tensor.dtype)


def _ends(coding: Coding, bounds: Bounds) -> tuple[int, int]:
    """The least and the greatest code of a clamped result. A quantiser clamps anyway."""
    limits = finite_range(coding.zero.dtype)
    low, high = (
        limit if bound is None else round(bound / coding.scale.item()) + coding.zero.item()
        for bound, limit in zip(bounds, limits, strict=True)
    )
    return int(max(low, limits[0])), int(min(high, limits[1]))


def is_dynamic_range(context: Context) -> bool:
    """Whether a product has a float input and quantised weights. LiteRT rounds that input."""
    x, weights = node_of(context).operands[:2]
    return bool(x and weights and x.dtype == FLOAT32 and weights.coding)


def rounded_to_bytes(x: Value, axes: Sequence[int]) -> Value:
    """`x` in 256 steps from its least to its greatest element along `axes`, with 0 on a step."""
    low = ops.minimum(ops.reduce("min", x, axes, keepdims=True), 0)
    high = ops.maximum(ops.reduce("max", x, axes, keepdims=True), 0)
    factor = ops.where(ops.equal(low, high), 1, 255 / (high - low))
    zero = ops.quantize(-low * factor, 1, None, np.uint8)
    return ops.dequantize(ops.quantize(x * factor, 1, zero, np.uint8), 1 / factor, zero, FLOAT32)
