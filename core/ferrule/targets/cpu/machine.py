"""Which of the CPU's instruction sets this process may use."""

from __future__ import annotations

import os

from ferrule import _native
from ferrule.errors import InputError


def loader(
    threads: int = 1, *, quick_methods: bool = True, spare_adders: bool = False
) -> _native.CpuLoader:
    """What loads kernels for this CPU, as far as `FERRULE_ISA` allows.

    With `spare_adders` it takes the CPU to have those, so that any with AVX2 can test pairing.
    """
    cap = os.environ.get("FERRULE_ISA", "").strip().lower()
    try:
        return _native.CpuLoader(cap, quick_methods, threads, spare_adders)
    except ValueError as error:
        raise InputError(f"FERRULE_ISA is {cap!r}, but {error}") from None
