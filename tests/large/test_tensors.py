"""Tensors of more than 2^31 elements. `nox -s large` runs these, which need 10 GB of memory.

The inputs are zero but for a few places, and so take no memory: the system backs no page that is
only read.
"""

import math

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from samples.sample import Sample, assert_close, noise, weights

LENGTH = 2**31 + 77

# Either side of where an offset, in bytes or in elements, outgrows 31 or 32 bits.
PLACES = [0, *(2**power + step for power in (29, 30, 31) for step in (-1, 0)), LENGTH - 1]


def with_channels_last(build):
    return lambda x: ops.transpose(build(ops.transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1])


def conv(*filters, **options):
    return with_channels_last(
        lambda x: ops.relu(ops.conv(x, weights(*filters), padding="same_upper", **options))
    )


def integer_matmul(x):
    return ops.integer_matmul(x, ops.constant(noise(8, 8, dtype="int8")))


# Each treats the items of a batch alike. After it come an item's shape and type.
BATCHED = {
    "attention": (lambda x: ops.attention(x, x, x, scale=0.1), (3, 17, 64), "float32"),
    "conv": (conv(9, 9, 2, 3), (9, 30, 9), "float32"),
    "conv-depthwise": (conv(35, 1, 3, 3, groups=35), (9, 30, 35), "float32"),
    "conv-winograd": (conv(40, 40, 3, 3), (20, 19, 40), "float32"),
    "elementwise": (lambda x: ops.tanh(x * weights(1000) + 1), (1000,), "float32"),
    "integer-matmul": (integer_matmul, (99, 8), "uint8"),
    "layer-norm": (lambda x: ops.layer_norm(x, epsilon=1e-5), (1000,), "float32"),
    "matmul": (lambda x: ops.matmul(x, weights(33, 33)) + weights(33), (31, 33), "float32"),
    "pool": (with_channels_last(lambda x: ops.pool("max", x, [2, 1])), (99, 3, 35), "float32"),
    "reduce": (lambda x: ops.reduce("sum", x, [1]), (31, 100), "float32"),
    "softmax": (ops.softmax, (1000,), "float32"),
    "top-k": (lambda x: ops.top_k(x, 1)[0], (1000,), "uint8"),
    "transpose": (lambda x: ops.transpose(x, [0, 2, 1]), (31, 100), "uint8"),
}


def compiled(build, x):
    return ferrule.compile(Sample("", build, x).graph()[0])


@pytest.mark.parametrize("name", BATCHED)
def test_a_large_batch(name):
    build, shape, dtype = BATCHED[name]
    size = math.prod(shape)
    x = np.zeros((LENGTH * 51 // 50 // size, *shape), dtype)  # results may be a little smaller
    chosen = sorted({place // size for place in PLACES} | {len(x) - 1})
    x[chosen] = noise(len(chosen), *shape, dtype=dtype)
    blank = 1
    (expected,) = evaluate(*Sample("", build, x[[*chosen, blank]]).graph()).values()

    y = compiled(build, x)(x)
    assert_close(y[[*chosen, blank]], expected, atol=2e-5)
    y[chosen] = y[blank]
    assert all((part == y[blank]).all() for part in np.array_split(y, 4096))


def long_vector(dtype):
    """It is 1 at the first of PLACES, 2 at the second, and so on."""
    x = np.zeros(LENGTH, dtype)
    x[PLACES] = range(1, len(PLACES) + 1)
    return x


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_reading_a_long_axis(dtype):
    def build(x):
        picked = ops.gather(x, ops.constant(np.int64([*PLACES, -1, -2])))
        ends = ops.slice_axis(x, 0, None, None, LENGTH - 1)
        return ops.reduce("sum", x), ops.arg_reduce("max", x, 0), picked, ends

    x = long_vector(dtype)
    results = [result.tolist() for result in compiled(build, x)(x)]
    assert results == [36, LENGTH - 1, [1, 2, 3, 4, 5, 6, 7, 8, 8, 0], [1, 8]]


def scatter(x):
    places, updates = np.int64([[2**31], [-2]]), np.uint8([0, 9])
    return ops.scatter_nd(x, ops.constant(places), ops.constant(updates))


def steps_of_running_sum(x):
    sums = ops.cumulative("sum", x, 0)
    return ops.slice_axis(sums, 0, 1, None) - ops.slice_axis(sums, 0, 0, -1)


# After each come the places of its result that are not zero, and what they hold.
WRITERS = {
    "concat": (
        lambda x: ops.concat([x, x], 0),
        [*PLACES, *(LENGTH + place for place in PLACES)],
        [1, 2, 3, 4, 5, 6, 7, 8] * 2,
    ),
    "cumulative": (steps_of_running_sum, [p - 1 for p in PLACES[1:]], [2, 3, 4, 5, 6, 7, 8]),
    "flip": (
        lambda x: ops.flip(x, [0]),
        [LENGTH - 1 - place for place in reversed(PLACES)],
        [8, 7, 6, 5, 4, 3, 2, 1],
    ),
    "scatter": (scatter, [*PLACES[:-2], LENGTH - 2, LENGTH - 1], [1, 2, 3, 4, 5, 6, 9, 8]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_writing_a_long_axis(name):
    build, places, values = WRITERS[name]
    x = long_vector("uint8")
    y = compiled(build, x)(x)
    assert y[places].tolist() == values
    assert np.count_nonzero(y) == len(places)
