"""The kernel for recurrent layers, in every tile and every way of sharing its work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import ferrule
from ferrule.ir import evaluate
from ferrule.runtime.model import program_of
from ferrule.tools.kernels import kernels_of
from samples.recurrent import LAYERS, layer
from samples.sample import Sample, noise, small, spoiled

pytestmark = pytest.mark.usefixtures("isa")


def operands(direction, steps, batch, width):
    return {
        "x0": noise(steps, batch, 3),
        "x1": noise(1 + (direction == "bidirectional"), batch, width),
    }


def assert_matches(model, graph, feeds):
    for actual, expected in zip(
        model.run(feeds).values(), evaluate(graph, feeds).values(), strict=True
    ):
        assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("width", [1, 37, 113])
@pytest.mark.parametrize(("cell", "order", "direction"), LAYERS)
def test_any_batch_and_any_lengths(cell, order, direction, width):
    example = *operands(direction, 1, 1, width).values(), np.array([1])
    graph, _ = Sample("", layer(cell, order, direction, width), *example).graph(free=True)
    model = ferrule.compile(graph, threads=2)
    assert [k.site.label for k in kernels_of(program_of(model))].count("recurrent") == 1
    for steps, batch in [(0, 2), (2, 0), (1, 1), *((3, batch) for batch in (1, 2, 3, 4, 5, 13))]:
        for lengths in (np.full(batch, steps), small(batch, low=0, high=steps + 1)):
            assert_matches(model, graph, operands(direction, steps, batch, width) | {"x2": lengths})


@pytest.mark.parametrize(("cell", "order", "direction"), LAYERS)
def test_results_do_not_depend_on_the_threads_and_a_nan_stays_in_its_row(cell, order, direction):
    width = 390 // int(len(order) ** 0.5)
    graph, _ = Sample(
        "", layer(cell, order, direction, width), *operands(direction, 1, 1, width).values()
    ).graph(free=True)
    models = [ferrule.compile(graph, threads=threads) for threads in (1, 2, 5)]
    for batch in (1, 7):
        feeds = operands(direction, 4, batch, width)
        feeds["x0"] = spoiled(feeds["x0"], np.nan)
        assert_matches(models[0], graph, feeds)
        for model in models[1:]:
            assert_equal(model.run(feeds), models[0].run(feeds))
