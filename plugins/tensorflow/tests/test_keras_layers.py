"""Every layer and activation that Keras has built in, at inference, with a free batch size."""

import inspect
import re

import keras
import numpy as np
import pytest
from keras import layers

from ferrule.testing import assert_close
from harness import compiled, eagerly, noise

NOT_COMPUTATIONS = {
    *("Layer", "InputLayer", "InputSpec", "Wrapper"),
    *("FlaxLayer", "JaxLayer", "TorchModuleWrapper", "TFSMLayer"),  # these hold foreign models
    *("GRUCell", "LSTMCell", "SimpleRNNCell", "StackedRNNCells"),  # these are run within `RNN`
}
LAYERS = {
    layer.__name__: layer
    for name, layer in inspect.getmembers(layers, inspect.isclass)
    if name not in NOT_COMPUTATIONS
}

ARGUMENTS = {
    "activation": "gelu",
    "cropping": 1,
    "factor": 0.2,
    "filters": 4,
    "height": 4,
    "height_factor": 0.2,
    "kernel_size": 2,
    "max_number": 2,
    "n": 2,
    "output_size": 3,
    "padding": 1,
    "pool_size": 2,
    "rate": 0.2,
    "scale": 2.0,
    "size": 2,
    "stddev": 0.1,
    "units": 4,
    "width": 5,
    "width_factor": 0.2,
}
"""What a layer gets for each argument that it cannot do without."""

IMAGES = noise(3, 6, 7, 3)
SEQUENCES = noise(3, 5, 4)
IDS = np.array([[3, 1, 0], [2, 2, 4], [1, 0, 0]])
WORDS = np.array([["a"], ["zebra"], ["b"]], object)
TEXTS = np.array([["A b, c!"], [""], ["b  zebra a b"]], object)
PAIR = SEQUENCES, noise(3, 5, 4, seed=1)
MODES = "int", "one_hot", "multi_hot", "count"
VOCABULARY = {"vocabulary": ["a", "b", "a b"]}

SETTINGS = {
    **{
        name: [({}, PAIR)]
        for name in ["Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"]
    },
    "AdditiveAttention": [({}, PAIR)],
    "Attention": [({"use_scale": True, "score_mode": "concat"}, PAIR)],
    "Bidirectional": [({"layer": layers.GRU(3, return_sequences=True)}, SEQUENCES)],
    "CategoryEncoding": [({"num_tokens": 5, "output_mode": mode}, IDS) for mode in MODES[1:]],
    "Conv1D": [({"dilation_rate": 2, "padding": "causal"}, SEQUENCES)],
    "Conv2D": [({"groups": 2, "strides": 2, "padding": "same"}, noise(3, 6, 7, 4))],
    "Conv2DTranspose": [({"strides": 2, "padding": "same"}, IMAGES)],
    "Discretization": [
        ({"bin_boundaries": [-1, 0, 1], "output_mode": mode}, noise(3, 1)) for mode in MODES
    ],
    "Dot": [({"axes": 2, "normalize": True}, PAIR)],
    "EinsumDense": [
        ({"equation": "abc,cd->abd", "output_shape": (5, 2), "bias_axes": "d"}, SEQUENCES)
    ],
    "Embedding": [({"input_dim": 5, "output_dim": 2, "mask_zero": True}, IDS)],
    "GroupNormalization": [({"groups": 2}, SEQUENCES)],
    "GroupedQueryAttention": [
        ({"head_dim": 2, "num_query_heads": 4, "num_key_value_heads": 2}, PAIR)
    ],
    "HashedCrossing": [({"num_bins": 7, "output_mode": "one_hot"}, (IDS[:, :1], WORDS))],
    "Hashing": [({"num_bins": 7, "mask_value": "a"}, WORDS), ({"num_bins": 7, "salt": 3}, IDS)],
    "IntegerLookup": [({"vocabulary": [4, 2], "output_mode": mode}, IDS) for mode in MODES],
    "Lambda": [({"function": keras.ops.cumsum}, SEQUENCES)],
    "MelSpectrogram": [({"fft_length": 16, "sequence_stride": 8, "num_mel_bins": 4}, noise(3, 64))],
    "MultiHeadAttention": [({"num_heads": 2, "key_dim": 3}, PAIR)],
    "Permute": [({"dims": (2, 1)}, SEQUENCES)],
    "Pipeline": [({"layers": [layers.Rescaling(2), layers.CenterCrop(3, 3)]}, IMAGES)],
    "RNN": [
        ({"cell": [layers.LSTMCell(3), layers.GRUCell(2), layers.SimpleRNNCell(2)]}, SEQUENCES)
    ],
    "RandomPosterization": [({"factor": 4}, IMAGES)],
    "RepeatVector": [({}, noise(3, 2))],
    "Reshape": [({"target_shape": (2, -1)}, SEQUENCES)],
    "Resizing": [
        ({"interpolation": "bilinear", "crop_to_aspect_ratio": True}, IMAGES),
        ({"interpolation": "bicubic", "pad_to_aspect_ratio": True}, IMAGES),
        ({"interpolation": "lanczos3", "antialias": True}, IMAGES),
    ],
    "ReversibleEmbedding": [({"input_dim": 5, "output_dim": 2}, IDS)],
    "STFTSpectrogram": [
        ({"mode": mode, "frame_length": 8, "window": None}, noise(3, 32, 1))
        for mode in ("log", "psd")
    ],
    "SeparableConv2D": [({"dilation_rate": 2, "depth_multiplier": 2}, IMAGES)],
    "SpectralNormalization": [({"layer": layers.Dense(2)}, SEQUENCES)],
    "StringLookup": [
        ({**VOCABULARY, "num_oov_indices": 3}, WORDS),
        ({**VOCABULARY, "invert": True}, IDS),
    ],
    "TextVectorization": [
        ({**VOCABULARY, "output_sequence_length": 3}, TEXTS),
        ({**VOCABULARY, "ngrams": 2, "output_mode": "count"}, TEXTS),
        ({**VOCABULARY, "split": "character"}, TEXTS),
    ],
    "TimeDistributed": [({"layer": layers.Dense(2)}, SEQUENCES)],
}
"""The options and inputs of the layers that need more than `ARGUMENTS` and images."""


