"""Judging results by their distance from one that is computed in float64.

A peer is no oracle: on some models rounding alone takes two right engines far apart.
"""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from engines import Feeds
    from ferrule.ir import Graph

NEGLIGIBLE_ERROR = 1e-4
MAX_ERROR_RATIO = 3
MAX_PEER_ERROR = 1e-2


def in_float64(graph: Graph, feeds: Feeds) -> list[NDArray[Any]]:
    """A graph's outputs, by the ops' NumPy references, with float64 in the place of float32.

    The graph is retyped in place, and is then good for nothing else.
    """
    from ferrule import ir  # noqa: PLC0415 (the peers' processes import this module too)

    for block in graph.body.blocks():
        values = [*block.parameters, *block.results]
        for node in block:
            values += [*node.inputs, *node.outputs]
            if getattr(node.op, "dtype", None) == ir.FLOAT32:
                node.op = dataclasses.replace(node.op, dtype=ir.FLOAT64)
        for value in values:  # a constant is widened as it is read, so weights are not held wide
            if isinstance(value.type, ir.TensorType) and value.dtype == ir.FLOAT32:
                value.type = ir.TensorType(ir.FLOAT64, value.shape)
    wide = {name: feeds[name].astype(value.dtype) for name, value in graph.inputs.items()}
    return list(ir.evaluate(graph, wide).values())


def distance(outputs: Iterable[ArrayLike], exact: Iterable[ArrayLike]) -> float:
    """The greatest relative L2 distance of an output. A NaN or another shape is infinitely far."""
    return max(_relative_l2(a, b) for a, b in zip(outputs, exact, strict=True))


def _relative_l2(output: ArrayLike, exact: ArrayLike) -> float:
    output, exact = np.asarray(output, np.float64), np.asarray(exact, np.float64)
    if output.shape != exact.shape:
        return math.inf
    error = float(np.linalg.norm(output - exact) / (np.linalg.norm(exact) or 1))
    return math.inf if math.isnan(error) else error


def is_accurate(ours: float, peers: Sequence[float], negligible: float = NEGLIGIBLE_ERROR) -> bool:
    """Whether Ferrule's error is negligible, or not much greater than the best of its peers'."""
    return math.isfinite(ours) and ours <= max(negligible, MAX_ERROR_RATIO * min(peers))


def warn_if_peers_disagree(
    name: str, peers: Sequence[float], limit: float = MAX_PEER_ERROR
) -> None:
    """`in_float64` shares Ferrule's converters, so a fault in those shows as the peers' error."""
    if min(peers) > limit:
        print(f"No peer is near {name}'s float64 result: run `ferrule verify`.", file=sys.stderr)
