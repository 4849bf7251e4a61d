"""Keras's models, as TensorFlow's converter writes them, against LiteRT."""

import functools
import itertools

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ferrule
from ferrule.testing import noise

pytestmark = pytest.mark.pretrained

tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip("keras")

SIZE = 96


def photos(count, seed):
    patches = noise(count, 6, 6, 3, seed=seed).repeat(SIZE // 6, 1).repeat(SIZE // 6, 2)
    return np.clip(128 + 60 * patches + 8 * noise(count, SIZE, SIZE, 3, seed=seed), 0, 255)


def sequences(count, seed):
    return noise(count, 20, 8, seed=seed)


def application(name):
    """With the statistics of some images in its norms, without which every input looks alike."""
    model = getattr(keras.applications, name)(
        input_shape=(SIZE, SIZE, 3), weights=None, classes=100, classifier_activation=None
    )
    chance = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(chance.uniform(0.3, 0.7, layer.gamma.shape))
            layer.beta.assign(chance.normal(1, 0.1, layer.beta.shape))
        elif isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    model(photos(8, 0), training=True)
    return model


def lstm(**options):
    layers = keras.layers.LSTM(64, return_sequences=True, **options), keras.layers.Dense(6)
    return keras.Sequential([keras.Input((20, 8), batch_size=1), *layers])


MODELS = {
    "MobileNetV3": (lambda: application("MobileNetV3Small"), photos),
    "EfficientNet": (lambda: application("EfficientNetB0"), photos),
    "LSTM": (lstm, sequences),
    "unrolled LSTM": (lambda: lstm(unroll=True), sequences),
}


@functools.cache
def frozen(name):
    from tensorflow.python.framework import convert_to_constants  # noqa: PLC0415

    keras.utils.set_random_seed(0)
    model = MODELS[name][0]()
    function = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape))
    return convert_to_constants.convert_variables_to_constants_v2(
        function, lower_control_flow=False
    )


def converted(name, mode):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen(name)])
    if mode != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "int8":
        converter.representative_dataset = lambda: ([MODELS[name][1](1, seed)] for seed in range(8))
    return converter.convert()


def in_litert(data, x, kernels):
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


MODES = ["float32", "dynamic range", "int8"]

# TensorFlow's calibrator crashes on the loop of Keras's LSTM, so in int8 it is only unrolled.
CONVERSIONS = [pair for pair in itertools.product(MODELS, MODES) if pair != ("LSTM", "int8")]


@pytest.mark.parametrize(("name", "mode"), CONVERSIONS)
def test_a_converted_model_agrees_with_litert(name, mode):
    """Quantised runs drift apart, so their measure is how far LiteRT's two sets of kernels do."""
    data, x = converted(name, mode), MODELS[name][1](1, 11)
    expected, plain = (
        in_litert(data, x, kernels)
        for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    )
    model, allowed = ferrule.compile(data), max(1.5 * distance(plain, expected), 1e-5)
    assert distance(model(x), expected) < allowed
    assert distance(model(MODELS[name][1](1, 12)), expected) > 2 * allowed
    if mode != "dynamic range":  # where LiteRT does not show how it has rounded
        assert ferrule.verify(data, (x,)).ok
