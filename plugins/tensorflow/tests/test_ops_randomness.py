"""Random ops cannot repeat TensorFlow's numbers, so their distributions are compared."""

import numpy as np
import pytest
import tensorflow as tf

from harness import compiled, eagerly
from opcases import covers, int32

COUNT = 4000
LOGITS = np.float32([[0, -np.inf, 1, -1]])

DRAWS = {
    "RandomUniform": lambda shape: tf.random.uniform(shape, -1, 3, tf.float64, seed=1),
    "RandomStandardNormal": lambda shape: tf.random.normal(shape, 1, 2, seed=2),
    "TruncatedNormal": lambda shape: tf.random.truncated_normal(shape, seed=3),
    "RandomUniformInt": lambda shape: tf.random.uniform(shape, -2, 3, tf.int32, seed=4),
    "Multinomial": lambda shape: tf.random.categorical(LOGITS, shape[0], tf.int32, seed=5)[0],
    "RandomShuffle": lambda shape: tf.random.shuffle(tf.range(shape[0]), seed=6),
}


def distance(first, second):
    """The largest gap between the two empirical distribution functions."""
    points = np.concatenate([first, second])
    shares = [np.searchsorted(np.sort(x), points, "right") / x.size for x in (first, second)]
    return np.abs(shares[0] - shares[1]).max()


@covers(" ".join(DRAWS))
def test_distribution(op):
    shape = int32(COUNT)
    (expected,) = eagerly(DRAWS[op], shape)
    model = compiled(DRAWS[op], shape, seed=0)
    (first,), (second,) = model(shape), model(shape)
    assert (first.dtype, first.shape) == (expected.dtype, expected.shape)
    assert distance(first, expected) < 0.04
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    if first.dtype.kind == "i":
        assert set(first) == set(expected)


def test_a_truncated_normal_reaches_two_deviations():
    (numbers,) = compiled(DRAWS["TruncatedNormal"], int32(COUNT), seed=0)(int32(COUNT))
    assert abs(numbers).max() == pytest.approx(1.995, abs=0.005)
