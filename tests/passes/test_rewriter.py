import logging

import pytest

from ferrule import InputError, ops
from ferrule.ir import Builder, Origin, dims, require, verify
from ferrule.passes import optimize, rewrite_names
from ferrule.passes.patterns import capture, node, scalar
from ferrule.passes.rewriter import MAX_ORIGINS, Rewrites, guard, sweep
from passes.support import build, op_names, optimize_and_compare, weights

X = capture("x")


def swept(pattern, replacement, function, *shapes):
    rewrites = Rewrites()
    rewrites.add(pattern)(replacement)
    graph = build(function, *shapes)
    sweep(graph, rewrites)
    verify(graph)
    return graph


def marked(x):
    return ops.sign(x)


@pytest.mark.parametrize(
    ("pattern", "function", "fires"),
    [
        (node("exp", X) + scalar("c"), lambda x: 2 + ops.exp(x), True),
        (node("exp", X) - scalar("c"), lambda x: 2 - ops.exp(x), False),
        (node("exp", X) * X, lambda x: x * ops.exp(x), True),
        (node("exp", X) * X, lambda x: -x * ops.exp(x), False),
        (node("sin", X) | node("cos", X), ops.cos, True),
        (node("add", X, capture(), reading="exp"), lambda x: x + ops.exp(x), True),
        (node("add", X, capture(), reading="exp"), lambda x: x + ops.sin(x), False),
        (node("sin", node("add", name="x", reading="exp")), lambda x: ops.sin(x + x), False),
        (node("sin", node("exp", X) | node("cos", X)), lambda x: ops.sin(ops.cos(x)), True),
        (node("sin", node("exp", X)), lambda x: [y := ops.exp(x), ops.sin(y)], False),
        (node("sin", node("exp", X, shared=True)), lambda x: [y := ops.exp(x), ops.sin(y)], True),
    ],
)
def test_what_a_pattern_matches(pattern, function, fires):
    assert ("sign" in op_names(swept(pattern, marked, function, ["n"]))) == fires


def test_work_is_not_pulled_into_a_loop():
    def model(x):
        outside = ops.exp(x)
        return ops.for_loop(2, [x], lambda _, total: [total + ops.sin(outside)])

    assert "sign" not in op_names(swept(node("sin", node("exp", X)), marked, model, ["n"]))


def test_a_declined_rewrite_leaves_no_trace_but_its_reason(caplog):
    def hesitant(x):
        require(dims.less(x.shape[0], 3), "too long")
        guard(ops.cos(-x).rank == 2, "it is no matrix")

    with caplog.at_level(logging.DEBUG, "ferrule.passes"):
        graph = swept(node("exp", X), hesitant, ops.exp, ["n"])
    assert op_names(graph) == ["exp"]
    assert not graph.body.checks
    assert caplog.messages == ["hesitant declines <Node exp>: it is no matrix"]


def test_a_replacement_of_another_type_is_declined():
    graph = swept(node("exp", X), lambda x: ops.unsqueeze(x, [0]), ops.exp, ["n"])
    assert op_names(graph) == ["exp"]


def test_a_rewrite_that_matches_its_own_result_ends():
    graph = swept(node("exp", X), lambda x: ops.exp(-x), ops.exp, ["n"])
    assert 2 < len(op_names(graph)) < 20


def layers(x, steps):
    for name, step in steps:
        with Builder.current().origins(Origin(name, "Layer")):
            x = step(x)
    return x


def test_origins_are_kept_with_the_main_one_first():
    steps = [("dense", lambda x: ops.matmul(x, weights(3, 3))), ("scale", lambda x: x * 2)]
    graph = build(lambda x: layers(x, steps), ["n", 3])
    optimize(graph, 2)
    (product,) = graph.body
    assert [origin.name for origin in product.origins] == ["dense", "scale"]


def test_a_long_chain_collapses_without_recursion_and_keeps_few_origins():
    steps = [(f"t{i}", lambda x: ops.transpose(x, [1, 2, 0])) for i in range(3001)]
    graph = build(lambda x: layers(x, steps), [2, 3, 4])
    optimize(graph, 2)
    (transposition,) = graph.body
    assert 0 < len(transposition.origins) <= MAX_ORIGINS


def sample_model(x):
    ops.sin(x)
    return ops.matmul(x * 1, -weights(20, 20)) * 2


@pytest.mark.parametrize(
    ("level", "disabled", "expected"),
    [
        (0, [], ["multiply", "negative", "matmul", "multiply"]),
        (1, [], ["matmul", "multiply"]),
        (2, [], ["matmul"]),
        (2, ["neutral_one"], ["multiply", "matmul"]),
        (2, ["fold_constants"], ["negative", "matmul", "multiply"]),
        (2, rewrite_names(), ["multiply", "negative", "matmul", "multiply"]),
    ],
)
def test_levels_and_switches(level, disabled, expected):
    graph = build(sample_model, ["n", 20])
    assert optimize_and_compare(graph, level, disabled=disabled) == expected


def test_names_are_distinct():
    assert len(set(rewrite_names())) == len(rewrite_names())


def test_wrong_options_are_refused():
    graph = build(ops.exp, ["n"])
    with pytest.raises(InputError, match="0, 1 or 2, not 3"):
        optimize(graph, 3)
    with pytest.raises(InputError, match=r"no rewrite called 'gelu'.*recover_gelu"):
        optimize(graph, 2, disabled=["gelu"])
