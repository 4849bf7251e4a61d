"""How a description in an earlier format becomes one in the present format.

Only the present format is written and only it is read; this is the one place that knows others.
A new op, attribute or choice needs no new format: an earlier release refuses what it does not know.
To change what something means or how it is spelt, add one to `FORMAT`, and a step to `STEPS`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ferrule.errors import ModelError

FORMAT = 1

STEPS: Mapping[int, Callable[[Any], Any]] = {}
"""For each format but the present one, a function from its parsed JSON to that of the next."""


def upgraded(description: Any, version: int) -> Any:
    """A parsed description of format `version`, in the present format."""
    if version < 1:
        raise ModelError(f"there is no format {version}")
    for earlier in range(version, FORMAT):
        description = STEPS[earlier](description)
    return description
