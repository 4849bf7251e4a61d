"""Time models on a GPU beside PyTorch, eager and compiled with CUDA graphs.

    python benchmarks/on_gpu.py [MODEL ...] [--batches 1 32] [--precisions float32 float16 ...]

The weights are random, so it needs no network. Inputs and outputs stay on the device, and each call
is timed until its result is complete. Ferrule compiles once for every size. PyTorch compiles for
the one size, with channels last and cuDNN's autotuner on, and for a 16-bit precision its whole
module is converted. Errors are distances from the module in float64, at that size and another.

Each case has a process of its own. They compile side by side, and are then timed one at a time.
"""

from __future__ import annotations

import argparse
import copy
import functools
import itertools
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
import transformers

import ferrule
from accuracy import NEGLIGIBLE_ERROR, distance, is_accurate
from engines import median_seconds
from untrained import classifier

ROUNDS, SECONDS_PER_TURN = 5, 0.04
TYPES = {
    "float32": torch.float32,
    "tf32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
}

Network = tuple[Any, tuple[int | str, ...], list[torch.Tensor]]
"""A module of one input, that input's shape, and the input to time followed by another."""


def _of_images(name: str, batch: int) -> Network:
    images = [torch.randn(n, 3, 224, 224) for n in (batch, 3)]
    return classifier(name), ("batch", 3, 224, 224), images


def _bert_base(batch: int) -> Network:
    net = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    net.register_forward_hook(lambda _module, _inputs, outputs: outputs[0])
    ids = [torch.randint(30_000, size) for size in [(batch, 128), (3, 45)]]
    return net.eval(), ("batch", "length"), ids


NETWORKS: dict[str, Callable[[int], Network]] = {
    "resnet50": functools.partial(_of_images, "resnet50"),
    "bert_base": _bert_base,
    "mobilenet_v2": functools.partial(_of_images, "mobilenet_v2"),
}


def converted(x: Any, dtype: torch.dtype) -> Any:
    """A copy of a module or a tensor, with its floats in `dtype` and its channels last."""
    if isinstance(x, torch.nn.Module):
        return copy.deepcopy(x).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return x.to(dtype, memory_format=torch.channels_last) if x.is_floating_point() else x


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    name: str
    batch: int
    precision: str
    device: str

    def contenders(self) -> tuple[list[Callable[[], object]], list[float]]:
        """A warm call of Ferrule, eager and compiled PyTorch; and the errors of the first two."""
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        tf32, dtype = self.precision == "tf32", TYPES[self.precision]
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        net, shape, inputs = NETWORKS[self.name](self.batch)
        model = ferrule.compile(
            net,
            example=(inputs[1],),
            shapes={"*": shape},
            target=self.device,
            precision=None if self.precision == "float32" else self.precision,
        )
        net, inputs = net.to(self.device), [x.to(self.device) for x in inputs]
        eager, wide = converted(net, dtype), converted(net, torch.float64)
        exact = [wide(converted(x, torch.float64)).cpu() for x in inputs]
        errors = [
            distance([model(x).cpu() for x in inputs], exact),
            distance([eager(converted(x, dtype)).float().cpu() for x in inputs], exact),
        ]
        compiled, x = torch.compile(eager, mode="reduce-overhead"), converted(inputs[0], dtype)
        calls = [lambda: model(inputs[0]), lambda: eager(x), lambda: compiled(x)]
        for call in calls * 4:
            self._complete(call)
        return calls, errors

    def microseconds(self, calls: list[Callable[[], object]]) -> list[float]:
        """The median time of each, taking turns."""
        whole = [functools.partial(self._complete, call) for call in calls]
        turns = [[median_seconds(call, SECONDS_PER_TURN) for call in whole] for _ in range(ROUNDS)]
        return [1e6 * statistics.median(times) for times in zip(*turns, strict=True)]

    def _complete(self, call: Callable[[], object]) -> None:
        call()
        torch.get_device_module(self.device).synchronize()


def race(case: Case, all_compiled: Any, device_lock: Any) -> tuple[str, bool]:
    """A row, and whether Ferrule's results were right."""
    torch.set_num_threads(1)
    try:
        calls, (ours, eager) = case.contenders()
    finally:
        all_compiled.wait()
    with device_lock:
        times = case.microseconds(calls)
    all_compiled.wait()  # leaving frees memory, which would hold up another's timing
    cells = [case.name, str(case.batch), case.precision, *(f"{time:.0f}" for time in times)]
    cells += [f"{times[2] / times[0]:.2f}", f"{ours:.0e} / {eager:.0e}"]
    return f"| {' | '.join(cells)} |", is_accurate(ours, [eager], NEGLIGIBLE_ERROR)


def main() -> None:
    """Print a Markdown table. The exit status is 1 if a result is wrong."""
    parser = argparse.ArgumentParser(description="Time Ferrule beside PyTorch on a GPU.")
    parser.add_argument("models", nargs="*", default=["resnet50", "bert_base"], metavar="MODEL")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--precisions", nargs="+", choices=TYPES, default=list(TYPES))
    options = parser.parse_args()
    if unknown := set(options.models) - NETWORKS.keys():
        parser.error(f"{min(unknown)!r} is not one of {', '.join(NETWORKS)}")
    combinations = itertools.product(options.models, options.batches, options.precisions)
    cases = [Case(name, batch, how, options.device) for name, batch, how in combinations]
    context = multiprocessing.get_context("fork")  # CUDA has not started, and the imports are slow
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        shared = manager.Barrier(len(cases)), manager.Lock()
        futures = [pool.submit(race, case, *shared) for case in cases]
        rows, verdicts = zip(*(future.result() for future in futures), strict=True)
    print(
        "| Model | Batch | Precision | Ferrule, µs | Eager, µs | `torch.compile`, µs | Speed-up |"
        " Error, Ferrule / eager |"
    )
    print("|---" * 8 + "|", *rows, sep="\n")
    if not all(verdicts):
        sys.exit("Ferrule is much further from float64 than eager PyTorch.")


if __name__ == "__main__":
    main()
