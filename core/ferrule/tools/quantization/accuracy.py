"""What quantising costs: the error of each output, and each layer's part in it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import printable
from ferrule.ir import Builder, Graph, Kind, as_dtype, kind
from ferrule.ops.tensor.creation import Random
from ferrule.passes.dead_code import replace
from ferrule.runtime.model import Model
from ferrule.runtime.options import Options
from ferrule.tools.difference import element_errors
from ferrule.tools.quantization.encoding import CHOICE
from ferrule.tools.series import Series, outputs_of
from ferrule.tools.subject import Progress

_Arrays = Mapping[str, Any]
_LAYERS_SHOWN = 10
_DRAWS = 65521
"""A prime, so that no two rows of a tensor start at the same one."""


@dataclass(frozen=True)
class Accuracy:
    """How far a quantised model is from its float32 original. `print` shows it.

    An error is the norm of the difference over that of the original. For an output that does not
    hold floats, it is the share of elements that differ. It is infinite if a shape differs, or a
    NaN or an infinity stands on one side alone.

    Attributes:
        outputs: Each output's error over all the samples.
        layers: For each quantised layer, the greatest error of an output on the first sample when
            that layer alone is quantised. With state, it is on the first few. In the mode
            "weights" it is the error of the layer's weights. The costliest comes first.
    """

    outputs: dict[str, float]
    layers: dict[str, float]

    def __str__(self) -> str:
        def lines(errors: Iterable[tuple[str, float]]) -> list[str]:
            return [f"{error_text(error):>9}  {printable(name)}" for name, error in errors]

        costliest = list(self.layers.items())[:_LAYERS_SHOWN]
        return "\n".join(
            [
                "Each output's error against float32:",
                *lines(self.outputs.items()),
                f"Each layer's own error, for {len(costliest)} of {len(self.layers)}:",
                *lines(costliest),
            ]
        )


def error_text(error: float) -> str:
    """Such as 1.25%."""
    return f"{error:.2%}" if math.isfinite(error) else "infinite"


class _Tally:
    """One output's error, over any number of results."""

    def __init__(self) -> None:
        self._missed = self._whole = 0.0
        self._power = 1.0

    def add(self, actual: Any, expected: Any) -> None:
        if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
            for pair in zip(actual, expected, strict=True):
                self.add(*pair)
        elif isinstance(actual, np.ndarray) and actual.shape == getattr(expected, "shape", None):
            family = kind(as_dtype(actual.dtype))
            with np.errstate(all="ignore"):
                errors, sizes = element_errors(actual.ravel(), expected.ravel(), family)
                if family in Kind.FLOAT | Kind.COMPLEX:
                    self._power = 0.5
                else:
                    errors, sizes = np.sign(errors), np.ones_like(sizes)
                self._missed += float(errors @ errors)
                self._whole += float(sizes @ sizes)
        elif actual is not None or expected is not None:
            self._missed = math.inf

    @property
    def error(self) -> float:
        if not self._whole:
            return math.inf if self._missed else 0.0
        return math.pow(self._missed / self._whole, self._power)


def _errors(pairs: Iterable[tuple[_Arrays, _Arrays]]) -> dict[str, float]:
    tallies: dict[str, _Tally] = {}
    for actual, expected in pairs:
        for name, result in expected.items():
            tallies.setdefault(name, _Tally()).add(actual[name], result)
    return {name: tally.error for name, tally in tallies.items()}


def _repeatable(graph: Graph, options: Options) -> Callable[[Series], Iterable[_Arrays]]:
    """A way to run a graph in which any random numbers are the same each time.

    They are read from tables, but for those in control flow: a loop may draw until it likes what it
    gets. Such a graph is lowered anew for each session, which starts the seed's series again.
    """
    for seed, node in enumerate(list(graph.body)):
        if isinstance(op := node.op, Random):
            table = dataclasses.replace(op, shape=(_DRAWS,), seed=seed).reference()
            with Builder(graph, before=node):
                drawn = ops.gather(ops.constant(table), ops.iota(node.output.size) % _DRAWS)
                replace(node, (ops.reshape(drawn, op.shape),))
    if any(isinstance(node.op, Random) for node in graph.body.walk()):
        return lambda series: outputs_of(Model(graph, options), series)
    return functools.partial(outputs_of, Model(graph, options))


def output_errors(
    graph: Graph, original: Graph, samples: Sequence[_Arrays], options: Options
) -> dict[str, float]:
    """`Accuracy.outputs`."""
    actual, expected = (outputs_of(Model(one, options), samples) for one in (graph, original))
    return _errors(zip(actual, expected, strict=True))


def layer_errors(
    graph: Graph, names: Sequence[str], samples: Series, options: Options, progress: Progress
) -> dict[str, float]:
    """`Accuracy.layers`, from a graph that `with_choice` made, which is used up."""
    run = _repeatable(graph, options)

    def choosing(number: int) -> Iterable[_Arrays]:
        return run([{**sample, CHOICE: number} for sample in samples])

    expected, costs = list(choosing(-1)), {}
    for number, name in enumerate(names):
        progress(f"Trying layer {number + 1} of {len(names)}")
        errors = _errors(zip(choosing(number), expected, strict=True))
        costs[name] = max(errors.values(), default=0.0)
    return dict(sorted(costs.items(), key=lambda item: -item[1]))
