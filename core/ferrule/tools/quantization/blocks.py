"""Restating layers over weights of a few bits, in blocks that each have a scale.

A block's scale is searched for, so as to give the least error where the layer's inputs are large.
Scales are bfloat16, which has float32's range. Codes are chosen after that rounding, which so costs
nothing.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, Array, Builder, Graph, Value
from ferrule.ir.copying import copy_graph
from ferrule.ops.basic.casting import recast
from ferrule.ops.quantization.packed import pack_codes, unpacked
from ferrule.ops.tensor.indexing import Gather
from ferrule.passes.dead_code import remove_dead_code, replace
from ferrule.passes.rewrites.queries import array_of
from ferrule.tools.quantization.layers import Layer, find_layers
from ferrule.tools.subject import Progress

BLOCK = 32

_STRETCHES = {4: (-0.8, -0.4, 0.0, 0.4, 0.8), 8: (-3.0, -2.0, -1.5, -1.0, -0.5, 0.0)}
"""For each width, how far beyond the lowest code a block's greatest weight is tried."""
_LEAST_IMPORTANCE = 0.02  # of the mean, since other inputs may be large in other channels
_WEIGHTS_AT_ONCE = 2**16  # which stay in the cache
_EXPONENTS = -116, 127  # of blocks whose scales are normal numbers


class Blocks(NamedTuple):
    """Weights as `packed_matmul` takes them, and their relative error."""

    codes: Value
    scales: Value
    error: float


def in_blocks(
    graph: Graph,
    names: Collection[str],
    bits: int,
    importance: Mapping[int, Array],
    progress: Progress,
) -> tuple[Graph, dict[str, float]]:
    """A copy of a graph with the named layers' weights in `bits` bits, and each layer's error.

    `importance` is the mean square of each input channel, by a layer's place in `find_layers`.
    """
    graph, encoded, errors = copy_graph(graph), dict[Value, Blocks](), {}
    layers = {place: layer for place, layer in enumerate(find_layers(graph)) if layer.name in names}
    # A table that is tied to a product is encoded for that.
    ordered = sorted(layers.items(), key=lambda item: isinstance(item[1].node.op, Gather))
    for number, (place, layer) in enumerate(ordered, 1):
        progress(f"Quantising layer {number} of {len(ordered)}")
        if (weights := layer.weights) not in encoded:
            rows = np.moveaxis(array_of(weights), layer.weight_axes[0], -1)
            encoded[weights] = _encode(rows, bits, importance.get(place), weights.name)
        errors[layer.name] = encoded[weights].error
        with Builder(graph, before=layer.node):
            result = _restated(layer, encoded[weights], bits)
            replace(layer.node, (recast(result, layer.node.output.dtype),))
    remove_dead_code(graph)
    return graph, dict(sorted(errors.items(), key=lambda item: -item[1]))


def _restated(layer: Layer, blocks: Blocks, bits: int) -> Value:
    op, operands = layer.node.op, blocks[:2]
    chosen = layer.input if isinstance(op, Gather) else layer.choice
    codes, scales = operands if chosen is None else (ops.gather(x, chosen) for x in operands)
    if not isinstance(op, Gather):
        x = recast(layer.input, FLOAT32)
        return ops.packed_matmul(x, codes, scales, bits=bits, block=BLOCK, rounds=True)
    zero, depth = ops.constant(2 ** (bits - 1), np.uint8), layer.weights.shape[1 - op.axis]
    rows = unpacked(codes, scales, zero, depth, bits=bits, block=BLOCK)
    return ops.move_axis(rows, -1, 0) if op.axis else rows


def _encode(weights: Array, bits: int, importance: Array | None, name: str) -> Blocks:
    """Along the last axis."""
    *outer, depth = weights.shape
    padding, rows = -depth % BLOCK, weights.reshape(-1, depth)
    factors = np.ones(depth) if importance is None else importance / importance.mean()
    factors = np.pad(factors + _LEAST_IMPORTANCE, (0, padding)).astype(FLOAT32).reshape(-1, BLOCK)
    codes, scales, missed, whole = [], [], 0.0, 0.0
    for part in np.array_split(rows, min(-(-rows.size // _WEIGHTS_AT_ONCE), len(rows))):
        padded = np.zeros((len(part), depth + padding), FLOAT32)
        padded[:, :depth] = part
        blocks = padded.reshape(len(part), -1, BLOCK)
        scale = _best_scales(blocks, factors, bits)
        blocks /= scale.astype(FLOAT32)
        steps = _steps(blocks, bits)
        sizes = np.square(scale[..., 0].astype(np.float64))
        missed += np.vdot(sizes, _sums(np.square(blocks - steps), factors))
        whole += np.vdot(sizes, _sums(np.square(blocks), factors))
        unsigned = (steps + 2 ** (bits - 1)).astype(np.uint8).reshape(len(part), -1)
        codes.append(pack_codes(unsigned[:, :depth], bits))
        scales.append(scale)
    return Blocks(
        ops.constant(np.concatenate(codes).reshape(*outer, -1), name=name),
        ops.constant(np.concatenate(scales).reshape(*outer, -1)),
        math.sqrt(missed / whole) if whole else 0.0,
    )


def _best_scales(blocks: Array, factors: Array, bits: int) -> Array:
    """The codes are lopsided, so a scale has the sign that gives the greatest weight most room."""
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)[..., 0]
    units = np.ldexp(FLOAT32.type(1), np.frexp(peaks)[1].clip(*_EXPONENTS))  # lest squares overflow
    blocks, peaks = blocks / units[..., None], peaks / units
    peaks = np.copysign(np.maximum(np.abs(peaks), 0.5), peaks)
    best, most = peaks / -(2 ** (bits - 1)), np.zeros_like(peaks)
    for stretch in _STRETCHES[bits]:
        tried = _rounded(peaks / -(2 ** (bits - 1) + stretch))
        steps = _steps(blocks / tried[..., None], bits)
        overlap, squares = _sums(steps * blocks, factors), _sums(np.square(steps), factors)
        fitted = _rounded(overlap / np.maximum(squares, _LEAST_IMPORTANCE))
        gain = fitted * (2 * overlap - fitted * squares)  # how far the error is below that of zeros
        best, most = np.where(gain > most, fitted, best), np.maximum(gain, most)
    return np.asarray((best * units).astype(ml_dtypes.bfloat16))


def _rounded(scales: Array) -> Array:
    return scales.astype(ml_dtypes.bfloat16).astype(FLOAT32)


def _steps(scaled: Array, bits: int) -> Array:
    return np.asarray(np.rint(scaled).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))


def _sums(blocks: Array, factors: Array) -> Array:
    return np.asarray(np.einsum("rbk,bk->rb", blocks, factors))
