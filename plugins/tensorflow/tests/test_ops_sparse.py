import numpy as np
import pytest
import tensorflow as tf

from harness import check, noise
from opcases import covers, int32, int64, ramp, rejects

raw = tf.raw_ops

SORTED = "SegmentSum SegmentProd SegmentMin SegmentMax SegmentMean"
UNSORTED = "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax"
CHOSEN = "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN"
COUNTED = " ".join(f"{name}WithNumSegments" for name in CHOSEN.split())

SPARSE = int64([0, 1], [0, 3], [2, 0], [4, 2]), noise(4), int64(6, 4)
SPARSE_SHAPES = [[None, 2], [None], [2]]


def each(names, **operands):
    return [getattr(raw, name)(**operands) for name in names.split()]


@covers(SORTED)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_sorted_segments(dtype):
    data, ids = (noise(6, 2) * 9).astype(dtype), int32(1, 1, 1, 3, 4, 4)
    others = [(data[:0], ids[:0])]
    check(lambda x, i: each(SORTED, data=x, segment_ids=i), data, ids, free=True, others=others)


@covers(UNSORTED)
def test_unsorted_segments():
    def function(data, ids, count):
        return each(UNSORTED, data=data, segment_ids=ids, num_segments=count)

    inputs = noise(2, 3, 2), int64([3, -1, 0], [0, 3, -5]), np.int32(5)
    check(function, *inputs, free=True)
    rejects(function, inputs, (*inputs[:2], np.int32(3)), "out of range")


@covers(f"{CHOSEN} {COUNTED}")
def test_segments_of_chosen_rows():
    def function(data, indices, ids):
        operands = {"data": data, "indices": indices, "segment_ids": ids}
        return each(CHOSEN, **operands), each(COUNTED, **operands, num_segments=6)

    check(function, noise(4, 3), int32(3, 0, 3, 1, 2), int32(0, 0, 0, 3, 3), free=True)


@covers("Bincount DenseBincount SparseBincount RaggedBincount")
def test_bincount():
    def function(values, weights, size):
        none = tf.zeros([0], tf.int64)
        sparse = tf.sparse.from_dense(values)
        parts = {"indices": sparse.indices, "values": sparse.values, "dense_shape": [2, 4]}
        return (
            raw.Bincount(arr=values, size=size, weights=weights),
            raw.DenseBincount(input=values, size=size, weights=weights),
            raw.DenseBincount(input=values[0], size=size, weights=none),
            raw.DenseBincount(input=values, size=size, weights=none, binary_output=True),
            raw.SparseBincount(**parts, size=size, weights=none),
            raw.RaggedBincount(
                splits=[0, 3, 3, 4], values=values[0], size=size, weights=weights[0]
            ),
        )

    inputs = int32([1, 1, 7, 0], [3, 2, 3, 3]), noise(2, 4), np.int32(4)
    check(function, *inputs, free=True, others=[(*inputs[:2], np.int32(9))])
    rejects(function, inputs, (-inputs[0], *inputs[1:]), "out of range")


@covers("HistogramFixedWidth")
def test_histogram():
    def function(x, bins):
        return tf.histogram_fixed_width(x, [-1.0, 2.0], bins, tf.int64)

    check(function, np.append(noise(40) * 2, np.float32([-1, 0, 2])), np.int32(6), free=True)


@covers("SparseToDense SparseReshape SparseReorder")
def test_rearranging_a_sparse_tensor():
    def function(indices, values, shape):
        sparse = tf.SparseTensor(indices, values, shape)
        results = tf.sparse.reshape(sparse, [2, -1, 3]), tf.sparse.transpose(sparse)
        return (
            [(item.indices, item.values, item.dense_shape) for item in results],
            tf.sparse.to_dense(sparse, -2.0),
            raw.SparseToDense(
                sparse_indices=indices[::-1, 1],
                output_shape=[5],
                sparse_values=7,
                default_value=1,
                validate_indices=False,
            ),
        )

    empty = SPARSE[0][:0], SPARSE[1][:0], int64(3, 2)
    check(function, *SPARSE, free=SPARSE_SHAPES, others=[empty])
    rejects(function, SPARSE, (SPARSE[0][::-1], *SPARSE[1:]), "out of order")


@covers("SparseFillEmptyRows")
def test_filling_empty_rows():
    def function(indices, values, shape):
        return raw.SparseFillEmptyRows(
            indices=indices, values=values, dense_shape=shape, default_value=9.0
        )

    unordered = SPARSE[0][[3, 1, 2, 0]], *SPARSE[1:]
    empty = SPARSE[0][:0], SPARSE[1][:0], int64(3, 2)
    check(function, *SPARSE, free=SPARSE_SHAPES, others=[unordered, empty])


@covers("SparseTensorDenseAdd SparseTensorDenseMatMul")
def test_arithmetic_with_a_dense_tensor():
    def function(indices, values, shape, dense):
        sparse, multiply = tf.SparseTensor(indices, values, shape), tf.sparse.sparse_dense_matmul
        return (
            tf.sparse.add(sparse, dense),
            multiply(sparse, dense[:4, :3]),
            multiply(sparse, dense, adjoint_a=True),
            multiply(sparse, dense, adjoint_b=True),
            multiply(sparse, tf.transpose(dense), adjoint_a=True, adjoint_b=True),
        )

    check(function, *SPARSE, ramp(6, 4), free=[*SPARSE_SHAPES, [None, None]])


def test_embedding_lookup():
    def function(indices, weights, shape):
        ids = tf.SparseTensor(indices, indices[:, 1] * 2, shape)
        given = tf.SparseTensor(indices, abs(weights), shape)
        return tf.nn.safe_embedding_lookup_sparse(tf.constant(noise(7, 3)), ids, given, "sqrtn")

    check(function, *SPARSE, free=SPARSE_SHAPES)


RAGGED = noise(7, 2), int64(0, 2, 2, 3, 7), int64(0, 3, 3, 4)
RAGGED_SHAPES = [[None, 2], [None], [None]]


def ragged(values, inner, outer):
    return tf.RaggedTensor.from_nested_row_splits(values, [outer, inner], validate=False)


@covers("RaggedTensorToTensor RaggedTensorToSparse")
def test_ragged_to_other_forms():
    def function(*parts):
        nested = ragged(*parts)
        by_ids = tf.RaggedTensor.from_value_rowids(parts[0][:, 0], int64(0, 0, 2, 2, 2, 2, 3), 5)
        sparse = nested.to_sparse()
        return (
            nested.to_tensor([-1.0, -2.0]),
            nested.to_tensor(shape=[2, None, 3, 2]),
            by_ids.to_tensor(9.0),
            by_ids.to_tensor(shape=[6, 2]),
            (sparse.indices, sparse.values, sparse.dense_shape),
        )

    check(function, *RAGGED, free=RAGGED_SHAPES)
    rejects(function, RAGGED, (RAGGED[0], int64(0, 2, 1, 3, 7), RAGGED[2]), "row splits")


@covers("RaggedGather RaggedRange")
def test_making_ragged_tensors():
    def function(*parts):
        results = (
            tf.gather(ragged(*parts), [2, 0, 0]),
            tf.gather(ragged(*parts), [[1, 2], [0, 1]]),
            tf.gather(ragged(*parts), 0),
            tf.ragged.range(parts[2], 1, int64(2, -1, 1, -2), row_splits_dtype=tf.int32),
            tf.ragged.range(parts[0][:, 0], 1.0, 0.4),
        )
        return [(item.flat_values, item.nested_row_splits) for item in results]

    check(function, *RAGGED, free=RAGGED_SHAPES)