def usual_input(name):
    """Images of the rank that the layer's name says, in a sequence if it is recurrent."""
    rank = re.search(r"(\d)D", name)
    if rank is None:
        return SEQUENCES if name in ("GRU", "LSTM", "SimpleRNN") else abs(IMAGES) * 80
    return noise(3, *[2] * ("LSTM" in name), *(6, 7, 4)[: int(rank[1])], 3)


def build(name, options):
    parameters = list(inspect.signature(LAYERS[name].__init__).parameters.values())[1:]
    needed = [
        p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    return LAYERS[name](**{key: ARGUMENTS[key] for key in needed if key not in options}, **options)


def compare(function, inputs):
    """Compile once, and run at two batch sizes."""
    model = compiled(function, *inputs, free=[[None, *x.shape[1:]] for x in inputs])
    for case in (inputs, [x[1:] for x in inputs]):
        for result, expected in zip(model(*case), eagerly(function, *case), strict=True):
            assert_close(result, expected, 1e-4, 1e-4)


def compare_layer(layer, inputs):
    takes = inspect.signature(layer.call).parameters
    keywords = {"training": False} if "training" in takes else {}

    def function(*xs):
        return (
            layer(*xs, **keywords) if len(xs) == 1 or "query" in takes else layer([*xs], **keywords)
        )

    eagerly(function, *inputs)
    for seed, weight in enumerate(layer.weights):  # zero biases and unit scales would hide errors
        if weight.dtype == "float32":
            drawn = noise(*weight.shape, seed=seed) / 2
            weight.assign(abs(drawn) + 0.5 if "variance" in weight.name else drawn)
    compare(function, inputs)


PREPROCESSING = (
    "CategoryEncoding Discretization Hashing HashedCrossing StringLookup TextVectorization"
)


@pytest.mark.parametrize(
    "name",
    [
        name if name in PREPROCESSING.split() else pytest.param(name, marks=pytest.mark.pretrained)
        for name in LAYERS
    ],
)
def test_layer(name):
    for options, inputs in SETTINGS.get(name, [({}, usual_input(name))]):
        compare_layer(build(name, options), inputs if isinstance(inputs, tuple) else (inputs,))


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_quantized_layer(mode):
    layer = layers.Dense(6, kernel_initializer=keras.initializers.GlorotNormal(seed=0))
    layer.build(SEQUENCES.shape)
    layer.quantize(mode)
    compare(layer, [SEQUENCES])


def test_activations():
    functions = dict(inspect.getmembers(keras.activations, inspect.isfunction))
    for name in ("get", "serialize", "deserialize"):
        del functions[name]
    functions["threshold"] = lambda x: keras.activations.threshold(x, 0.5, -1.0)
    functions["leaky and capped"] = lambda x: keras.activations.relu(x, 0.1, 2.0, 0.5)
    functions["approximate"] = lambda x: keras.activations.gelu(x, approximate=True)
    compare(lambda x: [function(x) for function in functions.values()], [SEQUENCES * 3])
