import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import np_dtype_to_tensor_dtype

import ferrule
from harness import Const, check, run_onnx_reference, single_node

EVERYDAY = [np.bool_, np.int8, np.uint16, np.int32, np.int64, np.float16, np.float32, np.float64]
FLOAT8 = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
EXTREMES = np.float32(
    [0, -0.0, 0.3, -1.0625, 1.1875, 239, 500, -1e6, np.inf, -np.inf, np.nan, 1e-9]
)


def code(dtype):
    return np_dtype_to_tensor_dtype(np.dtype(dtype))


@pytest.mark.parametrize("source", EVERYDAY)
@pytest.mark.parametrize("target", EVERYDAY)
def test_everyday_types(source, target):
    check("Cast", np.array([0, 0.5, 1, 2.7, 100]).astype(source), to=code(target), opset=13)


@pytest.mark.parametrize("wrap", [np.asarray, Const])
def test_floats_truncate_and_integers_wrap(wrap):
    check("Cast", wrap(np.float32([-2.7, -0.5, 0.5, 2.7])), to=TensorProto.INT32, opset=7)
    check("Cast", wrap(np.int64([200, -129, 2**40 + 5])), to=TensorProto.INT8)
    check("Cast", wrap(np.float32([np.nan, -0.0, 1e-30])), to=TensorProto.BOOL)


@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.parametrize("saturate", [0, 1])
def test_float8(dtype, saturate):
    options = {"saturate": saturate, "opset": 24, "oracle": run_onnx_reference, "atol": 0}
    check("Cast", EXTREMES, to=code(dtype), **options)
    check("CastLike", EXTREMES, np.zeros(1, dtype), **options)


@pytest.mark.parametrize(
    ("dtype", "infinite"), [(ml_dtypes.float8_e4m3fn, 448), (ml_dtypes.float8_e4m3fnuz, np.nan)]
)
def test_before_opset_24_an_infinity_saturates_only_in_some_types(dtype, infinite):
    expected = np.float32([infinite, -infinite, ml_dtypes.finfo(dtype).max]).astype(dtype)
    check("Cast", np.float32([np.inf, -np.inf, 1e9]), to=code(dtype), opset=19, oracle=[expected])


@pytest.mark.parametrize(
    ("round_mode", "exponents"),
    [("up", [0, 1, 1, -1, -126]), ("down", [0, 0, 0, -2, -127]), ("nearest", [0, 0, 1, -2, -126])],
)
@pytest.mark.parametrize("saturate", [0, 1])
def test_powers_of_two(round_mode, exponents, saturate):
    x = np.float32([1, 1.49, 1.5, 0.3, 1.5 * 2.0**-127, 0, np.inf, 3e38, np.nan])
    beyond = [0, 254, 254] if saturate else [255] * 3
    expected = np.uint8([*np.add(exponents, 127), *beyond, 255]).view(ml_dtypes.float8_e8m0fnu)
    options = {"round_mode": round_mode, "saturate": saturate, "opset": 24, "atol": 0}
    check("Cast", x, to=TensorProto.FLOAT8E8M0, oracle=[expected], **options)


def test_sub_byte_integers():
    wrapped, truncated = np.int8([[7, -8, 7, -1], [0, -8, 7, 0]]).astype(ml_dtypes.int4)
    check("Cast", np.int32([-9, -8, 7, 15]), to=TensorProto.INT4, oracle=[wrapped])
    check("Cast", np.float32([-9, -8.5, 7.9, 15]), to=TensorProto.INT4, oracle=[truncated])
    check("Cast", wrapped, to=TensorProto.FLOAT, oracle=[np.float32([7, -8, 7, -1])])


def test_strings():
    text = np.array(["1.5", "-INF", "nan", "1e3"], object)
    check("Cast", text, to=TensorProto.FLOAT)
    check("Cast", text, to=TensorProto.STRING, oracle=[text])
    check("Cast", np.int64([-3, 2**60]), to=TensorProto.STRING)
    saturated = np.float32([1.5, -448, np.nan, 448]).astype(ml_dtypes.float8_e4m3fn)
    check("Cast", text, to=TensorProto.FLOAT8E4M3FN, opset=24, oracle=[saturated])


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.float32, np.int32), (np.int64, np.uint64), (np.float16, ml_dtypes.bfloat16)],
)
def test_bit_cast(source, target):
    x = np.array([-1.5, 0, 3]).astype(source)
    check("BitCast", x, to=code(target), opset=26, oracle=[x.view(target)], atol=0)


def test_bit_cast_of_sub_byte_types():
    x, expected = np.int8([-8, -1, 7]), np.int8([8, 15, 7]).astype(ml_dtypes.uint4)
    check("BitCast", x.astype(ml_dtypes.int4), to=TensorProto.UINT4, opset=26, oracle=[expected])
    model, _ = single_node("BitCast", x, to=TensorProto.INT4, opset=26)
    with pytest.raises(ferrule.ModelError, match="differ in width"):
        ferrule.import_model(model)
