import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from ferrule.testing import noise
from harness import Const, check, check_model, make_model, run_onnx_reference, single_node

f32 = np.float32
EXACT = {"rtol": 0, "atol": 0}
SIGNS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


def codes(*shape, dtype=np.uint8):
    """Signed codes take 7 bits: without VNNI, ONNX Runtime's sums of pairs saturate beyond that."""
    low, high = (0, 256) if dtype == np.uint8 else (-64, 64)
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return np.asarray(np.abs(noise(*shape)) / 50 + f32(0.01), f32)


@pytest.mark.parametrize(
    ("dtype", "opset"), [(np.uint8, 10), (np.int8, 13), (np.uint16, 21), (np.int16, 23)]
)
def test_ties_round_to_even_before_an_odd_zero_point_and_extremes_saturate(dtype, opset):
    x = np.concatenate([np.arange(-9, 9) / 4, [-1e9, -70.25, 200, 1e9, np.inf, -np.inf]])
    check("QuantizeLinear", f32(x), f32(0.5), dtype(3), opset=opset)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.int4])
@pytest.mark.parametrize(
    ("shape", "attributes"), [((), {}), ((2,), {"axis": 0}), ((2, 35), {"block_size": 2})]
)
def test_a_nan_takes_the_lowest_code(dtype, shape, attributes):
    x = noise(2, 70)
    x[:, ::3], x[1, 1] = np.nan, -np.nan
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["codes"], **attributes),
        helper.make_node("DequantizeLinear", ["codes", "one"], ["y"]),
    ]
    constants = {
        "scale": np.full(shape, f32(0.25)),
        "zero": np.full(shape, 3, dtype),
        "one": f32(1),
    }
    model = make_model(nodes, {"x": x}, ["y"], constants)
    check_model(model, {"x": x}, **EXACT)
    assert (ferrule.compile(model)(x)[np.isnan(x)] == ml_dtypes.iinfo(dtype).min).all()


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_per_axis(axis):
    x, free = noise(3, 3, 3), {"in0": [None] * 3, "in1": [None]}
    check("QuantizeLinear", x, scales(3), codes(3), axis=axis, free=free)
    check("DequantizeLinear", codes(3, 3, 3), scales(3), codes(3), axis=axis, free=free, **EXACT)


@pytest.mark.parametrize(("axis", "blocks"), [(0, (2, 7)), (-1, (5, 3))])
def test_blocks_of_which_the_last_is_short(axis, blocks):
    parameters = scales(*blocks), codes(*blocks)
    check("QuantizeLinear", noise(5, 7), *parameters, axis=axis, block_size=3)
    check("DequantizeLinear", codes(5, 7), *parameters, axis=axis, block_size=3, **EXACT)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(
    "name",
    [
        "INT2",
        "UINT2",
        "INT4",
        "UINT4",
        "FLOAT4E2M1",
        "FLOAT8E4M3FN",
        "FLOAT8E5M2",
        "FLOAT8E5M2FNUZ",
    ],
)
def test_narrow_codes(name, saturate):
    x = f32([*np.arange(-40, 40) / 4, 34, 38, 930, -2000, 3e5])
    attributes = {"output_dtype": getattr(TensorProto, name), "saturate": saturate, "opset": 25}
    check("QuantizeLinear", x, f32(2), oracle=run_onnx_reference, **attributes, **EXACT)


def test_precision_is_that_of_the_division():
    x = f32([2.5004, 3.4996])  # in float16 both are ties
    check("QuantizeLinear", x, f32(1), opset=23, oracle=[np.uint8([3, 3])])
    half = {"precision": TensorProto.FLOAT16, "oracle": [np.uint8([2, 4])]}
    check("QuantizeLinear", x, f32(1), opset=23, **half)


def test_dequantizing_to_a_narrow_type_does_not_overflow_on_the_way():
    x, expected = np.uint16([0, 65535]), np.float16([0, 4096])
    half = {"output_dtype": TensorProto.FLOAT16, "oracle": [expected]}
    check("DequantizeLinear", x, f32(1 / 16), opset=23, **half, **EXACT)


def test_dequantizing_a_bias_and_float_codes():
    check("DequantizeLinear", np.int32([-(2**31), 7, 2**24 + 1]), f32(0.3), **EXACT)
    x, scale = (
        np.array([-6, 0.5, 3], ml_dtypes.float4_e2m1fn),
        np.array(4, ml_dtypes.float8_e8m0fnu),
    )
    wide = {"output_dtype": TensorProto.FLOAT, "oracle": [f32([-24, 2, 12])]}
    check("DequantizeLinear", x, scale, opset=24, **wide, **EXACT)


@pytest.mark.parametrize(
    "x", [noise(9, 31), np.abs(noise(17)) + 1, -np.abs(noise(2, 3)), np.zeros(4, f32)]
)
def test_dynamic_quantization(x):
    check("DynamicQuantizeLinear", x, outputs=3, **EXACT)


