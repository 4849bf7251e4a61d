import itertools
import random

import ml_dtypes
import numpy as np
import pytest

from ferrule import ops
from ferrule.ir import as_dtype, dims, evaluate
from ferrule.ops.basic.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from ferrule.passes import optimize
from passes.support import build, op_names, optimize_and_compare, weights


def test_idle_movements_go(cleaned):
    def model(x):
        for op in (
            Reshape(x.shape),
            Broadcast(x.shape),
            Transpose((0, 1)),
            Slice(1, 0, x.shape[1]),
            Concat(0),
        ):
            x = ops.apply(op, x)
        x = ops.apply(Pad((0, 0), (0, 0)), x, ops.constant(1, x.dtype))
        return ops.concat([ops.narrow(x, 0, 0, 0), x], 0)

    assert cleaned(model, ["m", "n"]) == []


def test_movements_that_keep_only_the_shape_stay(cleaned):
    names = cleaned(lambda x: [ops.transpose(x, [1, 0]), ops.flip(x, [0])], ["n", "n"])
    assert names == ["transpose", "slice"]


def test_reshapes_merge(cleaned):
    assert cleaned(lambda x: ops.reshape(ops.reshape(x, [-1]), [2, -1]), ["n", 6]) == ["reshape"]
    assert cleaned(lambda x: ops.reshape(ops.reshape(x, [-1]), x.shape), ["n", 6]) == []


@pytest.mark.parametrize("first", list(itertools.permutations(range(3)))[1:])
def test_transpositions_merge(cleaned, first):
    names = cleaned(lambda x: ops.transpose(ops.transpose(x, first), [1, 2, 0]), ["n", "n", "n"])
    assert names == ([] if first == (2, 0, 1) else ["transpose"])


def test_a_transposition_of_merged_axes_needs_no_reshapes(cleaned):
    def model(x):
        b, h, n, d = x.shape
        return ops.reshape(ops.transpose(ops.reshape(x, [b * h, n, d]), [0, 2, 1]), [b, h, d, n])

    assert cleaned(model, ["b", "h", "n", 4]) == ["transpose"]


def test_a_split_after_a_transposition_moves_before_it(cleaned):
    def model(x):
        b, n, _ = x.shape
        return ops.reshape(ops.transpose(ops.reshape(x, [b * n, 3, 4]), [2, 0, 1]), [4, b, n, 3])

    assert cleaned(model, ["b", "n", 12]) == ["reshape", "transpose"]


def test_a_channel_shuffle_stays(cleaned):
    def model(x):
        return ops.reshape(ops.transpose(ops.reshape(x, [-1, 2, 3]), [0, 2, 1]), x.shape)

    assert cleaned(model, ["n", 6]) == ["reshape", "transpose", "reshape"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda wide, y: wide + y, ["add"]),
        (lambda wide, y: ops.where(y > 0, wide, y), ["less", "where"]),
        (lambda wide, _: ops.exp(wide * wide), ["multiply", "exp", "broadcast"]),
        (lambda wide, _: ops.broadcast_to(wide, [2, *wide.shape]), ["broadcast"]),
        (lambda wide, _: ops.transpose(wide, [1, 0]), ["transpose", "broadcast"]),
        (lambda wide, _: ops.narrow(wide, 0, 1, 2), ["broadcast"]),
        (lambda wide, _: ops.narrow(wide, 1, 1, 2), ["slice", "broadcast"]),
        (lambda wide, _: ops.unsqueeze(wide, [2]), ["reshape", "broadcast"]),
        (lambda wide, _: ops.reshape(wide, [-1]), ["broadcast", "reshape"]),
    ],
)
def test_broadcasts_move_later(cleaned, function, expected):
    def model(x, y):
        return function(ops.broadcast_to(x, y.shape), y)

    assert cleaned(model, [1, "n"], ["m", "n"]) == expected


def test_a_broadcast_that_only_the_run_decides_stays():
    graph = build(lambda x, y: ops.broadcast_to(x, y.shape) + y, ["one"], ["n"])
    assert optimize_and_compare(graph, exact=True) == ["broadcast", "add"]


def test_an_empty_division_by_zero_does_not_begin_to_fail(cleaned):
    def model(x):
        return 7 // ops.broadcast_to(ops.constant(0), x.shape)

    cleaned(model, ["zero"])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: 1 * x / 1, []),
        (lambda x: x**1, []),
        (lambda x: x - 0.0, []),
        (lambda x: -0.0 + x, []),
        (lambda x: x * ops.full([2, *x.shape], 1, x.dtype), ["broadcast"]),
        (lambda x: x**2, ["multiply"]),
        (lambda x: x + 0.0, ["add"]),
        (lambda x: x - -0.0, ["subtract"]),
        (lambda x: 0 - x, ["subtract"]),
        (lambda x: x * 0, ["multiply"]),
        (lambda x: 1 / x, ["divide"]),
        (lambda x: 2**x, ["power"]),
        (lambda x: x**0.5, ["power"]),
        (lambda x: x * ops.constant([1, 1, 2], x.dtype), ["multiply"]),
        (lambda x: ops.where(ops.constant([True] * 3), x, -x), []),
        (lambda x: ops.where(ops.constant(False), x, -x), ["negative"]),
        (lambda x: ops.where(ops.constant(False), x, 2), []),
        (lambda x: ops.where(ops.constant([True, False, True]), x, 2), ["where"]),
    ],
)
def test_only_exact_identities_apply(cleaned, function, expected):
    assert cleaned(function, [100, 3]) == expected


