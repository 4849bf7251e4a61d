"""What it costs when every call has a sequence length that the model has no plan for.

    python benchmarks/new_shapes.py FOLDER/minilm

Each length is run once after all the others, which have pushed its plan out of the cache, and then
at once again. The ratio of the two totals is the cost of planning.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

import numpy as np

import ferrule

SWEEPS = 7


def main() -> None:
    """Print the ratio for short and for longer sentences."""
    model = ferrule.compile(Path(sys.argv[1], "model.onnx"))
    for lengths in (np.arange(1, 33), np.arange(33, 129)):
        seconds = np.empty((SWEEPS, len(lengths), 2))
        order = np.random.default_rng(0).permutation(lengths)
        for sweep in range(SWEEPS):
            for index, length in enumerate(order):
                feeds = {port.name: np.ones((1, length), np.int64) for port in model.inputs}
                for repeat in range(2):
                    start = time.perf_counter()
                    model.run(feeds)
                    seconds[sweep, index, repeat] = time.perf_counter() - start
        new, repeated = 1000 * np.median(seconds, axis=0).mean(axis=0)
        print(
            f"Lengths {lengths[0]} to {lengths[-1]}: {new:.2f} ms when new, "
            f"{repeated:.2f} ms when repeated, ratio {new / repeated:.3f}"
        )


if __name__ == "__main__":
    main()
