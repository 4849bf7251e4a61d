"""Each function is built once, and then given every choice of axes at run time."""

import itertools

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import INT64, Builder, Symbol, TensorType

X = np.random.default_rng(0).integers(-9, 9, (2, 3, 1, 4))


def compiled(function, rank, count):
    with Builder() as builder:
        x = builder.input("x", TensorType(INT64, tuple(Symbol(f"d{i}") for i in range(rank))))
        axes = ops.to_dims(builder.input("axes", TensorType(INT64, (count,))))
        builder.output("y", function(x, axes))
    model = ferrule.compile(builder.graph)
    return lambda x, axes: model.run({"x": x, "axes": np.int64(axes)})["y"]


def choices(rank, count):
    """Every ordered choice of axes, with the odd ones counted from the back."""
    return itertools.permutations([axis - rank * (axis % 2) for axis in range(rank)], count)


def total(x, axes):
    return ops.reduce("sum", x, axes, keepdims=True)


@pytest.mark.parametrize("count", [0, 1, 2, 3])
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 1)])
def test_inserting_and_removing_axes(shape, count):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    insert = compiled(ops.insert_axes, x.ndim, count)
    remove = compiled(ops.remove_axes, x.ndim + count, count)
    for axes in choices(x.ndim + count, count):
        expanded = np.expand_dims(x, axes)
        np.testing.assert_array_equal(insert(x, axes), expanded, strict=True)
        np.testing.assert_array_equal(remove(expanded, axes), x, strict=True)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reducing_over_axes(count, keepdims):
    run = compiled(lambda x, axes: ops.over_axes(x, axes, total, keepdims=keepdims), 4, count)
    for x, axes in itertools.product([X, X[:, :0]], choices(4, count)):
        np.testing.assert_array_equal(run(x, axes), x.sum(axes, keepdims=keepdims), strict=True)


def test_working_along_an_axis():
    run = compiled(lambda x, axes: ops.along_axis(x, *axes, lambda x, i: ops.flip(x, [i])), 4, 1)
    for axis in range(-4, 4):
        np.testing.assert_array_equal(run(X, [axis]), np.flip(X, axis), strict=True)


def test_placing_items_on_axes():
    run = compiled(lambda x, axes: ops.from_dims(ops.place_on_axes(axes, [7, 8], x.shape)), 4, 2)
    assert run(X, [-1, 1]).tolist() == [2, 8, 1, 7]


@pytest.mark.parametrize(
    ("axes", "message"),
    [([0, 4], "out of range"), ([-(2**63), 0], "out of range"), ([3, -1], "repeat")],
)
def test_bad_axes_are_errors(axes, message):
    with pytest.raises(ferrule.InputError, match=message):
        compiled(lambda x, axes: ops.over_axes(x, axes, total), 4, 2)(X, axes)


def test_known_axes_build_only_the_plain_op():
    with Builder() as builder:
        x = builder.input("x", TensorType(INT64, (Symbol("n"), 3, 4)))
        builder.output("y", ops.over_axes(x, [-1, 0], total, keepdims=True))
    assert [node.op.name for node in builder.graph.body] == ["reduce"]
    assert not builder.graph.body.checks
