"""The frontends as a run needs them: to take a framework's tensors, and to give such back."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.frontend.plugin import Frontend


@functools.cache
def _discovery() -> ModuleType:
    """Slow to import, so a caller who passes only arrays is spared it."""
    from ferrule.frontend import discovery  # noqa: PLC0415

    return discovery


def frontends() -> Mapping[str, Frontend]:
    """Those that are installed, by name."""
    installed: Mapping[str, Frontend] = _discovery().installed_plugins().frontends
    return installed


def owner_of(value: object) -> Frontend | None:
    """The frontend whose framework's tensor this is."""
    for frontend in frontends().values():
        if frontend.owns(value):
            return frontend
    return None
