"""Keras lays out the weights as it does beside a GPU, and its plain layers give the answers."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

import ferrule
from ferrule import testing
from harness import compiled, eagerly, noise, traced
from networks import enliven
from opcases import covers

X, STATE = noise(2, 4, 5), noise(2, 3)
MASK = np.arange(4) < np.array([[4], [2]])


@covers("CudnnRNNV3")
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
def test_keras_layers_traced_beside_a_gpu(kind, backwards):
    layer = kind(3, return_sequences=True, return_state=True, go_backwards=backwards)
    layer.zero_output_for_mask = True
    layer.build(X.shape)
    enliven(layer)

    def function(x, mask, state):
        return layer(x, mask=mask, initial_state=[state, -state][: len(layer.state_size)])

    build = {"is_cuda_build": True, "is_rocm_build": False}
    with (
        mock.patch.object(rnn, "_is_gpu_available", return_value=True),
        mock.patch.object(tf.sysconfig, "get_build_info", return_value=build),
    ):
        model = compiled(function, X, MASK, STATE, free=[(None, None, 5), (None, None), (None, 3)])
    for inputs in [(X, MASK, STATE), (X[:1, :1], MASK[:1, :1], STATE[:1])]:
        testing.assert_close(list(model(*inputs)), eagerly(function, *inputs))


@covers("CudnnRNN CudnnRNNV2")
def test_the_older_ops_take_the_steps_first(op):
    cell = keras.layers.LSTM(3, return_sequences=True)
    expected = cell(X, initial_state=[STATE, -STATE]).numpy()
    kernel, recurrence, bias = cell.get_weights()
    weights = np.concatenate([kernel.T.ravel(), recurrence.T.ravel(), bias + 1, -np.ones(12, "f")])

    def function(x, **attributes):
        states = {"input_h": STATE[None], "input_c": -STATE[None]}
        return getattr(tf.raw_ops, op)(input=x, params=weights, **states, **attributes)[0]

    steps = X.swapaxes(0, 1)
    testing.assert_close(compiled(function, steps)(steps)[0], expected.swapaxes(0, 1))
    with pytest.raises(ferrule.UnsupportedError, match="one direction"):
        ferrule.compile(traced(lambda x: function(x, direction="bidirectional"), steps))
