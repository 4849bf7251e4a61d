"""Converters from ONNX operators, one module per family. Each module has a `converters` map.

All the versions of an operator are in one family.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Iterator

from ferrule.frontend import ConverterMap

_COMMON = """
    constants arithmetic activations shapes products convolution pooling normalization slicing casts
    indexing reductions patterns quantization resizing control recurrent
"""


def families() -> Iterator[ConverterMap]:
    """Each family's converters. A family is imported when its turn comes, the common ones first."""
    yield from map(_family, _COMMON.split())
    yield from map(_family, _others())


@functools.cache
def _others() -> list[str]:
    modules = pkgutil.iter_modules(__path__)
    return [module.name for module in modules if module.name not in _COMMON.split()]


@functools.cache
def _family(name: str) -> ConverterMap:
    converters: ConverterMap = importlib.import_module(f"{__name__}.{name}").converters
    return converters
