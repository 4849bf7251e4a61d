"""Time Ferrule beside ONNX Runtime and OpenVINO, and print a Markdown table.

    python benchmarks/compare.py FOLDER [MODEL ...] [--threads N]

FOLDER is laid out as export.py writes it. The engines take turns, so that a machine whose speed
drifts slows all alike; only the ratios within one run mean anything. Keep the machine idle.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from engines import LOADERS, Engine, Feeds
from peak import peak_gflops

ROUNDS, SECONDS_PER_TURN, SECONDS_TO_SETTLE = 9, 0.3, 0.15
MOST_ERROR = 1e-4


def operations(model: Path, feeds: Feeds) -> int:
    """Twice the multiply-adds of a model's products and convolutions, where sizes are known."""
    import ferrule  # noqa: PLC0415 (the engines' processes import this module too)
    from ferrule.ir import Builder  # noqa: PLC0415

    graph = ferrule.import_model(model, shapes={name: array.shape for name, array in feeds.items()})
    with Builder():
        costs = [node.op.cost(*(value.type for value in node.inputs)) for node in graph.body]
    return 2 * sum(cost for cost in costs if isinstance(cost, int))


def measure(case: Path, threads: int, peak: float) -> tuple[list[str], float]:
    """The cells of a case's row, and Ferrule's relative error against ONNX Runtime."""
    model, feeds = case.with_name("model.onnx"), dict(np.load(case))
    engines = [Engine(name, model, feeds, threads) for name in LOADERS]
    samples: list[list[float]] = [[] for _ in engines]
    for _ in range(ROUNDS):
        for engine, times in zip(engines, samples, strict=True):
            time.sleep(SECONDS_TO_SETTLE)  # until the last engine's threads stop spinning
            times.append(engine.latency(SECONDS_PER_TURN))
    ours, *peers = latencies = list(map(statistics.median, samples))
    megabytes = [engine.close() for engine in engines]
    pairs = zip(engines[0].outputs, engines[1].outputs, strict=True)
    error = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
    cells = [
        f"{case.parent.name} {case.stem}",
        " / ".join(f"{1000 * seconds:.1f}" for seconds in latencies),
        f"{min(peers) / ours:.2f}",
        f"{operations(model, feeds) / ours / peak / 1e9:.0%}",
        " / ".join(f"{engine.first_seconds:.1f}" for engine in engines),
        " / ".join(f"{size:.0f}" for size in megabytes),
        f"{error:.0e}",
    ]
    return cells, error


def main() -> None:
    """Print the table. The exit status is 1 if a result is wrong."""
    parser = argparse.ArgumentParser(description="Time Ferrule beside its peers.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    cases = [
        case
        for model in arguments.models or ["*"]
        for case in sorted(arguments.folder.glob(f"{model}/*.npz"))
    ]
    if not cases:
        parser.error(f"there are no such models in {arguments.folder}")

    peak = peak_gflops(arguments.threads)
    print(
        f"FMA peak on {arguments.threads} threads: {peak:.0f} GFLOP/s.",
        f"Triples are {' / '.join(LOADERS)}.\n",
    )
    headers = [
        "Case",
        "Latency, ms",
        "Speed-up",
        "Of peak",
        "First result, s",
        "Memory, MB",
        "Error",
    ]
    print("|", " | ".join(headers), "|\n" + "|---" * len(headers) + "|")
    errors = []
    for case in cases:
        cells, error = measure(case, arguments.threads, peak)
        errors.append(error)
        print("|", " | ".join(cells), "|", flush=True)
    if not all(error <= MOST_ERROR for error in errors):
        sys.exit(f"A result differs from ONNX Runtime's by more than {MOST_ERROR}.")


if __name__ == "__main__":
    main()
