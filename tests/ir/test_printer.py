import numpy as np
import pytest

from ferrule import ops
from ferrule.ir import FLOAT32, Origin, Symbol, TensorType

HOSTILE = ["a\nb", "\x1b[2J", "\u202eabc", "\ud800", "{0}{", "%s", "x" * 100_000]


def test_a_listing(builder):
    x = builder.input("x", TensorType(FLOAT32, (Symbol("n"), 3)))
    with builder.origins(Origin("dense", "Gemm")):
        y = ops.matmul(x, ops.constant(np.ones((3, 4), FLOAT32), name="w"))
    builder.output("y", ops.softmax(y + 2))
    assert str(builder.graph).splitlines() == [
        "graph model(%x: float32[n, 3]):",
        "  %0: float32[n, 4] = matmul(%x, <w: float32[3, 4]>)  # dense",
        "  %1: float32[n, 4] = add(%0, 2.0)",
        "  %2: float32[n, 4] = softmax(%1, axis=1)",
        "  return y=%2",
    ]


def test_regions_are_indented_and_checks_shown(nested):
    lines = str(nested).splitlines()
    assert [len(line) - len(line.lstrip()) for line in lines if "region(" in line] == [4, 8, 8]
    assert any(line.endswith("n is too long") for line in lines)


def test_an_input_with_a_number_for_a_name_keeps_it(builder):
    builder.output("y", -builder.input("0", TensorType(FLOAT32, ())))
    assert "%1: float32[] = negative(%0)" in str(builder.graph)


@pytest.mark.parametrize("name", HOSTILE, ids=lambda name: ascii(name[:8]))
def test_names_cannot_break_lines_or_drive_a_terminal(builder, name):
    builder.graph.name = name
    x = builder.input(name, TensorType(FLOAT32, (Symbol(name),)))
    with builder.origins(Origin(name, name, name)):
        y = x + ops.constant(np.ones(9, FLOAT32), name=name)
    builder.output(name, ops.where(y > 0, ops.constant(name), ops.constant("")))
    lines = str(builder.graph).split("\n")
    assert len(lines) == 6
    assert all(line.isprintable() and len(line) < 1000 for line in lines)
    assert (repr(builder.graph) + repr(x) + str(y.producer.origins[0])).isprintable()
