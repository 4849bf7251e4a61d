"""16-bit floats are for storage: between inputs, outputs and explicit casts nothing overflows."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, INT64, Builder, TensorType, as_dtype, evaluate
from ferrule.passes import optimize
from ferrule.targets import cpu
from ferrule.targets.cuda import compiler
from ferrule.targets.rules import RuleSet

HALF = np.dtype(np.float16)
X = np.array([[300, -700, 1001, 2], [5000, 0.001, -256, 60000]], HALF)


def graph_of(function, x=X):
    with Builder() as builder:
        builder.output("y", function(builder.input("x", TensorType(x.dtype, x.shape))))
    return builder.graph


@pytest.fixture(params=["reference", 0, 1, 2, "loaded"])
def run(request, tmp_path):
    def run(function, x=X):
        graph = graph_of(function, x)
        if request.param == "reference":
            return evaluate(graph, {"x": x})["y"]
        if request.param != "loaded":
            return ferrule.compile(graph, opt_level=request.param)(x)
        ferrule.compile(graph).save(tmp_path / "model.ferrule")
        return ferrule.load(tmp_path / "model.ferrule")(x)

    return run


def assert_rounded_once(actual, exact):
    assert actual.dtype == HALF
    np.testing.assert_allclose(actual.astype(float), exact, rtol=2.0**-11 + 1e-6, atol=2.0**-25)


def is_positive(x):
    return ops.reduce("sum", x) > 0


MOVES = {
    "reshape": lambda y, x: ops.reshape(ops.reshape(y, [8]), [2, 4]),
    "transpose": lambda y, x: ops.transpose(ops.transpose(y, [1, 0]), [1, 0]),
    "concat": lambda y, x: ops.narrow(ops.concat([x, y], 0), 0, 2, 2),
    "pad": lambda y, x: ops.narrow(ops.pad(y, [0, 1], [0, 0]), 1, 1, 4),
    "where": lambda y, x: ops.where(ops.is_nan(x), x, y),
    "gather": lambda y, x: ops.gather(y, ops.constant([0, 1]), 0),
    "sort": lambda y, x: ops.maximum(ops.top_k(y, 1, largest=False)[0], y),
    "if": lambda y, x: ops.if_else(is_positive(x), lambda: [y], lambda: [x])[0],
    "loop": lambda y, x: ops.for_loop(2, [x, x], lambda _, a, b: [b, x * x])[0],
}


@pytest.mark.parametrize("move", MOVES)
def test_squares_pass_through_whatever_moves_them(run, move):
    assert_rounded_once(run(lambda x: ops.sqrt(MOVES[move](x * x, x))), np.abs(X))


@pytest.mark.parametrize(
    "function",
    [
        ops.silu,
        ops.softplus,
        ops.hard_swish,
        lambda y: ops.leaky_relu(y, 0.1),
        lambda y: ops.mean(ops.unsqueeze(y, [0]), [0]),
        lambda y: ops.log_sum_exp(ops.unsqueeze(y, [0]), [0]),
        lambda y: ops.squeeze(ops.average_pool(ops.unsqueeze(y, [0]), [1]), [0]),
        lambda y: ops.matmul(y, ops.constant(np.eye(4), HALF)),
    ],
)
def test_functions_give_results_beyond_the_range(run, function):
    """Each is the identity, for numbers this large."""
    x = np.abs(X) + HALF.type(300)
    assert_rounded_once(run(lambda x: ops.sqrt(function(x * x)), x), x)


def test_a_spelt_layer_norm_takes_outliers(run):
    def model(x):
        centered = x - ops.mean(x, [1], keepdims=True)
        return centered / ops.sqrt(ops.mean(centered**2, [1], keepdims=True))

    x = X.astype(float)
    assert_rounded_once(run(model), (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True))


def test_a_row_that_is_all_masked_has_a_softmax(run):
    x = np.array([-30, -32, -31], HALF)
    powers = np.exp(x.astype(float))
    assert_rounded_once(run(lambda x: ops.softmax(x - 65504), x), powers / powers.sum())


@pytest.mark.parametrize("size", [1, 5000])
def test_constants_are_folded_in_float32(run, size):
    def model(x):
        factor = ops.constant(np.full((size, 1, 1), 1001, HALF))
        return x * (factor * factor) / factor / factor

    assert_rounded_once(run(model), np.broadcast_to(X, (size, 2, 4)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rounds", [False, True])
def test_only_an_explicit_cast_rounds(run, dtype, rounds):
    def model(x):
        y = x + 4096
        return (ops.cast(ops.cast(y, FLOAT32), dtype) if rounds else y) - 4096

    x = np.array([1, 1.5], as_dtype(dtype))
    np.testing.assert_array_equal(run(model, x).astype(float), [0, 0] if rounds else [1, 1.5])


def test_bits_and_outputs_are_those_of_the_stored_type(run):
    with np.errstate(over="ignore"):
        squares = X * X
    np.testing.assert_array_equal(run(lambda x: x * x), squares)
    np.testing.assert_array_equal(run(lambda x: ops.bitcast(x * x, "uint16")), squares.view("u2"))


def test_narrower_floats_round_at_each_op(run):
    x = np.array([1, 1.25], as_dtype("float8_e5m2"))
    np.testing.assert_array_equal(run(lambda x: x + 64 - 64, x).astype(float), [0, 0])


def large_constants(graph):
    operands = {x for node in graph.body.walk() for x in node.inputs}
    return {x.dtype for x in operands if x.is_constant and x.size > 1000}


@pytest.mark.parametrize(
    "use",
    [
        lambda x, w: ops.matmul(x, w) * 0.3,
        lambda x, w: ops.matmul(x, w * 0.3),
        lambda x, w: ops.matmul(ops.widen(x), ops.widen(w)),
    ],
)
def test_weights_stay_in_16_bits(use):
    weights = np.random.default_rng(0).standard_normal((4, 2000)).astype(HALF)
    graph = graph_of(lambda x: use(x, ops.constant(weights)))
    optimize(graph, 2)
    assert large_constants(graph) == {HALF}


def test_a_table_is_not_widened_for_a_lookup():
    table = ops.constant(np.ones((500, 8), HALF))
    graph = graph_of(lambda i: ops.exp(ops.gather(table, i, 0)) * 3, np.zeros(3, INT64))
    lowerable = RuleSet(cpu._own_rule, cpu._leads, fuse=True).restated(graph, fold=True)
    assert large_constants(lowerable) == {HALF}


def test_a_gpu_keeps_its_products_in_16_bits():
    weights = ops.constant(np.ones((4, 500), HALF))
    graph = graph_of(lambda x: ops.softmax(ops.matmul(x * 3, weights) + 1))
    lowerable = RuleSet(compiler._own_rule, compiler._leads, fuse=True).restated(graph, fold=True)
    types = {node.op.mnemonic: node.output.dtype for node in lowerable.body}
    assert (types["matmul"], types["add"], types["softmax"]) == (HALF, FLOAT32, FLOAT32)
    assert large_constants(lowerable) == {HALF}
