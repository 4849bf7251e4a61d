"""What this process may use of the CPU: its cores and its instruction set."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from ferrule import _native
from ferrule.errors import InputError


def loader(
    threads: int = 1, *, quick_methods: bool = True, spare_adders: bool = False
) -> _native.CpuLoader:
    """What loads kernels for this CPU, as far as `FERRULE_ISA` allows.

    With `spare_adders` it takes the CPU to have those, so that any with AVX-512 can test pairing.
    """
    cap = os.environ.get("FERRULE_ISA", "").strip().lower()
    try:
        return _native.CpuLoader(cap, quick_methods, threads, spare_adders)
    except ValueError as error:
        raise InputError(f"FERRULE_ISA is {cap!r}, but {error}") from None


def schedulable_cores() -> int:
    """How many cores the process's affinity allows."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads(root: Path = Path("/")) -> int:
    """As many threads as can run at once under the affinity and every cgroup quota."""
    return max(min([schedulable_cores(), *map(math.ceil, _quotas(root))]), 1)


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, of the process's cgroups and their ancestors, in version 1 or 2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            words = " ".join(_read(mount / folder / name) for name in files).split()
            with contextlib.suppress(ValueError, ZeroDivisionError):  # absent, or "max"
                quota, period = map(int, words)
                if quota > 0:
                    yield quota / period


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
