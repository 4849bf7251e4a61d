"""The fused recurrent cells of `tf.contrib.rnn`. They give out their gates and their state."""

from __future__ import annotations

import functools

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value
from ferrule_tensorflow.operands import size_in

converters = ConverterMap()

_LSTM_RESULTS = 7


def _lstm_step(
    order: str,
    x: Value,
    memory: Value,
    hidden: Value,
    weights: Value,
    input_peephole: Value,
    forget_peephole: Value,
    output_peephole: Value,
    bias: Value,
    *,
    cell_clip: float,
    use_peephole: bool,
    forget_bias: float = 0.0,
) -> list[Value]:
    """`order` is how the input, forget and output gates and the candidate lie in the weights."""
    product = ops.matmul(ops.concat([x, hidden], 1), weights) + bias
    sums = dict(zip(order, ops.split(product, [hidden.shape[1]] * 4, 1), strict=True))

    def gate(total: Value, peephole: Value, seen: Value) -> Value:
        return ops.sigmoid(total + peephole * seen if use_peephole else total)

    admitted = gate(sums["i"], input_peephole, memory)
    kept = gate(sums["f"] + forget_bias, forget_peephole, memory)
    candidate = ops.tanh(sums["c"])
    memory = admitted * candidate + kept * memory
    if cell_clip > 0:
        memory = ops.clip(memory, -cell_clip, cell_clip)
    shown, squashed = gate(sums["o"], output_peephole, memory), ops.tanh(memory)
    return [admitted, memory, kept, shown, candidate, squashed, shown * squashed]


def _lstm(
    order: str,
    length: Value,
    x: Value,
    memory: Value,
    hidden: Value,
    *parameters: Value,
    cell_clip: float,
    use_peephole: bool,
    forget_bias: float = 0.0,
) -> list[Value]:
    """Every result of every step. Beyond `length` they are zero."""
    step = functools.partial(
        _lstm_step, order, cell_clip=cell_clip, use_peephole=use_peephole, forget_bias=forget_bias
    )

    def cell(item: Value, _outputs: Value, *states: Value) -> list[Value]:
        results = step(item, *states, *parameters)
        return [ops.concat(results, 1), results[1], results[-1]]

    (batch, width), steps = hidden.shape, size_in(length)
    start = [ops.full([batch, _LSTM_RESULTS * width], 0, x.dtype), memory, hidden]
    outputs, _ = ops.recur(cell, ops.narrow(x, 0, 0, steps), start)
    outputs = ops.pad(outputs, [0, 0, 0], [x.shape[0] - steps, 0, 0])
    return ops.split(outputs, [width] * _LSTM_RESULTS, 2)


converters.add("LSTMBlockCell")(functools.partial(_lstm_step, "icfo"))
converters.add("BlockLSTM")(functools.partial(_lstm, "icfo"))
converters.add("BlockLSTMV2")(functools.partial(_lstm, "ifco"))


@converters.add("GRUBlockCell")
def gru_step(
    x: Value, hidden: Value, gate_weights: Value, weights: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    gates = ops.sigmoid(ops.matmul(ops.concat([x, hidden], 1), gate_weights) + gate_bias)
    reset, update = ops.split(gates, [hidden.shape[1]] * 2, 1)
    candidate = ops.tanh(ops.matmul(ops.concat([x, reset * hidden], 1), weights) + bias)
    return [reset, update, candidate, update * (hidden - candidate) + candidate]
