import numpy as np
import pytest
import tensorflow as tf

from harness import check, noise
from opcases import covers, int32, int64, open_first, ramp, rejects

raw = tf.raw_ops


@covers("Gather GatherV2")
def test_gather():
    def function(x, indices, axis):
        return (
            raw.Gather(params=x, indices=indices),
            raw.GatherV2(params=x, indices=indices, axis=axis),
            raw.GatherV2(params=x, indices=indices[0, 0], axis=axis),
            tf.gather(x, indices, axis=-2),
        )

    inputs = ramp(3, 4, 5), int32([2, 0], [1, 1], [0, 2]), np.int32(1)
    check(function, *inputs, free=True, others=[(*inputs[:2], np.int32(a)) for a in (0, -1)])
    rejects(function, inputs, (inputs[0], -inputs[1], inputs[2]), "index -2 is out of range")


def test_gather_with_batch_dims():
    def function(x, indices):
        settings = [(1, 1), (2, 1), (-1, 1), (2, 2), (3, 2), (2, -1)]
        return [raw.GatherV2(params=x, indices=indices, axis=a, batch_dims=b) for a, b in settings]

    indices = np.random.default_rng(0).integers(0, 3, (2, 3, 2))
    check(function, ramp(2, 3, 4, 5), indices, free=True)


@covers("GatherNd")
def test_gather_nd():
    def function(x, indices):
        return (
            [tf.gather_nd(x, indices[..., :depth]) for depth in (0, 1, 2, 3)],
            tf.gather_nd(x, indices[0, 0]),
            tf.gather_nd(x, indices[..., 1:], batch_dims=1),
            raw.GatherNd(params=x, indices=indices[..., :2] * 2 - 1, bad_indices_policy="IGNORE"),
        )

    inputs = ramp(2, 3, 4), int64([[1, 2, 3], [0, 0, 1]], [[1, 1, 0], [0, 2, 2]])
    check(function, *inputs, free=open_first(*inputs))
    rejects(tf.gather_nd, inputs, (inputs[0], inputs[1] + 1), "out of range")


SCATTERS = "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax"


@covers(f"{SCATTERS} ScatterNd")
def test_scatter():
    def function(x, indices, updates):
        operands = {"indices": indices, "updates": updates}
        lenient = {"indices": indices * 2 - 1, "updates": updates, "bad_indices_policy": "IGNORE"}
        return (
            [getattr(raw, name)(tensor=x, **operands) for name in SCATTERS.split()],
            raw.ScatterNd(shape=tf.shape(x), **operands),
            raw.ScatterNd(shape=tf.shape(x), **lenient),
        )

    inputs = noise(2, 3, 4), int32([1, 2], [0, 0], [1, 1], [1, 2]), noise(4, 4, seed=1)
    check(function, *inputs, free=[[None] * 3, [None, 2], [None] * 2])


@covers("Where")
def test_where():
    x = np.array([[0, 2, np.nan], [-0.0, 0, -1]], np.float32)
    check(lambda x: (tf.where(x), tf.boolean_mask(x, x < 1)), x, free=True, others=[(x[1:, :2],)])


@covers("InvertPermutation UnravelIndex")
def test_arithmetic_on_indices():
    def function(order, shape):
        unraveled = tf.unravel_index(order * 5, shape), tf.unravel_index(order[0], [2, 3])
        return tf.math.invert_permutation(order), *unraveled

    inputs = int32(3, 0, 4, 1, 2), int32(2, 3, 4)
    check(function, *inputs, free=open_first(*inputs))
    rejects(function, inputs, (int32(3, 0, 3, 1, 2), inputs[1]), "an index twice")


@covers("DynamicPartition DynamicStitch ParallelDynamicStitch")
def test_partitions():
    def function(x, labels):
        parts = tf.dynamic_partition(x, labels, 3)
        places = tf.dynamic_partition(tf.reshape(tf.range(6), [2, 3]), labels, 3)
        overwritten = tf.dynamic_stitch([*places, 1], [*parts, -x[0, 0]])
        return *parts, overwritten, raw.ParallelDynamicStitch(indices=places, data=parts)

    check(function, ramp(2, 3, 2), int32([2, 0, 2], [0, 0, 2]), free=True)