def test_integer_identities_keep_wrap_around(cleaned):
    assert cleaned(lambda x: (x + 0) ** 3, ["n"], dtype=np.int8) == ["multiply", "multiply"]


def test_a_cube_is_multiplied_out_unless_the_square_would_be_rounded(optimized):
    for dtype in (np.float32, np.float16):
        assert optimized(lambda x: x**3, ["n"], dtype=dtype) == ["multiply", "multiply"]
    graph = build(lambda x: x**3, ["n"], dtype=as_dtype("float8_e5m2"))
    optimize(graph, 2)
    assert [node.op.mnemonic for node in graph.body] == ["power"]


def test_a_complex_one_is_not_neutral():
    graph = build(lambda x: x * 1, [2], dtype=np.complex64)
    optimize(graph, 2)
    assert op_names(graph) == ["multiply"]


DTYPES = [
    *map(np.dtype, ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64"]),
    *map(np.dtype, [ml_dtypes.int4, ml_dtypes.bfloat16, "float16", "float32", "float64"]),
]
AWKWARD = [0, -0.0, 1, -1, 0.3, 200, -129, 2049, 7e4, 2**24 + 1, -(2**31), 1e40, np.nan, -np.inf]


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_no_pair_of_casts_changes_its_result(source):
    def model(x):
        return [ops.cast(ops.cast(x, a), b) for a, b in itertools.product(DTYPES, DTYPES)]

    def samples():
        numbers = [ops.constant(AWKWARD), ops.constant([2**63 - 1, 2**53 + 1, -7])]
        return ops.concat([ops.cast(part, source) for part in numbers], 0)

    feeds = {"x0": evaluate(build(samples), {})["y0"]}
    graph = build(model, ["n"], dtype=source)
    expected = evaluate(graph, feeds)
    optimize(graph, 1)
    for name, actual in evaluate(graph, feeds).items():
        assert actual.tobytes() == expected[name].tobytes()


@pytest.mark.parametrize(
    ("source", "between", "left"),
    [("float32", "float64", 0), ("uint8", "int16", 0), ("bool", "float32", 0), ("int32", "f", 2)],
)
def test_a_lossless_round_trip_goes(cleaned, source, between, left):
    names = cleaned(lambda x: ops.cast(ops.cast(x, between), source), ["n"], dtype=source)
    assert names == ["cast"] * left


def test_a_round_trip_that_rounds_to_16_bits_stays(cleaned):
    names = cleaned(lambda x: ops.cast(ops.widen(x * x), x.dtype) - x, ["n"], dtype=np.float16)
    assert names == ["multiply", "cast", "cast", "subtract"]


def test_functions_of_16_bit_floats_are_joined_without_casts(cleaned):
    names = cleaned(lambda x: ops.softsign(ops.silu(x)), ["n"], dtype=np.float16)
    assert names.count("cast") == 2


@pytest.mark.parametrize(
    ("before", "fill", "expected"),
    [
        ([0, 0, 1, 2], 0, ["conv"]),
        ([0, 0, 1, 2], 1, ["pad", "conv"]),
        ([1, 0, 1, 2], 0, ["pad", "conv"]),
    ],
)
def test_zero_padding_joins_a_convolution(cleaned, before, fill, expected):
    def model(x):
        padded = ops.pad(x, before, [0, 0, 3, 0], fill=fill)
        return ops.conv(padded, weights(4, 2, 3, 2), strides=[2, 1], padding=([1, 0], [0, 1]))

    assert cleaned(model, ["b", 2, "m", "n"]) == expected


def test_zero_padding_does_not_join_a_pool(cleaned):
    def model(x):
        return ops.pool("max", ops.pad(-abs(x), [0, 0, 1], [0, 0, 1]), [2])

    assert "pad" in cleaned(model, ["b", 2, "n"])


def random_step(generator, x, others):
    axis = generator.randrange(x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    steps = [
        lambda: ops.transpose(x, generator.sample(range(x.rank), x.rank)),
        lambda: ops.transpose(x, generator.sample(range(x.rank), x.rank)),
        lambda: ops.reshape(x, generator.sample(x.shape, x.rank)),
        lambda: ops.reshape(x, [*before, dims.product((size, *after[:1])), *after[1:]]),
        lambda: ops.reshape(x, [*before, 2, size // 2, *after] if size % 2 == 0 else x.shape),
        lambda: ops.unsqueeze(x, [axis]),
        lambda: ops.broadcast_to(x, [2, *x.shape]),
        lambda: ops.broadcast_to(x, [3 if length == 1 else length for length in x.shape]),
        lambda: ops.slice_axis(
            x, axis, generator.choice([None, 1]), None, generator.choice([1, -2])
        ),
        lambda: x - generator.choice([other for other in others if other.shape == x.shape]) * 2,
    ]
    return generator.choice(steps)()


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_of_movement(cleaned, seed):
    generator = random.Random(seed)

    def model(x):
        values = [x]
        for _ in range(8):
            values.append(random_step(generator, values[-1], values))
        return [values[-1], generator.choice(values)]

    cleaned(model, generator.choices([1, 2, 4, 6, "b", "h", "one"], k=3), dtype=np.int32)
