"""Time models imported from PyTorch beside their ONNX exports, eager PyTorch and `torch.compile`.

    python benchmarks/from_pytorch.py FOLDER

FOLDER is laid out as export.py writes it. All four run in this process, taking turns.
"""

from __future__ import annotations

import copy
import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import ferrule
from accuracy import distance, is_accurate
from engines import median_seconds
from export import MODELS, Exported

THREADS, ROUNDS, SECONDS_PER_TURN, SECONDS_TO_SETTLE = 2, 15, 0.3, 0.1


def contenders(name: str, folder: Path) -> list[Callable[[], object]]:
    """Each way of running a model, on its first case."""
    recipe = MODELS[name]
    assert isinstance(recipe, Exported)
    net, feeds = recipe.load(), next(iter(recipe.cases.values()))
    tensors = {key: torch.from_numpy(array) for key, array in feeds.items()}
    shapes = {key: (*recipe.free, *array.shape[len(recipe.free) :]) for key, array in feeds.items()}
    models = [
        ferrule.compile(net, example=tensors, shapes=shapes, threads=THREADS),
        ferrule.compile(folder / name / "model.onnx", threads=THREADS),
        net,
        torch.compile(net),
    ]
    runs: list[Callable[[], object]] = [functools.partial(model, **tensors) for model in models]
    wide = {key: x.double() if x.is_floating_point() else x for key, x in tensors.items()}
    exact = copy.deepcopy(net).double()(**wide)
    errors = [distance([np.asarray(run())], [exact]) for run in runs]
    if not is_accurate(max(errors[:2]), errors[2:]):
        sys.exit(f"Ferrule is much further from float64 than PyTorch on {name}: {errors}.")
    return runs


def main() -> None:
    """Print a Markdown table."""
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    print("| Model | From PyTorch, ms | From ONNX, ms | Ratio | Eager, ms | `torch.compile`, ms |")
    print("|---" * 6 + "|")
    for name in ("resnet50", "bert_base"):
        runs = contenders(name, Path(sys.argv[1]))
        samples: list[list[float]] = [[] for _ in runs]
        for _ in range(ROUNDS):
            for run, times in zip(runs, samples, strict=True):
                time.sleep(SECONDS_TO_SETTLE)
                times.append(1000 * median_seconds(run, SECONDS_PER_TURN))
        ratio = statistics.median(a / b for a, b in zip(samples[0], samples[1], strict=True))
        ours, onnx, eager, compiled = map(statistics.median, samples)
        print(f"| {name} | {ours:.1f} | {onnx:.1f} | {ratio:.2f} | {eager:.1f} | {compiled:.1f} |")


if __name__ == "__main__":
    main()
