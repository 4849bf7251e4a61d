import numpy as np
import pytest
from ferrule_hadamard import Hadamard

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, Builder, Symbol, TensorType, evaluate
from ferrule.testing import assert_close, noise


def signs(size):
    parities = [[(row & column).bit_count() for column in range(size)] for row in range(size)]
    return ((-1) ** np.array(parities)).astype(np.float32)


def graph_of(function, size):
    with Builder() as builder:
        builder.output("y", function(builder.input("x", TensorType(FLOAT32, (Symbol("n"), size)))))
    return builder.graph


def product_with(matrix):
    return graph_of(lambda x: ops.matmul(x, ops.constant(matrix)), len(matrix))


@pytest.mark.parametrize("size", [1, 2, 64])
@pytest.mark.parametrize("rows", [0, 5])
def test_the_op(size, rows):
    graph, x = graph_of(lambda x: ops.apply(Hadamard(), x), size), noise(rows, size)
    assert_close(evaluate(graph, {"x": x})["y"], x @ signs(size))
    assert_close(ferrule.compile(graph)(x), x @ signs(size))


def test_the_op_refuses_other_sizes():
    with pytest.raises(ferrule.ModelError, match="power of two"):
        graph_of(lambda x: ops.apply(Hadamard(), x), 12)


def test_the_rewrite_drops_the_matrix(tmp_path):
    matrix, x = signs(256), noise(3, 256)
    ferrule.compile(product_with(matrix)).save(tmp_path / "m.ferrule")
    assert (tmp_path / "m.ferrule").stat().st_size < matrix.nbytes / 4
    assert_close(ferrule.load(tmp_path / "m.ferrule")(x), x @ matrix, atol=1e-4)


@pytest.mark.parametrize("matrix", [signs(16)[::-1], signs(16)[:, :8], signs(16)[:12, :12]])
def test_other_matrices_stay(matrix):
    x = noise(3, len(matrix))
    assert_close(ferrule.compile(product_with(matrix))(x), x @ matrix)
