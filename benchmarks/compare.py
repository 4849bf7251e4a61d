"""Time Ferrule beside ONNX Runtime and OpenVINO, and print a Markdown table.

    python benchmarks/compare.py FOLDER [MODEL ...] [--threads N] [--against PEER] [--chart SVG]
                                 [--precision bfloat16]

FOLDER is laid out as export.py writes it. The engines take turns, so that a machine whose speed
drifts slows all alike; only the ratios within one run mean anything. Keep the machine idle.
Each engine's error is its distance from the model's result in float64; see accuracy.py.
With --precision, OpenVINO runs at its default, and ONNX Runtime stays in float32.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accuracy import MAX_PEER_ERROR, distance, in_float64, is_accurate, warn_if_peers_disagree
from engines import LOADERS, Engine, Feeds
from peak import peak_gflops

ROUNDS, SECONDS_PER_TURN, SECONDS_TO_SETTLE = 9, 0.3, 0.15
MAX_INT8_PEER_ERROR = 0.15  # a value that rounds the other way spreads
OURS, *PEERS = LOADERS
REQUIRED = OURS, "ONNX Runtime"


def operations(model: Path, feeds: Feeds) -> int:
    """Twice the multiply-adds of a model's products and convolutions, where sizes are known."""
    import ferrule  # noqa: PLC0415 (the engines' processes import this module too)
    from ferrule.ir import Builder  # noqa: PLC0415

    graph = ferrule.import_model(model, shapes={name: array.shape for name, array in feeds.items()})
    with Builder():
        costs = [node.op.cost(*(value.type for value in node.inputs)) for node in graph.body]
    return 2 * sum(cost for cost in costs if isinstance(cost, int))


def exact_outputs(model: Path, feeds: Feeds) -> list[NDArray[Any]]:
    """A model's outputs in float64."""
    import ferrule  # noqa: PLC0415

    return in_float64(ferrule.import_model(model), feeds)


def is_int8(case: Path) -> bool:
    """Whether it is one of the quantised models, whose rate is no share of the float32 peak."""
    return "int8" in case.parent.name


def start_engines(
    model: Path, feeds: Feeds, threads: int, precision: str | None
) -> dict[str, Engine]:
    """The engines that can run this model, among which Ferrule and ONNX Runtime must be."""
    engines = {}
    for name in LOADERS:
        try:
            engines[name] = Engine(name, model, feeds, threads, precision)
        except RuntimeError as error:
            if name in REQUIRED:
                raise
            print(f"{name} cannot run {model}: {error}", file=sys.stderr)
    return engines


def triple(figures: dict[str, str]) -> str:
    """A cell with each engine's figure."""
    return " / ".join(figures.get(name, "fails") for name in LOADERS)


def measure(
    case: Path, threads: int, peak: float, peers: list[str], precision: str | None
) -> tuple[list[str], float, bool]:
    """The cells of a case's row, Ferrule's speed-up, and whether its result is accurate."""
    model, feeds = case.with_name("model.onnx"), dict(np.load(case))
    exact = exact_outputs(model, feeds)
    engines = start_engines(model, feeds, threads, precision)
    samples: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, engine in engines.items():
            time.sleep(SECONDS_TO_SETTLE)  # until the last engine's threads stop spinning
            samples[name].append(engine.latency(SECONDS_PER_TURN))
    latencies = {name: statistics.median(times) for name, times in samples.items()}
    ours = latencies[OURS]
    speed_up = min((latencies[peer] for peer in peers if peer in engines), default=math.nan) / ours
    errors = {name: distance(engine.outputs, exact) for name, engine in engines.items()}
    cells = [
        f"{case.parent.name} {case.stem}",
        triple({name: f"{1000 * seconds:.1f}" for name, seconds in latencies.items()}),
        f"{speed_up:.2f}",
        "" if is_int8(case) else f"{operations(model, feeds) / ours / peak / 1e9:.0%}",
        triple({name: f"{engine.first_seconds:.1f}" for name, engine in engines.items()}),
        triple({name: f"{engine.close():.0f}" for name, engine in engines.items()}),
        triple({name: f"{error:.0e}" for name, error in errors.items()}),
    ]
    others = [errors[peer] for peer in PEERS if peer in engines]
    warn_if_peers_disagree(
        cells[0], others, MAX_INT8_PEER_ERROR if is_int8(case) else MAX_PEER_ERROR
    )
    if precision:
        return cells, speed_up, is_accurate(errors[OURS], [max(others)], MAX_PEER_ERROR)
    return cells, speed_up, is_accurate(errors[OURS], others)


def draw(speed_ups: dict[str, float], path: Path) -> None:
    """A bar for each case, from parity with the faster peer."""
    from matplotlib import figure, rc_context  # noqa: PLC0415

    names, values = zip(*sorted(speed_ups.items(), key=lambda item: item[1]), strict=True)
    chart = figure.Figure((7, 0.8 + 0.24 * len(names)), layout="constrained")
    axes = chart.subplots()
    colours = ["#2a6fb0" if value >= 1 else "#c0472f" for value in values]
    bars = axes.barh(names, [value - 1 for value in values], left=1, color=colours)
    axes.bar_label(bars, [f"{value:.2f}" for value in values], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(0.1, 0.01)
    axes.set_xlabel("Speed-up over the faster of ONNX Runtime and OpenVINO")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ferrule"}):
        chart.savefig(path, metadata={"Date": None})


def main() -> None:
    """Print the table. The exit status is 1 if a result is wrong."""
    parser = argparse.ArgumentParser(description="Time Ferrule beside its peers.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--against", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--precision", choices=["bfloat16"])
    arguments = parser.parse_args()
    cases = [
        case
        for model in arguments.models or ["*"]
        for case in sorted(arguments.folder.glob(f"{model}/*.npz"))
    ]
    if not cases:
        parser.error(f"there are no such models in {arguments.folder}")

    print(f"Triples are {' / '.join(LOADERS)}.\n")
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
    wrong, speed_ups, in_floats, peaks = [], {}, [], []
    for case in cases:
        peaks.append(peak := peak_gflops(arguments.threads))  # anew, as a shared machine drifts
        cells, speed_up, accurate = measure(
            case, arguments.threads, peak, arguments.against, arguments.precision
        )
        speed_ups[cells[0]] = speed_up
        if not is_int8(case):
            in_floats.append(speed_up)
        if not accurate:
            wrong.append(cells[0])
        print("|", " | ".join(cells), "|", flush=True)
    print(f"\nThe FMA peak lay between {min(peaks):.0f} and {max(peaks):.0f} GFLOP/s.")
    if in_floats:
        mean = statistics.geometric_mean(in_floats)
        print(f"The geometric mean in {arguments.precision or 'float32'} is {mean:.2f}.")
    if arguments.chart:
        draw(speed_ups, arguments.chart)
    if wrong:
        sys.exit(f"Ferrule is much further from float64 than its peers on: {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
