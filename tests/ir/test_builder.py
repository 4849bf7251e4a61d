import numpy as np
import pytest

from ferrule import InputError, ModelError, ops
from ferrule.ir import (
    FLOAT32,
    INT32,
    INT64,
    UNKNOWN,
    Builder,
    Origin,
    Symbol,
    TensorType,
    dims,
    evaluate,
    require,
    verify,
)
from ferrule.ir.nodes import SMALL

M, N = Symbol("m"), Symbol("n")


def tensor(builder, *shape, name="x", dtype=FLOAT32):
    return builder.input(name, TensorType(dtype, shape))


def op_names(builder):
    return [node.op.mnemonic for node in builder.graph.body.walk()]


def test_only_small_constants_are_computed_at_once(builder):
    assert (ops.iota(SMALL) * 2).constant.tolist() == list(range(0, 2 * SMALL, 2))
    assert op_names(builder) == []
    assert not ops.iota(SMALL + 1).is_literal
    assert not ops.random("uniform", [2], FLOAT32).is_literal


def test_a_constant_that_would_fail_fails_when_it_is_run(builder):
    builder.output("y", ops.constant(1) // 0)
    with pytest.raises(InputError, match="divided by zero"):
        evaluate(builder.graph, {})


def test_shape_arithmetic_leaves_no_nodes(builder):
    shape = ops.from_dims(tensor(builder, M, N, 12).shape)
    rows = ops.reduce("prod", ops.narrow(shape, 0, 0, 2), keepdims=True)
    heads = ops.gather(shape, ops.constant([-1])) / 4
    wanted = ops.concat([rows, heads, ops.constant([-1])], 0)
    assert ops.to_dims(ops.where(ops.equal(wanted, -1), 4, wanted)) == (M * N, 3, 4)
    assert op_names(builder) == []


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a - 7) / (b + 1),
        lambda a, b: (a - 7) // (b + 1),
        lambda a, b: (a - 7) % (-b - 1),
        lambda a, b: ops.fmod(a - 7, b + 1),
        lambda a, b: abs(a - b) * ops.sign(b - a),
        lambda a, b: ops.where((a < b) ^ ~ops.equal(a, 3), a, -b),
        lambda a, b: ops.cast(ops.cast(a - b, bool) & (a >= 3), INT32),
        lambda a, b: ops.reduce("max", ops.transpose(ops.stack([a, b, a - b], 0), [1, 0]), [1]),
    ],
)
def test_symbolic_contents_agree_with_running_the_ops(builder, function):
    tensor(builder, M, N)
    sizes = [tensor(builder, 1, name=name, dtype=INT64) for name in "mn"]
    folded = function(ops.from_dims([M]), ops.from_dims([N]))
    assert folded.is_literal
    builder.output("folded", folded)
    builder.output("run", function(*sizes))
    for m, n in [(0, 0), (3, 1), (2, 5), (9, 3), (3, 3)]:
        feeds = {"x": np.empty((m, n), FLOAT32), "m": np.array([m]), "n": np.array([n])}
        results = evaluate(builder.graph, feeds)
        np.testing.assert_array_equal(results["folded"], results["run"], strict=True)


def test_a_size_must_fit_int32_arithmetic(builder):
    tensor(builder, N, 0)
    builder.output("y", ops.cast(ops.from_dims(N), INT32) * 2)
    assert evaluate(builder.graph, {"x": np.empty((5, 0), FLOAT32)})["y"] == 10
    with pytest.raises(InputError, match="overflows the model's int32"):
        evaluate(builder.graph, {"x": np.empty((2**30, 0), FLOAT32)})


def test_a_tensor_is_read_once_but_not_across_regions(builder):
    x, y = (tensor(builder, 2, name=name, dtype=INT64) for name in "xy")
    outer, inner = ops.to_dims(x), []

    def body():
        assert ops.to_dims(x) == outer
        inner.extend(ops.to_dims(y))
        return []

    builder.region([], body)
    assert len({*outer, *inner, *ops.to_dims(y)}) == 6


def test_only_integers_give_sizes(builder):
    with pytest.raises(ModelError, match="must be integers"):
        ops.to_dims(tensor(builder, 2))
    with pytest.raises(ModelError, match="fixed length"):
        ops.to_dims(tensor(builder, N, name="y", dtype=INT64))


def test_requirements_are_decided_as_early_as_they_can_be(builder):
    tensor(builder, M, N)
    require(dims.less_equal(0, N), "never kept")
    with pytest.raises(ModelError, match=r"^n is negative$"):
        require(dims.less(N, 0), "{} is negative", N)
    for _ in range(2):
        require(dims.equal(M, N), "{} is not square", (M, N))
    assert len(builder.graph.body.checks) == 1
    with pytest.raises(InputError, match=r"^\(2, 3\) is not square$"):
        evaluate(builder.graph, {"x": np.empty((2, 3), FLOAT32)})


def test_a_check_in_a_branch_applies_only_if_that_runs(builder):
    x = tensor(builder, N)
    (y,) = ops.if_else(ops.from_dims(N) > 2, lambda: [ops.narrow(x, 0, 0, 3)], lambda: [x])
    builder.output("y", y)
    assert evaluate(builder.graph, {"x": np.ones(1, FLOAT32)})["y"].shape == (1,)


def test_unnamed_sizes_are_distinct(builder):
    named = tensor(builder, Symbol("x.0"), name="w")
    assert len({*named.shape, *tensor(builder, UNKNOWN, UNKNOWN).shape}) == 3


def test_new_symbols_avoid_every_name_in_use(builder):
    shape = tensor(builder, N, Symbol("n2")).shape
    assert len({*shape, *(builder.graph.new_symbol() for _ in range(4))}) == 6


@pytest.mark.parametrize("size", [-1, N + 1, dims.MAX_SIZE + 1], ids=str)
def test_an_inputs_size_is_a_count_or_a_symbol(builder, size):
    with pytest.raises(ModelError, match="cannot have a size"):
        tensor(builder, size)


def test_names_do_not_repeat(builder):
    builder.output("y", x := tensor(builder))
    with pytest.raises(ModelError, match="two inputs are called 'x'"):
        tensor(builder)
    with pytest.raises(ModelError, match="two outputs are called 'y'"):
        builder.output("y", x)


def test_a_region_that_fails_leaves_no_users(builder):
    x = tensor(builder, 2)
    with pytest.raises(ModelError):
        builder.region([], lambda: [ops.reshape(-x, [3])])
    assert not x.users
    assert (-x).producer.block is builder.graph.body


def test_editing_while_walking(builder):
    x = tensor(builder, N)
    with builder.origins(Origin("square", "Pow")):
        builder.output("y", ops.exp(x * x))
    assert list(x.users.values()) == [2]
    for node in builder.graph.body:
        if node.op.mnemonic == "multiply":
            with Builder(builder.graph, before=node):
                node.output.replace_with(x**2)
            node.remove()
    verify(builder.graph)
    assert op_names(builder) == ["power", "exp"]
    assert [user.origins for user in x.users] == [(Origin("square", "Pow"),)]


def test_ops_need_a_builder():
    with pytest.raises(RuntimeError, match="with Builder"):
        ops.iota(3)