@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_matrix_products(left, right):
    a, b = codes(2, 5, 67, dtype=left), codes(67, 5, dtype=right)
    check("MatMulInteger", a, b)
    check("MatMulInteger", a, Const(b), left(7), Const(codes(5, dtype=right)))
    weights = Const(b), Const(scales(5)), Const(codes(5, dtype=right))
    check("QLinearMatMul", a, f32(0.02), left(61), *weights, f32(0.1), left(9))


def test_a_vector_of_zero_points_for_a_goes_with_its_rows():
    a, b, rows = codes(3, 3), codes(3, 2), np.uint8([1, 50, 200])
    expected = (a.astype(np.int32) - rows[:, None]) @ b.astype(np.int32)
    check("MatMulInteger", a, b, rows, oracle=[expected])


@pytest.mark.parametrize(
    "window",
    [
        {"pads": [2, 0, 1, 1], "strides": [2, 1], "dilations": [1, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2], "kernel_shape": [3, 2]},
    ],
)
def test_convolutions_pad_with_the_zero_point(window):
    x, w = codes(2, 4, 7, 5), codes(6, 2, 3, 2, dtype=np.int8)
    check("ConvInteger", x, Const(codes(6, 2, 3, 2)), np.uint8(99), np.uint8(3), group=2, **window)
    weights = Const(w), Const(scales(6)), Const(np.zeros(6, np.int8))
    bias = Const(np.arange(-3, 3) * 900, np.int32)
    result = f32(0.05), np.uint8(120)
    check("QLinearConv", x, f32(0.02), np.uint8(99), *weights, *result, bias, group=2, **window)


@pytest.mark.parametrize(
    ("scale", "attributes", "message"),
    [
        (scales(4), {}, "does not fit axis 1"),
        (scales(2, 2), {"block_size": 3}, "in blocks of 3"),
        (f32(1), {"block_size": -1}, "block_size"),
    ],
)
def test_a_scale_that_does_not_fit_is_refused(scale, attributes, message):
    model, _ = single_node("QuantizeLinear", noise(2, 3), scale, **attributes)
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.compile(model)


class TestMicrosoft:
    """Their kernels regroup the scales, so the values here keep clear of ties."""

    @staticmethod
    def check(op_type, *operands, **options):
        check(op_type, *operands, domain="com.microsoft", **options)

    SOURCE = Const(0.03137, f32), Const(113, np.uint8)
    RESULT = Const(0.01731, f32), Const(101, np.uint8)

    @pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
    def test_arithmetic(self, op_type):
        other = codes(7), f32(0.0119), np.uint8(140)
        self.check(op_type, codes(3, 7), *self.SOURCE, *other, *self.RESULT)

    def test_zero_points_that_are_left_out_are_zero(self):
        operands = np.int8([-9, 100]), f32(2), None, np.int8([4, 90]), f32(3), None, f32(1.5)
        self.check("QLinearAdd", *operands, oracle=[np.int8([-4, 127])])

    @pytest.mark.parametrize(
        ("op_type", "attributes"),
        [
            ("QLinearSigmoid", {}),
            ("QLinearLeakyRelu", {"alpha": 0.3}),
            ("QLinearGlobalAveragePool", {}),
            ("QLinearGlobalAveragePool", {"channels_last": 1}),
            ("QLinearAveragePool", {"kernel_shape": [3, 2], "strides": [2, 1], "ceil_mode": 1}),
            (
                "QLinearAveragePool",
                {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1], "channels_last": 1},
            ),
            (
                "QLinearAveragePool",
                {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1},
            ),
        ],
    )
    def test_one_operand(self, op_type, attributes):
        self.check(op_type, codes(2, 3, 6, 5), *self.SOURCE, *self.RESULT, **attributes)

    @pytest.mark.parametrize("version", [12, 13])
    def test_softmax(self, version):
        operands = codes(2, 3, 4), *self.SOURCE, Const(1 / 256, f32), Const(0, np.uint8)
        model, feeds = single_node("QLinearSoftmax", *operands, domain="com.microsoft", axis=1)
        model.graph.node[0].attribute.append(helper.make_attribute("opset", version))
        check_model(model, feeds)

    def test_concat(self):
        parts = codes(2, 3), *self.SOURCE, codes(2, 5), *self.RESULT
        self.check("QLinearConcat", *self.RESULT, *parts, axis=-1)

    @pytest.mark.parametrize("result", [(), (f32(0.05), np.uint8(90))])
    def test_gemm(self, result):
        b = codes(5, 9, dtype=np.int8), scales(5), codes(5, dtype=np.int8)
        operands = codes(9, 4), *self.SOURCE, *b, np.int32([900, -5, 0, 77, -3000]), *result
        self.check("QGemm", *operands, alpha=0.7, transA=1, transB=1)

    def test_matrix_products(self):
        b, scale, zero_point = codes(9, 5, dtype=np.int8), scales(5), codes(5, dtype=np.int8)
        self.check("DynamicQuantizeMatMul", noise(2, 4, 9), b, scale, zero_point, noise(5))
        parameters = f32(0.02), scale, np.uint8(7), zero_point
        self.check("MatMulIntegerToFloat", codes(2, 4, 9), b, *parameters, noise(5))
        self.check("MatMulInteger16", np.int16(noise(4, 9) * 9000), np.int16(noise(9, 5) * 900))
