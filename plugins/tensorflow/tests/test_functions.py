from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ferrule
from ferrule import testing
from ferrule.frontend import Converter, ConverterMap
from harness import check, noise, traced
from opcases import covers

X, Y = noise(2, 3), noise(2, 3, seed=1)


def names(ports):
    return [port.name for port in ports]


@tf.function
def nested(x, pair, *, factor=2, extras):
    total = x * factor - pair[0] + extras["z"] * extras["a"]
    return {"total": total, "parts": (pair[1], x, x), "nothing": None}


@pytest.mark.parametrize("is_concrete", [False, True])
def test_a_model_is_called_and_answers_as_its_function(is_concrete):
    example = {"x": X, "pair": [Y, -Y], "factor": 3, "extras": {"z": X + 1, "a": Y[0]}}
    if is_concrete:
        model = ferrule.compile(nested.get_concrete_function(**example))
    else:
        model = ferrule.compile(nested, example=example)
    assert set(names(model.inputs)) == {"x", "pair.0", "pair.1", "extras.z", "extras.a"}
    assert set(names(model.outputs)) == {"total", "parts.0", "parts.1", "parts.2"}
    results = model(X, [Y, -Y], extras=example["extras"])
    testing.assert_close(results["total"], X * 3 - Y + (X + 1) * Y[0])
    testing.assert_close(list(results["parts"]), [-Y, X, X])
    assert results["nothing"] is None
    with pytest.raises(ferrule.InputError, match="compiled in as 3"):
        model(**{**example, "factor": 2})


@pytest.mark.parametrize("declared", [None, [tf.TensorSpec([2, 3])], [tf.TensorSpec(None)]])
def test_a_freed_size_is_not_a_constant_of_the_trace(declared):
    @tf.function(input_signature=declared)
    def average(x):
        return tf.reduce_sum(x, 0) / tf.cast(tf.shape(x)[0], tf.float32), x

    model = ferrule.compile(average, example=(X,), shapes={"x": ("rows", 3)})
    assert names(model.outputs) == ["output", "output.1"]
    testing.assert_close(model(noise(5, 3))[0], noise(5, 3).mean(0))


def test_a_module_with_python_control_flow_and_tensors_answered_in_kind():
    class Halver(tf.Module):
        limit = tf.Variable(0.5)

        def __call__(self, x):
            while tf.reduce_max(x) > self.limit:
                x /= 2
            return x

    result = ferrule.compile(Halver(), example=(tf.constant(X),))(tf.constant(X * 9))
    assert isinstance(result, tf.Tensor)
    testing.assert_close(result.numpy(), Halver()(tf.constant(X * 9)).numpy())


def test_strings_in_and_out():
    model = ferrule.compile(
        lambda text: text[::-1], example=(tf.constant(["a", "b"]),), frontend="tensorflow"
    )
    assert list(model(tf.constant(["é", "z\0"])).numpy()) == [b"z\0", "é".encode()]


def test_a_variable_is_bound_as_it_is_when_compiled():
    variable = tf.Variable(Y)
    model = ferrule.compile(traced(lambda x: x + variable, X))
    variable.assign(-Y)
    testing.assert_close(model(X), [X + Y])


def test_a_frozen_function():
    variable = tf.Variable(Y)
    frozen = convert_variables_to_constants_v2(traced(lambda x: x - variable, X))
    testing.assert_close(list(ferrule.compile(frozen)(X)), [X - Y])


def test_verify_runs_the_function_with_what_it_captures():
    variable, constant = tf.Variable(Y), tf.constant(noise(100, 2, 3))
    function = tf.function(lambda x: {"y": tf.tanh(x * variable + constant), "x": x})
    assert ferrule.verify(function, {"x": X}, example=(X,)).ok
    testing.check(function, {"x": X}, free={}, example=(X,), outputs=["mul", "y"], opt_levels=[2])


def test_verify_finds_the_node_at_fault_beyond_a_loop_over_lists():
    function = tf.function(lambda x: tf.exp(tf.map_fn(tf.negative, x)), autograph=False)
    wrong = Converter("Exp", lambda x: x)
    find = ConverterMap.find
    with mock.patch.object(
        ConverterMap,
        "find",
        lambda self, op, *rest: wrong if op == "Exp" else find(self, op, *rest),
    ):
        assert "Exp node" in str(ferrule.verify(function, {"x": X}, example=(X,)))


@covers("ResourceGather ResourceGatherNd VariableShape")
def test_reading_parts_of_a_variable():
    variable = tf.Variable(noise(2, 4, 3))

    def function(indices):
        return (
            variable.sparse_read(indices),
            variable.gather_nd(indices),
            tf.raw_ops.ResourceGather(
                resource=variable.handle, indices=indices, dtype=tf.float32, batch_dims=1
            ),
            tf.raw_ops.VariableShape(input=variable.handle, out_type=tf.int64),
        )

    check(function, np.int32([[1, 0], [0, 1]]), free=[(None, 2)])


@covers("LookupTableFindV2 LookupTableSizeV2")
@pytest.mark.parametrize("count", [0, 1, 2, 11])
def test_a_table(count):
    keys = np.random.default_rng(0).permutation(np.arange(-10, 12, 2))[:count]
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.5, -1])
    table.insert(keys, noise(count, 2))
    check(lambda x: (table.lookup(x), table.size()), np.arange(-12, 12).reshape(4, 6), free=True)


@pytest.mark.parametrize("is_nested", [False, True])
def test_changing_a_variable_is_refused(is_nested):
    calls = tf.Variable(0)

    def function(x):
        calls.assign_add(1)
        return x, calls + 0

    with pytest.raises(ferrule.UnsupportedError, match="AssignAddVariableOp changes the model's"):
        ferrule.compile(traced(tf.function(function) if is_nested else function, X))


def test_a_write_that_no_output_could_show_is_left_out():
    calls = tf.Variable(0)

    def function(x):
        calls.assign(calls + 1)
        return -x

    testing.assert_close(ferrule.compile(traced(function, X))(X), [-X])
    assert calls == 0


@pytest.mark.parametrize(
    ("function", "options", "error", "problem"),
    [
        (lambda x: x, {}, ferrule.InputError, "needs `example`"),
        (lambda x: x @ x, {"example": (X,)}, ferrule.ModelError, "cannot trace"),
        (tf.sparse.from_dense, {"example": (X,)}, ferrule.UnsupportedError, "SparseTensor"),
        (lambda: 1, {"frontend_options": {"signature": "a"}}, ferrule.InputError, "SavedModel"),
    ],
)
def test_what_cannot_be_read(function, options, error, problem):
    with pytest.raises(error, match=problem):
        ferrule.compile(tf.function(function, autograph=False), **options)
