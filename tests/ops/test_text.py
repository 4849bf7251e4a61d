import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import UNKNOWN, Builder, TensorType


def run(function, x):
    with Builder() as builder:
        builder.output("y", function(builder.input("x", TensorType(x.dtype, (UNKNOWN,) * x.ndim))))
    return ferrule.compile(builder.graph).run({"x": x})["y"]


def parse(texts, dtype):
    return run(lambda x: ops.parse_numbers(x, dtype), np.array(texts, object))


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.float32([0.1, -0.0, 3, 1e-7, 1e10]), ["0.1", "-0", "3", "0.0000001", "10000000000"]),
        (np.float64([np.nan, np.inf, -np.inf]), ["NaN", "INF", "-INF"]),
        (np.uint64([[2**64 - 1]]), [["18446744073709551615"]]),
        (np.array([-8, 7], ml_dtypes.int4), ["-8", "7"]),
        (np.array(True), "1"),
    ],
)
def test_format(x, expected):
    assert run(ops.format_numbers, x).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64, np.uint64])
def test_any_bits_read_back_as_they_were_written(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(2400), dtype).reshape(3, -1)
    result = run(lambda x: ops.parse_numbers(ops.format_numbers(x), dtype), x)
    np.testing.assert_array_equal(result, x, strict=True)


def test_parse():
    floats = parse(["1E3", "-.5", "+inf", "nAn", "1e99"], np.float32)
    np.testing.assert_array_equal(floats, [1000, -0.5, np.inf, np.nan, np.inf])
    assert parse(["100.5", "-2.9", "1e2"], np.int8).tolist() == [100, -2, 100]
    assert parse(["0.0", "0.2"], bool).tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "dtype"), [("one", "f4"), ("", "f4"), ("1_0", "i4"), ("128", "i1"), ("nan", "i8")]
)
def test_what_is_no_value_of_the_type_is_an_error(text, dtype):
    with pytest.raises(ferrule.InputError, match=f"'{text}' is not"):
        parse([text], dtype)
