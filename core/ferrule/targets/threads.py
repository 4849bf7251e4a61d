"""How many threads a model may use."""

from __future__ import annotations

from ferrule import _native


def threads_for(wanted: int | None) -> int:
    """Threads beyond the cores could only wait for each other."""
    return _native.default_threads() if wanted is None else min(wanted, _native.schedulable_cores())
