import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, run_onnx_reference, single_node

X = noise(3, 4, 5)
both_ways = pytest.mark.parametrize("wrap", [np.asarray, Const], ids=["fed", "constant"])


@both_ways
@pytest.mark.parametrize("indices", [-1, [], [[0, -3], [2, 2]]])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather(indices, axis, wrap):
    check("Gather", X, wrap(np.int32(indices)), axis=axis)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_elements_with_indices_smaller_than_the_data(axis):
    indices = np.random.default_rng(0).integers(-3, 3, (2, 3, 4))
    check("GatherElements", X, indices, axis=axis)
    check("ScatterElements", X, indices, noise(2, 3, 4), axis=axis, opset=11)
    check("Scatter", X, indices % 3, noise(2, 3, 4), axis=axis, opset=9)


@pytest.mark.parametrize(
    ("shape", "batch_dims"),
    [((3,), 0), ((2, 6, 2), 0), ((0, 1), 0), ((3, 2, 1), 1), ((3, 4, 1), 2)],
)
def test_gather_nd(shape, batch_dims):
    indices = np.random.default_rng(0).integers(-3, 3, shape)
    check("GatherND", X, indices, batch_dims=batch_dims)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
def test_scatters_combine_repeated_indices(reduction):
    check(
        "ScatterElements", X[0], np.int64([[1, -4, 0, 1]]), noise(1, 4), axis=1, reduction=reduction
    )
    rows = np.int64([[0, 1], [-1, 2], [0, -3]])
    check("ScatterND", X, rows, noise(3, 5), reduction=reduction)


@pytest.mark.parametrize(
    ("x", "updates", "expected"),
    [
        (np.float32([1, 2, 3e38]), [2, 6, 3e38], [3, 2, 3e38]),
        (np.int8([-100, 5, 127]), [-100, -99, 126], [-100, 5, 126]),
        (np.int64([2**63 - 1, -7, -1]), [2**63 - 1, 2**63 - 5, 0], [2**63 - 3, -7, -1]),
    ],
)
def test_a_scattered_mean_rounds_down_and_does_not_overflow(x, updates, expected):
    indices, updates = np.int64([0, 0, -1]), np.array(updates, x.dtype)
    options = {"reduction": "mean", "opset": 29, "oracle": [np.array(expected, x.dtype)]}
    check("ScatterElements", x, indices, updates, **options)
    check("ScatterND", x, indices[:, None], updates, **options)


@both_ways
@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize("op_type", ["Gather", "GatherElements", "GatherND", "ScatterND"])
def test_an_index_out_of_range_is_an_error(op_type, index, wrap):
    updates = [noise(1, 4)] if op_type == "ScatterND" else []
    model, feeds = single_node(op_type, noise(3, 4), wrap(np.int64([[index]])), *updates)
    with pytest.raises(ferrule.InputError, match="out of range"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize(
    ("starts", "mode"), [(None, "linear"), ([0, 2, 1], "linear"), ([3, 9, 4], "circular")]
)
@pytest.mark.parametrize(("axis", "shape"), [(-2, (3, 2, 5)), (2, (3, 4, 3))])
def test_tensor_scatter(starts, mode, axis, shape):
    operands = X, noise(*shape), None if starts is None else np.int64(starts)
    expected = X.copy()
    for item, start in enumerate(starts or [0] * 3):
        places = (start + np.arange(shape[axis])) % X.shape[axis]
        np.moveaxis(expected, axis, 1)[item, places] = np.moveaxis(operands[1], axis, 1)[item]
    check("TensorScatter", *operands, axis=axis, mode=mode, opset=24, oracle=[expected])


def test_a_linear_write_past_the_cache_is_an_error():
    model, feeds = single_node("TensorScatter", X, noise(3, 2, 5), np.int64([0, 3, 0]), opset=24)
    with pytest.raises(ferrule.InputError, match="out of range"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize(
    ("lengths", "attributes"), [([3, 0, 1, 2], {}), ([4, 1, 3], {"batch_axis": 0, "time_axis": 1})]
)
def test_reverse_sequence(lengths, attributes):
    check("ReverseSequence", X, np.int64(lengths), **attributes)


@pytest.mark.parametrize("length", [-1, 4])
def test_an_impossible_sequence_length_is_an_error(length):
    model, feeds = single_node("ReverseSequence", X, np.int64([1, 1, length, 1]))
    with pytest.raises(ferrule.InputError):
        ferrule.compile(model).run(feeds)


@both_ways
@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": -1}])
@pytest.mark.parametrize("condition", [[True, False, True], [False, False]])
def test_compress(condition, attributes, wrap):
    check("Compress", X, wrap(np.array(condition)), **attributes)


@both_ways
@pytest.mark.parametrize(
    "x", [X > 0.5, np.float32([0, -0.0, np.nan, 2]), np.zeros((2, 3), np.int64), noise(2, 0, 3)]
)
def test_nonzero(x, wrap):
    check("NonZero", wrap(x), oracle=run_onnx_reference)


def test_nonzero_of_scalars_and_strings():
    check("NonZero", np.float32(3), oracle=[np.zeros((0, 1), np.int64)])
    check("NonZero", np.array(["", "0", "a"], object), oracle=[np.int64([[1, 2]])])
