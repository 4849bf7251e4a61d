"""ONNX Runtime's session options and providers, as options of `ferrule.compile`."""

from __future__ import annotations

import ctypes
import enum
import functools
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ferrule
from ferrule.frontend import quoted
from ferrule.ir import FLOAT32, Builder, TensorType

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

_SWITCHES = {"0": False, "1": True, "false": False, "true": True}

_PROBE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as module; module._try_cuda()"

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    """The first two are `opt_level` 0 and 1, and the rest are 2."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Ferrule runs one kernel at a time under either."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """The first two become `threads` and `opt_level`. The rest cannot change a result: ignored."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0


def compile_options(
    settings: SessionOptions,
    providers: Sequence[Provider] | None,
    provider_options: Sequence[Mapping[str, Any]] | None,
) -> dict[str, Any]:
    """The options of `ferrule.compile`. ONNX Runtime's own `SessionOptions` serve as well."""
    if not hasattr(settings, "graph_optimization_level"):
        raise ferrule.InputError(
            f"`sess_options` must be a SessionOptions, not a {type(settings).__name__}"
        )
    return {
        **_device_options(providers or [CPU], provider_options or [{}]),
        "threads": settings.intra_op_num_threads or None,
        "opt_level": min(int(settings.graph_optimization_level), 2),
    }


def _device_options(
    providers: Sequence[Provider], options: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """The first provider decides: a model never moves to a later one unasked."""
    if isinstance(providers, str):
        raise ferrule.InputError(f"`providers` must be a list, such as [{providers!r}]")
    name, settings = (providers[0], options[0]) if isinstance(providers[0], str) else providers[0]
    if name not in (CPU, CUDA):
        raise ferrule.UnsupportedError(f"Ferrule has {CPU} and {CUDA}, not {quoted(name)}")
    precision = settings.get("precision")  # Ferrule's own option, for either provider
    if name == CPU:
        return {"target": "cpu", "precision": precision}
    # ONNX Runtime rounds to TF32 unless it is told not to, and Ferrule only if it is told to.
    use_tf32 = str(settings.get("use_tf32", 0))
    if use_tf32.lower() not in _SWITCHES:
        raise ferrule.InputError(f"`use_tf32` must be 0 or 1, not {quoted(use_tf32)}")
    return {
        "target": f"cuda:{settings.get('device_id', 0)}",
        "precision": precision or ("tf32" if _SWITCHES[use_tf32.lower()] else None),
    }


def get_available_providers() -> list[str]:
    """The providers that work on this machine, the fastest first."""
    return [CUDA, CPU] if _has_cuda() else [CPU]


@functools.cache
def _has_cuda() -> bool:
    """A child finds out: once CUDA has started in a process, none forked from it can use it."""
    try:
        ctypes.CDLL("libcuda.so.1")  # which starts nothing, and spares most machines the child
        command = [sys.executable, "-c", _PROBE, *map(str, sys.path)]
        child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError:
        return False
    return child.returncode == 0


def _try_cuda() -> None:
    with Builder() as builder:
        builder.output("y", -builder.input("x", TensorType(FLOAT32, ())))
    ferrule.compile(builder.graph, target="cuda")
