"""The converters, by family.

Those in a module's `converters` see numbers, and leave quantisation and a fused activation to
`on_floats`. Those in its `verbatim` take and give the tensors as they are stored.
"""

import importlib
import pkgutil

from ferrule.frontend import ConverterMap
from ferrule_tflite.floats import on_floats

FAMILIES = [importlib.import_module(x.name) for x in pkgutil.iter_modules(__path__, f"{__name__}.")]

converters = ConverterMap(*(getattr(family, "verbatim", ConverterMap()) for family in FAMILIES))
for _family in FAMILIES:
    for _converter in getattr(_family, "converters", ()):
        converters.add(_converter.op_type)(on_floats(_converter))
