import functools

import numpy as np
import pytest
import tensorflow as tf

import ferrule
from ferrule.testing import assert_close
from ferrule_tensorflow.dilation import DILATED_CONVOLUTION
from harness import check, compiled, noise, traced
from opcases import covers, int32, open_first, ramp, rejects

raw = tf.raw_ops

IMAGES = noise(2, 7, 6, 4)
VOLUMES = noise(2, 5, 4, 6, 3)
OPEN_IMAGES = [[None, None, None, 4]]
OTHER_IMAGES = [(noise(1, 8, 9, 4),), (noise(3, 5, 5, 4),)]
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 1, 1, 0, 0]}


def channels_first(op, x, data_format, **attributes):
    """Call an op on channels-first data, and give back its result with the channels last."""
    order = [0, len(data_format) - 1, *range(1, len(data_format) - 1)]
    for name in ("strides", "dilations", "ksize"):
        if name in attributes:
            attributes[name] = [attributes[name][axis] for axis in order]
    if widths := attributes.get("explicit_paddings"):
        attributes["explicit_paddings"] = np.reshape(widths, (-1, 2))[order].ravel().tolist()
    first = "NC" + data_format[1:-1]
    return tf.transpose(
        op(tf.transpose(x, order), data_format=first, **attributes), np.argsort(order)
    )


def check_layouts(op, x, settings, **options):
    """Compare an op in both layouts with TensorFlow's result for channels last."""
    last = "NHWC" if x.ndim == 4 else "NDHWC"

    def oracle(x):
        return [op(x, data_format=last, **setting) for setting in settings]

    def function(x):
        return oracle(x), [channels_first(op, x, last, **setting) for setting in settings]

    check(function, x, oracle=lambda x: oracle(x) * 2, **options)


@covers("Conv2D")
def test_conv2d():
    settings = [
        {"strides": [1, 2, 3, 1], "padding": "SAME"},
        {"strides": [1, 1, 2, 1], "padding": "VALID"},
        {"strides": [1, 1, 1, 1], "padding": "SAME", "dilations": [1, 2, 3, 1]},
        {"strides": [1, 2, 1, 1], **EXPLICIT},
    ]

    def convolve(x, **attributes):
        return raw.Conv2D(input=x, filter=noise(3, 2, 4, 5, seed=1), **attributes)

    check_layouts(convolve, IMAGES, settings, free=OPEN_IMAGES, others=OTHER_IMAGES)


def test_grouped_convolution_with_a_fed_filter():
    def function(x, filters):
        return tf.nn.conv2d(x, filters, [2, 1], "SAME")

    def oracle(x, filters):
        return tf.concat([*map(function, tf.split(x, 2, 3), tf.split(filters, 2, 3))], 3)

    check(function, IMAGES, noise(2, 3, 2, 6), oracle=oracle, free=[*OPEN_IMAGES, [2, 3, 2, 6]])


@covers("DepthwiseConv2dNative")
def test_depthwise_convolution():
    settings = [
        {"strides": [1, 2, 2, 1], "padding": "SAME"},
        {"strides": [1, 1, 1, 1], **EXPLICIT},
    ]

    def convolve(x, **attributes):
        return raw.DepthwiseConv2dNative(input=x, filter=noise(3, 2, 4, 3, seed=1), **attributes)

    check_layouts(convolve, IMAGES, settings, free=True, others=OTHER_IMAGES)


@covers("Conv3D")
def test_conv3d():
    def convolve(x, **attributes):
        return raw.Conv3D(input=x, filter=noise(2, 3, 2, 3, 4, seed=1), **attributes)

    settings = [{"strides": [1, 2, 1, 3, 1], "padding": rule} for rule in ("SAME", "VALID")]
    check_layouts(convolve, VOLUMES, settings, free=True)


@covers("Conv")
def test_convolution_of_any_rank():
    def function(x):
        filters = noise(3, 2, 3, 4)
        return raw.Conv(input=x, filter=filters, strides=[1, 2, 1, 1], padding="SAME", batch_dims=2)

    check(function, VOLUMES, free=[[None] * 4 + [3]])


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_convolution_in_other_types(dtype):
    filters = (noise(2, 2, 4, 3) * 5).astype(dtype)
    check(lambda x: tf.nn.conv2d(x, filters, 2, "SAME"), (IMAGES * 5).astype(dtype))


def gradient_of(forward, op, filters):
    """A transposed convolution whose result has the shape of `x`."""

    def transposed(x, **attributes):
        y = forward(input=x, filter=filters, **attributes)
        return op(input_sizes=tf.shape(x), filter=filters, out_backprop=y, **attributes)

    return transposed


@covers("Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput")
def test_transposed_convolution(op):
    settings = [
        {"strides": [1, 2, 2, 1], "padding": "SAME"},
        {"strides": [1, 3, 3, 1], "padding": "VALID"},
        {"strides": [1, 2, 2, 1], **EXPLICIT},
    ]
    forward = getattr(raw, op.removesuffix("BackpropInput"))
    transposed = gradient_of(forward, getattr(raw, op), noise(3, 2, 4, 2, seed=1))
    check_layouts(transposed, IMAGES, settings, free=OPEN_IMAGES, others=OTHER_IMAGES, atol=1e-4)


