"""What this installation and this machine have, and what they lack."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

import numpy as np

from ferrule import _native, ops
from ferrule.errors import FerruleError
from ferrule.frontend import discovery
from ferrule.ir import FLOAT32, Builder, TensorType
from ferrule.runtime.options import Options
from ferrule.targets.cpu import machine
from ferrule.targets.cuda import loader
from ferrule.tools.subject import compiled


@dataclass(frozen=True)
class Item:
    """One fact. What is `missing` is optional; what is `broken` is installed and does not work."""

    area: Literal["ferrule", "cpu", "plugins", "cuda"]
    name: str
    status: Literal["ok", "missing", "broken"]
    detail: str


def examine() -> list[Item]:
    """Look at the packages, the CPU, the plugins and CUDA, and try each target that is there."""
    return [*_packages(), *_cpu(), *_plugins(), *_cuda()]


def _packages() -> Iterator[Item]:
    yield Item("ferrule", "version", "ok", metadata.version("ferrule"))
    system = f"{platform.system()} {platform.machine()}"
    yield Item("ferrule", "Python", "ok", f"{platform.python_version()} on {system}")
    yield Item("ferrule", "NumPy", "ok", np.__version__)


def _cpu() -> Iterator[Item]:
    try:
        loader = machine.loader()
    except FerruleError as error:
        yield Item("cpu", "instruction set", "broken", str(error))
    else:
        cap = ", capped by FERRULE_ISA" if os.environ.get("FERRULE_ISA") else ""
        sets = f"{loader.routines} (of {', '.join(_native.instruction_sets())}{cap})"
        yield Item("cpu", "instruction set", "ok", sets)
        for name, dtype in (("float32", "float32"), ("bfloat16", "bfloat16"), ("8-bit", "uint8")):
            kernel = loader.microkernel(dtype) or "as in float32"
            yield Item("cpu", f"{name} products", "ok", kernel)
    cores = f"{os.cpu_count()} cores, of which affinity allows {_native.schedulable_cores()}"
    threads = _native.default_threads()
    quota = " and the cgroup quota fewer" if threads < _native.schedulable_cores() else ""
    yield Item("cpu", "threads", "ok", f"{threads} ({cores}{quota})")
    yield _trial("cpu")


def _plugins() -> Iterator[Item]:
    plugins = discovery.installed_plugins().all
    if not plugins:
        yield Item("plugins", "frontends", "missing", "none, so only .ferrule files can be run")
    for plugin in plugins:
        names = ", ".join(frontend.name for frontend in plugin.frontends)
        offer = f"frontend {names}" if names else "extends others"
        yield Item(
            "plugins",
            plugin.distribution,
            "broken" if plugin.failure else "ok",
            f"{plugin.version}, {plugin.failure or offer}",
        )


def _cuda() -> Iterator[Item]:
    survey = loader.survey()
    for part in survey:
        yield Item("cuda", part.name, "ok" if part.found else "missing", part.detail)
    if all(part.found for part in survey):
        yield _trial("cuda")


def _trial(target: Literal["cpu", "cuda"]) -> Item:
    """Compile and run a small layer, whose sums are exact in any order."""
    matrix = np.arange(-24, 24, dtype=np.float32).reshape(6, 8)
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (8, 6)))
        builder.output("y", ops.relu(ops.matmul(x, ops.constant(matrix))))
    try:
        result = compiled(builder.graph, Options(target)).run({"x": matrix.T})["y"]
    except FerruleError as error:
        return Item(target, "trial run", "broken", str(error))
    if not np.array_equal(result, np.maximum(matrix.T @ matrix, 0)):
        return Item(target, "trial run", "broken", "a small model gives a wrong result")
    return Item(target, "trial run", "ok", "a small model gives the right result")
