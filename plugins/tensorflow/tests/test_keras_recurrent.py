"""Keras's recurrent layers become one op, unless they compute something else."""

import keras
import numpy as np
import pytest
from keras import layers

import ferrule
from ferrule import testing
from harness import noise
from networks import enliven
from opcases import covers

EVERYTHING = {"return_sequences": True, "return_state": True}


class Halved(layers.LSTMCell):
    def call(self, inputs, states, training=False):
        return super().call(inputs / 2, states, training=training)


def count_whole_layers(*steps):
    """Checks the model against Keras."""
    y = x = keras.Input((None, 5))
    for step in steps:
        y = step(y)
    source = enliven(keras.Model(x, y))
    graph = ferrule.import_model(source)
    model = ferrule.compile(graph)
    for inputs in (noise(3, 7, 5), noise(1, 1, 5)):
        inputs[0, 0] = 0
        expected = [np.asarray(item) for item in keras.tree.flatten(source(inputs))]
        testing.assert_close(keras.tree.flatten(model(inputs)), expected)
    return str(graph).count("= recurrent")


@covers("ferrule::recurrent")
@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.LSTM(3, dropout=0.5, recurrent_dropout=0.5),
        lambda: layers.LSTM(17, go_backwards=True, use_bias=False, **EVERYTHING),
        lambda: layers.GRU(3, **EVERYTHING),
        lambda: layers.GRU(3, use_bias=False, go_backwards=True),
        lambda: layers.RNN(layers.GRUCell(4, reset_after=False), **EVERYTHING),
        lambda: layers.SimpleRNN(3, activation="relu", **EVERYTHING),
    ],
)
def test_a_layer_is_one_op(layer):
    assert count_whole_layers(layer()) == 1


def test_both_directions_and_a_stack():
    both = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    assert count_whole_layers(both, layers.SimpleRNN(2)) == 3


@pytest.mark.parametrize(
    "steps",
    [
        lambda: [layers.GRU(3, recurrent_activation="hard_sigmoid")],
        lambda: [layers.RNN(Halved(3))],
        lambda: [layers.Masking(), layers.LSTM(3, return_sequences=True)],
    ],
)
def test_other_layers_stay_loops(steps):
    assert count_whole_layers(*steps()) == 0


def test_verify_runs_the_layer_in_tensorflow_and_keras_is_left_as_it_was():
    loop = layers.RNN.inner_loop
    source = enliven(keras.Sequential([keras.Input((None, 5)), layers.LSTM(3), layers.Dense(2)]))
    assert ferrule.verify(source).ok
    assert layers.RNN.inner_loop is loop
