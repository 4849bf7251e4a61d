"""Constant, ConstantOfShape and Identity."""

import tracemalloc

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ferrule
from ferrule.testing import noise
from harness import Const, check, single_node

SPARSE = helper.make_sparse_tensor(
    numpy_helper.from_array(np.array([5, -7], np.int32)),
    numpy_helper.from_array(np.array([1, 4])),
    [2, 3],
)


@pytest.mark.parametrize(
    ("form", "given", "expected"),
    [
        ("value", numpy_helper.from_array(noise(40, 30)), noise(40, 30)),
        ("sparse_value", SPARSE, np.array([[0, 5, 0], [0, -7, 0]], np.int32)),
        ("value_float", 0.0, np.float32(0)),
        ("value_floats", [1.5, -np.inf], np.array([1.5, -np.inf], np.float32)),
        ("value_int", -(2**63), np.int64(-(2**63))),
        ("value_ints", [3, 0], np.array([3, 0])),
        ("value_string", "zwölf", np.array("zwölf", object)),
        ("value_strings", ["", "ab"], np.array(["", "ab"], object)),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_every_form_of_constant(form, given, expected):
    check("Constant", oracle=[expected], **{form: given})


@pytest.mark.parametrize("attributes", [{}, {"value_int": 1, "value_float": 1.0}])
def test_a_constant_has_exactly_one_value(attributes):
    with pytest.raises(ferrule.ModelError, match="one value"):
        ferrule.import_model(single_node("Constant", **attributes)[0])


@pytest.mark.parametrize("wrap", [Const, np.array])
@pytest.mark.parametrize("shape", [[], [0, 2], [3, 1, 200]])
@pytest.mark.parametrize("fill", [None, np.array([-3], np.int8), np.array([True])])
def test_constant_of_shape(wrap, shape, fill):
    attributes = {} if fill is None else {"value": numpy_helper.from_array(fill)}
    check("ConstantOfShape", wrap(shape, np.int64), free={}, **attributes)


def test_a_huge_constant_of_shape_is_not_built():
    model, _ = single_node("ConstantOfShape", Const([2**15, 2**15]))
    ferrule.import_model(model)  # whatever is loaded once is loaded now
    tracemalloc.start()
    try:
        graph = ferrule.import_model(model)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert graph.outputs["out0"].shape == (2**15, 2**15)
    assert peak < 2**20


def test_a_negative_size_is_refused():
    model, feeds = single_node("ConstantOfShape", np.array([2, -1]))
    with pytest.raises(ferrule.InputError, match="-1"):
        ferrule.compile(model).run(feeds)
    with pytest.raises(ferrule.ModelError, match="negative"):
        ferrule.compile(single_node("ConstantOfShape", Const([2, -1]))[0])


def test_identity():
    check("Identity", noise(2, 0, 3))
