"""Time ResNet-50 and BERT-base at batch 1 beside PyTorch, eager and compiled with CUDA graphs.

    python benchmarks/on_gpu.py [--device cuda] [--precisions float32 tf32 float16]

The weights are random, so it needs no network. Inputs and outputs stay on the device, and each call
is timed until its result is complete. PyTorch's float16 is autocast. Ferrule's sizes are free, and
its error at two of them, beside eager PyTorch's, is the distance from the module in float64.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import functools
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

import ferrule
from accuracy import NEGLIGIBLE_ERROR, distance, is_accurate
from engines import median_seconds
from untrained import classifier

ROUNDS, SECONDS_PER_TURN = 7, 0.1
NEGLIGIBLE = {"float32": NEGLIGIBLE_ERROR, "tf32": 2e-2, "float16": 2e-2}

Case = tuple[Any, tuple[int | str, ...], list[torch.Tensor]]
"""A module of one input, that input's shape, and the input to time followed by another."""


def resnet50() -> Case:
    """It returns the logits."""
    images = [torch.randn(n, 3, 224, 224) for n in (1, 3)]
    return classifier("resnet50"), ("batch", 3, 224, 224), images


def bert_base() -> Case:
    """It returns the last hidden states."""
    net = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    net.register_forward_hook(lambda _module, _inputs, outputs: outputs[0])
    return net, ("batch", "length"), [torch.randint(30_000, size) for size in [(1, 128), (3, 45)]]


@contextlib.contextmanager
def computing_in(precision: str, device: str) -> Iterator[None]:
    """Give PyTorch the same leave to round that Ferrule has."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "float32"
    with torch.autocast(torch.device(device).type, torch.float16, enabled=precision == "float16"):
        yield


def microseconds(calls: list[Callable[[], object]], device: str) -> list[float]:
    """The median time of each, taking turns."""

    def complete(call: Callable[[], object]) -> None:
        call()
        torch.get_device_module(device).synchronize()

    turns = [
        [median_seconds(functools.partial(complete, call), SECONDS_PER_TURN) for call in calls]
        for _ in range(ROUNDS + 1)
    ]
    return [1e6 * statistics.median(times) for times in zip(*turns[1:], strict=True)]


def race(build: Callable[[], Case], device: str, precisions: list[str]) -> bool:
    """Print a row for each precision, and return whether Ferrule's results were right."""
    net, shape, inputs = build()
    graph = ferrule.import_model(net.eval(), example=(inputs[1],), shapes={"*": shape})
    net, inputs, right = net.to(device), [x.to(device) for x in inputs], True
    wide = copy.deepcopy(net).double()
    exact = [wide(x.double() if x.is_floating_point() else x).cpu() for x in inputs]
    for precision in precisions:
        option = None if precision == "float32" else precision
        model = ferrule.compile(graph, target=device, precision=option)
        with computing_in(precision, device):
            ours, eager = (distance([run(x).cpu() for x in inputs], exact) for run in (model, net))
        right &= is_accurate(ours, [eager], NEGLIGIBLE[precision])
        torch.compiler.reset()
        contenders = [model, net, torch.compile(net, mode="reduce-overhead")]
        with computing_in(precision, device):
            times = microseconds([functools.partial(run, inputs[0]) for run in contenders], device)
        cells = [f"{time:.0f}" for time in times] + [f"{times[2] / times[0]:.2f}"]
        cells.append(f"{ours:.0e} / {eager:.0e}")
        print("|", " | ".join([build.__name__, precision, *cells]), "|", flush=True)
    return right


def main() -> None:
    """Print a Markdown table. The exit status is 1 if a result is wrong."""
    parser = argparse.ArgumentParser(description="Time Ferrule beside PyTorch on a GPU.")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precisions", nargs="+", choices=NEGLIGIBLE, default=["float32", "tf32"])
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(
        "| Model | Precision | Ferrule, µs | Eager, µs | `torch.compile`, µs | Speed-up |"
        " Error, Ferrule / eager |"
    )
    print("|---" * 7 + "|")
    verdicts = [
        race(build, arguments.device, arguments.precisions) for build in (resnet50, bert_base)
    ]
    if not all(verdicts):
        sys.exit("Ferrule is much further from float64 than eager PyTorch.")


if __name__ == "__main__":
    main()
