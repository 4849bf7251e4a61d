"""The ops that a file can hold, with their attributes.

Every word here is for ever: files name nothing else, so classes and modules may move freely. Add
ops, choices, and attributes whose default is the old behaviour; anything else needs a migration.
After a change, describe it in `docs/format.md` and run `tests/format/add_files.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ferrule.format.attributes import (
    AXES,
    AXIS,
    COUNT,
    COUNTS,
    DIM,
    DIMS,
    DTYPE,
    FLAG,
    FLOAT,
    INTEGER,
    TYPE,
    Form,
    choice,
)
from ferrule.ir import FLOAT32, UNKNOWN, Op, Type
from ferrule.ir.op import ReadDims
from ferrule.ir.types import cases_of
from ferrule.ops.basic.casting import Bitcast, Cast
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from ferrule.ops.control.flow import If, While
from ferrule.ops.control.ranks import AsRank, Rank
from ferrule.ops.control.sequences import (
    MakeSequence,
    SequenceAt,
    SequenceConcat,
    SequenceErase,
    SequenceInsert,
    SequenceLength,
)
from ferrule.ops.linalg.determinants import Determinant
from ferrule.ops.linalg.factorization import (
    Cholesky,
    FactorLU,
    LogDeterminant,
    Solve,
    SolveTriangular,
)
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.math.complex_numbers import ComplexFrom, ComplexParts
from ferrule.ops.math.spectral import Fourier
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.convolution import Conv, OverlapAdd
from ferrule.ops.nn.normalization import LayerNorm, Softmax
from ferrule.ops.nn.pooling import Pool
from ferrule.ops.nn.recurrent import Recurrent
from ferrule.ops.nn.rotary import Rotary
from ferrule.ops.quantization.integer import IntegerConv, IntegerMatMul
from ferrule.ops.quantization.linear import Dequantize
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.ops.tensor.creation import Iota, Random
from ferrule.ops.tensor.indexing import Gather, Scatter, WrapIndex
from ferrule.ops.tensor.reduction import ArgReduce, Cumulative, Reduce, TopK
from ferrule.ops.tensor.searching import Lookup
from ferrule.ops.tensor.trees import Trees
from ferrule.ops.text.numbers import FormatNumbers, ParseNumbers
from ferrule.ops.vision.blending import Blend
from ferrule.ops.vision.detection import Suppress


class Entry(NamedTuple):
    """An op, which a file calls by its mnemonic.

    Attributes:
        attributes: What a file says of it, under the names of the class's fields.
        regions: How many blocks it runs.
        implied: Gives the class's other fields, from those and the operands' types.
    """

    op: type[Op]
    attributes: Mapping[str, Form] = {}
    regions: int = 0
    implied: Callable[[Mapping[str, Any], Sequence[Type]], Mapping[str, Any]] = lambda *_: {}


def _function(name: str) -> Entry:
    return Entry(Elementwise, implied=lambda *_: {"function": name})


def _empty_result(given: Mapping[str, Any], operands: Sequence[Type]) -> dict[str, Any]:
    result, *_ = cases_of(
        SequenceConcat(**given, empty_dtype=FLOAT32, empty_shape=()).infer(*operands)
    )
    shape = tuple(0 if size is UNKNOWN else size for size in result.shape)
    return {"empty_dtype": result.dtype, "empty_shape": shape}


_FUNCTIONS = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    ceil cos cosh divide equal erf erfc exp expm1 floor floor_divide fmod gelu gelu_tanh less
    less_equal log log1p maximum minimum mod multiply negative not_equal power round shift_left
    shift_right sigmoid sign sin sinh sqrt subtract tan tanh
"""
_OFF, _ON = FLAG.by_default(False), FLAG.by_default(True)
_REDUCTION = choice("sum", "prod", "min", "max")
_WINDOW = {"strides": COUNTS, "dilations": COUNTS, "before": DIMS, "after": DIMS}

