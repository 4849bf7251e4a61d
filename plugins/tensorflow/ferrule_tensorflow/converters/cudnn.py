"""cuDNN's recurrent layers, which Keras emits for an LSTM or GRU when it traces beside a GPU."""

from __future__ import annotations

from typing import Any

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import Dim, Value, dims, require
from ferrule_tensorflow.operands import require_rank, require_shape

converters = ConverterMap()

_GATES = {"lstm": "ifco", "gru": "rzh"}
_BETWEEN_LAYERS = ("dropout", "seed", "seed2", "is_training")


def _unpacked(parameters: Value, features: Dim, width: Dim, gates: int) -> list[Value]:
    """The matrices for the input and the state, and their biases, as of one direction."""
    total = gates * width
    shapes = [(1, total, features), (1, total, width), (1, total), (1, total)]
    require_shape(parameters, [total * (features + width + 2)], "weights of one layer")
    return list(map(ops.reshape, ops.split(parameters, list(map(dims.product, shapes)), 0), shapes))


@converters.add("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", ignores=_BETWEEN_LAYERS)
def layer(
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
    order, axis = choose("rnn_mode", rnn_mode, _GATES), 0 if time_major else 1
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
