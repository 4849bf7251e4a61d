"""Converters from ATen operators, one module per family. Each module has a `converters` map."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from ferrule.frontend import ConverterMap


@functools.cache
def all_converters() -> ConverterMap:
    """The converters of every family."""
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return ConverterMap(*(importlib.import_module(name).converters for name in names))
