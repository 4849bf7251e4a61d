"""The intermediate representation: typed SSA graphs over symbolic dimensions.

`__all__` is what plugins may use. The other names are for the core alone.
"""

from ferrule.ir import dims
from ferrule.ir.arithmetic import Operand
from ferrule.ir.builder import Builder, require
from ferrule.ir.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    STRING,
    Array,
    DType,
    Kind,
    as_dtype,
    finite_range,
    kind,
    widened,
)
from ferrule.ir.expr import Dim, Expr, Symbol
from ferrule.ir.graph import Graph
from ferrule.ir.interpreter import evaluate
from ferrule.ir.nodes import Block as Block
from ferrule.ir.nodes import Node as Node
from ferrule.ir.nodes import Origin, Value
from ferrule.ir.op import Halves as Halves
from ferrule.ir.op import Op, register
from ferrule.ir.signature import Signature, Slot
from ferrule.ir.state import State
from ferrule.ir.types import (
    UNKNOWN,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    Type,
    UnrankedType,
)
from ferrule.ir.verifier import verify as verify
from ferrule.limits import MAX_RANK

__all__ = [
    "BOOL",
    "FLOAT32",
    "FLOAT64",
    "INT32",
    "INT64",
    "MAX_RANK",
    "STRING",
    "UNKNOWN",
    "Array",
    "Builder",
    "DType",
    "Dim",
    "Expr",
    "Graph",
    "Kind",
    "Op",
    "Operand",
    "OptionalType",
    "Origin",
    "SequenceType",
    "Shape",
    "Signature",
    "Slot",
    "State",
    "Symbol",
    "TensorType",
    "Type",
    "UnrankedType",
    "Value",
    "as_dtype",
    "dims",
    "evaluate",
    "finite_range",
    "kind",
    "register",
    "require",
    "widened",
]