REDUCTIONS = "Sum Prod Min Max Mean EuclideanNorm"


@covers(f"{REDUCTIONS} All Any")
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reductions(dtype):
    def function(x, fed):
        operands = dict.fromkeys(REDUCTIONS.split(), x) | {"All": x > -4, "Any": x > 4}
        settings = (fed, False), (fed, True), ([-1, 0], False), (1, True)
        return [
            getattr(raw, name)(input=operand, axis=axes, keep_dims=keep)
            for name, operand in operands.items()
            for axes, keep in settings
        ]

    inputs = (noise(2, 3, 4) * 4).astype(dtype), int32(1, -1)
    check(function, *inputs, free=open_first(*inputs), others=[(inputs[0], int32(2, 0))])


def test_reductions_of_nothing_and_of_nan():
    def function(x):
        reducers = tf.reduce_sum, tf.reduce_prod, tf.reduce_min, tf.reduce_max, tf.reduce_mean
        return [reduce(x, axes) for reduce in reducers for axes in (1, [], None)]

    x = np.array([[1, np.nan, 2], [np.inf, 0, -np.inf]], np.float32)
    check(function, x, free=True, others=[(x[:, :0],)])


@covers("ArgMin ArgMax")
def test_arg_reductions_take_the_first_and_pass_over_nan():
    def function(x, axis):
        return tf.argmax(x, axis), tf.argmin(x, axis, tf.int32), tf.argmax(x > 1, -1)

    x = np.array([[1, 3, 3, 1], [np.nan, 0, 2, np.nan], [2, np.nan, -1, 5]], np.float32)
    check(function, x, np.int32(0), free=True, others=[(x, np.int32(-1))])


@covers("Cumsum Cumprod CumulativeLogsumexp")
def test_scans(op):
    def function(x, axis):
        scan = getattr(raw, op)
        settings = [(axis, True, True), (0, True, False), (-1, False, True), (1, False, False)]
        return [scan(x=x, axis=a, exclusive=e, reverse=r) for a, e, r in settings]

    check(function, noise(2, 3, 5), np.int32(1), free=True, others=[(noise(4, 1, 2), np.int32(-3))])


@covers("TopKV2 NthElement InTopKV2")
def test_order_statistics():
    def function(x, k, targets):
        return (
            tf.math.top_k(x, k, index_type=tf.int64),
            tf.argsort(x, 0),
            [raw.NthElement(input=x, n=k, reverse=reverse) for reverse in (False, True)],
            tf.math.in_top_k(targets, x, k),
        )

    x = np.array([[1, 3, 3, 1, 3], [0, -np.inf, 2, 7, 1], [5, 4, 3, 2, 1], [1] * 5], np.float32)
    targets = int32(4, 3, 2, 5)
    check(function, x, np.int32(2), targets, free=True, others=[(x, np.int32(0), targets)])


@covers("LowerBound UpperBound Bucketize ListDiff")
def test_searching():
    def function(rows, values):
        return (
            tf.searchsorted(rows, values, "left"),
            tf.searchsorted(rows, values, "right", tf.int64),
            raw.Bucketize(input=values, boundaries=[-1, 0.5, 2, 2, 4]),
            raw.Bucketize(input=tf.cast(rows, tf.int64), boundaries=[0.5, 2]),
            raw.ListDiff(x=values[0], y=rows[0, ::-1], out_idx=tf.int64),
        )

    rows = np.array([[0, 2, 2, 2, 5], [-3, -1, 0, 4, 4]], np.float32)
    check(function, rows, np.array([[2, 9, 0, np.nan], [-4, 4, 0.5, -1]], np.float32), free=True)


@covers("Unique UniqueWithCounts UniqueV2 UniqueWithCountsV2")
def test_unique():
    def function(x, matrix):
        return (
            tf.unique(x),
            tf.unique_with_counts(matrix[0], tf.int64),
            raw.UniqueV2(x=matrix, axis=[0]),
            raw.UniqueWithCountsV2(x=matrix, axis=[-1]),
        )

    x = np.array([3, np.nan, 1, 3, np.nan, 0, 1], np.float32)
    check(function, x, int32([4, 1, 4, 1], [0, 2, 0, 3], [4, 1, 4, 1]), free=True)
