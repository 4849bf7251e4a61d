"""An input of another type is rounded at most. What would lose more is refused."""

import numpy as np
import pytest

import ferrule
from ferrule.ir import Builder, SequenceType, TensorType, as_dtype

INF, NAN = float("inf"), float("nan")


def identity(dtype, shape, wrap=lambda type_: type_):
    with Builder() as builder:
        builder.output("y", builder.input("x", wrap(TensorType(as_dtype(dtype), shape))))
    return ferrule.compile(builder.graph)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", np.array([1.0, -1e300])),
        ("float32", np.array([[INF, NAN], [3.5e38, 0]], ">f8").T),
        ("float32", np.float64(1e39)),
        ("float32", np.array([0, 1e-300, INF])),
        ("float32", 1e39),
        ("float32", [2**24 + 1]),
        ("float32", [[0.5, np.int64(2**24 + 1)]]),
        ("float32", [10**39]),
        ("float32", [np.ones(2), np.ma.array([1.0, 2.0], mask=[0, 1])]),
        ("float64", 2**53 + 1),
        ("float64", [2**63 + 1, -1]),
        ("float16", [65520.0]),
        ("float16", [np.float32([7e4])]),
        ("float16", 2049),
        ("float16", 1e-9),
        ("bfloat16", [3.4e38]),
        ("bfloat16", [257]),
        ("float8_e4m3fn", [500.0]),
        ("float8_e4m3fn", [INF]),
        ("float8_e5m2", [7e4]),
        ("float8_e8m0fnu", [-1.0]),
        ("float4_e2m1fn", [8.0]),
        ("float4_e2m1fn", [NAN]),
        ("complex64", [1 + 1e300j]),
        ("complex64", [1e300]),
        ("complex64", [2**24 + 1, 1j]),
        ("float32", [1j]),
        ("int64", [2**63]),
    ],
    ids=str,
)
def test_a_value_that_would_be_lost_is_refused(dtype, value):
    with pytest.raises(ferrule.InputError, match="input 'x'"):
        identity(dtype, np.shape(value))(value)
    with pytest.raises(ferrule.InputError, match="input 'x'"):
        identity(dtype, np.shape(value), SequenceType)([value])


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float32", np.array([1 + 2**-30, INF, -INF, NAN]), [1, INF, -INF, NAN]),
        ("float32", np.array([1e-300, 0.5, NAN]), [0, 0.5, NAN]),
        ("float32", np.array([2.0**128 - 2.0**104 + 2.0**100]), [2.0**128 - 2.0**104]),
        ("float32", np.array([2.0**-140]), [2.0**-140]),
        ("float32", [2**24, -(2**40), 2.0**24 + 1, True], [2**24, -(2**40), 2**24, 1]),
        ("float16", [65519.0, 2048, -INF], [65504, 2048, -INF]),
        ("bfloat16", [1 + 2**-10, 0, NAN, INF], [1, 0, NAN, INF]),
        ("float8_e4m3fn", [450.0, 0], [448, 0]),
        ("float4_e2m1fn", [6.4, 6], [6, 6]),
        ("complex64", [complex(INF, 1), 1 + 1e-300j, 2**30], [complex(INF, 1), 1, 2**30]),
        ("float16", 0, 0),
    ],
    ids=str,
)
def test_rounding_is_allowed(dtype, value, expected):
    result = identity(dtype, np.shape(value))(value)
    assert result.dtype == as_dtype(dtype)
    np.testing.assert_array_equal(result.astype(np.result_type(*np.ravel(expected), 1.0)), expected)
