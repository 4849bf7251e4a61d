import math

import numpy as np
import pytest

from ferrule import ops

ROOT_2, SLOPE = math.sqrt(2), math.sqrt(2 / math.pi)

SPELLINGS = [
    ("gelu", lambda x: x * (ops.erf(x / ROOT_2) + 1) * 0.5),
    ("gelu", lambda x: (0.5 * x) * (1 + ops.erf(x * (1 / ROOT_2)))),
    ("gelu", lambda x: x * (0.5 * (1 + ops.erf(x / ROOT_2)))),
    ("gelu", lambda x: (ops.erf(x / ROOT_2) * 0.5 + 0.5) * x),
    ("gelu", lambda x: x * (1 + ops.erf(x / ROOT_2)) / 2),
    ("gelu", lambda x: 0.5 * x * ops.erfc(-x * (1 / ROOT_2))),
    ("gelu", lambda x: x * (ops.erfc(x / -ROOT_2) / 2)),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + ops.tanh(SLOPE * (x + 0.044715 * x**3)))),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + ops.tanh(x * SLOPE * (1 + 0.044715 * x * x)))),
    ("gelu_tanh", lambda x: x * (0.5 * (1 + ops.tanh((x + 0.044715 * x * x * x) * SLOPE)))),
    ("gelu_tanh", lambda x: x * ops.sigmoid(2 * SLOPE * (x + 0.044715 * x * x * x))),
]


@pytest.mark.parametrize(("name", "function"), SPELLINGS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gelu_is_recovered(optimized, name, function, dtype):
    assert optimized(function, ["m", "n"], dtype=dtype) == [name]


@pytest.mark.parametrize(("name", "function"), SPELLINGS)
def test_gelu_is_recovered_between_other_products(optimized, name, function):
    names = optimized(lambda x, y: function(x * 3) * y, ["n"], ["n"])
    assert names == ["multiply", name, "multiply"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, _: x * (ops.erf(x / 1.414) + 1) * 0.5,
        lambda x, _: x * (ops.erf(x / ROOT_2) + 1) * 0.51,
        lambda x, _: x * (ops.erf(x / ROOT_2) + 2) * 0.5,
        lambda x, _: x * (1 - ops.erf(x / ROOT_2)) * 0.5,
        lambda x, _: x * (ops.erf(ROOT_2 / x) + 1) * 0.5,
        lambda x, _: x * ops.erfc(x / ROOT_2) * 0.5,
        lambda x, _: x * ops.erf(x / ROOT_2) * 0.5,
        lambda x, _: x * (ops.tanh(x / ROOT_2) + 1) * 0.5,
        lambda x, _: x * ops.sigmoid(1.702 * x),
        lambda x, _: x * (ops.erf((2 * x + -x) / ROOT_2) + 1) * 0.5,
        lambda x, _: 0.5 * x * (1 + ops.tanh(SLOPE * (x + 0.044715 * x**2))),
        lambda x, _: x * (ops.erf(x / ROOT_2) + ops.constant([[1]], x.dtype)) * 0.5,
        lambda x, _: [gate := ops.erf(x / ROOT_2), x * (gate + 1) * 0.5],
        lambda x, y: y * (ops.erf(x / ROOT_2) + 1) * 0.5,
    ],
)
def test_look_alikes_stay(optimized, function):
    assert {"gelu", "gelu_tanh"}.isdisjoint(optimized(function, ["n"], ["n"]))


def test_float32_constants_do_not_make_a_float64_gelu(optimized):
    def model(x):
        return x * (ops.erf(x / float(np.float32(ROOT_2))) + 1) * 0.5

    assert "gelu" not in optimized(model, ["n"], dtype=np.float64)
