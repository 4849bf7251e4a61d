import functools

import numpy as np
import pytest

from ferrule import ops
from ferrule.ir import FLOAT32
from passes.coding import coded, codes, real, scales
from passes.support import build, optimize_and_compare


@pytest.fixture
def left(symbolic):
    """The ops that are left of a function of uint8 codes, whose results must not change at all."""
    return lambda *args, dtype=np.uint8: optimize_and_compare(
        build(*args, dtype=dtype, symbolic=symbolic), exact=True
    )


max_pool = functools.partial(ops.pool, "max")


def rows(*indices):
    return ops.constant(indices, np.int64)


MOVES = {
    "transpose": lambda x: ops.transpose(x, [2, 0, 1]),
    "slice": lambda x: ops.narrow(x, 1, 1, 2),
    "gather": lambda x: ops.gather(x, rows([3, 0], [-1, 1]), 1),
    "reshape": lambda x: ops.reshape(x, [x.shape[0], 4, 1, 4]),
}


@pytest.mark.parametrize("parameters", [[], [4], [4, 1], [4, 4]])
@pytest.mark.parametrize("move", MOVES)
def test_codes_are_moved_before_they_are_dequantised(left, move, parameters):
    assert left(lambda x: MOVES[move](real(x, parameters)), ["b", 4, 4]) == [move, "dequantize"]


@pytest.mark.parametrize("shape", [[16], [2, 8], [8, 2], [2, 2, 4]])
def test_a_reshape_that_regroups_the_channels_stays(left, shape):
    assert left(lambda x: ops.reshape(real(x, [4, 1]), shape), [4, 4]) == ["dequantize", "reshape"]


@pytest.mark.parametrize(
    ("move", "axis", "moves"),
    [
        ("transpose", 1, True),
        ("slice", 1, False),
        ("slice", 2, True),
        ("gather", 1, False),
        ("gather", 2, True),
        ("reshape", 2, False),
    ],
)
def test_blocks_are_kept_whole(left, move, axis, moves):
    parameters = [2, 4] if axis == 1 else [4, 2]
    names = left(lambda x: MOVES[move](real(x, parameters, axis=axis, block=3)), ["b", 4, 4])
    assert (names[-1] == "dequantize") == moves


def test_only_the_chosen_rows_of_a_table_are_dequantised(left):
    def model(x):
        return ops.gather(real(codes(256, 20), [256, 1]), ops.cast(x, np.int64))

    assert left(model, ["n"]) == ["cast", "gather", "gather", "gather", "dequantize"]


@pytest.mark.parametrize(
    ("fill", "scale", "moves"), [(0, 0.1, True), (1, 0.1, False), (0, [4], False), (0, -1, False)]
)
def test_padding_with_zero_is_padding_with_the_zero_point(left, fill, scale, moves):
    names = left(lambda x: ops.pad(real(x, scale, 7), [1, 0], [2, 0], fill=fill), ["n", 4])
    assert names == ["pad", "dequantize"][:: 1 if moves else -1]


@pytest.mark.parametrize(
    ("pool", "scale", "padding", "moves"),
    [
        (max_pool, 0.1, 1, True),
        (max_pool, -0.1, 1, False),
        (max_pool, [6], 1, False),
        (max_pool, 0.1, 3, False),
        (ops.average_pool, 0.1, 0, False),
    ],
)
def test_a_maximum_is_taken_of_the_codes(left, pool, scale, padding, moves):
    names = left(lambda x: pool(real(x, scale, 7), [3], padding=([padding], [padding])), [2, 3, 6])
    assert (names[0] == "pool") == moves


@pytest.mark.parametrize(
    ("scale", "zero", "moves"), [(0.1, 7, True), (0.2, 7, False), (0.1, 8, False)]
)
def test_parts_with_one_scale_and_zero_point_are_joined_as_codes(left, scale, zero, moves):
    names = left(lambda x, y: ops.concat([real(x, 0.1, 7), real(y, scale, zero)], 0), ["m"], ["n"])
    assert (names == ["concat", "dequantize"]) == moves


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("is_read", [False, True])
def test_other_parts_are_requantised_before_they_are_joined(optimized, is_read, dtype):
    def model(x, y):
        joined = ops.concat([real(x, 0.1, 7), real(y, 0.3, 90)], 0)
        return [coded(joined, 0.1, 7, dtype), *[joined] * is_read]

    names = optimized(model, ["m"], ["n"], dtype=dtype)
    assert (names[-1] == "concat", names.count("dequantize")) == (not is_read, 1 + is_read)


@pytest.mark.parametrize(
    ("requantize", "is_idle"),
    [
        (lambda x: coded(x, 0.1, 7), True),
        (lambda x: coded(x, 0.10001, 7), True),
        (lambda x: coded(ops.clip(x, -1, 30), 0.1, 7), True),
        (lambda x: ops.cast(ops.floor(x * 10 + 7.5), np.uint8), True),
        (lambda x: coded(x, 0.101, 7), False),
        (lambda x: coded(x, 0.1, 8), False),
        (lambda x: coded(ops.relu(x), 0.1, 7), False),
        (lambda x: coded(x, 0.1, 7, np.int8), False),
        (lambda x: coded(x + scales(5) * 20, 0.1, 7), False),
    ],
)
def test_requantising_goes_if_it_changes_no_code(left, requantize, is_idle):
    assert (left(lambda x: requantize(real(x, 0.1, 7)), [64, 5]) == []) == is_idle


def test_a_relu_that_the_zero_point_implies_goes(left):
    assert left(lambda x: coded(ops.relu(real(x, 0.1)), 0.1), ["n"]) == []


@pytest.mark.parametrize(
    ("decode", "is_packed"),
    [
        (lambda w: w, True),
        (lambda w: w * scales(70), True),
        (lambda w: (w - 3) * scales(70), True),
        (lambda w: (w - 3.5) * scales(70), False),
        (lambda w: (w - 300) * scales(70), False),
        (lambda w: w * scales(70) - 3, False),
        (lambda w: w * scales(70, 1), False),
    ],
)
def test_weights_that_are_dequantised_by_arithmetic_stay_codes(decode, is_packed):
    def model(x):
        return ops.matmul(x * 1e-3, decode(ops.cast(codes(70, 70), FLOAT32)))

    assert ("packed_matmul" in optimize_and_compare(build(model, ["n", 70]))) == is_packed
