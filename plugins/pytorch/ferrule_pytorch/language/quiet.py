"""Keeping transformers quiet in this thread."""

from __future__ import annotations

import contextlib

from ferrule.frontend import Framework, silenced


class _Transformers(Framework):
    packages = ("transformers",)


def quietly() -> contextlib.AbstractContextManager[None]:
    """Its advice on faster kernels, and its progress bars, are not about the compiled model."""
    return silenced(_Transformers())