@covers("Conv3DBackpropInputV2")
def test_transposed_conv3d():
    transposed = gradient_of(raw.Conv3D, raw.Conv3DBackpropInputV2, noise(2, 3, 2, 3, 4, seed=1))
    settings = [{"strides": [1, 2, 1, 3, 1], "padding": rule} for rule in ("SAME", "VALID")]
    check_layouts(transposed, VOLUMES, settings, free=[[None] * 4 + [3]], atol=1e-4)


def test_dilated_transposed_convolution():
    """TensorFlow has no CPU kernel for it, so its filter is given the gaps instead."""
    filters, spread = noise(3, 2, 2, 4), np.zeros((5, 4, 2, 4), np.float32)
    spread[::2, ::3] = filters

    def transposed(x, filters, **dilations):
        size = tf.shape(x)[1:3]
        attributes = {"strides": [1] * 4, "padding": "SAME", **dilations}
        return raw.Conv2DBackpropInput(
            input_sizes=size, filter=filters, out_backprop=x, **attributes
        )

    dilated = functools.partial(transposed, filters=filters, dilations=[1, 2, 3, 1])
    check(dilated, IMAGES, oracle=lambda x: transposed(x, spread), free=OPEN_IMAGES)


def test_transposed_convolution_to_a_fed_size():
    def function(x, size):
        return raw.Conv2DBackpropInput(
            input_sizes=size,
            filter=noise(3, 3, 2, 4),
            out_backprop=x,
            strides=[1, 2, 2, 1],
            padding="SAME",
        )

    check(function, IMAGES, int32(14, 11), others=[(IMAGES, int32(13, 12))])
    check(function, IMAGES, int32(2, 13, 12, 2))
    rejects(function, (IMAGES, int32(14, 11)), (IMAGES, int32(15, 11)), "must have shape")


DILATED = {
    "same": lambda x: tf.nn.atrous_conv2d(x, noise(3, 2, 4, 3), 2, "SAME"),
    "valid": lambda x: tf.compat.v1.nn.with_space_to_batch(
        x, [2, 3], "VALID", lambda y, *_: tf.nn.conv2d(y, noise(3, 2, 4, 3), 1, "VALID")
    ),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(
        x, noise(2, 3, 4, 2), [1] * 4, "SAME", dilations=[3, 2]
    ),
    "one axis": lambda x: tf.nn.convolution(x[:, 0], noise(3, 4, 2), 1, "SAME", dilations=3),
    "three axes": lambda x: tf.nn.convolution(
        x[None], noise(2, 2, 3, 4, 2), 1, "SAME", dilations=[2, 1, 2]
    ),
}


def in_blocks(x, convolve, block=(2, 2), last_block=(2, 2), crops=((0, 1), (3, 0))):
    image = tf.shape(x)[1:3]
    paddings, _ = tf.required_space_to_batch_paddings(image, block, [[1, 0], [2, 2]])
    return tf.batch_to_space(convolve(tf.space_to_batch(x, block, paddings)), last_block, crops)


@covers(DILATED_CONVOLUTION)
@pytest.mark.parametrize("name", DILATED)
def test_dilated_convolution_is_one_op(name):
    function = DILATED[name]
    check(function, IMAGES, free=OPEN_IMAGES, others=OTHER_IMAGES)
    for free in (False, OPEN_IMAGES):
        graph = ferrule.import_model(traced(function, IMAGES, free=free))
        (conv,) = [node for node in graph.body if node.op.name in ("conv", "pad")]
        assert max(conv.op.dilations) > 1


def test_chains_that_only_look_like_dilation():
    def conv(padding="VALID", strides=1):
        return functools.partial(
            tf.nn.conv2d, filters=noise(2, 2, 4, 3), strides=strides, padding=padding
        )

    def function(x):
        return (
            in_blocks(x, conv()),
            in_blocks(x, conv("SAME")),
            in_blocks(x, conv(strides=2)),
            in_blocks(x, conv(), last_block=(1, 4)),
            in_blocks(x, lambda y: tf.tanh(conv()(y))),
        )

    check(function, IMAGES, free=OPEN_IMAGES, others=OTHER_IMAGES)


@covers("SpaceToBatchND BatchToSpaceND SpaceToBatch BatchToSpace")
def test_between_space_and_batch():
    def function(x, block, widths):
        squares = raw.SpaceToBatch(input=x, paddings=[[1, 0], [2, 0]], block_size=2)
        return (
            tf.space_to_batch(x, block, widths),
            tf.space_to_batch(x, [3], [[0, 2]]),
            tf.batch_to_space(tf.tile(x, [6, 1, 1, 1]), block, widths),
            squares,
            raw.BatchToSpace(input=squares, crops=[[0, 3], [1, 1]], block_size=2),
        )

    inputs = ramp(2, 7, 6, 2), int32(3, 2), int32([1, 1], [0, 2])
    others = [(inputs[0], int32(1, 4), int32([0, 0], [2, 0]))]
    check(function, *inputs, free=open_first(*inputs), others=others)
    rejects(function, inputs, (*inputs[:2], int32([0, 0], [0, 0])), "does not divide")


