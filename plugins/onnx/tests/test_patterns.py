import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node, np_dtype_to_tensor_dtype

import ferrule
from ferrule.ir import Symbol
from ferrule.testing import noise
from harness import Const, check, check_model, make_model, single_node

both_ways = pytest.mark.parametrize("wrap", [np.asarray, Const], ids=["fed", "constant"])


@both_ways
@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32])
@pytest.mark.parametrize("bounds", [(0, 5, 1), (-3, 8, 4), (10, 3, -3), (4, 4, 1), (5, 0, 2)])
def test_range(bounds, dtype, wrap):
    check("Range", *(wrap(dtype(bound)) for bound in bounds))


@both_ways
@pytest.mark.parametrize("bounds", [(0.5, 2, 0.25), (1, -0.3, -0.4), (0.5, 0.25, 1)])
def test_range_of_fractions(bounds, wrap):
    check("Range", *(wrap(np.float32(bound)) for bound in bounds))


def test_a_range_may_span_its_whole_type():
    bounds = np.int16([-30000, 30000, 25000])
    check("Range", *bounds, oracle=[np.int16([-30000, -5000, 20000])])


@pytest.mark.parametrize("stash_type", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_a_range_of_halves_counts_in_a_wider_type(stash_type):
    expected = np.arange(2040, 2060).astype(np.float16)
    check("Range", *np.float16([2040, 2060, 1]), stash_type=stash_type, opset=27, oracle=[expected])


@both_ways
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_step_of_zero_is_an_error(dtype, wrap):
    model, feeds = single_node("Range", *(wrap(dtype(bound)) for bound in (3, 1, 0)))
    with pytest.raises(ferrule.FerruleError, match="step is 0"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_a_range_over_a_size_has_that_size(dtype):
    nodes = [
        make_node("Size", ["x"], ["size"]),
        make_node("Cast", ["size"], ["limit"], to=np_dtype_to_tensor_dtype(np.dtype(dtype))),
        make_node("Range", ["zero", "limit", "one"], ["y"]),
    ]
    feeds = {"x": noise(7)}
    model = make_model(nodes, feeds, ["y"], {"zero": dtype(0), "one": dtype(1)})
    assert ferrule.import_model(model, shapes={"x": ["n"]}).outputs["y"].shape == (Symbol("n"),)
    check_model(model, feeds)


@pytest.mark.parametrize(
    "attributes", [{}, {"k": 2}, {"k": -1, "dtype": TensorProto.INT64}, {"k": 9}]
)
def test_eye_like(attributes):
    check("EyeLike", noise(3, 5), **attributes)


@both_ways
@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("k", [None, -1, 2, 9])
def test_trilu_clears_even_nan(k, upper, wrap):
    x = noise(2, 3, 5)
    x[0, 0, -1] = x[0, -1, 0] = np.nan
    check("Trilu", x, None if k is None else wrap(np.int64(k)), upper=upper)


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (2, 3, 0)])
def test_trilu_at_small_sizes(shape):
    check("Trilu", noise(*shape))


@both_ways
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_one_hot(dtype, axis, wrap):
    indices = np.array([[0, 3, 4], [-1, -4, -5]], dtype)
    check("OneHot", indices, wrap(dtype(4)), wrap(np.float32([-2, 5])), axis=axis, opset=11)


def test_before_opset_11_a_negative_index_is_out_of_range():
    expected = np.int64([[0, 0], [0, 1]])
    check("OneHot", np.int64([-1, 1]), np.int64([2]), np.int64([0, 1]), opset=9, oracle=[expected])


def test_one_hot_of_a_scalar_with_strings():
    values = np.array(["off", "on"], object)
    check("OneHot", np.int64(1), np.int64(3), values, oracle=[values[[0, 1, 0]]])
