"""What several families of converters share about operands."""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import STRING, DType, Value

IN_PLACE_HINT = ("consumed_inputs",)
"""An attribute of the oldest opsets that says only which operands' buffers may be reused."""


def zero(dtype: DType) -> Value:
    """The scalar that fills where nothing else is given: 0, false or the empty string."""
    return ops.constant("" if dtype == STRING else 0, dtype)