@covers("SpaceToDepth DepthToSpace")
def test_between_space_and_depth(op):
    def move(x, **attributes):
        return getattr(raw, op)(input=x, **attributes)

    check_layouts(move, ramp(2, 6, 12, 36), [{"block_size": 2}, {"block_size": 3}], free=True)


@covers("MaxPool MaxPoolV2 AvgPool MaxPool3D AvgPool3D")
def test_pooling(op):
    def pool(x, **attributes):
        return getattr(raw, op)(**{"value" if op == "AvgPool" else "input": x}, **attributes)

    x, more = (VOLUMES, [2]) if "3D" in op else (IMAGES, [])
    window = {"ksize": [1, 3, 2, *more, 1], "strides": [1, 2, 3, *more, 1]}
    settings = [{**window, "padding": rule} for rule in ("SAME", "VALID")]
    settings += [{**window, **EXPLICIT}] * (op == "MaxPool")
    check_layouts(pool, x - 3, settings, free=True, others=[(x[:1, 1:, 1:],)])


def test_pooling_across_channels():
    check(lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), IMAGES, free=True)


def test_a_window_must_be_known():
    def function(x, size):
        return raw.MaxPoolV2(input=x, ksize=size, strides=[1] * 4, padding="VALID")

    with pytest.raises(ferrule.UnsupportedError, match="window must be known"):
        compiled(function, IMAGES, int32(1, 2, 2, 1))


@covers("MaxPoolWithArgmax")
def test_pooling_with_indices():
    def function(x):
        return [
            tf.nn.max_pool_with_argmax(x, [3, 2], 2, rule, include_batch_in_index=batch)
            for rule, batch in (("SAME", True), ("VALID", False))
        ]

    check(function, np.round(IMAGES), free=True)


@covers("Dilation2D")
def test_morphology():
    def function(x, filters):
        return (
            tf.nn.dilation2d(x, filters, [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
            tf.nn.erosion2d(x, filters, [1, 1, 2, 1], "VALID", "NHWC", [1, 2, 1, 1]),
        )

    inputs = IMAGES - 4, noise(3, 2, 4)
    check(function, *inputs, free=open_first(*inputs))


@covers("ExtractImagePatches ExtractVolumePatches")
def test_patches():
    def function(images, volumes):
        return (
            tf.image.extract_patches(images, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
            tf.extract_volume_patches(volumes, [1, 2, 1, 3, 1], [1, 2, 2, 1, 1], "VALID"),
        )

    check(function, IMAGES, VOLUMES, free=True)


@covers("BiasAdd BiasAddV1")
def test_bias():
    def function(x, bias):
        layouts = [tf.nn.bias_add(y, bias, name) for y in (x, x[0]) for name in ("NHWC", "NCHW")]
        return *layouts, raw.BiasAddV1(value=x, bias=bias)

    check(function, noise(2, 3, 3, 3), ramp(3), free=True)


@covers("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def test_batch_norm(op):
    statistics = {name: abs(noise(4, seed=i)) for i, name in enumerate(("mean", "variance"))}
    vectors = {"scale": ramp(4) - 2.5, "offset": noise(4), "epsilon": 0.1, **statistics}
    settings = [{"is_training": False}, {"is_training": True}, {"exponential_avg_factor": 0.3}]

    def normalize(x, **attributes):
        return getattr(raw, op)(x=x, **vectors, **attributes)

    check_layouts(lambda x, **a: normalize(x, **a)[0], IMAGES + 3, settings, free=OPEN_IMAGES)
    check(lambda x: [normalize(x, **setting)[1:5] for setting in settings[1:]], IMAGES + 3)
    check(lambda x: normalize(x, is_training=False)[:3], IMAGES)


@covers("BatchNormWithGlobalNormalization")
@pytest.mark.parametrize("scaled", [False, True])
def test_the_oldest_batch_norm(scaled):
    """Only a graph from before TensorFlow 1.0 may have it, so it is put into one by hand."""
    vectors = noise(4), abs(noise(4, seed=1)), noise(4, seed=2), ramp(4)
    graph = traced(lambda *operands: tf.add_n(operands[1:]), IMAGES, *vectors).graph.as_graph_def()
    node = next(node for node in graph.node if node.op == "AddN")
    node.op = "BatchNormWithGlobalNormalization"
    node.input.insert(0, graph.node[0].name)
    del node.attr["N"]
    node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.1, scaled
    (result,) = (
        ferrule.compile(graph, outputs=[node.name])
        .run({f"xs_{i}": x for i, x in enumerate((IMAGES, *vectors))})
        .values()
    )
    expected = tf.nn.batch_norm_with_global_normalization(IMAGES, *vectors, 0.1, scaled)
    assert_close(result, expected.numpy(), 1e-5, 1e-5)


@covers("LRN")
def test_local_response_norm():
    check(lambda x: tf.nn.lrn(x, 2, 0.7, 0.3, 0.6), noise(2, 3, 2, 7), free=True)
