"""Calling a model whose source takes and returns nested values."""

import pickle
import types

import numpy as np
import pytest

import ferrule
from ferrule.frontend import Frontend, discovery
from ferrule.ir import FLOAT32, Builder, Signature, Slot, TensorType

X, KEY, VALUE = (np.array([1, 2], np.float32) * scale for scale in (1, 10, 100))
PAST = [(KEY, {"value": VALUE})]


def build(frontend=None):
    with Builder() as builder:
        names = ("x", "past.0.0", "past.0.1.value")
        x, key, value = (builder.input(name, TensorType(FLOAT32, (2,))) for name in names)
        builder.output("sum", x + key)
        builder.output("rest.0.0", value - x)
    builder.graph.signature = Signature(
        {
            "x": Slot("x"),
            "scale": 2,
            "mask": None,
            "past": [(Slot("past.0.0"), {"value": Slot("past.0.1.value")})],
        },
        {"sum": Slot("sum"), "rest": [(Slot("rest.0.0"), None)], "label": "done"},
        frontend,
    )
    return builder.graph


@pytest.fixture(scope="module")
def model():
    return ferrule.compile(build())


def assert_is_the_answer(result):
    np.testing.assert_equal(result, {"sum": X + KEY, "rest": [(VALUE - X, None)], "label": "done"})
    assert list(result) == ["sum", "rest", "label"]
    assert (type(result["rest"]), type(result["rest"][0])) == (list, tuple)


def test_arguments_go_by_position_or_name_and_constants_may_be_left_out(model):
    assert_is_the_answer(model(X, 2, None, PAST))
    assert_is_the_answer(model(past=PAST, x=X))
    assert_is_the_answer(model(X, np.int64(2), past=PAST))


def test_any_sequence_or_mapping_stands_for_another(model):
    assert_is_the_answer(model(X, past=([KEY, types.MappingProxyType({"value": VALUE})],)))


def test_the_fields_of_a_result_are_attributes_too(model):
    result = model(X, past=PAST)
    assert result.sum is result["sum"]
    assert not hasattr(result, "other")
    assert_is_the_answer(pickle.loads(pickle.dumps(result)))


def test_a_pickled_model_is_called_in_the_same_way(model):
    assert_is_the_answer(pickle.loads(pickle.dumps(model))(X, past=PAST))


def test_run_takes_the_flat_names(model):
    results = model.run({"x": X, "past.0.0": KEY, "past.0.1.value": VALUE})
    np.testing.assert_equal(results, {"sum": X + KEY, "rest.0.0": VALUE - X})


def test_chosen_outputs_flatten_the_call():
    chosen = ferrule.compile(build(), outputs=["sum"])
    np.testing.assert_equal(chosen(X, KEY), X + KEY)


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ((X, 2, None, PAST, 1), {}, "takes 4 inputs, but is given 5"),
        ((X,), {"x": X}, "'x' is given both by position and by name"),
        ((X,), {"cache": PAST}, "no input 'cache'; it takes 'x', 'scale', 'mask', 'past'"),
        ((X,), {}, "'past.0.0' is missing"),
        ((X, 3), {"past": PAST}, "'scale' was compiled in as 2"),
        ((X, X), {"past": PAST}, "'scale' was compiled in as 2"),
        ((X,), {"mask": X, "past": PAST}, "'mask' was compiled in as None"),
        ((X,), {"past": PAST * 2}, "'past' must be a list or tuple of 1 items"),
        ((X,), {"past": [KEY]}, "'past.0' must be a list or tuple of 2 items"),
        ((X,), {"past": [(KEY, {"other": VALUE})]}, "'past.0.1' must be a mapping with the keys"),
    ],
)
def test_a_wrong_call_names_the_argument(model, positional, named, message):
    with pytest.raises(ferrule.InputError, match=message):
        model(*positional, **named)


class Tensor:
    def __init__(self, array):
        self.array = array


class Framework(Frontend):
    recognizes = read = converters = None

    def owns(self, value):
        return isinstance(value, Tensor)

    def as_array(self, tensor):
        return tensor.array

    def from_array(self, array):
        return Tensor(array)


def test_a_frameworks_tensors_are_answered_in_kind(monkeypatch):
    model = ferrule.compile(build("framework"))
    plugins = types.SimpleNamespace(frontends={"framework": Framework()})
    monkeypatch.setattr(discovery, "installed_plugins", lambda: plugins)
    result = model(X, past=[(Tensor(KEY), {"value": VALUE})])
    np.testing.assert_equal([result.sum.array, result.rest[0][0].array], [X + KEY, VALUE - X])
    assert_is_the_answer(model(X, past=PAST))
