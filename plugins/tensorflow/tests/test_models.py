from collections import Counter

import keras
import numpy as np
import pytest
from keras import layers

import ferrule
from ferrule import testing
from harness import noise
from networks import assert_matches, enliven, sites


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def tokens(batch, length):
    """Rows of every length from `length` down, padded with the 0 that is masked."""
    ids = np.random.default_rng([batch, length]).integers(1, 20, (batch, length), np.int32)
    return ids * (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int32)


def test_a_masked_bidirectional_lstm():
    ids = keras.Input([None], dtype="int32")
    x = layers.Embedding(20, 6, mask_zero=True, embeddings_initializer="he_normal")(ids)
    x = layers.Bidirectional(layers.LSTM(5, return_sequences=True))(x)
    last = layers.Bidirectional(layers.LSTM(3), merge_mode="sum")
    model = keras.Model(ids, last(x, mask=keras.ops.not_equal(ids, 0)))
    compiled = assert_matches(enliven(model), tokens(1, 7), tokens(4, 4), tokens(2, 1))
    testing.assert_close(compiled([[5, 9, 0, 0]]), compiled([[5, 9]]))


@pytest.mark.parametrize(
    "options", [{"return_sequences": True}, {"reset_after": False, "go_backwards": True}]
)
def test_a_gru(options):
    model = keras.Sequential([keras.Input([None, 3]), layers.GRU(5, **options)])
    compiled = assert_matches(enliven(model), noise(1, 6, 3), noise(3, 2, 3))
    *outer, _ = compiled.outputs[0].shape
    assert tuple(outer) == compiled.inputs[0].shape[: len(outer)]


def test_a_causal_transformer_block():
    x = keras.Input([None, 12])
    normed = layers.LayerNormalization()(x)
    y = x + layers.MultiHeadAttention(3, 4, dropout=0.1)(normed, normed, use_causal_mask=True)
    hidden = layers.Dense(20, activation="gelu")(layers.LayerNormalization()(y))
    model = keras.Model(x, y + layers.Dense(12)(hidden))
    compiled = assert_matches(enliven(model), noise(1, 7, 12), noise(3, 2, 12))
    assert kernels(compiled)["layer_norm", "layer_norm"] == 2
    assert kernels(compiled)["matmul", "matmul", "add", "gelu"] == 1


def kernels(model):
    """How often each kernel is called, with the ops that are fused in it."""
    calls = (site for site in sites(model) if site.label != "bind")
    return Counter((site.label, *(node.op.mnemonic for node in site.nodes)) for site in calls)


def test_batch_norms_padding_and_residuals_join_the_convolutions():
    def unit(x, window, **options):
        return layers.BatchNormalization()(layers.Conv2D(8, window, **options)(x))

    images = keras.Input([None, None, 8])
    x = layers.ReLU()(unit(layers.ZeroPadding2D((1, 2))(images), 3, strides=2))
    for _ in range(2):
        x = layers.ReLU()(x + unit(layers.ReLU()(unit(x, 1)), 3, padding="same"))
    model = enliven(keras.Model(images, x), noise(8, 9, 9, 8))
    compiled = assert_matches(model, noise(1, 8, 8, 8), noise(3, 5, 11, 8), atol=1e-4)
    assert kernels(compiled) == {
        ("conv", "conv", "add", "maximum"): 3,
        ("conv", "conv", "add", "add", "maximum"): 2,
    }


def application(name, brightest):
    def images(count):
        return np.random.default_rng(count).uniform(0, brightest, [count, *size]).astype("float32")

    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    size = [side or 224 for side in model.input_shape[1:]]
    return assert_matches(enliven(model, images(8)), images(1), images(3), rtol=1e-3, atol=1e-3)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "brightest"),
    [
        ("MobileNetV2", 1),
        ("MobileNetV3Small", 255),
        ("EfficientNetB0", 255),
        ("InceptionV3", 1),
        ("DenseNet121", 1),
        ("ConvNeXtTiny", 255),
    ],
)
def test_keras_applications(name, brightest):
    application(name, brightest)


@pytest.mark.pretrained
def test_resnet50_ends_with_the_kernels_of_the_onnx_one():
    from onnx_resnet import resnet50  # noqa: PLC0415

    assert kernels(application("ResNet50", 1)) == kernels(ferrule.compile(resnet50()))
