"""The 16-bit integers that stand in for bfloat16 on a CPU that lacks it."""

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from ferrule.ir import as_dtype
from ferrule.targets.cpu import machine
from runtime.methods import methods
from samples.sample import Sample, noise, spoiled

BOUND = 2.0**-7  # of rounding both operands to bfloat16


@pytest.fixture(params=["avx2", "avx_vnni", "avx512_vnni"])
def multiply(request, monkeypatch):
    """Gives a product by integers, and the same in float32."""
    if request.param not in _native.instruction_sets():
        pytest.skip(f"this CPU lacks {request.param}")
    monkeypatch.setenv("FERRULE_ISA", request.param)
    if machine.loader().microkernel("uint8") != f"int8_{request.param}":
        pytest.skip("it cannot be emulated")
    monkeypatch.setattr(_native, "schedulable_cores", lambda: 16)

    def run(function, x, **options):
        graph, feeds = Sample("", function, x).graph()
        model = ferrule.compile(graph, **options)
        return model.run(feeds)["y0"], methods(model)

    def product(a, b, function=ops.matmul):
        def build(x):
            return function(x, ops.constant(b))

        result, ran = run(build, a, precision="bfloat16", threads=1)
        assert ran == [f"int16_{request.param}"]
        np.testing.assert_array_equal(run(build, a, precision="bfloat16", threads=7)[0], result)
        plain, ran = run(build, a)
        assert not ran[0].startswith("int16")
        return result, plain

    probe = run(
        lambda x: ops.matmul(x, ops.constant(noise(256, 512))),
        noise(128, 256),
        precision="bfloat16",
    )
    if request.param == "avx2" and probe[1] == ["f32_avx2"]:
        pytest.skip("this CPU multiplies integers no faster than floats")
    return product


def errors(result, a, b):
    """Each against the magnitudes of its own terms."""
    a, b = a.astype(float), b.astype(float)
    return np.abs(result - a @ b) / np.maximum(np.abs(a) @ np.abs(b), 1e-300)


def is_rounded(result, a, b):
    return errors(result, a, b).max(1) > 2.0**-20


@pytest.mark.parametrize("admitted", [1, 2, 3, 4, 5, 6, 7, 13, 149])
@pytest.mark.parametrize(("depth", "columns"), [(128, 256), (145, 257), (511, 281), (1031, 303)])
def test_every_tile_is_more_accurate_than_bfloat16(multiply, admitted, depth, columns):
    a, b = noise(150, depth), noise(depth, columns, seed=1)
    quick, others = np.split(np.random.default_rng(0).permutation(150), [admitted])
    a[others] *= 2.0**60
    result, _ = multiply(a, b)
    assert errors(result, a, b)[quick].max() < BOUND / 100
    assert is_rounded(result, a, b)[quick].all()
    assert errors(result, a, b)[others].max() < 2.0**-18


def test_the_bound_holds_where_large_inputs_meet_small_weights(multiply):
    """Each row is made for one column, with a growing share of its length on the least weights."""
    b = noise(256, 256, seed=1)
    ranks = np.abs(b).argsort(0).argsort(0).T
    a = (noise(256, 256) * np.exp2(-ranks / np.geomspace(1, 200, 256)[:, None])).astype("f4")
    result, _ = multiply(a, b)
    assert 0.1 < is_rounded(result, a, b).mean() < 0.9
    assert errors(result, a, b).max() < BOUND


def test_the_greatest_sums_do_not_overflow(multiply):
    b = noise(256, 256, seed=1)
    b[:, :3] = [1, -1, 0]
    a = np.ascontiguousarray(b.T)
    result, _ = multiply(a, b)
    assert is_rounded(result, a, b).mean() > 0.9
    assert errors(result, a, b).max() < BOUND / 10


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("depth", [130, 1001])
def test_outliers_are_set_aside_so_that_their_rows_stay_quick(multiply, dtype, depth):
    """Some of the rows' are at the same places as the columns', and some meet weights of 0."""
    a, b = noise(22, depth), noise(depth, 261, seed=1)
    a[::2, [0, 77, -1]] = 1000, -900, 1100
    b[[5, 77, 77, -1], [3, 4, 260, 9]], b[0] = 500, 0
    b = b.astype(dtype).astype("f4")  # which 16 bits can hold, as they do for few rows
    result, plain = multiply(a, b)
    assert (result != plain).mean(1).min() > 0.5
    assert errors(result, a, b).max() < BOUND / 20


def test_the_bound_holds_with_more_outliers_than_can_be_set_aside(multiply):
    rng = np.random.default_rng(0)
    a = np.float32(rng.standard_t(np.geomspace(0.5, 8, 200)[:, None], (200, 900)))
    b = np.float32(rng.standard_t(3, (900, 100)))
    result, _ = multiply(a, b)
    assert 0.3 < is_rounded(result, a, b).mean() < 1
    assert errors(result, a, b).max() < BOUND


def test_the_greatest_input_and_weight_can_be_added_in_16_bits(multiply):
    signs = np.sign(noise(2, 256, 256))
    a, b = np.where(np.abs(noise(2, 256, 256, seed=1)) > 2.3, 8 * signs, signs)
    result, _ = multiply(a, b)
    assert is_rounded(result, a, b).mean() > 0.9
    assert errors(result, a, b).max() < BOUND / 20


def test_rows_and_columns_may_have_any_scale(multiply):
    a = noise(200, 300) * np.exp2(np.linspace(-70, 70, 200, dtype="f4"))[:, None]
    b = noise(300, 260, seed=1) * np.exp2(np.linspace(-40, 25, 260, dtype="f4"))
    result, _ = multiply(a, b)
    assert 0.5 < is_rounded(result, a, b).mean() < 1
    assert errors(result, a, b).max() < BOUND / 100


def test_nan_and_infinity_reach_only_their_own_outputs(multiply):
    a, b = spoiled(noise(130, 700), np.nan, np.inf, -np.inf), noise(700, 260, seed=1)
    b[3, 4], b[5, 6] = np.nan, np.inf
    result, plain = multiply(a, b)
    np.testing.assert_allclose(result, plain, rtol=0, atol=700 * BOUND / 100)


def test_a_convolution_joins_its_taps(multiply):
    x, w = noise(2, 37, 31, 29), noise(400, 37, 3, 3, seed=1)
    result, plain = multiply(
        x, w, lambda x, w: ops.conv(x, w, strides=[2, 2], padding="same_upper")
    )
    assert 1e-4 < np.abs(result - plain).max() < 333 * BOUND / 100


def test_float16_weights_are_widened_first(multiply):
    half = as_dtype("float16")
    a, b = noise(130, 700).astype(half), noise(700, 260, seed=1).astype(half)
    assert errors(multiply(a, b)[0], a, b).max() < BOUND / 20
