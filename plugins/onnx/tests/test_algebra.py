import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import check, run_onnx_reference, single_node


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bA", [(2, 3)]),
        (" b h q d , b h k d -> b q h k ", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ii", [(4, 4)]),
        ("iji->ji", [(3, 2, 3)]),
        ("iijij->ji", [(3, 3, 2, 3, 2)]),
        ("...ii->...i", [(2, 1, 3, 3)]),
        ("i...j,...jk", [(2, 5, 1, 3), (4, 3, 6)]),
        ("ij,ij->i", [(3, 1), (1, 4)]),
        ("i,j,k->kij", [(2,), (3,), (4,)]),
        ("ab,bc,bd,de->ea", [(2, 3), (3, 4), (3, 5), (5, 6)]),
        ("abc,dcb->", [(2, 3, 4), (5, 4, 3)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("ii->i", [(0, 0)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [noise(*shape, dtype=np.int32, seed=seed) for seed, shape in enumerate(shapes)]
    expected = np.einsum(equation.replace(" ", ""), *operands)
    free = {f"in{index}": [None] * len(shape) for index, shape in enumerate(shapes)}
    check("Einsum", *operands, equation=equation, oracle=[expected], free=free)


def test_einsum_of_floats():
    check("Einsum", noise(2, 9, 5), noise(7, 5, 2), equation="bqd,kdb->kbq")


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,jk", "does not describe 1 operand"),
        ("i", "do not fit"),
        ("ijk...", "do not fit"),
        ("i1", "not letters"),
        ("ij->ii", "repeated"),
        ("ij->k", "unknown"),
        ("ii", "equal sizes"),
    ],
)
def test_a_wrong_equation_is_refused(equation, message):
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.compile(single_node("Einsum", noise(2, 3), equation=equation)[0])


@pytest.mark.parametrize("x", [noise(1, 1), noise(2, 3, 4, 4), np.ones((3, 3), np.float32)])
def test_determinant(x):
    check("Det", x)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("tokens", [0, 5])
def test_grouped_matmul(transposed, tokens):
    chosen = np.int32([[3, 0], [0, 0], [1, 3], [3, 1], [0, 3]])[:tokens]
    weights = noise(4, 7, 6) if transposed else noise(4, 6, 7)
    operands = noise(tokens, 6), weights, chosen, noise(4, 7)
    check("GroupedMatMul", *operands, transB=transposed, opset=29, oracle=run_onnx_reference)
