"""Whole recurrent layers: those of `keras_recurrent`, and cuDNN's, which Keras uses on a GPU."""

from __future__ import annotations

from typing import Any

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import Dim, Value, dims, require
from ferrule_tensorflow.operands import require_rank, require_shape

converters = ConverterMap()

RECURRENT = "ferrule::recurrent"
"""The op of a whole layer. With a cell's name, it marks that layer's function."""

_CUDNN_GATES = {"lstm": "ifco", "gru": "rzh"}
_KERAS_GATES = {"lstm": "ifco", "gru": "zrh", "gru_reset_before": "zrh", "tanh": "h", "relu": "h"}
_BETWEEN_LAYERS = ("dropout", "seed", "seed2", "is_training")


def _unpacked(parameters: Value, features: Dim, width: Dim, gates: int) -> list[Value]:
    """The matrices for the input and the state, and their biases, as of one direction."""
    total = gates * width
    shapes = [(1, total, features), (1, total, width), (1, total), (1, total)]
    require_shape(parameters, [total * (features + width + 2)], "weights of one layer")
    return list(map(ops.reshape, ops.split(parameters, list(map(dims.product, shapes)), 0), shapes))


@converters.add("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", ignores=_BETWEEN_LAYERS)
def cudnn_layer(
    x: Value,
    hidden: Value,
    memory: Value,
    parameters: Value,
    lengths: Value | None = None,
    *,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    num_proj: int = 0,
    time_major: bool = True,
) -> list[Value]:
    """The outputs, the last states, and unused scratch space.

    A state has its axis of layers where `x` has its steps.
    """
    if direction != "unidirectional" or input_mode != "linear_input" or num_proj:
        raise UnsupportedError("only a layer of one direction, as Keras makes them, converts")
    order, axis = choose("rnn_mode", rnn_mode, _CUDNN_GATES), 0 if time_major else 1
    states = [hidden, memory] if rnn_mode == "lstm" else [hidden]
    for operand in (x, *states):
        require_rank(operand, 3)
    count, width = hidden.shape[axis], hidden.shape[2]
    require(dims.equal(count, 1), "a stack of {} cuDNN layers does not convert", count)
    weights, recurrence, *biases = _unpacked(parameters, x.shape[2], width, len(order))
    steps, *start = (ops.move_axis(operand, axis, 0) for operand in (x, *states))
    cell: Any = rnn_mode
    outputs, last = ops.recurrent(
        cell, steps, weights, recurrence, biases, start, order=order, lengths=lengths
    )
    results = [ops.move_axis(item, 0, axis) for item in (ops.squeeze(outputs, [2]), *last)]
    return results + [ops.zeros([0], x.dtype)] * (5 - len(results))


@converters.add(RECURRENT)
def keras_layer(
    steps: Value, kernel: Value, recurrence: Value, bias: Value, *states: Value, cell: Any
) -> list[Value]:
    """The outputs and the last states. A GRU's `bias` may have a row for each product."""
    order = choose("cell", cell, _KERAS_GATES)
    for matrix in (kernel, recurrence, *states):
        require_rank(matrix, 2)
    weights = [ops.unsqueeze(ops.move_axis(item, 0, 1), [0]) for item in (kernel, recurrence)]
    if bias.rank == 2:
        biases = ops.split(bias, [1, 1], 0)
    else:
        biases = [ops.unsqueeze(item, [0]) for item in (bias, ops.zeros(bias.shape, bias.dtype))]
    start = [ops.unsqueeze(state, [0]) for state in states]
    outputs, last = ops.recurrent(cell, steps, weights[0], weights[1], biases, start, order=order)
    return [ops.squeeze(outputs, [2]), *(ops.squeeze(state, [0]) for state in last)]
