"""Packages whose names are imported on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(
    namespace: dict[str, Any], homes: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package, given its globals and each name's module.

    The name of one of the package's own modules stands for that module.
    """

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module = importlib.import_module(homes[name])
        is_own = homes[name] == f"{namespace['__name__']}.{name}"
        namespace[name] = module if is_own else getattr(module, name)
        return namespace[name]

    return find, lambda: sorted({*namespace, *homes})
