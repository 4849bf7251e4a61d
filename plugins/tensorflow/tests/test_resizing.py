"""`shapes` on what is already traced: right at the new sizes, or refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ferrule
from ferrule.testing import assert_close, noise
from opcases import covers

REFUSED = pytest.raises(ferrule.UnsupportedError, match="`shapes` cannot change the sizes")


def concrete(function, *shape):
    traced = tf.function(lambda x: function(x), autograph=False)  # noqa: PLW0108
    return traced.get_concrete_function(tf.TensorSpec(shape, name="x"))


@covers("ferrule::refusal")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / tf.cast(tf.shape(x)[1], tf.float32),
        lambda x: x * x.shape[1] ** -0.5,
        lambda x: x * np.full(3, 1 / x.shape[1], np.float32),
        lambda x: x @ (tf.constant(noise(3, 2)) / x.shape[1]),
        lambda x: x[:, : (x.shape[1] + 1) // 2],
        lambda x: x + tf.constant(noise(9, 3))[: x.shape[1]],
        lambda x: x + tf.range(x.shape[1], dtype=tf.float32)[:, None],
        lambda x: tf.concat([x, noise(1, x.shape[1], 3)], 1),
        lambda x: tf.reshape(x, [x.shape[1], -1]),
        lambda x: tf.pad(x, [[0, 0], [0, -x.shape[1] % 8], [0, 0]]),
        lambda x: tf.cond(tf.size(x) > 20, lambda: x, lambda: -x),
        lambda x: tf.while_loop(lambda i, _: i < x.shape[1], lambda i, y: (i + 1, -y), (0, x))[1],
        lambda x: tf.math.top_k(tf.transpose(x, [0, 2, 1]), x.shape[1])[0],
        tf.zeros_like,
        tf.shape,
    ],
)
def test_a_constant_that_may_be_a_size(function):
    for size, wanted in [(4, "n"), (1, 8)]:
        with REFUSED:
            ferrule.import_model(concrete(function, 1, size, 3), shapes={"x": (1, wanted, 3)})


@covers("ferrule::unchanged")
@pytest.mark.parametrize(
    ("function", "size"),
    [
        (lambda x: tf.nn.avg_pool2d(x, x.shape[1:3], 1, "VALID"), 4),
        (lambda x: x[:, x.shape[1] - 1], 1),
    ],
)
def test_a_size_that_belongs_to_an_axis(function, size):
    source, x = concrete(function, 2, size, 4, 3), noise(5, size, 4, 3)
    assert_close(ferrule.compile(source, shapes={"x": x.shape})(x), function(x)[...])
    with REFUSED:
        ferrule.compile(source, shapes={"x": (2, None, 4, 3)})


def test_a_graph_without_such_constants_takes_any_size():
    def function(x):
        y = tf.nn.softmax(tf.tanh(x @ noise(3, 5) + noise(5)), 1)
        return tf.concat([tf.reduce_mean(y, 1), y[:, -1]], -1)

    model = ferrule.compile(concrete(function, 1, 4, 3), shapes={"x": ("batch", "n", 3)})
    assert_close(model(noise(2, 9, 3)), function(noise(2, 9, 3)).numpy())


@covers("ferrule::keep_batch")
@pytest.mark.parametrize("form", ["function", "frozen", "saved"])
def test_a_classifier_with_a_batch_of_one(tmp_path, form):
    image = keras.Input([8, 8, 3], 1)
    x = layers.ZeroPadding2D()(layers.Rescaling(1 / 127.5, -1)(image))
    x = layers.BatchNormalization()(layers.Conv2D(4, 3)(x))
    x = layers.MaxPooling2D()(layers.Activation("hard_silu")(x))
    x = x * layers.Reshape([1, 1, 4])(layers.GlobalAveragePooling2D()(x))
    net = keras.Model(image, layers.Dense(5, "softmax")(layers.Flatten()(x)))
    for seed, weight in enumerate(net.weights):
        values = noise(*weight.shape, seed=seed) / 4
        weight.assign(abs(values) if "variance" in weight.name else values)
    source = concrete(net, 1, 8, 8, 3)
    if form == "frozen":
        source = convert_variables_to_constants_v2(source).graph.as_graph_def()
    elif form == "saved":
        net.export(tmp_path, input_signature=[tf.TensorSpec([1, 8, 8, 3], name="x")], verbose=False)
        source = tmp_path
    images = noise(3, 8, 8, 3) * 99
    model = ferrule.compile(source, shapes={"x": ("batch", 8, 8, 3)})
    assert_close(list(model.run({"x": images}).values()), [net(images).numpy()])
    with REFUSED:
        ferrule.compile(source, shapes={"x": (1, None, None, 3)})


def test_a_traced_function_within_one_that_is_traced_again():
    inner = concrete(lambda x: x / x.shape[1], 1, 4)
    options = {"example": (noise(1, 4),), "shapes": {"x": (1, "n")}}
    with REFUSED:
        ferrule.compile(tf.function(lambda x: inner(x) + 1), **options)
    model = ferrule.compile(tf.function(lambda x: inner(x + 1)), **options)
    with pytest.raises(ferrule.InputError, match="must have shape"):
        model(noise(1, 8))


@pytest.mark.parametrize(
    "step",
    [
        lambda x: keras.ops.sum(x, 1) / x.shape[1],
        lambda x: keras.ops.reshape(x, (-1, x.shape[1])),
        lambda x: layers.AveragePooling1D(x.shape[1])(x),
        lambda x: layers.Lambda(lambda y, n: y / n, arguments={"n": x.shape[1]})(x),
    ],
)
def test_a_keras_model_that_was_put_together_with_a_size(step):
    x = keras.Input([4, 3], name="x")
    with REFUSED:
        ferrule.compile(keras.Model(x, step(x)), shapes={"x": (1, "n", 3)})


@pytest.mark.parametrize(
    "gelu",
    [
        tf.nn.gelu,
        lambda x: tf.nn.gelu(x, approximate=True),
        lambda x: x * (0.5 * (1 + tf.math.erf(x / tf.sqrt(2.0)))),
        lambda x: x * tf.sigmoid(1.702 * x),
    ],
)
def test_the_numbers_of_gelu_are_no_sizes(gelu):
    model = ferrule.compile(concrete(lambda x: gelu(tf.tanh(x)), 1, 3), shapes={"x": ("batch", 3)})
    assert_close(model(noise(5, 3)), gelu(tf.tanh(noise(5, 3))).numpy())
    with REFUSED:
        ferrule.import_model(concrete(lambda x: gelu(x) / x.shape[0], 1, 3), shapes={"x": (2, 3)})


def branches(x):
    return -x if x.shape[0] == 1 else x


def unpacks(x):
    rows, _ = x.shape.as_list()
    return -x if rows in (1, 2) else x


def compares_shapes(x):
    return -x if x.shape == (1, 3) else x


def slices(x):
    return tf.range(9.0)[: x.shape[0]]


def falls_back(x):
    rows = tf.shape(x)[0] if x.shape[0] is None else x.shape[0]
    return (-x if rows == 1 else x) * tf.range(1.0, 9.0)[:rows, None]


def defaults(x):
    return x / float(x.shape[0] or 1)


def defaults_to_two(x):
    return x / float(2 if x.shape[0] is None else x.shape[0])


def asks_for_an_int(x):
    return -x if isinstance(x.shape[0], int) else x


def asks_for_the_type(x):
    return -x if type(x.shape[0]) is int else x


def asks_keras_for_an_int(x):
    return -x if isinstance(keras.ops.shape(x)[0], int) else x


def asks_keras_for_a_tensor(x):
    return x if keras.ops.is_tensor(keras.ops.shape(x)[0]) else -x


def asks_for_a_tensor(x):
    return x if isinstance(keras.ops.shape(x)[0], tf.Tensor) else -x


def reads_sizes_from_keras(x):
    rows, width = keras.ops.shape(x)
    count = rows if tf.is_tensor(rows) else tf.identity(rows)
    ragged = keras.ops.shape(tf.RaggedTensor.from_tensor(x))[0]
    return keras.ops.reshape(x, (rows, width, 1)) / tf.cast(count + ragged, x.dtype)


def differs_when_large(x):
    return -x if x.shape[0] is not None and x.shape[0] > 100 else x


def counts_elements(x):
    return x / float(x.shape.num_elements() or 1)


def asks_if_defined(x):
    return -x if x.shape.is_fully_defined() else x


def reads_a_dimension(x):
    return x / float(x.shape.dims[0].value or 1)


def asks_keras(x):
    return x / float(tf.keras.backend.int_shape(x)[0] or 1)


def differs_when_empty(x):
    return tf.reduce_sum(x) + (1.0 if x.shape[0] is None else 1.0 if x.shape[0] else 0.0)


def falls_back_wrongly(x):
    return x / tf.cast(x.shape[0] or tf.shape(x)[1], tf.float32)


def falls_back_by_truth(x):
    return x / tf.cast(x.shape[:1][0] or tf.shape(x)[-2], tf.float32)


def falls_back_by_type(x):
    pairs = zip(x.shape.as_list(), tf.unstack(tf.shape(x)), strict=True)
    return tf.ones([size if isinstance(size, int) else other for size, other in pairs]) + x


def reshapes(x):
    return tf.reshape(x, [x.shape[0] or -1, 3, 1])


def passes_the_size_on(x):
    (y := x + 1).set_shape([x.shape[0], 3])
    return tf.ensure_shape(y, x.shape.as_list()) * len(tf.TensorShape(x.shape).as_list())


def ignores_the_size(x):
    _, width = x.shape
    return tf.while_loop(lambda y: tf.reduce_sum(y) < 99, lambda y: [y + width], [x])[0]


@pytest.mark.parametrize(
    "function",
    [
        *(branches, unpacks, compares_shapes, slices, defaults, defaults_to_two, asks_for_an_int),
        *(differs_when_large, counts_elements, asks_if_defined, reads_a_dimension),
        *(asks_keras, differs_when_empty, falls_back_wrongly),
        *(asks_for_the_type, asks_keras_for_an_int, asks_keras_for_a_tensor, asks_for_a_tensor),
    ],
)
def test_a_free_size_is_not_taken_for_a_number(function):
    options = {"example": (noise(1, 3),), "shapes": {"x": ("n", 3)}, "frontend": "tensorflow"}
    for source in function, tf.function(function):
        with pytest.raises(ferrule.UnsupportedError, match=f"'{function.__name__}' .* free size"):
            ferrule.import_model(source, **options)


@pytest.mark.parametrize(
    "function",
    [branches, defaults, tf.function(defaults), asks_for_the_type, asks_keras_for_an_int],
)
def test_nor_in_a_keras_layer(function):
    x = keras.Input([3])
    with pytest.raises(ferrule.UnsupportedError, match="depends on a free size"):
        ferrule.import_model(keras.Model(x, layers.Lambda(function, output_shape=(3,))(x)))


@pytest.mark.parametrize(
    "function",
    [
        *(falls_back, falls_back_by_truth, falls_back_by_type),
        *(reshapes, passes_the_size_on, ignores_the_size, reads_sizes_from_keras),
    ],
)
def test_a_model_may_be_right_for_every_size(function):
    options = {"example": (noise(1, 3),), "shapes": {"x": ("n", 3)}, "frontend": "tensorflow"}
    for source in function, tf.function(function):
        model = ferrule.compile(source, **options)
        for rows in (1, 4):
            assert_close(model(noise(rows, 3)), function(tf.constant(noise(rows, 3))).numpy())


def test_a_layer_may_call_a_traced_function():
    class Scale(layers.Layer):
        def build(self, _):
            self.scale = self.add_weight((3,))

        @tf.function
        def call(self, x):
            return falls_back_by_truth(x) * self.scale

    net = keras.Sequential([keras.Input([3]), Scale()])
    assert_close(ferrule.compile(net)(noise(4, 3)), net(noise(4, 3)).numpy())
