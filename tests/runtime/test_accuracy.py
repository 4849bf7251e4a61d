"""Error bounds of the vector functions, and exact rounding of the narrow types."""

import math

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import Kind, as_dtype
from ferrule.ir.dtypes import KINDS, is_narrow
from samples.sample import Sample

FLOATS = [as_dtype(name) for name, family in KINDS.items() if family is Kind.FLOAT]
NARROW_FLOATS = list(filter(is_narrow, FLOATS))

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))

# The function in float64, and the relative and absolute error that are allowed.
BOUNDS = {
    "exp": (np.exp, 2e-7, 2e-45),
    "expm1": (np.expm1, 4e-7, 2e-45),
    "log": (np.log, 3e-7, 0),
    "log1p": (np.log1p, 3e-7, 0),
    "floor": (np.floor, 0, 0),
    "ceil": (np.ceil, 0, 0),
    "round_even": (np.rint, 0, 0),
    "silu": (lambda x: x / (1 + np.exp(-x)), 6e-7, 6e-8),
    "tanh": (np.tanh, 3e-7, 2e-45),
    "sin": (np.sin, 2e-7, 0),
    "cos": (np.cos, 2e-7, 0),
    "tan": (np.tan, 3e-7, 0),
    "asin": (np.arcsin, 4e-7, 0),
    "acos": (np.arccos, 4e-7, 0),
    "atan": (np.arctan, 3e-7, 0),
    "erf": (erf, 3e-7, 2e-45),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 6e-7, 1e-9),
    "gelu": (lambda x: x / 2 * erfc(-x / math.sqrt(2)), 6e-7, 6e-8),
    "gelu_tanh": (
        lambda x: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
        6e-7,
        6e-8,
    ),
}


def run(build, x):
    graph, feeds = Sample("", build, x).graph()
    return ferrule.compile(graph)(**feeds)


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.usefixtures("isa")
def test_vector_functions_stay_within_their_bounds(name):
    function, rtol, atol = BOUNDS[name]
    every_exponent = np.arange(0, 2**32, 2**16 + 1, np.uint32).view(np.float32)
    x = np.concatenate(
        [every_exponent, np.linspace(-12, 12, 60001), np.linspace(-110, 90, 20001)],
        dtype=np.float32,
    )
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64))
        expected = np.where(
            np.isinf(expected.astype(np.float32)), np.copysign(np.inf, expected), expected
        )
    np.testing.assert_allclose(run(getattr(ops, name), x), expected, rtol, atol)


@pytest.mark.usefixtures("isa")
def test_gelu_near_zero_needs_no_absolute_allowance():
    sizes = np.geomspace(1e-30, 0.3, 20001, dtype=np.float32)
    x = np.concatenate([sizes, -sizes])
    np.testing.assert_allclose(run(ops.gelu, x), BOUNDS["gelu"][0](x.astype(np.float64)), 5e-7)


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid"])
@pytest.mark.usefixtures("isa")
def test_vector_functions_of_float64_are_within_a_few_steps(name):
    every_exponent = np.arange(0, 2**64, 2**50 + 1, np.uint64).view(np.float64)
    ends = [np.inf, -np.inf, np.nan, -0.0]
    x = np.concatenate(
        [every_exponent, np.linspace(-3, 3, 9001), np.linspace(-708, 710, 9001), ends]
    )
    with np.errstate(all="ignore"):
        expected = BOUNDS[name][0](x.astype(np.longdouble)).astype(np.float64)
    np.testing.assert_allclose(run(getattr(ops, name), x), expected, 6e-16, 1e-308)


@pytest.mark.usefixtures("isa")
def test_a_long_sum_does_not_drift():
    x = np.full((1_000_000, 2), 0.1, np.float32)
    for axes in ([0], None):
        total = run(lambda x, axes=axes: ops.reduce("sum", x, axes), x)
        np.testing.assert_allclose(total, x.sum(axes and 0, np.float64), 2e-6)
    product = run(lambda x: ops.matmul(ops.transpose(x, [1, 0]), x), x)
    np.testing.assert_allclose(product, 1_000_000 * np.float64(x[0, 0]) ** 2, 3e-5)


def every_value(dtype):
    bits = {"float4": 4, "float6": 6}.get(dtype.name[:6], 8 * dtype.itemsize)
    return np.arange(2**bits, dtype=f"u{dtype.itemsize}").view(dtype)


def assert_same_floats(actual, expected):
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("reduction", ["min", "max"])
@pytest.mark.usefixtures("isa")
def test_the_first_extreme_of_a_long_row_is_found(reduction):
    x = np.random.default_rng(0).integers(-900, 900, (6, 5000)).astype(np.float32)
    x[0, [4100, 4999]], x[1], x[2], x[3, 4999], x[4, 2048] = np.nan, np.inf, -np.inf, 1e9, -1e9
    found = run(lambda x: ops.arg_reduce(reduction, x, 1), x)
    assert found.tolist() == getattr(x, f"arg{reduction}")(1).tolist()


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.usefixtures("isa")
def test_the_few_extremes_of_a_long_row_are_found_in_order(largest):
    x = np.random.default_rng(0).integers(-90, 90, (5, 1003)).astype(np.float32)
    x[0, [2, 1002]], x[1], x[2, :990], x[3] = np.nan, np.inf, np.nan, np.arange(1003)
    keys = np.nan_to_num(x.astype(np.float64), nan=np.inf)
    expected = np.argsort(-keys if largest else keys, 1, kind="stable")[:, :20]
    assert run(lambda x: ops.top_k(x, 20, largest=largest)[1], x).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
@pytest.mark.usefixtures("isa")
def test_narrow_floats_convert_as_ml_dtypes_does(dtype):
    values = every_value(dtype)
    assert_same_floats(run(lambda x: ops.cast(x, "float32"), values), values)
    with np.errstate(all="ignore"):
        exact = np.unique(values.astype(np.float32))
        ties = exact[:-1] / 2 + exact[1:] / 2
        beyond = np.array([np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-45, -1e-45], np.float32)
        x = np.concatenate(
            [
                exact,
                ties,
                np.nextafter(ties, np.inf),
                np.nextafter(ties, -np.inf),
                exact * 1.03,
                beyond,
            ]
        )
        expected = x.astype(dtype)
    if dtype.name == "float8_e8m0fnu":  # ml_dtypes before 0.7 does not round these to nearest
        expected[(x > 2**-127) & (x < 1.5 * 2**-127)] = 2**-127
    assert_same_floats(run(lambda x: ops.cast(x, dtype), x), expected)


def test_float64_rounds_to_float16_once():
    x = np.array([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40, 1e300, 2**-25 + 2**-60])
    assert run(lambda x: ops.cast(x, "float16"), x).tolist() == [
        1 + 2**-10,
        1 + 2**-10,
        np.inf,
        2**-24,
    ]
