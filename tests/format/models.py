"""Graphs with what the table of samples lacks."""

import numpy as np

from ferrule import ops
from ferrule.ir import (
    FLOAT32,
    INT64,
    STRING,
    UNKNOWN,
    Builder,
    Kind,
    OptionalType,
    Origin,
    SequenceType,
    Signature,
    Slot,
    State,
    Symbol,
    TensorType,
    as_dtype,
    dims,
    kind,
    require,
)
from ferrule.ir.dtypes import KINDS
from samples.sample import Sample, noise

CONSTANTS = (None, True, -3, "text", b"\x00\xff", 0.1, float("-inf"), 1 - 2j)
METADATA = {"author": "nobody", "é\n": "\U0001f600"}


def structured():
    """A call structure, metadata, every kind of port, a size read from data, and a check."""
    with Builder() as builder, builder.origins(Origin("head", "Slice", "model.py:3")):
        length = Symbol("length")
        x = builder.input("x", TensorType(FLOAT32, (length, 2)))
        count = builder.input("past.count", TensorType(INT64, ()))
        parts = builder.input("parts", SequenceType(TensorType(FLOAT32, (UNKNOWN,))))
        label = builder.input("label", OptionalType(TensorType(STRING, ())))
        require(dims.less(length, 9), "{{x}} of shape {} has over {} rows", x.shape, 8)
        head = ops.narrow(x, 0, 0, ops.to_dim(count, signed=False))
        builder.output("head", head * ops.constant(np.float32([2, -1])))
        builder.output("rest.0", ops.sequence_insert(parts, ops.reshape(x, [-1])))
        builder.output("rest.1", label)
        builder.output("rest.2", ops.optional(None, x.type))
    builder.graph.metadata.update(METADATA)
    builder.graph.signature = Signature(
        {
            "x": Slot("x"),
            "past": {"count": Slot("past.count"), (1, 2): [None]},
            "parts": Slot("parts"),
            "label": Slot("label"),
            "settings": CONSTANTS,
        },
        {"head": Slot("head"), "rest": [Slot(f"rest.{i}") for i in range(3)], 7: CONSTANTS},
        "toy",
    )
    return builder.graph


def stateful():
    """State with a first value, and state that grows from none. Also the inputs of three steps."""
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (Symbol("length"), 2)))
        total = builder.input("total", TensorType(FLOAT32, (2,)))
        past = builder.input("past", TensorType(FLOAT32, (Symbol("seen"), 2)))
        present = ops.concat([past, x + total], 0)
        builder.output("y", ops.reduce("max", present, [0]) - total)
        builder.output("sum", total + ops.reshape(ops.reduce("sum", x, [0]), [2]))
        builder.output("present", present)
    builder.graph.state = [State("total", "sum", np.float32([5, -7])), State("past", "present")]
    return builder.graph, [{"x": noise(3, 2, seed=step)} for step in range(3)]


def linear(rows=4, columns=3, seed=0):
    """`y = x @ weights`, and those weights."""
    weights = noise(rows, columns, seed=seed)
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (Symbol("batch"), rows)))
        builder.output("y", ops.matmul(x, ops.constant(weights)))
    return builder.graph, weights


def _constant_of(dtype):
    if kind(dtype) is Kind.COMPLEX:
        return (noise(5) + 1j * noise(5, seed=1)).astype(dtype)
    return np.abs(noise(5)).astype(dtype) if "e8m0" in dtype.name else noise(5, dtype=dtype)


def _element_types(order):
    constants = [ops.constant(_constant_of(as_dtype(name))) for name in KINDS]
    return [ops.widen(ops.gather(constant, order)) for constant in constants]


def _dim_functions(x, y, shift):
    (a, b), (c,), d = x.shape, y.shape, ops.to_dim(shift)
    items = [3 * a * b - c + 2, d // a, d % b, dims.minimum(a, b), dims.maximum(a, d)]
    return ops.from_dims([*items, dims.select(a - b, c, d), dims.broadcast(b, c)])


def _seeded():
    drawn = ops.random("uniform", [9], "float64", seed=5)
    return (drawn >= 0) & (drawn < 1)


def _sequences(position, x, y):
    longer = ops.sequence_insert(ops.sequence([x, y]), x + 1, position)
    shorter = ops.sequence_erase(longer, 0)
    picked, length = ops.sequence_at(longer, position), ops.sequence_length(shorter)
    return picked, length, ops.sequence_concat(shorter, 1)


def _scans(x):
    return [ops.cumulative(reduction, x, 1) for reduction in ("sum", "prod", "min", "max")]


def samples():
    texts = np.array([["1e3", "-inf"], ["0.5", "7"]], object)
    yield Sample("parse-numbers", lambda x: ops.parse_numbers(x, "float32"), texts)
    yield Sample("determinant", ops.determinant, noise(5, 3, 3))
    yield Sample("sequences", _sequences, np.int64(-1), noise(2, 3), noise(2, 4))
    yield Sample("scans", _scans, noise(3, 7))
    yield Sample("wrap-index", lambda x: ops.wrap_index(x, 5, from_end=False), np.arange(5))
    yield Sample("element-types", _element_types, np.array([4, 0, 3, 1, 2]))
    yield Sample("dim-functions", _dim_functions, noise(3, 5), noise(1), np.int64(-7))
    yield Sample("random-seeded", _seeded)
