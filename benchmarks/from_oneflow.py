"""Time ResNet-50 imported from OneFlow beside OneFlow's own `nn.Graph` and its eager mode.

    python benchmarks/from_oneflow.py

It needs OneFlow and flowvision. All three run in this process, taking turns.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import flowvision
import numpy as np
import oneflow as flow

import ferrule
from accuracy import distance, in_float64, is_accurate, warn_if_peers_disagree
from engines import median_seconds

THREADS, ROUNDS, SECONDS_PER_TURN, SECONDS_TO_SETTLE = 2, 15, 0.3, 0.1


class Inference(flow.nn.Graph):  # type: ignore[misc]
    """A module as OneFlow compiles it."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def build(self, x: Any) -> Any:
        return self.net(x)


def contenders() -> list[Callable[[], object]]:
    """Each way of running the model. OneFlow runs in the background, so each asks for an array."""
    flow.manual_seed(0)
    net, images = flowvision.models.resnet50().eval(), flow.randn(1, 3, 224, 224)
    models = [ferrule.compile(net, example=(images,), threads=THREADS), Inference(net), net]

    def runner(model: Any) -> Callable[[], object]:
        return lambda: model(images).numpy()

    runs = list(map(runner, models))
    graph = ferrule.import_model(net, example=(images,))
    exact = in_float64(graph, dict.fromkeys(graph.inputs, images.numpy()))
    ours, *others = errors = [distance([np.array(run())], exact) for run in runs]
    warn_if_peers_disagree("resnet50", others)
    if not is_accurate(ours, others):
        sys.exit(f"Ferrule is much further from float64 than OneFlow: {errors}.")
    return runs


def main() -> None:
    """Print a Markdown table."""
    flow.set_num_threads(THREADS)
    with flow.no_grad():
        runs = contenders()
        samples: list[list[float]] = [[] for _ in runs]
        for _ in range(ROUNDS):
            for run, times in zip(runs, samples, strict=True):
                time.sleep(SECONDS_TO_SETTLE)
                times.append(1000 * median_seconds(run, SECONDS_PER_TURN))
    ratio = statistics.median(b / a for a, b in zip(samples[0], samples[1], strict=True))
    ours, graph, eager = map(statistics.median, samples)
    print("| Model | Ferrule, ms | `nn.Graph`, ms | Speed-up | Eager, ms |")
    print("|---" * 5 + "|")
    print(f"| resnet50 | {ours:.1f} | {graph:.1f} | {ratio:.2f} | {eager:.1f} |")


if __name__ == "__main__":
    main()
