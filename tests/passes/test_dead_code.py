import numpy as np
import pytest

from ferrule import InputError, ops
from ferrule.ir import Builder, dims, evaluate, require, verify
from ferrule.passes import remove_dead_code
from passes.support import build, op_names, optimize_and_compare


def pruned(function, *shapes, **options):
    return optimize_and_compare(build(function, *shapes, **options), 0, exact=True)


def test_unread_chains_go():
    def model(x):
        ops.exp(ops.sin(x) + ops.random("normal", x.shape, x.dtype))
        return -x

    graph = build(model, ["n"])
    remove_dead_code(graph)
    assert op_names(graph) == ["negative"]


def test_a_check_outlives_its_node():
    def model(x, y):
        ops.matmul(x, y)
        return -x

    graph = build(model, [2, "n"], ["m", 2])
    remove_dead_code(graph)
    assert op_names(graph) == ["negative"]
    with pytest.raises(InputError, match="cannot multiply"):
        evaluate(graph, {"x0": np.ones((2, 3), "f"), "x1": np.ones((4, 2), "f")})


@pytest.mark.parametrize(
    "use",
    [
        ops.iota,
        ops.from_dims,
        lambda count: ops.iota(300) + count,
        lambda count: ops.if_else(ops.from_dims(count) > 1, *[lambda: [ops.iota(count)]] * 2)[0],
    ],
    ids=["attribute", "result", "operand", "region"],
)
def test_a_node_lives_while_its_symbol_is_mentioned(use):
    names = pruned(lambda x: use(ops.to_dim(abs(x), signed=False)), [], dtype=np.int64)
    assert names[:2] == ["abs", "read_dims"]


def test_a_node_lives_for_the_size_of_an_unread_result():
    def model(x):
        (doubled,) = ops.for_loop(2, [x], lambda _, part: [ops.concat([part, part], 0)])
        return ops.from_dims(doubled.shape)

    assert "while" in pruned(model, ["n"])


def test_a_number_that_only_a_check_tests_is_still_read():
    def model(x):
        require(dims.less(ops.to_dim(x + 1), 7), "too many")
        return x

    graph = build(model, [], dtype=np.int64)
    remove_dead_code(graph)
    with pytest.raises(InputError, match="too many"):
        evaluate(graph, {"x0": np.array(6, np.int64)})


def test_checks_on_the_size_of_a_dead_result_go_with_it():
    def model(x):
        (doubled,) = ops.for_loop(2, [x], lambda _, part: [ops.concat([part, part], 0)])

        def branch():
            require(dims.less(doubled.shape[0], 7), "too many")
            return [-x]

        return ops.if_else(ops.from_dims(x.shape[0]) > 1, branch, lambda: [x])

    graph = build(model, ["n"])
    remove_dead_code(graph)
    verify(graph)
    assert op_names(graph) == ["if", "negative"]
    assert not any(block.checks for block in graph.body.blocks())


def test_unread_results_of_a_branch_go():
    def model(x):
        outside = ops.exp(x)
        kept, _ = ops.if_else(
            ops.reduce("max", x) > 0,
            lambda: [-x, ops.concat([outside, x], 0)],
            lambda: [x, ops.sin(x)],
        )
        return kept

    assert pruned(model, ["n"]) == ["reduce", "reshape", "less", "if", "negative"]


def test_dead_code_in_a_loop_releases_what_it_captured():
    def model(x):
        outside = ops.exp(x)
        return ops.for_loop(3, [x], lambda _, total: [ops.sin(outside), total + x][1:])

    assert {"exp", "sin"}.isdisjoint(pruned(model, ["n"]))


def test_a_dead_loop_goes_whole():
    def model(x):
        outside = ops.exp(x)
        ops.for_loop(3, [x], lambda _, total: [total + outside])
        assert len(list(Builder.current().block)) == 2
        return x

    assert pruned(model, ["n"]) == []
