"""What exporters and ONNX Runtime's optimiser write, beyond what the specification allows."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import ferrule
from ferrule.testing import noise
from harness import Const, check, check_model, parse_model

IMAGES = noise(2, 3, 4, 4)
CONSTANTS = {
    "w": noise(3, 3, 3, 3),
    "m": noise(48, 5),
    "one": np.float32(1),
    "none": np.zeros(0, np.int64),
    "twice": np.int64([1, -3]),
    "last": np.int32(-1),
}


def model_of(nodes, opset=17):
    model = parse_model(f"g (float[2,3,4,4] x) => (float[] y) {{{nodes}}}", opset)
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in CONSTANTS.items())
    return model


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (17, "y = Relu<__note = 1>(x)"),
        (17, "one = Constant<value_float = 3.0>() y = Add(x, one)"),
        (17, "c = Constant<value_float = 3.0>() c = Constant<value_float = 3.0>() y = Add(x, c)"),
        (17, "y = ai.onnx.ml.Binarizer(x)"),
        (17, "s = ReduceSum(x, twice) y = Squeeze(s, none)"),
        (17, "s = com.microsoft.ExpandDims(x, last) y = com.microsoft.Trilu<upper = 0>(s)"),
        (17, "y = com.microsoft.Inverse(x)"),
        (8, "y = ImageScaler<scale = 2.0, bias = [1.0, 2.0, 3.0]>(x)"),
        (
            8,
            "s = Crop<border = [1, 0, 0, 1]>(x) y = Crop<border = [0, 1, 0, 0], scale = [1, 2]>(s)",
        ),
        (8, "y = MeanVarianceNormalization<across_channels = 1>(x)"),
    ],
)
def test_it_runs_as_in_onnx_runtime(opset, nodes):
    check_model(model_of(nodes, opset), {"x": IMAGES}, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("nodes", "fused"),
    [
        ("c = Conv(x, w) y = HardSigmoid<alpha = 0.3, beta = 0.1>(c)", "FusedConv"),
        ('c = Conv(x, w) y = Clip(c, "", one)', "FusedConv"),
        ("f = Flatten(x) g = Gemm<alpha = 0.1>(f, m) y = Selu<gamma = 2.0>(g)", "FusedGemm"),
        ("t = Transpose<perm = [0, 1, 3, 2]>(x) y = MatMul(t, x)", "FusedMatMul"),
    ],
)
def test_a_file_from_the_optimiser_runs(tmp_path, nodes, fused):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 4
    onnxruntime.InferenceSession(model_of(nodes).SerializeToString(), options)
    optimised = onnx.load(tmp_path / "m.onnx")
    assert fused in [node.op_type for node in optimised.graph.node]
    check_model(optimised, {"x": IMAGES}, atol=1e-4)


def test_a_layout_for_one_cpu_is_refused_with_advice():
    with pytest.raises(ferrule.UnsupportedError, match=r"node 'y'.*ORT_ENABLE_EXTENDED"):
        ferrule.compile(model_of("y = com.microsoft.nchwc.Conv(x, w)"))


def test_quantised_layers_with_channels_last():
    codes = (np.arange(2 * 5 * 4 * 3) * 37).astype(np.uint8).reshape(2, 5, 4, 3)
    check("NhwcMaxPool", codes, domain="com.microsoft", kernel_shape=[2, 3], pads=[1, 0, 0, 1])
    scale, zero, filters = Const(0.5, "f4"), Const(100, "u1"), Const(codes.reshape(4, 3, 5, 2))
    operands = codes, scale, zero, filters, scale, zero, Const(256, "f4"), zero
    check("QLinearConv", *operands, domain="com.microsoft", channels_last=1)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(quant_type):
    operands = noise(2, 24), Const((np.arange(60) * 37).astype(np.uint8)), Const(noise(8))
    sizes = {"K": 24, "N": 5, "block_size": 16}
    check("MatMulBnb4", *operands, domain="com.microsoft", quant_type=quant_type, **sizes)
