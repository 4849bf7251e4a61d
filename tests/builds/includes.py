"""Checks that the includes in csrc point one way: `python tests/builds/includes.py`.

A file may include its own layer and those beneath it, and no files include each other in a cycle.
The system's headers, the CPU's intrinsics and Python's headers each belong to one layer.
"""

import graphlib
import re
import sys
from pathlib import Path

# Each layer, with those directly beneath it.
LAYERS = {
    "platform": [],
    "scalar": [],
    "runtime": ["platform", "scalar"],
    "cpu/micro": ["platform", "scalar"],
    "cpu/tensor": ["cpu/micro", "runtime"],
    "cpu/fusion": ["cpu/tensor"],
    "cpu/gemm": ["cpu/fusion"],
    "cpu/kernels": ["cpu/gemm"],
    "cuda": ["runtime"],
    "bundle": ["cpu/kernels"],
    "c": ["bundle"],
    "python": ["bundle", "cuda"],
}

# The layers that may include a header from outside. The first pattern that matches decides.
OUTSIDE = {
    r"[a-z_]+": list(LAYERS),  # standard C++
    r"std(def|int)\.h": ["c"],  # standard C, for the public header
    r"pybind11/.*|Python\.h": ["python"],
    r"\w*intrin\.h|arm_\w+\.h": ["platform", "cpu/micro"],
    r".*": ["platform"],
}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])(.+?)[>"]', re.MULTILINE)


def layer_of(name):
    return next((layer for layer in LAYERS if name.startswith(f"{layer}/")), None)


def reach(layer):
    return {layer}.union(*map(reach, LAYERS[layer]))


def violations(root):
    """A line for each fault in the sources under `root`."""
    paths = sorted(path for path in root.rglob("*") if path.suffix in (".h", ".cpp"))
    includes = {
        path.relative_to(root).as_posix(): INCLUDE.findall(path.read_text()) for path in paths
    }
    for name, headers in includes.items():
        if (layer := layer_of(name)) is None:
            yield f"{name} is in none of the layers"
            continue
        for bracket, header in headers:
            if header in includes:
                if layer_of(header) not in reach(layer):
                    yield f"{name} includes {header}, which is not beneath {layer}/"
            elif header.startswith("generated/"):
                continue
            elif bracket == '"':
                yield f"{name} includes {header}, which is not a path from {root.name}/"
            elif layer not in (allowed := users_of(header)):
                yield f"{name} includes <{header}>, which is only for {' and '.join(allowed)}"
    graph = {name: [header for _, header in headers] for name, headers in includes.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"these include each other: {' -> '.join(reversed(error.args[1]))}"


def users_of(header):
    return next(layers for pattern, layers in OUTSIDE.items() if re.fullmatch(pattern, header))


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parents[2] / "csrc")) or None)
