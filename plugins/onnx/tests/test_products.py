import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, single_node


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 5)),
        ((2, 5, 3), (3,)),
        ((2, 1, 5, 3), (4, 3, 7)),
        ((0, 3), (3, 2)),
        ((2, 0), (0, 3)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_matmul(left, right, dtype):
    a, b = noise(*left, dtype=dtype), noise(*right, dtype=dtype, seed=1)
    check("MatMul", a, b, oracle=[a @ b])


@pytest.mark.parametrize("sizes", [(3, 5, 7), (4, 4, 4)])
@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
@pytest.mark.parametrize("scales", [{}, {"alpha": 0.7, "beta": -1.3}])
def test_gemm(sizes, trans_a, trans_b, scales):
    rows, inner, columns = sizes
    a, b = noise(rows, inner), noise(inner, columns, seed=1)
    operands = a.T if trans_a else a, Const(b.T if trans_b else b), Const(noise(columns))
    check("Gemm", *operands, transA=trans_a, transB=trans_b, opset=9, **scales)


@pytest.mark.parametrize("shape", [None, (), (1,), (3, 1), (3, 7)])
def test_gemm_broadcasts_its_bias(shape):
    check("Gemm", noise(3, 5), noise(5, 7), None if shape is None else noise(*shape), beta=2.0)


def test_a_bias_with_no_weight_has_no_effect():
    a, b = noise(3, 5), noise(5, 2)
    check("Gemm", a, b, np.float32([np.nan, np.inf]), beta=0.0, oracle=[a @ b])


@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (-2.0, 3.0), (0.5, 1.0), (1.0, 0.25)])
def test_gemm_of_integers(alpha, beta):
    a, b, c = (noise(*shape, dtype=np.int32) for shape in [(3, 5), (5, 2), (2,)])
    expected = (alpha * (a @ b) + beta * c).astype(np.int32)
    check("Gemm", a, b, c, alpha=alpha, beta=beta, oracle=[expected])


def test_halves_are_scaled_before_they_are_rounded():
    x = np.float16([[256, 256]])
    check("Gemm", x, x.T, alpha=0.125, oracle=[np.float16([[16384]])])


@pytest.mark.parametrize("shape", [(5,), (2, 5, 3)])
def test_since_opset_29_the_first_operand_has_any_rank(shape):
    a, b, c = noise(*shape), noise(5, 7), noise(7)
    expected = (a.swapaxes(-1, -2) if a.ndim > 1 else a) @ b + c
    check("Gemm", a, b, c, transA=1, opset=29, oracle=[expected])


def test_a_bias_cannot_enlarge_the_product():
    model, _ = single_node("Gemm", noise(1, 5), noise(5, 7), noise(3, 7))
    with pytest.raises(ferrule.ModelError):
        ferrule.import_model(model)


@pytest.mark.parametrize(("attributes", "weight"), [({}, (5, 3, 4)), ({"axis": 2}, (5, 4))])
def test_caffe2_dense_layer(attributes, weight):
    x, w, b = noise(2, 3, 4), noise(*weight), noise(5)
    expected = np.tensordot(x, np.moveaxis(w, 0, -1), w.ndim - 1) + b
    check("FC", x, Const(w), Const(b), opset=7, oracle=[expected], **attributes)
