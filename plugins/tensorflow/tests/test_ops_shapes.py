import numpy as np
import pytest
import tensorflow as tf

import ferrule
from harness import check, compiled, noise, traced
from opcases import covers, int32, int64, open_first, ramp, rejects

raw = tf.raw_ops


@covers("Shape ShapeN Size Rank BroadcastArgs")
def test_reading_shapes():
    def function(x, y):
        return (
            [raw.Shape(input=x, out_type=dtype) for dtype in (tf.int32, tf.int64)],
            raw.ShapeN(input=[x, y], out_type=tf.int64),
            raw.Size(input=x, out_type=tf.int64),
            raw.Rank(input=x),
            tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y)),
        )

    check(function, ramp(2, 1, 3), ramp(4, 1), free=True, others=[(ramp(0, 5, 1), ramp(1, 7))])


@covers("Reshape")
def test_reshape_by_constants_and_shapes():
    def function(x):
        size = tf.shape(x)
        shapes = [-1], [-1, 2, 2], [size[1], -1, size[2] // 2], [size[0] * size[1], 4]
        return [tf.reshape(x, shape) for shape in shapes]

    check(function, ramp(2, 3, 4), free=True, others=[(ramp(0, 5, 4),), (ramp(1, 1, 4),)])


def test_reshape_by_a_fed_shape():
    inputs = ramp(2, 3, 4), int32(4, 3, 2)
    others = [(ramp(2, 3, 4), int32(*shape)) for shape in ([-1, 2, 3], [1, 24, -1])]
    others += [(ramp(0, 3, 4), int32(*shape)) for shape in ([0, -1, 2], [2, -1, 2], [7, 0, 0])]
    check(tf.reshape, *inputs, free=open_first(*inputs), others=others)
    rejects(tf.reshape, inputs, (inputs[0], int32(-1, -1, 2)), "only one size")
    rejects(tf.reshape, inputs, (inputs[0], int32(5, -1, 2)), "cannot reshape")


def test_arithmetic_on_shapes_leaves_no_nodes():
    def function(x):
        size = tf.shape(x)
        return tf.reshape(x, tf.concat([[tf.reduce_prod(size[:-1])], tf.gather(size, [2])], 0))

    graph = ferrule.import_model(traced(function, ramp(2, 3, 4), free=True))
    assert [node.op.name for node in graph.body] == ["reshape"]


@covers("ExpandDims Squeeze")
def test_adding_and_removing_axes():
    def function(x, axis):
        return tf.expand_dims(x, axis), tf.expand_dims(x, -2), tf.squeeze(x, [-3, 1]), tf.squeeze(x)

    x = ramp(2, 1, 3, 1)
    others = [(x, np.int32(axis)) for axis in (-5, -1, 2, 4)]
    check(function, x, np.int32(0), free=[[None, 1, None, 1], []], others=others)
    rejects(tf.squeeze, [x], [x[:1]], "another rank", free=[[None, 1, 3, 1]])


@covers("Transpose")
def test_transpose():
    def function(x, order):
        return tf.transpose(x, order), tf.transpose(x), tf.transpose(x, [1, 2, 0])

    inputs = ramp(2, 3, 4), int32(2, 0, 1)
    others = [(ramp(3, 1, 5), int32(1, 0, 2)), (ramp(2, 0, 2), int32(0, 2, 1))]
    check(function, *inputs, free=open_first(*inputs), others=others)
    rejects(function, inputs, (inputs[0], int32(0, 0, 1)), "repeat")


@covers("BroadcastTo Tile Fill Empty ZerosLike OnesLike")
def test_repeating():
    def function(x, sizes):
        return (
            tf.broadcast_to(x, [sizes[0], 2, sizes[1]]),
            tf.tile(x, sizes),
            tf.tile(x, tf.shape(x)),
            tf.fill(sizes, x[0, 0]),
            tf.fill(tf.shape(x), "é"),
            raw.Empty(shape=sizes, dtype=tf.int32, init=True),
            raw.ZerosLike(x=x),
            raw.OnesLike(x=x > 0),
        )

    inputs = ramp(2, 1), int32(3, 4)
    check(function, *inputs, free=open_first(*inputs), others=[(ramp(2, 1), int32(0, 2))])


@covers("Range")
@pytest.mark.parametrize(
    ("dtype", "ranges"),
    [
        (np.int32, [(2, 11, 3), (5, -4, -2), (3, 3, 1)]),
        (np.int64, [(2**40, 2**40 + 5, 2)]),
        (np.float32, [(0, 0.3, 0.1), (0.1, 1.1, 1), (1, -0.9, -0.3), (0, 0.6, 0.2), (1, 1.3, 0.1)]),
        (np.float64, [(0, 0.3, 0.1), (1, 1.3, 0.1), (0.5, 0.5, 2)]),
    ],
)
def test_range(dtype, ranges):
    def function(start, limit, delta):
        return raw.Range(start=start, limit=limit, delta=delta)

    first, *others = [tuple(map(dtype, bounds)) for bounds in ranges]
    check(function, *first, others=others)
    check(
        lambda x: (x, *(function(*map(tf.constant, bounds)) for bounds in (first, *others))),
        ramp(1),
    )
    rejects(function, first, (*first[:2], dtype(0)), "step is 0")


def test_range_over_a_size():
    def function(x):
        return tf.range(tf.shape(x)[0]), tf.range(tf.cast(tf.shape(x)[0], tf.float32))

    check(function, ramp(5), free=True, others=[(ramp(0),)])


@covers("LinSpace")
def test_linspace():
    def function(stop, count):
        return raw.LinSpace(start=-1.5, stop=stop, num=count)

    check(function, np.float32(2), np.int32(7), others=[(np.float32(3), np.int32(1))])


@covers("OneHot")
def test_one_hot():
    def function(indices, depth):
        return [tf.one_hot(indices, depth, 2.5, -1.0, axis) for axis in (-1, 0, 1)]

    inputs = int32([0, 3, -1], [4, 2, 9]), np.int32(4)
    check(function, *inputs, free=True, others=[(inputs[0], np.int32(0))])


@covers("Slice")
def test_slice():
    def function(x, begin, size):
        return tf.slice(x, begin, size), tf.slice(x, [1, 0], [-1, tf.shape(x)[1] - 1])

    inputs = ramp(4, 5), int32(1, 2), int32(2, -1)
    others = [(ramp(3, 2), int32(3, 0), int32(-1, 2))]
    check(function, *inputs, free=open_first(*inputs), others=others)
    rejects(function, inputs, (inputs[0], int32(3, 0), int32(2, 1)), "cannot take 2 elements")


INDICES = np.s_[
    (1,),
    (-1, slice(None), -2),
    (..., 1),
    (None, ..., None),
    (0, None, ..., slice(None, None, -1)),
    (slice(1, None), ..., slice(None, -1), None),
    (slice(None, None, -2), slice(-2, 0, -1), slice(3, -100, -1)),
    (slice(-100, 100, 3), slice(2, 1), slice(100, None, -3)),
    (0, 0, ..., 0),
]


@covers("StridedSlice")
def test_strided_slice_with_every_mask():
    others = [(ramp(2, 1, 2),), (ramp(7, 3, 9),)]
    check(lambda x: [x[index] for index in INDICES], ramp(3, 4, 5), free=True, others=others)


def test_strided_slice_by_fed_bounds():
    def function(x, bounds):
        start, stop, step = tf.unstack(bounds)
        return x[start:stop:step], x[:stop:step], x[start::step, None], x[..., start % 3 - 2]

    cases = [(a, b, c) for a in (-9, -2, 0, 3, 9) for b in (-9, -1, 0, 4) for c in (-2, -1, 1, 3)]
    first, *others = [(ramp(5, 2), int64(*bounds)) for bounds in cases]
    check(function, *first, free=open_first(*first), others=others)


def test_masks_that_contradict_each_other():
    def function(x):
        def sliced(**masks):
            return tf.strided_slice(x, [1, 1], [2, 3], [1, 1], **masks)

        return (
            sliced(new_axis_mask=1, shrink_axis_mask=1),
            sliced(ellipsis_mask=1, new_axis_mask=1),
            sliced(ellipsis_mask=2, shrink_axis_mask=3),
            sliced(begin_mask=1, shrink_axis_mask=1),
        )

    check(function, ramp(3, 4, 5))


def test_an_index_out_of_range():
    rejects(lambda x: x[-3], [ramp(3)], [ramp(2)], "index -3 is out of range", free=True)


@covers("TensorStridedSliceUpdate")
def test_updating_a_slice():
    def function(x, update):
        bounds = {"begin": [0, 0, 1], "end": [0, 0, 2], "strides": [-2, 1, 1]}
        masks = {"begin_mask": 1, "end_mask": 1, "ellipsis_mask": 2, "shrink_axis_mask": 4}
        return raw.TensorStridedSliceUpdate(input=x, value=update, **bounds, **masks)

    check(function, ramp(3, 4, 5), noise(2, 4), free=True)


@covers("Concat ConcatV2 Pack Unpack")
def test_joining():
    def function(x, y):
        return (
            tf.concat([x, y, x], -2),
            raw.Concat(concat_dim=1, values=[y, x]),
            tf.stack([x, -x], -2),
            tf.unstack(x, 2, -3),
        )

    check(
        function, ramp(2, 3, 4), noise(2, 1, 4), free=True, others=[(ramp(2, 1, 1), ramp(2, 0, 1))]
    )


def test_joining_along_a_fed_axis():
    def function(x, y, axis):
        return tf.concat([x, y], axis)

    inputs = ramp(2, 3, 4), noise(2, 1, 4), np.int32(1)
    others = [(inputs[0], noise(5, 3, 4), np.int32(0)), (inputs[0], noise(2, 3, 2), np.int32(-1))]
    check(function, *inputs, free=True, others=others)
    rejects(function, inputs, (inputs[0], noise(4, 1, 2), inputs[2]), "must have shape", free=True)


@covers("Split SplitV")
def test_splitting():
    def function(x, sizes, axis):
        by_constants = *tf.split(x, 2, -1), *tf.split(x, [1, -1, 0], 1)
        return *by_constants, *tf.split(x, 2, axis), *tf.split(x, sizes, axis, num=3)

    inputs = ramp(2, 4, 6), int32(1, -1, 2), np.int32(1)
    others = [
        (inputs[0], int32(0, 2, 0), np.int32(0)),
        (ramp(1, 2, 8), int32(-1, 3, 1), np.int32(-1)),
    ]
    check(function, *inputs, free=open_first(*inputs), others=others)
    rejects(function, inputs, (inputs[0], int32(1, 1, 1), inputs[2]), "cannot split")


@covers("Pad PadV2 MirrorPad")
def test_padding():
    def function(x, fed):
        return [
            [tf.pad(x, widths, constant_values=-3.5)]
            + [tf.pad(x, widths, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")]
            for widths in (fed, [[0, 1], [2, 0]], [[tf.shape(x)[0] - 1, 0], [0, 0]])
        ]

    inputs = ramp(3, 4), int32([2, 1], [0, 3])
    check(function, *inputs, free=open_first(*inputs), others=[(ramp(2, 3), int32([0, 0], [1, 1]))])
    rejects(function, inputs, (inputs[0], int32([-1, 0], [0, 0])), "-1")


@covers("Reverse ReverseV2 Roll")
def test_reversing_and_rolling():
    def function(x, axes):
        return (
            tf.reverse(x, axes),
            tf.reverse(x, [-1]),
            raw.Reverse(tensor=x, dims=[True, False, True]),
            tf.roll(x, [-7, 2], axes),
            tf.roll(x, [1, 1, -1], [1, -2, 0]),
        )

    inputs = ramp(2, 3, 4), int32(0, -1)
    check(function, *inputs, free=open_first(*inputs), others=[(ramp(3, 5, 1), int32(1, 0))])


@covers("ReverseSequence")
def test_reverse_sequence():
    def function(x, lengths):
        return tf.reverse_sequence(x, lengths, seq_axis=0, batch_axis=2)

    check(function, ramp(4, 2, 3), int32(0, 4, 3), free=True)


def test_one_operand_shared_by_several_nodes():
    def function(x, axis):
        centered = x - tf.reduce_mean(x, axis, keepdims=True)
        return tf.concat([tf.cumsum(centered, axis), x], axis), tf.argmax(x, axis)

    x = noise(2, 3, 4)
    check(function, x, np.int32(1), others=[(x, np.int32(-1)), (x, np.int32(0))])
    check(lambda x: function(x, tf.rank(x) - 2), x, free=True)


def test_an_operand_that_decides_a_rank_must_be_known():
    with pytest.raises(ferrule.FerruleError, match="Reshape"):
        compiled(tf.reshape, ramp(4), int32(2, 2), free=True)


def test_the_length_of_an_operand_may_follow_from_a_rank():
    def function(x, order, sizes):
        return [
            tf.transpose(x, order),
            tf.tile(x, order),
            tf.slice(x, order * 0, order),
            tf.pad(x, tf.stack([order, order], 1)),
            tf.split(x, sizes, 1, num=2),
            tf.transpose(x, tf.concat([tf.range(sizes[0], 3), tf.range(sizes[0])], 0)),
        ]

    good = noise(2, 3, 4), int32(2, 0, 1), int32(1, -1)
    check(function, *good, free=True)
    rejects(function, good, (good[0], int32(1, 0), good[2]), "must have shape", free=True)
