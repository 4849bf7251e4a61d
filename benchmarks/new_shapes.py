"""What it costs when every call has a sequence length that the model has no plan for.

    python benchmarks/new_shapes.py FOLDER/minilm

Each length is run once after all the others, which have pushed its plan out of the cache, and then
at once again. The ratio of the two totals is the cost of planning. Every kernel of an encoder
depends on the length, so this is the worst case. In a decoding step only a few do, and the last
line gives the cost of planning one whose cache has grown by a token.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, UNKNOWN, Builder, TensorType, Value

SWEEPS = 7
LAYERS, WIDTH = 30, 64


def decoder() -> ferrule.Model:
    """One step of a transformer that is as deep as a real one, but so thin that planning shows."""
    random = np.random.default_rng(0)

    def project(x: Value) -> Value:
        return ops.matmul(x, ops.constant(random.normal(0, 0.1, (WIDTH, WIDTH)).astype("float32")))

    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (1, 1, 1, WIDTH)))
        past = builder.input("past", TensorType(FLOAT32, (1, 1, UNKNOWN, WIDTH)))
        for _ in range(LAYERS):
            h = ops.layer_norm(x, epsilon=1e-5)
            keys, values = (ops.concat([past, project(h)], 2) for _ in range(2))
            x = x + project(ops.attention(project(h), keys, values, scale=0.1))
            h = ops.layer_norm(x, epsilon=1e-5)
            x = x + project(ops.gelu(project(h)) * project(h))
        builder.output("y", x)
    return ferrule.compile(builder.graph)


def new_and_repeated(model: ferrule.Model, calls: list[dict[str, Any]]) -> tuple[float, float]:
    """The mean milliseconds of a call when it is new, and when it is repeated."""
    seconds = np.empty((SWEEPS, len(calls), 2))
    for sweep in range(SWEEPS):
        for index, feeds in enumerate(calls):
            for repeat in range(2):
                start = time.perf_counter()
                model.run(feeds)
                seconds[sweep, index, repeat] = time.perf_counter() - start
    new, repeated = 1000 * np.median(seconds, axis=0).mean(axis=0)
    return new, repeated


def main() -> None:
    """Print the ratio for short and for longer sentences, and the cost for a growing cache."""
    model = ferrule.compile(Path(sys.argv[1], "model.onnx"))
    for lengths in (np.arange(1, 33), np.arange(33, 129)):
        order = np.random.default_rng(0).permutation(lengths)
        calls = [{port.name: np.ones((1, n), np.int64) for port in model.inputs} for n in order]
        new, repeated = new_and_repeated(model, calls)
        print(
            f"Lengths {lengths[0]} to {lengths[-1]}: {new:.2f} ms when new, "
            f"{repeated:.2f} ms when repeated, ratio {new / repeated:.3f}"
        )
    token = np.ones((1, 1, 1, WIDTH), np.float32)
    steps = [{"x": token, "past": token.repeat(length, 2)} for length in range(1, 101)]
    new, repeated = new_and_repeated(decoder(), steps)
    print(f"A decoding step of {LAYERS} layers: {1000 * (new - repeated):.0f} us to plan")


if __name__ == "__main__":
    main()
