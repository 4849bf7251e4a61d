"""Compiling kernels with NVRTC, in batches, through a cache on disk."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

from ferrule import _native
from ferrule.targets.cuda import cache

# NVRTC spends a tenth of a second or more on any program, and then compiles on one thread.
_KERNELS_PER_BATCH = 48


@functools.cache
def headers() -> dict[str, str]:
    """The text of csrc/scalar and csrc/cuda/device, by the names that include it."""
    root = resources.files("ferrule") / "include"
    return {
        f"{folder}/{file.name}": file.read_text("utf-8")
        for folder in ("scalar", "cuda/device")
        for file in sorted(root.joinpath(folder).iterdir(), key=lambda file: file.name)
    }


def options(capability: int, *, virtual: bool = False) -> list[str]:
    """Every operation rounds as it is written, as on the CPU; kernels that fuse say so."""
    architecture = f"{'compute' if virtual else 'sm'}_{capability}"
    return ["-std=c++20", "-default-device", "--fmad=false", f"-arch={architecture}"]


def program_text(kernels: Iterable[str]) -> str:
    """A whole source for some kernels."""
    includes = "".join(f'#include "{name}"\n' for name in headers())
    return f"{includes}\nnamespace ferrule::cuda {{\n\n" + "\n".join(kernels) + "\n}\n"


def build(
    nvrtc: _native.Nvrtc, sources: Mapping[str, str], capability: int
) -> list[tuple[bytes, list[str]]]:
    """Images for kernels that are given by name, each with the names in it.

    They are cubins, or for a GPU that NVRTC does not know PTX, which the driver compiles.
    """
    nearest = max(known for known in nvrtc.architectures() if known <= capability)
    flags = options(nearest, virtual=nearest != capability)

    def build_batch(names: list[str]) -> tuple[bytes, list[str]]:
        arguments = program_text(sources[name] for name in names), headers(), flags
        key = hashlib.sha256(json.dumps([nvrtc.version(), *arguments]).encode()).hexdigest()
        return cache.fetch(key, lambda: nvrtc.compile(*arguments)), names

    ordered, count = sorted(sources), -(-len(sources) // _KERNELS_PER_BATCH)
    with ThreadPoolExecutor(_native.default_threads()) as pool:
        return list(pool.map(build_batch, (ordered[first::count] for first in range(count))))
