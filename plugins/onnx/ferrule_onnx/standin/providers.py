"""ONNX Runtime's execution providers, as Ferrule's targets."""

from __future__ import annotations

import ctypes
import functools
import subprocess
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import ferrule
from ferrule.frontend import quoted
from ferrule.ir import FLOAT32, Builder, TensorType
from ferrule_onnx.standin import errors

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

_SWITCHES = {"0": False, "1": True, "false": False, "true": True}

_PROBE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as module; module._try_cuda()"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None


class Provider(NamedTuple):
    """A provider's name, with the options that it was given."""

    name: str
    settings: Mapping[str, Any]

    def compile_options(self) -> dict[str, Any]:
        """The options of `ferrule.compile`."""
        precision = self.settings.get("precision")  # Ferrule's own option, for either provider
        if self.name == CPU:
            return {"target": "cpu", "precision": precision}
        if self.name != CUDA:
            raise errors.NotImplemented(f"Ferrule has {CPU} and {CUDA}, not {quoted(self.name)}")
        # ONNX Runtime rounds to TF32 unless it is told not to, and Ferrule only if it is told to.
        use_tf32 = str(self.settings.get("use_tf32", 0))
        if use_tf32.lower() not in _SWITCHES:
            raise errors.InvalidArgument(f"`use_tf32` must be 0 or 1, not {quoted(use_tf32)}")
        return {
            "target": f"cuda:{self.settings.get('device_id', 0)}",
            "precision": precision or ("tf32" if _SWITCHES[use_tf32.lower()] else None),
        }


def candidates(providers: Providers, options: ProviderOptions) -> list[Provider]:
    """The providers to try in turn. As in ONNX Runtime, the CPU ends every list."""
    if isinstance(providers, str):
        raise errors.InvalidArgument(f"`providers` must be a list, such as [{providers!r}]")
    providers = providers or [CPU]
    if options and len(options) != len(providers):
        raise errors.InvalidArgument(
            "`provider_options` must have one entry for each of `providers`"
        )
    found: list[Provider] = []
    for item, settings in zip(providers, options or [{}] * len(providers), strict=True):
        provider = Provider(item, settings) if isinstance(item, str) else Provider(*item)
        if provider.name == CPU:
            return [*found, provider]
        found.append(provider)
    return [*found, Provider(CPU, {})]


def warn_of_fallback(name: str, reason: object) -> None:
    """A model never moves to a slower device silently."""
    warnings.warn(f"{quoted(name)} is passed over for the next provider: {reason}", stacklevel=4)


def get_all_providers() -> list[str]:
    """The providers that Ferrule has, whether or not they work on this machine."""
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """The providers that work on this machine, the fastest first."""
    return [CUDA, CPU] if _has_cuda() else [CPU]


def get_device() -> str:
    """The kind of the fastest device here."""
    return "GPU" if _has_cuda() else "CPU"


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
