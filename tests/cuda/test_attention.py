"""Attention on each unit, in each way that its warps can share the work, against float64."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, Builder, Symbol, TensorType, evaluate
from samples.sample import noise, small

pytestmark = pytest.mark.usefixtures("gpu")

# Results are averages of values near 1. The scores' own error moves the weights too.
ERRORS = {None: 2e-6, "tf32": 2e-3, "float16": 2e-3, "bfloat16": 2e-2}


def attending(depth, width, zero_rows="none"):
    heads, queries, keys = map(Symbol, ["heads", "queries", "keys"])
    shapes = {
        "query": (heads, queries, depth),
        "key": (heads, keys, depth),
        "value": (heads, keys, width),
        "bias": (queries, keys),
    }
    with Builder() as builder:
        operands = [
            builder.input(name, TensorType(FLOAT32, shape)) for name, shape in shapes.items()
        ]
        builder.output("y", ops.attention(*operands, scale=depth**-0.5, zero_rows=zero_rows))
    return builder.graph


def feeds_for(heads, queries, keys, depth, width):
    return {
        "query": noise(heads, queries, depth),
        "key": noise(heads, keys, depth, seed=1),
        "value": noise(heads, keys, width, seed=2),
        "bias": noise(queries, keys, seed=3),
    }


def assert_attends(model, graph, feeds, precision):
    expected = evaluate(graph, feeds)["y"]
    np.testing.assert_allclose(model.run(feeds)["y"], expected, 0, ERRORS[precision], strict=True)


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize(("depth", "width"), [(5, 3), (64, 64), (80, 128), (20, 136)])
def test_heads_of_any_size(depth, width, precision):
    graph = attending(depth, width)
    model = ferrule.compile(graph, target="cuda", precision=precision)
    for sizes in [(2, 1, 1), (1, 35, 150), (1, 3, 0)]:
        assert_attends(model, graph, feeds_for(*sizes, depth, width), precision)


@pytest.mark.parametrize("sizes", [(96, 2, 40), (96, 33, 17), (96, 65, 17)], ids=str)
def test_fewer_warps_share_their_queries_as_those_grow_in_number(sizes):
    graph = attending(8, 8)
    model = ferrule.compile(graph, target="cuda", precision="float16")
    assert_attends(model, graph, feeds_for(*sizes, 8, 8), "float16")


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
@pytest.mark.parametrize("zero_rows", ["none", "masked", "nan"])
def test_masks_and_nans_stay_in_their_rows_and_columns(zero_rows, precision):
    graph, feeds = attending(16, 16, zero_rows), feeds_for(1, 9, 140, 16, 16)
    bias = feeds["bias"]
    bias[small(9, 140) < 0] = -np.inf
    bias[3], bias[4, :135], bias[5, 50], bias[6, 101] = -np.inf, -np.inf, np.nan, np.inf
    bias[7] = np.finfo(np.float32).min
    feeds["value"][0, 70, 2] = feeds["query"][0, 8, 1] = np.nan
    assert_attends(
        ferrule.compile(graph, target="cuda", precision=precision), graph, feeds, precision
    )


def test_a_gpu_without_these_tensor_cores_computes_in_float32(standin):
    graph = attending(16, 16)
    with standin.changed(capability=75):
        model = ferrule.compile(graph, target="cuda", precision="float16")
        assert_attends(model, graph, feeds_for(1, 5, 20, 16, 16), None)
