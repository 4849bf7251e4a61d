"""Converters from OneFlow's operators, one module per family. Each module has a `converters` map.

Operands stand in the order of the operator's definition. An element type is the number of a
`DataType`. Where sizes are free, an integer that held a size is a dim.
"""

from __future__ import annotations

import functools

from ferrule.frontend import ConverterMap


@functools.cache
def all_converters() -> ConverterMap:
    """The converters of every family."""
    return ConverterMap.from_package(__name__)