VOCABULARY: Mapping[str, Entry] = {
    **{name: _function(name) for name in _FUNCTIONS.split()},
    "arg_reduce": Entry(ArgReduce, {"reduction": choice("min", "max"), "axis": AXIS}),
    "as_rank": Entry(AsRank, {"rank": COUNT}),
    "attention": Entry(
        Attention,
        {
            "scale": FLOAT,
            "zero_rows": choice("none", "masked", "nan").by_default("none"),
            "softcap": FLOAT.by_default(0.0),
            "hiding": choice("add", "replace").by_default("add"),
            "fill": FLOAT.by_default(-math.inf),
            **dict.fromkeys(["has_mask", "has_start", "has_end", "has_sink"], _OFF),
        },
    ),
    "bitcast": Entry(Bitcast, {"dtype": DTYPE}),
    "blend": Entry(Blend, {"axis": AXIS}),
    "broadcast": Entry(Broadcast, {"shape": DIMS}),
    "cast": Entry(Cast, {"dtype": DTYPE, "implicit": _OFF}),
    "cholesky": Entry(Cholesky),
    "complex_from": Entry(ComplexFrom),
    "complex_parts": Entry(ComplexParts),
    "concat": Entry(Concat, {"axis": AXIS}),
    "conv": Entry(Conv, {**_WINDOW, "groups": COUNT.by_default(1)}),
    "cumulative": Entry(Cumulative, {"reduction": _REDUCTION, "axis": AXIS}),
    "dequantize": Entry(Dequantize, {"axis": COUNT.by_default(0), "block": COUNT.by_default(1)}),
    "determinant": Entry(Determinant),
    "factor_lu": Entry(FactorLU),
    "format_numbers": Entry(FormatNumbers),
    "fourier": Entry(Fourier, {"axis": AXIS, "length": DIM, "inverse": _OFF, "onesided": _OFF}),
    "gather": Entry(Gather, {"axis": AXIS}),
    "if": Entry(If, regions=2),
    "integer_conv": Entry(IntegerConv, {**_WINDOW, "groups": COUNT.by_default(1)}),
    "integer_matmul": Entry(IntegerMatMul),
    "iota": Entry(Iota, {"size": DIM}),
    "layer_norm": Entry(LayerNorm, {"epsilon": FLOAT, "center": _ON}),
    "log_determinant": Entry(LogDeterminant),
    "lookup": Entry(Lookup),
    "make_sequence": Entry(MakeSequence, {"optional": _OFF, "element": TYPE.by_default(None)}),
    "matmul": Entry(MatMul),
    "overlap_add": Entry(OverlapAdd, _WINDOW),
    "packed_matmul": Entry(PackedMatMul, {"bits": COUNT, "block": COUNT, "rounds": _OFF}),
    "pad": Entry(Pad, {"before": DIMS, "after": DIMS}),
    "parse_numbers": Entry(ParseNumbers, {"dtype": DTYPE}),
    "pool": Entry(Pool, {**_WINDOW, "reduction": choice("sum", "max"), "kernel": COUNTS}),
    "random": Entry(
        Random,
        {
            "distribution": choice("uniform", "normal"),
            "shape": DIMS,
            "dtype": DTYPE,
            "seed": INTEGER.by_default(None),
        },
    ),
    "rank": Entry(Rank),
    "read_dims": Entry(ReadDims, {"signed": FLAG}),
    "recurrent": Entry(
        Recurrent,
        {
            "cell": choice("lstm", "gru", "gru_reset_before", "tanh", "relu"),
            "order": choice("ifco", "iofc", "zrh", "rzh", "h"),
            "direction": choice("forward", "reverse", "bidirectional").by_default("forward"),
        },
    ),
    "reduce": Entry(Reduce, {"reduction": _REDUCTION, "axes": AXES}),
    "reshape": Entry(Reshape, {"shape": DIMS}),
    "rotary": Entry(Rotary, {"pairs": DIM, "interleaved": _OFF, "doubled": _OFF}),
    "scatter": Entry(
        Scatter, {"combine": choice("replace", "add", "multiply", "minimum", "maximum")}
    ),
    "sequence_at": Entry(SequenceAt),
    "sequence_concat": Entry(SequenceConcat, {"axis": COUNT, "stack": FLAG}, implied=_empty_result),
    "sequence_erase": Entry(SequenceErase),
    "sequence_insert": Entry(SequenceInsert),
    "sequence_length": Entry(SequenceLength),
    "slice": Entry(Slice, {"axis": AXIS, "start": DIM, "size": DIM, "step": DIM.by_default(1)}),
    "softmax": Entry(Softmax, {"axis": AXIS, "log": _OFF}),
    "solve": Entry(Solve),
    "solve_triangular": Entry(SolveTriangular, {"upper": FLAG, "unit": _OFF}),
    "suppress": Entry(Suppress, {"limit": DIM}),
    "top_k": Entry(TopK, {"axis": AXIS, "k": DIM, "largest": FLAG}),
    "transpose": Entry(Transpose, {"permutation": COUNTS}),
    "trees": Entry(Trees, {"columns": COUNT}),
    "where": Entry(Where),
    "while": Entry(While, regions=1),
    "wrap_index": Entry(WrapIndex, {"size": DIM, "from_end": _ON}),
}


def entry_for(op: Op) -> Entry | None:
    """The entry of an op that a file can hold."""
    entry = VOCABULARY.get(op.mnemonic)
    return entry if entry is not None and entry.op is type(op) else None
