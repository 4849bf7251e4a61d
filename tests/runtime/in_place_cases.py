"""Graphs that update a tensor, each with how often a run of five turns must copy all of it."""

import numpy as np

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from ferrule.runtime.model import program_of
from ferrule.runtime.session import watched_step
from samples.sample import Sample, noise, weights

TURNS = 5
CASES = {}


def copies(count, *, of_input=False):
    """With `of_input` the first is of the caller's array, which a GPU has already copied."""
    return lambda build: CASES.setdefault(build.__name__, (build, count, of_input))[0]


def write(x, row, updates=None):
    updates = ops.full([1, x.shape[1]], 7, x.dtype) if updates is None else updates
    return ops.scatter_nd(x, ops.reshape(row, [1, 1]), updates)


@copies(1, of_input=True)
def an_input(x, row):
    return write(x, row)


@copies(1)
def a_constant(_, row):
    return write(weights(8, 4), row)


@copies(0)
def a_temporary_again_and_again(x, row):
    return write(write(write(-x, row), row + 1), row + 2)


@copies(1)
def a_temporary_that_is_read_later(x, row):
    y = -x
    return write(y, row) + y


@copies(1)
def a_temporary_that_is_a_result(x, row):
    y = -x
    return y, write(y, row)


@copies(1)
def a_temporary_from_its_own_rows(x, row):
    y = -x
    return write(y, row, ops.narrow(y, 0, 0, 1))


@copies(1, of_input=True)
def a_carried_input(x, _):
    return ops.for_loop(TURNS, [x], lambda i, y: [write(y, i)])


@copies(0)
def a_carried_temporary_twice_a_turn(x, _):
    return ops.for_loop(TURNS, [-x], lambda i, y: [write(write(y, i), i + 2)])


@copies(0)
def a_carried_value_into_a_temporary(x, _):
    return ops.for_loop(TURNS, [-x], lambda i, y: [-write(y, i)])


@copies(1)
def a_carried_value_that_is_read_after_the_loop(x, _):
    start = -x
    return ops.for_loop(TURNS, [start], lambda i, y: [write(y, i)])[0] + start


@copies(TURNS)
def a_value_that_every_turn_captures(x, _):
    table = -x
    return ops.for_loop(TURNS, [x], lambda i, y: [y + write(table, i)])


@copies(TURNS)
def a_value_that_is_carried_twice(x, _):
    def turn(i, y, z):
        written = write(y, i)
        total = written + z
        return [total, total]

    start = -x
    return ops.for_loop(TURNS, [start, start], turn)[0]


@copies(TURNS)
def a_value_that_a_sequence_holds(x, _):
    def turn(i, y, history):
        history = ops.sequence_insert(history, y)
        return [write(y, i), history]

    y, history = ops.for_loop(TURNS, [-x, ops.sequence([x])], turn)
    return y, ops.sequence_concat(history, 0)


@copies(0)
def in_a_branch_in_a_loop(x, _):
    def turn(i, y):
        return ops.if_else(i % 2 < 1, lambda: [write(y, i)], lambda: [y])

    return ops.for_loop(TURNS, [-x], turn)


@copies(0)
def in_nested_loops(x, _):
    def turn(i, y):
        return ops.for_loop(2, [y], lambda j, z: [write(z, i + j)])

    return ops.for_loop(TURNS, [-x], turn)


def check(name, *, free, target="cpu"):
    """The results are right, the inputs are untouched, and there are no more copies than due."""
    build, due, of_input = CASES[name]
    due -= of_input and target == "cuda"
    graph, feeds = Sample("", build, noise(8, 4), np.int64(3)).graph(free=free)
    given, expected = {key: x.copy() for key, x in feeds.items()}, evaluate(graph, feeds)
    model = ferrule.compile(graph, target=target)
    for _ in range(3):
        np.testing.assert_equal(dict(model.run(feeds)), dict(expected))
    np.testing.assert_equal(feeds, given)

    program, timings = program_of(model), []
    watched_step(model.session(), feeds, timings)
    whole_copies = {
        call.site
        for segment in program.segments
        for call in segment.calls
        if call.site.label == "copy"
        and call.site.nodes
        and call.site.nodes[0].op.name == "scatter"
        and call.results[0].storage.shape[0] != 1  # not the copy that makes one row dense
    }
    assert sum(program.sites[site] in whole_copies for site, *_ in timings) == due
