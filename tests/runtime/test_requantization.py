"""Quantising, dequantising and the arithmetic between them as fused programs."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate, finite_range
from ferrule.tools.kernels import kernels_of
from samples.sample import SPECIALS, Sample, noise, spoiled

pytestmark = pytest.mark.usefixtures("isa")

SHAPES = [(), (1,), (3,), (67,), (5, 3), (3, 21), (19, 85), (2, 3, 64), (9001,)]


def run(build, *operands, **form):
    """The results, the references, and the kernels' names."""
    graph, feeds = Sample("", build, *operands).graph(**form)
    model = ferrule.compile(graph)
    with np.errstate(all="ignore"):
        expected = list(evaluate(graph, feeds).values())
    labels = [kernel.site.label for kernel in kernels_of(model._program)]
    return list(model.run(feeds).values()), expected, labels


def check(build, *operands, **form):
    results, expected, labels = run(build, *operands, **form)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
    return labels


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantizing_rounds_ties_to_even_and_takes_any_float(dtype):
    ties = np.arange(-600, 600, dtype="float32") / 4
    x = np.concatenate([ties, np.array([*SPECIALS, 3e38, -3e38, 2**31, 1e-45], "float32")])
    labels = check(
        lambda x: ops.quantize(x, 0.5, ops.constant(3, dtype), dtype),
        np.concatenate([x, np.nextafter(x, np.float32(0))]),
    )
    assert labels == ["elementwise"]


@pytest.mark.parametrize(
    ("dtype", "ends"),
    [
        ("int8", (-128, 127)),
        ("int8", (-7, 7)),
        ("uint8", (2, 200)),
        ("int16", (-999, 9)),
        ("int32", (-(2**30), 99)),
    ],
)
def test_codes_stop_at_their_ends_and_a_nan_takes_the_lowest(dtype, ends):
    x = spoiled(noise(301) * np.float32(90), *SPECIALS)
    (codes,), _, labels = run(
        lambda x: ops.quantize(x, 0.5, ops.constant(3, dtype), dtype, ends=ends), x
    )
    expected = np.fmin(np.fmax(np.rint(x.astype("float64") * 2) + 3, ends[0]), ends[1])
    np.testing.assert_array_equal(codes, expected.astype(dtype), strict=True)
    assert labels == ["elementwise"]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_quantizer_that_casts_straight_to_its_type_makes_0_of_a_nan(dtype):
    def build(x):
        return ops.cast(
            ops.clip(ops.round_even(x / 0.5) + 3, *finite_range(np.dtype(dtype))), dtype
        )

    assert check(build, spoiled(noise(301) * np.float32(90), *SPECIALS)) == ["elementwise"]


def test_no_code_shows_how_the_division_was_done():
    """Floats on either side of every tie, for scales of all sizes."""
    sample = Sample("", lambda *xs: ops.quantize(*xs, "uint8"), noise(1), noise(), np.uint8(0))
    graph, _ = sample.graph(free=True)
    model, generator = ferrule.compile(graph), np.random.default_rng(0)
    ordinary = np.ldexp(generator.uniform(1, 2, 300), generator.integers(-70, 70, 300))
    odd = [2 - 2**-23, 1 + 2**-23, 1e-44, 2e-38, 1e36, 0, -3, np.inf, np.nan]
    with np.errstate(all="ignore"):
        for scale in np.array([*ordinary, *odd], "float32"):
            ties = (np.arange(-256, 256, dtype="float32") + np.float32(0.5)) * scale
            near = (ties.view("int32") + np.arange(-2, 3, dtype="int32")[:, None]).view("float32")
            x = np.append(near, np.array([*SPECIALS, 3e38, -3e38, 1e-45], "float32"))
            zero = np.uint8(generator.choice([0, 1, 128, 255]))
            expected = np.nan_to_num(np.clip(np.rint(x / scale) + zero, 0, 255))
            np.testing.assert_array_equal(model(x, scale, zero), expected, str(scale))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_parameters_may_go_by_any_axis(shape):
    def build(x, codes, *parameters):
        for scale, zero in zip(parameters[::2], parameters[1::2], strict=True):
            yield ops.quantize(x, scale, zero, "int8")
            yield ops.dequantize(codes, scale, zero, "float32")

    along = [(), shape[-1:], (*shape[:-1], 1)[: len(shape)], shape]
    parameters = [noise(*size, dtype=dtype, seed=2) for size in along for dtype in ("f4", "int8")]
    operands = noise(*shape) * np.float32(50), noise(*shape, dtype="int8"), *parameters
    for form in ({}, {"scrambled": True}, {"free": True}):
        check(lambda *values: list(build(*values)), *operands, **form)


def test_values_are_kept_for_later_steps_and_operands_stay_in_order():
    def build(a, b, bound):
        x, y = ops.cast(a, "float32") * 0.3, ops.cast(ops.cast(b, "int32") - 7, "float32")
        mixed = (2 - x) / (y * y) - ops.minimum(x, y) * (1 / ops.floor(x))
        return ops.maximum(mixed - x, bound)

    a, b = noise(7, 90, dtype="uint8"), noise(7, 90, dtype="int8")
    for bound in (np.float32(-20), np.float32("nan"), spoiled(noise(7, 90), np.nan, np.inf)):
        assert check(build, a, b, bound) == ["elementwise"]


def test_a_cast_that_may_wrap_around_is_not_taken_for_one_that_cannot():
    def build(x):
        clamps = [(None, None), (0, None), (-1, 255), (0, 256), (0.5, 200.5)]
        return [ops.cast(ops.clip(x, *clamp), "uint8") for clamp in clamps]

    check(build, spoiled(noise(300) * np.float32(400), *SPECIALS, 3e9))


def test_a_product_takes_its_activation_and_the_next_quantization():
    def build(x, scale):
        sums = ops.integer_matmul(x, ops.constant(noise(40, 70, dtype="int8")))
        biased = sums + ops.constant(noise(70, dtype="int16").astype("int32"))
        return ops.quantize(ops.gelu(ops.cast(biased, "float32") * scale), 0.02, None, "uint8")

    scales = np.abs(noise(33, 1)) / np.float32(3e4)
    (result,), (expected,), labels = run(build, noise(33, 40, dtype="uint8"), scales)
    assert labels == ["integer_matmul"]
    # GELU is not exactly rounded, so a value at a tie may fall to either side.
    assert np.abs(result.astype(int) - expected).max() <= 1
    assert (result != expected).mean() < 0.002 < (expected > 0).mean() - (expected == 255).mean()


@pytest.mark.parametrize("size", [0, 1, 37, 300_001])
@pytest.mark.parametrize("values", [(), (np.inf,), (np.nan,)], ids=str)
def test_both_ends_of_a_range_come_from_one_kernel(size, values):
    def build(x):
        return ops.reduce("max", x) - ops.reduce("min", x) * 2

    labels = check(build, spoiled(noise(size), *values[:size]), free=True)
    assert labels == ["range", "elementwise"]
