"""Products that leave out the terms which a ReLU has made 0."""

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from ferrule.ir import as_dtype, evaluate
from ferrule.targets.cpu.sparsity import is_rectified
from samples.sample import Sample, assert_close, noise, spoiled, weights

pytestmark = pytest.mark.usefixtures("isa")


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(_native, "schedulable_cores", lambda: 16)


def graded(*shape, axis=0):
    """Along the axis, from nearly all negative to nearly all positive."""
    offsets = np.linspace(-3, 3, shape[axis], dtype="f4")
    return noise(*shape) + offsets.reshape(-1, *[1] * (len(shape) - axis - 1))


def check(build, x, atol=3e-5, **options):
    """Threads cut the rows into other blocks, and so into other sparse and dense ones."""
    graph, feeds = Sample("", lambda x: build(ops.relu(x)), x).graph()
    models = [ferrule.compile(graph, threads=count, **options) for count in (1, 2, 7)]
    result, *others = (model.run(feeds)["y0"] for model in models)
    assert_close([result], list(evaluate(graph, feeds).values()), atol=atol)
    for other in others:
        np.testing.assert_array_equal(other, result)
    return result


@pytest.mark.parametrize("rows", [1, 5, 301])
@pytest.mark.parametrize(("depth", "columns"), [(7, 128), (64, 256), (97, 150), (1031, 391)])
def test_a_product_matches_the_reference_at_every_density(rows, depth, columns):
    def build(x):
        y = ops.matmul(x, weights(depth, columns)) + weights(columns)
        return ops.tanh(ops.relu(y + weights(rows, columns, seed=1)))

    check(build, graded(rows, depth))
    check(build, spoiled(noise(rows, depth) - 1, np.nan, np.inf))


def test_a_sparse_row_has_the_same_sums_among_dense_rows_as_among_sparse_ones():
    sparse, matrix = noise(96, 300) - 1, noise(300, 256, seed=1)
    mixed = np.where(np.arange(96)[:, None] % 12 == 0, sparse, sparse + 9)
    alone, among = (
        check(lambda x: ops.matmul(x, ops.constant(matrix)), x, atol=1e-3) for x in (sparse, mixed)
    )
    np.testing.assert_array_equal(alone[::12], among[::12])


@pytest.mark.parametrize("precision", [None, "bfloat16"])
@pytest.mark.parametrize(
    ("channels", "window", "options"),
    [
        (70, (1, 1), {"strides": [2, 2]}),
        (40, (3, 3), {"padding": "same_upper"}),
        (300, (3, 3), {"padding": "same_upper", "dilations": [2, 1]}),
        (130, (3, 3), {"padding": "same_upper", "strides": [2, 2]}),
        (64, (1, 5), {}),
    ],
    ids=str,
)
def test_a_convolution_shares_its_places_with_the_quicker_methods(
    channels, window, options, precision
):
    x, kernel = graded(2, channels, 19, 14, axis=2), weights(140, channels, *window)
    check(
        lambda x: ops.conv(x, kernel, weights(140), **options),
        x,
        atol=0.2 if precision else 1e-4,
        precision=precision,
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [3, 60])
def test_weights_of_16_bits_are_widened_first(dtype, rows):
    matrix = noise(400, 200).astype(as_dtype(dtype)).astype("f4")
    check(lambda x: ops.matmul(x, ops.constant(matrix)), noise(rows, 400) - 1, atol=1e-4)


@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_zero_times_a_weight_that_is_not_finite_is_nan(weight):
    matrix = noise(100, 256)
    matrix[17, 3] = weight
    result = check(lambda x: ops.matmul(x, ops.constant(matrix)), -np.abs(noise(50, 100)))
    assert np.isnan(result[:, 3]).all()
    assert not np.delete(result, 3, axis=1).any()


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (ops.relu, True),
        (lambda x: ops.minimum(ops.maximum(x, 0), 6), True),
        (lambda x: ops.transpose(ops.relu(x), [1, 0]) * 2, True),
        (lambda x: ops.maximum(x, 1), False),
        (lambda x: ops.relu(x) + x, False),
        (ops.tanh, False),
    ],
)
def test_zeros_are_expected_after_a_relu_alone(build, expected):
    def ask(x):
        y = build(x)
        assert is_rectified(y) == expected
        return y

    Sample("", ask, noise(3, 3)).graph()
