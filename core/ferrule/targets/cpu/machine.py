"""What this process may use of the CPU: its cores and its instruction set."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from ferrule import _native
from ferrule.errors import InputError

INSTRUCTION_SETS = ("baseline", "neon_dot", "avx2", "avx_vnni", "avx512", "avx512_vnni", "amx")
"""What `FERRULE_ISA` may name. Each allows those before it."""


def instruction_set() -> str:
    """The best one for float vectors that the CPU has and `FERRULE_ISA` allows."""
    return _allowed(_native.instruction_sets())[-1]


def integer_set() -> str:
    """Likewise for products of 8-bit integers."""
    return [name for name in _allowed(_native.integer_sets()) if name != "amx" or uses_amx()][-1]


def uses_amx() -> bool:
    """Whether AMX may be used. This asks the system for it, so call it only if there is a use."""
    return bool(_allowed(["amx"])) and _native.enable_amx()


def pairs_terms(isa: str) -> bool:
    """Whether paired products are the quicker ones; see csrc/cpu/paired/gemm.h."""
    return _native.has_paired_products(isa) and _native.has_spare_adders()


def _allowed(names: list[str]) -> list[str]:
    cap = os.environ.get("FERRULE_ISA", "").strip().lower() or INSTRUCTION_SETS[-1]
    if cap not in INSTRUCTION_SETS:
        raise InputError(
            f"FERRULE_ISA is {cap!r}, but must be one of {', '.join(INSTRUCTION_SETS)}"
        )
    return [name for name in names if INSTRUCTION_SETS.index(name) <= INSTRUCTION_SETS.index(cap)]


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
