"""Functions that several frontends share, against NumPy, with static and with free sizes."""

from functools import partial

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import STRING, UNKNOWN, Builder, TensorType
from ferrule.ops.tensor.indexing import Gather, Scatter
from ferrule.testing import assert_close, noise

SPECIAL = [0.0, -0.5, 2.5, -7.9, np.inf, -np.inf, np.nan]
FLOATS = np.float32(SPECIAL)
COMPLEX = np.array([[complex(a, b) for a in SPECIAL] for b in SPECIAL], np.complex64)
CUBE = noise(4, 2, 3)


def reversed_prefixes(x, lengths):
    result = x.copy()
    for item, length in enumerate(lengths):
        result[:length, :, item] = x[:length, :, item][::-1]
    return result


def reverse(x, lengths):
    return ops.reverse_prefixes(x, lengths, batch_axis=-1, time_axis=0)


def run(function, arrays, free):
    with Builder() as builder:
        types = [TensorType(x.dtype, (UNKNOWN,) * x.ndim if free else x.shape) for x in arrays]
        inputs = builder.inputs({f"x{index}": type_ for index, type_ in enumerate(types)})
        builder.output("y", function(*inputs))
    return ferrule.compile(builder.graph)(*arrays)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("function", "oracle", "arrays"),
    [
        *(
            (function, oracle, [x])
            for function, oracle in [(ops.is_inf, np.isinf), (ops.is_finite, np.isfinite)]
            for x in (FLOATS, FLOATS.astype(np.float16), COMPLEX, np.int8([-128, 127]))
        ),
        (ops.trunc, np.trunc, [FLOATS]),
        (ops.trunc, np.copy, [np.int64([-3, 2**62 + 1])]),
        (ops.conjugate, np.conj, [COMPLEX]),
        (ops.conjugate, np.conj, [FLOATS]),
        (ops.complex_to_pairs, lambda x: np.stack([x.real, x.imag], -1), [COMPLEX]),
        (ops.complex_from_pairs, lambda x: x.view(np.complex64)[:, 0], [noise(5, 2)]),
        (ops.flatten, np.ravel, [CUBE]),
        (lambda x: ops.roll(x, -7, -1), lambda x: np.roll(x, -7, -1), [CUBE]),
        (lambda x: ops.roll(x, 2, 0), np.copy, [noise(0, 3)]),
        (reverse, reversed_prefixes, [CUBE, np.int32([4, 0, 3])]),
        (lambda x: ops.tally(x, 4), lambda _: np.int64([1, 0, 3, 0]), [np.int32([[2, 0], [2, 2]])]),
        (
            lambda x, w: ops.tally(x, 2, w),
            np.bincount,
            [np.int64([1, 0, 1]), np.float64([1, 2, 4])],
        ),
        (
            lambda x: ops.strided_slice(
                x, [0, 0, -1], [0, 0, 0], [1, 1, -2], ellipsis_mask=1, new_axis_mask=2, end_mask=4
            ),
            lambda x: x[..., None, -1::-2],
            [CUBE],
        ),
        (
            lambda x, at: ops.batch_gather(x, at, 2, 1),
            lambda x, at: np.take_along_axis(x, at[:, None], 2),
            [CUBE, np.int32([[2], [0], [1], [1]])],
        ),
        (
            lambda x, ids: ops.segment_reduce("add", x, ids, 2, drops_negative=True),
            lambda x, _: np.stack([x[3], x[0] + x[2]]),
            [CUBE, np.int32([1, -1, 1, 0])],
        ),
        (
            lambda x: ops.directed_scan(
                partial(ops.cumulative, "sum"), x, 0, reverse=True, first=0
            ),
            lambda _: np.int32([6, 4, 0]),
            [np.int32([1, 2, 4])],
        ),
        (
            lambda x: ops.space_to_batch(x, (2,), (1,), (1,)),
            lambda _: np.int32([[0, 2, 4], [1, 3, 0]]),
            [np.int32([[1, 2, 3, 4]])],
        ),
        (
            lambda x: ops.batch_to_space(x, (2,), (1,), (0,)),
            lambda _: np.int32([[3, 2, 4]]),
            [np.int32([[1, 2], [3, 4]])],
        ),
        (
            lambda x: ops.regroup_bits(x, np.dtype("int16")),
            lambda x: x[..., None].view(np.int16),
            [CUBE],
        ),
        (lambda x: ops.zeros(x.shape, STRING), lambda x: np.full(x.shape, ""), [CUBE]),
    ],
)
def test_against_numpy(function, oracle, arrays, free):
    assert_close(run(function, arrays, free), oracle(*arrays), 0, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("is_folded", [False, True])
def test_a_power_of_a_half_is_not_a_square_root(dtype, is_folded):
    bases = np.array([-np.inf, -0.0, 4], dtype)
    result = run(lambda x: (ops.constant(bases) if is_folded else x) ** 0.5, [bases], free=False)
    assert result.tobytes() == np.array([np.inf, 0.0, 2], dtype).tobytes()


def test_an_empty_result_uses_no_index():
    x, indices = np.zeros((2, 3, 0), np.float32), np.int64([7])
    assert run(lambda x, at: ops.gather(x, at, 1), [x, indices], free=True).shape == (2, 1, 0)
    assert Gather(1).reference(x, indices).shape == (2, 1, 0)
    assert run(lambda *given: ops.apply(Scatter(), *given), [x, indices, x[:1]], True).size == 0
    assert Scatter().reference(x, indices, x[:1]).shape == x.shape


@pytest.mark.parametrize("lengths", [[1, 5, 1], [1, -1, 1], [1]])
def test_lengths_that_do_not_fit(lengths):
    with pytest.raises(ferrule.InputError):
        run(reverse, [CUBE, np.int64(lengths)], free=True)
