"""Converters from ATen operators, one module per family. Each module has a `converters` map."""

from __future__ import annotations

import functools

from ferrule.frontend import ConverterMap


@functools.cache
def all_converters() -> ConverterMap:
    """The converters of every family."""
    return ConverterMap.from_package(__name__)
