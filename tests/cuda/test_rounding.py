"""What is held in 16 bits on a GPU, and what must not be."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, evaluate
from ferrule.runtime.model import program_of
from ferrule.tools.kernels import weight_bytes
from samples.sample import Fixed, Sample, noise, small, weights

pytestmark = pytest.mark.usefixtures("gpu")

HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]


def run(build, *operands, **options):
    """The model, its results, and the reference's."""
    graph, feeds = Sample("", build, *map(Fixed, operands)).graph()
    model = ferrule.compile(graph, target="cuda", **options)
    return model, list(model.run(feeds).values()), list(evaluate(graph, feeds).values())


def labels(model):
    program = program_of(model)
    return [call.site.label for segment in program.segments for call in segment.calls]


def test_a_tensor_that_has_other_readers_stays_exact_for_them():
    def build(x):
        y = x + 0.001
        return ops.matmul(y, weights(16, 8)), y, y * 3

    _, (_, *others), (_, *expected) = run(build, noise(4, 16), precision="bfloat16")
    assert_array_equal(others, expected)


def test_a_residual_stream_that_no_product_reads_stays_in_float32():
    def build(x):
        for seed in range(2):
            normal = ops.layer_norm(x, weights(16), weights(16, seed=2), epsilon=1e-5)
            x = x + ops.matmul(normal, weights(16, 16, seed=seed))
        return x

    x = noise(4, 16) * np.float32(1000) + np.float32(1e5)  # beyond float16
    model, results, expected = run(build, x, precision="float16")
    assert_allclose(results, expected, 0, 0.02)
    assert labels(model) == ["layer_norm", "matmul"] * 2


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_positions_keep_their_digits_in_an_outer_product(precision):
    positions = np.arange(4000, 4016, dtype=np.float32)[:, None]
    _, results, expected = run(ops.matmul, positions, noise(1, 32), precision=precision)
    assert_array_equal(results, expected)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_models_own_cast_rounds_only_what_it_is_applied_to(dtype):
    def build(x, h):
        y, wide = ops.exp(x) * 0 + x, ops.cast(h, FLOAT32)
        short, longer = ops.concat([y, wide], 1), ops.concat([y, wide, y], 1)
        padded = ops.pad(wide, [0, 1], [0, 1], fill=0.1)
        return (
            ops.cast(ops.cast(y, dtype), FLOAT32),
            y + 0,
            short * 1.5,
            ops.cast(longer, dtype),
            padded,
        )

    _, results, expected = run(build, noise(3, 8), noise(3, 8, dtype=dtype))
    for pair in zip(results, expected, strict=True):
        assert_array_equal(*pair, strict=True)


def encoder_layer(dtype):
    seeds = iter(range(99))

    def constant(*shape, centre=0):
        return ops.constant((centre + noise(*shape, seed=next(seeds)) / 6).astype(dtype))

    def linear(x, size):
        return ops.matmul(x, constant(x.shape[-1], size)) + constant(size)

    def norm(x):
        return ops.layer_norm(x, constant(32, centre=1), constant(32), epsilon=1e-5)

    def build(x):
        heads = [
            ops.transpose(ops.reshape(linear(x, 32), [-1, 2, 16]), [1, 0, 2]) for _ in range(3)
        ]
        mixed = ops.reshape(ops.transpose(ops.attention(*heads, scale=0.25), [1, 0, 2]), x.shape)
        x = norm(linear(mixed, 32) + x)
        return norm(linear(ops.gelu(linear(x, 256)), 32) + x)

    return build


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_model_in_16_bits_needs_no_cast_and_keeps_its_weights_so(dtype):
    x = noise(21, 32, dtype=dtype)
    model, (result,), (expected,) = run(encoder_layer(dtype), x)
    step = float(ml_dtypes.finfo(dtype).eps)
    assert_allclose(result.astype(FLOAT32), expected.astype(FLOAT32), 4 * step, 4 * step)
    assert (
        " ".join(labels(model))
        == "matmul attention matmul layer_norm matmul elementwise matmul layer_norm"
    )
    assert weight_bytes(program_of(model)) < 1.1 * 2 * (4 * 32 * 32 + 2 * 32 * 256)
    assert_array_equal(pickle.loads(pickle.dumps(model))(x), result)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_an_image_stays_in_16_bits_from_the_first_convolution_to_the_last(precision):
    def build(x):
        def conv(x, filters, window, groups=1):
            kernel = small(
                filters, x.shape[1] // groups, window, window, dtype="float32", low=-1, high=2
            )
            return ops.conv(x, ops.constant(kernel), padding="same_upper", groups=groups)

        x = ops.pool("max", ops.relu(conv(x, 8, 1)), [2, 2], strides=[2, 2])
        y = ops.minimum(conv(x, 8, 3, groups=8), 6)
        return conv(ops.concat([x, ops.maximum(y, -6)], 1), 8, 1)

    model, results, expected = run(
        build, small(2, 8, 6, 6, dtype="float32", low=-1, high=2), precision=precision
    )
    assert_array_equal(results, expected)
    program = program_of(model)
    *inner, _ = (
        call.results[0].dtype.name for segment in program.segments for call in segment.calls
    )
    assert set(inner) == {precision}


def test_products_of_one_operand_become_one_whether_or_not_they_have_biases():
    def build(x):
        first, second, odd = (ops.matmul(x, weights(16, n)) for n in (8, 24, 5))
        return first + weights(8), second, second * 2, odd, ops.matmul(x, weights(16, 16)) + x

    model, results, expected = run(build, noise(2, 3, 16))
    assert labels(model).count("matmul") == 2
    for pair in zip(results, expected, strict=True):
        assert_allclose(*pair, 0, 1e-5)
