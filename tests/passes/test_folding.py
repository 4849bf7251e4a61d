import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from ferrule import InputError, ops
from ferrule.ir import evaluate
from ferrule.passes import fold_constants, optimize
from passes.support import build, op_names, weights


def test_arithmetic_on_weights_is_done_once(cleaned):
    def model(x):
        joined = ops.concat([ops.exp(weights(70, 50)), weights(70, 50, seed=1) * 3], 1)
        return ops.matmul(x, ops.top_k(joined, 60)[0])

    assert cleaned(model, ["n", 70]) == ["matmul"]


def test_a_moved_weight_stays_a_view():
    array = np.ones((60, 100), np.float32)
    graph = build(lambda: ops.transpose(ops.reshape(ops.constant(array), [100, 60]), [1, 0]))
    fold_constants(graph)
    assert np.shares_memory(graph.outputs["y0"].constant, array)


@pytest.mark.parametrize(
    ("make", "left"),
    [
        (lambda: ops.full([300, 300], 2, np.float32), "broadcast"),
        (lambda: ops.iota(10_000), "iota"),
        (lambda: ops.pad(weights(3, 3), [50, 50], [50, 50]), "pad"),
        (lambda: weights(300, 1) * weights(1, 300), "multiply"),
        (lambda: ops.concat([weights(3000)] * 20, 0), "concat"),
    ],
)
def test_constants_do_not_grow(cleaned, make, left):
    assert cleaned(make) == [left]


def test_a_filled_tensor_stays_one_number():
    def model():
        filled = ops.cast(ops.full([10**5, 10**5], 3, np.int32) * 2, np.float32)
        return ops.narrow(ops.transpose(ops.reshape(-filled, [10**4, 10**6]), [1, 0]), 0, 5, 999)

    graph = build(model)
    optimize(graph, 1)
    (node,) = graph.body
    assert node.op.mnemonic == "broadcast"
    assert node.inputs[0].constant.ravel().tolist() == [-6]


def test_random_numbers_are_neither_folded_nor_merged():
    graph = build(lambda: ops.random("normal", [3], "f") - ops.random("normal", [3], "f"))
    optimize(graph, 2)
    assert op_names(graph) == ["random", "random", "subtract"]


def test_constants_fold_inside_a_loop(cleaned):
    def model(x):
        outer = -weights(300)
        return ops.for_loop(2, [x], lambda _, total: [total * ops.exp(outer)])

    assert {"negative", "exp"}.isdisjoint(cleaned(model, [300]))


def test_a_failure_is_left_for_the_run():
    graph = build(lambda: ops.gather(weights(4, 300), ops.constant([9])))
    fold_constants(graph)
    with pytest.raises(InputError, match="index 9"):
        evaluate(graph, {})


def test_a_replaced_weight_is_freed_without_the_cycle_collector():
    graph = build(lambda: ops.constant(np.ones(1000, np.float32)) * 2)
    original = weakref.ref(next(iter(graph.body)).inputs[0].constant)
    gc.disable()
    try:
        fold_constants(graph)
        assert original() is None
    finally:
        gc.enable()


def test_peak_memory_stays_near_one_copy_of_the_weights():
    def model(x):
        for layer in range(16):
            matrix = ops.transpose(weights(400, 400, seed=layer) * 2, [1, 0])
            x = ops.matmul(x, matrix) * weights(400)
        return x

    tracemalloc.start()
    try:
        graph = build(model, ["n", 400])
        before, _ = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        optimize(graph, 2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert op_names(graph) == ["matmul"] * 16
    assert peak < 1.25 * before
