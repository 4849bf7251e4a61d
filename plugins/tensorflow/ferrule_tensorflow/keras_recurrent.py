"""Tracing Keras's LSTM, GRU and RNN layers so that each converts as one op, and not as a loop.

The layer becomes a call of a function that says which cell it implements, in the attribute that
TensorFlow has for this. The function's body steps Keras's own cell, so TensorFlow can still run it.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

from ferrule_tensorflow.converters.layers import RECURRENT
from ferrule_tensorflow.operations import IMPLEMENTS

_PATCHING = threading.RLock()


@contextlib.contextmanager
def whole_recurrent_layers(exempt: Callable[[Any], Any]) -> Iterator[None]:
    """Affects the outermost function that this thread traces, and no `tf.function` within it.

    `exempt` keeps AutoGraph away from a function.
    """
    if not (keras := sys.modules.get("keras")) or not hasattr(keras.layers.RNN, "inner_loop"):
        yield
        return
    thread = threading.get_ident()
    with _PATCHING:
        loop = keras.layers.RNN.inner_loop

        def inner_loop(
            layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
        ) -> Any:
            is_plain = not training and all(item is None for item in tf.nest.flatten(mask))
            is_ours = threading.get_ident() == thread and _is_outermost_trace()
            if is_ours and is_plain and (name := _cell_name(layer.cell, keras)):
                return _layer(name, layer, sequences, tf.nest.flatten(initial_state))
            return loop(layer, sequences, initial_state, mask, training)

        with mock.patch.object(keras.layers.RNN, "inner_loop", exempt(inner_loop)):
            yield


def _is_outermost_trace() -> bool:
    graph = tf.compat.v1.get_default_graph()
    return bool(graph.building_function and not graph.outer_graph.building_function)


def _cell_name(cell: Any, keras: Any) -> str | None:
    """What `ops.recurrent` calls a cell, if it is one of Keras's own with the usual activations."""
    layers, activations, kind = keras.layers, keras.activations, type(cell)
    if kind not in (layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell):
        return None
    if cell.dtype_policy.name != "float32" or cell.call.__module__ != kind.__module__:
        return None
    if kind is layers.SimpleRNNCell:
        return {activations.tanh: "tanh", activations.relu: "relu"}.get(cell.activation)
    if (cell.activation, cell.recurrent_activation) != (activations.tanh, activations.sigmoid):
        return None
    return "lstm" if kind is layers.LSTMCell else "gru" if cell.reset_after else "gru_reset_before"


def _layer(name: str, layer: Any, sequences: Any, states: list[Any]) -> tuple[Any, Any, list[Any]]:
    """The last output, all outputs and the last states, as `inner_loop` gives them."""
    cell = layer.cell

    def step(before: list[Any], x: Any) -> list[Any]:
        return list(tf.nest.flatten(cell(x, before, training=False)[1]))

    def recurrent(steps: Any, weights: list[Any], first: list[Any]) -> list[Any]:
        del weights  # they are for the converter; the cell reads its own
        history = tf.scan(step, steps, first)
        return [history[0], *(state[-1] for state in history)]

    marks = {IMPLEMENTS: f"{RECURRENT} {name}"}
    function = tf.function(recurrent, autograph=False, experimental_attributes=marks)
    steps = tf.transpose(tf.cast(sequences, tf.float32), [1, 0, 2])
    bias = tf.zeros(cell.kernel.shape[1]) if cell.bias is None else cell.bias
    weights = list(map(tf.convert_to_tensor, (cell.kernel, cell.recurrent_kernel, bias)))
    first = list(map(tf.convert_to_tensor, states))
    arguments = (steps[::-1] if layer.go_backwards else steps, weights, first)
    outputs, *last = function.get_concrete_function(*arguments)(*arguments)
    return last[0], tf.transpose(outputs, [1, 0, 2]), last
