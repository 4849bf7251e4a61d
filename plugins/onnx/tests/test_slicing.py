import itertools

import numpy as np
import pytest

import ferrule
from ferrule.ir import Symbol
from ferrule.testing import assert_close, noise
from harness import Const, check, run_ort, single_node

X = noise(3, 4, 5)
LEAST, GREATEST = -(2**63), 2**63 - 1
both_ways = pytest.mark.parametrize("wrap", [np.asarray, Const], ids=["fed", "constant"])


@pytest.mark.parametrize("axis", [0, -1])
def test_concat(axis):
    parts = [np.moveaxis(noise(size, 3), 0, axis) for size in (2, 0, 1)]
    check("Concat", *parts, axis=axis)


@pytest.mark.parametrize("opset", [7, 11, 13])
def test_split_evenly(opset):
    check("Split", X, axis=1, outputs=2, opset=opset)
    model, _ = single_node("Split", X, outputs=2, opset=opset)
    with pytest.raises(ferrule.ModelError, match="cannot split"):
        ferrule.import_model(model)


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_the_last_part_may_be_smaller(count):
    check("Split", X, axis=-1, outputs=count, num_outputs=count)


def test_split_by_attribute():
    check("Split", X, axis=-1, split=[1, 0, 4], outputs=3, opset=11)


@both_ways
@pytest.mark.parametrize("opset", [13, 18])
def test_split_by_operand(opset, wrap):
    check("Split", X, wrap(np.int64([1, 0, 4])), axis=-1, outputs=3, opset=opset)


@pytest.mark.parametrize("attributes", [{}, {"axes": [2, 0]}])
def test_slice_by_attributes(attributes):
    check("Slice", X, starts=[1, -2], ends=[1000, -1], opset=9, **attributes)


@both_ways
@pytest.mark.parametrize(
    "operands",
    [
        ([1, 1], [2, GREATEST]),
        ([-1, 0], [LEAST, 9], [-1, 0], [-2, 2]),
        ([GREATEST], [1], [1], [-1]),
        ([-9], [LEAST], [1], [-1]),
        ([3], [1], [-1]),
        ([1], [GREATEST], None, [GREATEST]),
        ([2], [LEAST], None, [LEAST + 1]),
    ],
)
def test_slice(operands, wrap):
    bounds = (None if item is None else wrap(np.int64(item)) for item in operands)
    check("Slice", X[0], *bounds)


@pytest.mark.parametrize("length", [0, 1, 4])
def test_slice_with_every_kind_of_bound_at_run_time(length):
    model, _ = single_node("Slice", noise(length), *[np.int64([1])] * 4)
    compiled = ferrule.compile(model, shapes={"in0": ["n"]})
    bounds = [LEAST, -5, -4, -1, 0, 1, 4, 2**62]
    for start, end, step in itertools.product(bounds, bounds, [-3, -1, 1, 2]):
        operands = [noise(length), *np.int64([[start], [end], [0], [step]])]
        feeds = {f"in{i}": operand for i, operand in enumerate(operands)}
        first = max(start, -length) if step < 0 else start
        assert_close(compiled.run(feeds)["out0"], operands[0][first:end:step])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("step", [-2, -1, 1])
def test_every_sentinel_means_what_it_does_to_onnx_runtime(dtype, step):
    limits = np.iinfo(dtype)
    ends = {limits.min, -(2**31), 2**31 - 2, 2**31 - 1, limits.max - 1, limits.max}
    fed, _ = single_node("Slice", X[0], *[np.zeros(1, dtype)] * 4)
    compiled = ferrule.compile(fed, shapes={"in0": ["n", 5]})
    for start, end in itertools.product([-2, limits.max], sorted(ends)):
        bounds = np.array([[start], [end], [0], [step]], dtype)
        check("Slice", X[0], *map(Const, bounds))
        feeds = {f"in{i}": operand for i, operand in enumerate([X[0], *bounds])}
        assert_close([compiled.run(feeds)["out0"]], run_ort(fed, feeds))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_slice_to_the_greatest_integer_keeps_its_size(dtype):
    bounds = Const([0, 1], dtype), Const([np.iinfo(dtype).max, 3], dtype)
    model, feeds = single_node("Slice", X, *bounds)
    graph = ferrule.import_model(model, shapes={"in0": ("n", 4, 5)})
    assert graph.outputs["out0"].shape == (Symbol("n"), 2, 5)
    assert_close(list(ferrule.compile(graph).run(feeds).values()), run_ort(model, feeds))


@both_ways
def test_a_step_of_zero_is_an_error(wrap):
    model, feeds = single_node("Slice", X, *(wrap(np.int64([n])) for n in (0, 2, 0, 0)))
    with pytest.raises(ferrule.FerruleError, match="step is 0"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pad_by_attributes(mode):
    check("Pad", X, pads=[0, 1, 2, 2, 0, 3], mode=mode, value=1.5, opset=10)


@both_ways
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode, wrap):
    expected = np.pad(X[0], [(7, 1), (2, 11)], mode)
    pads, axes = wrap(np.int64([2, 7, 11, 1])), wrap(np.int32([-1, 0]))
    check("Pad", X[0], pads, None, axes, mode=mode, oracle=[expected])


@both_ways
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_negative_pads_crop(mode, wrap):
    check("Pad", X, wrap(np.int64([-1, 1, 0, 1, -2, -1])), wrap(np.float32(7)), mode=mode, opset=11)


@pytest.mark.parametrize(("x", "fill"), [(np.array(["a"], object), ""), (np.array([True]), False)])
def test_the_default_fill_suits_the_type(x, fill):
    check("Pad", x, Const([1, 0]), oracle=[np.array([fill, *x], x.dtype)])


def test_an_empty_tensor_is_padded():
    check("Pad", noise(0, 2), Const([1, 0, 1, 1]), Const([3], np.float32))


@both_ways
@pytest.mark.parametrize(
    ("target", "attributes"), [([6, 1, 5], {}), ([2, 8], {"axes": [-1, 1]}), ([2], {"axes": [0]})]
)
def test_center_crop_pad(target, attributes, wrap):
    check("CenterCropPad", X, wrap(np.int64(target)), **attributes)
