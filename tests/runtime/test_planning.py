"""New sizes cost only the planning that they must, and never change a result."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, UNKNOWN, Builder, TensorType
from ferrule.runtime.model import program_of
from runtime.scenarios import compiled, served
from samples.sample import noise, weights

WIDTH, LAYERS = 16, 3


def decoding_step():
    """One token attends to a cache of any length. Only attention and its keys depend on that."""
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (1, 1, 1, WIDTH)))
        past = builder.input("past", TensorType(FLOAT32, (1, 1, UNKNOWN, WIDTH)))
        for _ in range(LAYERS):
            keys = ops.concat([past, x], 2)
            x = ops.attention(x, keys, keys, scale=0.25)
            for _ in range(6):
                x = ops.tanh(ops.matmul(x, weights(WIDTH, WIDTH)))
        builder.output("y", x)
    return ferrule.compile(builder.graph, threads=1)


def step(model, length):
    return model(noise(1, 1, 1, WIDTH), noise(1, 1, length, WIDTH))


def counts(model):
    """The plans, layouts and launches that have been made for a model's one segment."""
    (native,) = program_of(model).segments.values()
    made = native.segment.counts
    return np.array([made.plans, made.layouts, made.launches])


def test_a_growing_cache_plans_only_the_calls_that_read_it():
    model = decoding_step()
    (segment,) = program_of(model).segments
    readers = [c for c in segment.calls if not all(map(is_fixed, c.views))]
    step(model, 1)
    assert counts(model).tolist() == [1, 1, len(segment.calls)]
    for length in range(2, 1002):
        step(model, length)
    plans, layouts, launches = counts(model) - [1, 1, len(segment.calls)]
    assert plans == 1000
    assert layouts < 20
    assert launches == 1000 * len(readers) < 1000 * len(segment.calls) / 2


def is_fixed(view):
    return all(isinstance(size, int) for size in (*view.shape, *view.strides))


def test_sizes_that_recur_are_not_planned_again():
    model = decoding_step()
    for length in [5, 900, 7] * 4:
        step(model, length)
    assert counts(model)[0] == 3


def test_a_layout_serves_smaller_sizes_unless_they_are_far_smaller():
    model = decoding_step()
    for length, layouts in [(50_000, 1), (40_000, 1), (30_000, 1), (3, 2), (2, 2)]:
        step(model, length)
        assert counts(model)[1] == layouts


def test_results_do_not_depend_on_what_ran_before():
    random = np.random.default_rng(0)
    inputs = [noise(b, 8, h, w) for b, h, w in random.integers(1, [3, 20, 20], (40, 3))]
    inputs += [noise(1, 8, 6, width) for width in range(1, 20)]
    first, second = served(), served()
    np.testing.assert_equal(list(map(first, inputs)), list(map(second, inputs[::-1]))[::-1])
    np.testing.assert_equal(first(inputs[7]), served()(inputs[7]))


def test_a_refused_size_leaves_later_plans_right():
    model = compiled(lambda a, b: ops.cumulative("max", a + b, 0), noise(2), noise(2))
    for size in range(2, 6):
        with pytest.raises(ferrule.InputError, match="do not broadcast"):
            model(noise(size), noise(size + 1))
        x = noise(size)
        np.testing.assert_array_equal(model(x, x), np.maximum.accumulate(x + x))
