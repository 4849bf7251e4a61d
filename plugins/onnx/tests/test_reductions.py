import itertools

import numpy as np
import pytest

import ferrule
from ferrule.testing import assert_close, noise
from harness import Const, check, run_onnx_reference, single_node

X = noise(3, 4, 5)
POSITIVE = abs(X) + 0.5
TIES = np.round(X)
REDUCTIONS = [
    f"Reduce{name}"
    for name in [
        "Sum",
        "Prod",
        "Min",
        "Max",
        "Mean",
        "SumSquare",
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
    ]
]
each_reduction = pytest.mark.parametrize("op_type", REDUCTIONS)
both_ways = pytest.mark.parametrize("wrap", [np.asarray, Const], ids=["fed", "constant"])


def operand_for(op_type):
    return POSITIVE if op_type == "ReduceLogSum" else X


@each_reduction
@pytest.mark.parametrize(
    ("opset", "attributes"), [(7, {}), (11, {"axes": [-1, 0], "keepdims": 0}), (12, {"axes": [1]})]
)
def test_axes_as_an_attribute(op_type, opset, attributes):
    check(op_type, operand_for(op_type), opset=opset, **attributes)


def test_only_the_sum_takes_its_axes_as_an_operand_at_opset_13():
    check("ReduceSum", X, Const([1]), opset=13)
    check("ReduceMean", X, axes=[1], opset=17)


@each_reduction
@both_ways
@pytest.mark.parametrize(("axes", "keepdims"), [([-2], 0), ([2, 0], 1), ([], 0)])
def test_axes_as_an_operand(op_type, axes, keepdims, wrap):
    check(op_type, operand_for(op_type), wrap(np.int64(axes)), keepdims=keepdims)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("keepdims", [False, True])
def test_one_compiled_model_takes_any_axes(count, keepdims):
    x = noise(2, 3, 4, 5)
    model, _ = single_node("ReduceMean", x, np.arange(count), keepdims=int(keepdims))
    compiled = ferrule.compile(model, shapes={"in0": [None] * 4})
    for axes in itertools.permutations([0, -3, 2, -1], count):
        result = compiled.run({"in0": x, "in1": np.int64(axes)})["out0"]
        assert_close(result, x.mean(axes, keepdims=keepdims))


@each_reduction
def test_reducing_no_axes_still_does_the_other_steps(op_type):
    check(op_type, operand_for(op_type), noop_with_empty_axes=1, oracle=run_onnx_reference)


@each_reduction
def test_a_scalar(op_type):
    check(op_type, np.float32(1.5))


@pytest.mark.parametrize(
    ("op_type", "neutral"),
    list(zip(REDUCTIONS, [0, 1, np.inf, -np.inf, np.nan, 0, 0, 0, -np.inf, -np.inf], strict=True)),
)
@both_ways
def test_an_empty_axis(op_type, neutral, wrap):
    check(op_type, noise(2, 0), wrap([1]), oracle=[np.full((2, 1), neutral, np.float32)])


@each_reduction
def test_nan_spreads(op_type):
    x = np.float32([[np.nan, 1, 2], [1, 2, np.nan]])
    check(op_type, x, Const([1]), keepdims=0, oracle=[np.float32([np.nan] * 2)])


@pytest.mark.parametrize("op_type", REDUCTIONS[:8])
def test_integers(op_type):
    check(op_type, noise(4, 3, dtype=np.int32), Const([1]))


@pytest.mark.parametrize(("op_type", "function"), [("ReduceMin", np.all), ("ReduceMax", np.any)])
def test_booleans(op_type, function):
    check(op_type, X > 0, Const([0]), oracle=[function(X > 0, 0, keepdims=True)])


def test_halves_are_squared_in_a_wider_type():
    check("ReduceL2", np.float16([3000, 4000]), oracle=[np.float16([5000])])


def test_log_sum_exp_at_extremes():
    x = np.float32([[1000, 1000], [-1000, -1000], [-np.inf] * 2, [np.inf, 1], [np.inf, -np.inf]])
    check("ReduceLogSumExp", x, Const([1]), keepdims=0, oracle=[np.logaddexp(*x.T)])


@pytest.mark.parametrize("op_type", ["ArgMin", "ArgMax"])
@pytest.mark.parametrize(
    ("opset", "attributes"),
    [
        (7, {}),
        (11, {"axis": -1, "keepdims": 0}),
        (12, {"axis": 1, "select_last_index": 1}),
        (13, {"axis": -1, "keepdims": 0, "select_last_index": 1}),
    ],
)
def test_the_index_of_an_extreme_among_ties(op_type, opset, attributes):
    check(op_type, TIES, opset=opset, **attributes)


@both_ways
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumulative(axis, exclusive, reverse, wrap):
    options = {"exclusive": exclusive, "reverse": reverse}
    check("CumSum", X, wrap(np.int32(axis)), **options)
    check("CumProd", X, wrap(np.int64(axis)), opset=26, oracle=run_onnx_reference, **options)


def test_an_exclusive_sum_is_not_spoilt_by_its_own_element():
    x = np.float32([1, np.inf, 2])
    check("CumSum", x, np.int64(0), exclusive=1, oracle=[np.float32([0, 1, np.inf])])
    check("CumSum", noise(0, 2), np.int64(0), exclusive=1, oracle=[noise(0, 2)])


@pytest.mark.parametrize("length", [0, 1, 2, 8, 9])
@pytest.mark.parametrize("axis", [0, -1])
def test_log_cum_sum_exp(length, axis):
    x = np.moveaxis(300 * noise(length, 3), 0, axis)
    check("LogCumSumExp", x, axis=axis, opset=29, oracle=[np.logaddexp.accumulate(x, axis)])


def test_log_cum_sum_exp_at_extremes():
    x = np.float32([-np.inf, -np.inf, -1000, -1000, 1000, np.inf, np.inf, 0, np.nan, np.inf])
    with np.errstate(invalid="ignore"):
        check("LogCumSumExp", x, opset=29, oracle=[np.logaddexp.accumulate(x)])


def test_top_k_by_attribute():
    check("TopK", TIES, k=2, axis=1, outputs=2, opset=9)


@both_ways
@pytest.mark.parametrize("k", [0, 1, 3])
@pytest.mark.parametrize(
    ("opset", "attributes"), [(10, {}), (11, {"axis": 0, "largest": 0, "sorted": 1})]
)
def test_top_k_keeps_ties_in_order(k, opset, attributes, wrap):
    check("TopK", TIES, wrap(np.int64([k])), outputs=2, opset=opset, **attributes)


@pytest.mark.parametrize("k", [-1, 6])
def test_an_impossible_k_is_an_error(k):
    model, feeds = single_node("TopK", X, np.int64([k]), outputs=2)
    with pytest.raises(ferrule.InputError):
        ferrule.compile(model).run(feeds)
