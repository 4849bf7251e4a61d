"""What sample inputs make of each layer's input: its range, and the sizes of its channels."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import ml_dtypes
import numpy as np

from ferrule.ir import FLOAT32, FLOAT64, Array, Graph, Value
from ferrule.ir.copying import copy_graph
from ferrule.runtime.model import Model
from ferrule.runtime.options import Options
from ferrule.tools.quantization.layers import find_layers
from ferrule.tools.series import Series, outputs_of
from ferrule.tools.subject import Progress

STEPS = 255
"""From the least 8-bit code to the greatest."""

_BINS = 2**16
_FRACTIONS = np.geomspace(1, 1 / 16, 64)
"""What is tried of each end of a tensor's whole range."""


class Range(NamedTuple):
    """What a tensor's codes span. It includes 0."""

    low: float
    high: float


class Histogram:
    """Counts of finite float32 numbers by their upper 16 bits.

    Such bins are under 1% wide at every magnitude, so no range has to be known beforehand.
    """

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, array: Array) -> None:
        """Count a tensor's elements, each as the bfloat16 that is nearest."""
        with np.errstate(all="ignore"):
            bins = array.astype(ml_dtypes.bfloat16).view(np.uint16)
        self._counts += np.bincount(bins.ravel("K"), minlength=_BINS)

    def best_range(self) -> Range | None:
        """The range with the least squared error, from rounding within it and clipping outside.

        It is `None` if nothing but 0 has been seen.
        """
        (bins,) = self._counts.nonzero()
        numbers = (bins.astype(np.uint32) << 16).view(FLOAT32)
        rounded = np.isfinite(numbers) & (numbers != 0)  # 0 has a code of its own
        if not rounded.any():
            return None
        counts, numbers = self._counts[bins[rounded]], numbers[rounded].astype(FLOAT64)

        def ends(side: Array) -> tuple[Array, Array]:
            candidates = side.max(initial=0) * _FRACTIONS
            return candidates, np.maximum(side - candidates[:, None], 0) ** 2 @ counts

        (depths, below), (heights, above) = ends(-numbers), ends(numbers)
        steps = np.add.outer(depths, heights) / STEPS
        errors = np.add.outer(below, above) + counts.sum() * steps**2 / 12
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return Range(-float(depths[row]), float(heights[column]))


def calibrate(
    graph: Graph,
    names: Sequence[str],
    samples: Series,
    options: Options,
    progress: Progress,
) -> dict[int, Range]:
    """The range of the input of each named layer, by its place in `find_layers`.

    One that is inside control flow, or that the samples leave at 0, gets none. The samples are
    steps of one session.
    """
    histograms = _observed(graph, names, samples, options, progress, Histogram)
    ranges = {place: histogram.best_range() for place, histogram in histograms.items()}
    return {place: found for place, found in ranges.items() if found}


def importance(
    graph: Graph, names: Sequence[str], samples: Series, options: Options, progress: Progress
) -> dict[int, Array]:
    """Likewise, how large each channel of a layer's input is beside the others."""
    found = _observed(graph, names, samples, options, progress, _Squares)
    return {place: squares.total for place, squares in found.items() if squares.total.any()}


class _Squares:
    """Each channel's share of its row's sum of squares, added up. No row outweighs the rest."""

    def __init__(self) -> None:
        self.total: Array = np.zeros(())

    def add(self, array: Array) -> None:
        with np.errstate(all="ignore"):
            squares = np.square(array.astype(FLOAT64))
            shares = np.nan_to_num(squares / squares.sum(-1, keepdims=True))
        self.total = self.total + shares.sum(tuple(range(array.ndim - 1)))


_Observer = TypeVar("_Observer", Histogram, _Squares)


def _observed(
    graph: Graph,
    names: Sequence[str],
    samples: Series,
    options: Options,
    progress: Progress,
    observer: type[_Observer],
) -> dict[int, _Observer]:
    probe: Graph = copy_graph(graph)
    watched = {
        place: layer
        for place, layer in enumerate(find_layers(probe))
        if layer.name in names and layer.input_axes and layer.node.block is probe.body
    }
    observers: dict[Value, _Observer] = {layer.input: observer() for layer in watched.values()}
    probe.body.results = [*observers, *(probe.outputs[item.output] for item in probe.state)]
    probe.output_names, probe.signature = list(map(str, range(len(probe.body.results)))), None
    fed_back = zip(probe.state, probe.output_names[len(observers) :], strict=True)
    probe.state = [dataclasses.replace(item, output=name) for item, name in fed_back]
    for number, tensors in enumerate(outputs_of(Model(probe, options), samples), 1):
        progress(f"Calibrating on sample {number} of {len(samples)}")
        for one, array in zip(observers.values(), tensors.values(), strict=True):
            one.add(array)
    return {place: observers[layer.input] for place, layer in watched.items()}
