"""cuDNN's recurrent layers, which Keras emits for an LSTM or GRU when it traces beside a GPU."""

from __future__ import annotations

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import Dim, Value, dims, require
from ferrule_tensorflow.operands import require_rank, require_shape

converters = ConverterMap()

_GATES = {"lstm": "ifco", "gru": "rzh"}
_BETWEEN_LAYERS = ("dropout", "seed", "seed2", "is_training")


def _unpacked(parameters: Value, features: Dim, width: Dim, gates: int) -> list[Value]:
    """The matrices for the input and the state, with the gates side by side, and their biases."""
    total = gates * width
    sizes = [total * features, total * width, total, total]
    require_shape(parameters, [total * (features + width + 2)], "weights of one layer")
    weights, recurrence, *biases = ops.split(parameters, sizes, 0)
    matrices = ops.reshape(weights, [total, features]), ops.reshape(recurrence, [total, width])
    return [*(ops.move_axis(matrix, 0, 1) for matrix in matrices), *biases]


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
    weights, recurrence, bias, state_bias = _unpacked(parameters, x.shape[2], width, len(order))
    if rnn_mode == "lstm":
        cell = ops.lstm_cell(recurrence, order=order)
    else:
        gate_bias, candidate_bias = ops.split(state_bias, [2 * width, width], 0)
        cell = ops.gru_cell(recurrence, candidate_bias, order=order)
        state_bias = ops.pad(gate_bias, [0], [width])
    steps = ops.matmul(ops.move_axis(x, axis, 0), weights) + (bias + state_bias)
    start = [ops.squeeze(state, [axis]) for state in states]
    outputs, last = ops.recur(cell, steps, start, lengths=lengths)
    last, scratch = [ops.unsqueeze(state, [axis]) for state in last], ops.zeros([0], x.dtype)
    return [ops.move_axis(outputs, 0, axis), *last, *[scratch] * (4 - len(last))]
