import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, run_onnx_reference, run_ort, single_node

X = np.concatenate([4 * noise(23), np.float32([0, 0.7, -0.7, 3, -3, 60, -60])])
CASES = [
    ("Relu", 7, {}),
    ("LeakyRelu", 7, {}),
    ("LeakyRelu", 16, {"alpha": 1.7}),
    ("ThresholdedRelu", 10, {}),
    ("ThresholdedRelu", 22, {"alpha": 0.7}),
    ("Elu", 7, {}),
    ("Elu", 22, {"alpha": 0.3}),
    ("Selu", 7, {}),
    ("Selu", 22, {"alpha": 0.3, "gamma": 2.5}),
    ("Celu", 12, {"alpha": 2.5}),
    ("Gelu", 20, {}),
    ("Gelu", 20, {"approximate": "tanh"}),
    ("Sigmoid", 7, {}),
    ("HardSigmoid", 7, {}),
    ("HardSigmoid", 22, {"alpha": 0.4, "beta": 0.1}),
    ("HardSwish", 14, {}),
    ("Mish", 18, {}),
    ("Softplus", 7, {}),
    ("Softsign", 7, {}),
    ("Shrink", 9, {}),
    ("Shrink", 9, {"bias": 0.2, "lambd": 0.7}),
    ("Affine", 9, {"alpha": 0.3, "beta": -2.0}),
    ("Scale", 9, {"scale": -1.5}),
    ("ScaledTanh", 9, {"alpha": 1.7, "beta": 0.6}),
    ("ParametricSoftplus", 9, {"alpha": 1.7, "beta": 0.6}),
]


@pytest.mark.parametrize(("op_type", "opset", "attributes"), CASES)
def test_activations(op_type, opset, attributes):
    check(op_type, X, opset=opset, **attributes)


@pytest.mark.parametrize(("op_type", "opset", "attributes"), CASES)
def test_a_narrow_float_is_rounded_once(op_type, opset, attributes):
    x = X.astype(np.float16)
    (exact,) = run_ort(*single_node(op_type, x.astype(np.float32), opset=opset, **attributes))
    check(op_type, x, opset=opset, oracle=[exact.astype(np.float16)], rtol=2**-10, **attributes)


@pytest.mark.parametrize(
    ("op_type", "limits"),
    [
        ("Relu", [0, np.inf]),
        ("LeakyRelu", [-np.inf, np.inf]),
        ("Elu", [-1, np.inf]),
        ("Celu", [-1, np.inf]),
        ("Sigmoid", [0, 1]),
        ("HardSigmoid", [0, 1]),
        ("Softplus", [0, np.inf]),
    ],
)
def test_nan_stays_and_infinities_reach_the_limits(op_type, limits):
    check(op_type, np.float32([np.nan, -np.inf, np.inf]), oracle=[np.float32([np.nan, *limits])])


def test_softplus_neither_overflows_nor_flushes_to_zero():
    x = np.float32([-80, -20, 20, 100, 1e30])
    check("Softplus", x, oracle=[np.logaddexp(np.float32(0), x)], atol=0)


def test_shrink_of_integers():
    check("Shrink", np.int32([-9, -2, -1, 0, 1, 2, 9]), bias=0.5, lambd=1.5, opset=9)


@pytest.mark.parametrize("shape", [(), (5,), (3, 1, 1), (2, 1, 4, 5)])
def test_prelu(shape):
    check("PRelu", noise(2, 3, 4, 5), Const(noise(*shape)))


def test_prelu_before_opset_7_has_a_slope_per_channel():
    x, slope = noise(2, 3, 3), noise(3)
    check("PRelu", x, slope, opset=6, oracle=[np.where(x < 0, x * slope[:, None], x)])


def test_a_slope_cannot_enlarge_its_input():
    model, _ = single_node("PRelu", noise(1, 3), noise(2, 3))
    with pytest.raises(ferrule.ModelError):
        ferrule.import_model(model)


def test_swish():
    check("Swish", X, alpha=0.6, opset=24, oracle=run_onnx_reference)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("SwiGLU", {"alpha": 0.6}), ("GeGLU", {}), ("GeGLU", {"approximate": "tanh"})],
)
def test_gated_units(op_type, attributes):
    check(
        op_type, noise(3, 5), noise(3, 5, seed=1), opset=29, oracle=run_onnx_reference, **attributes
    )
    model, _ = single_node(op_type, noise(3, 5), noise(1, 5), opset=29)
    with pytest.raises(ferrule.ModelError, match="does not match"):
        ferrule.import_model(model)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": 1}, {"axis": -1}])
def test_the_softmax_family_before_and_after_opset_13(op_type, opset, attributes):
    ties = np.round(noise(2, 3, 4)) + 1000
    check(op_type, ties, opset=opset, **attributes)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (2, 1)])
def test_the_softmax_family_at_small_sizes(op_type, shape):
    check(op_type, noise(*shape))


def test_softmax_of_masked_bfloat16():
    x = np.float32([[0, -np.inf, 0], [-np.inf] * 3]).astype(ml_dtypes.bfloat16)
    check("Softmax", x, oracle=[np.float32([[0.5, 0, 0.5], [np.nan] * 3]).astype(x.dtype)])
