"""Stacks of recurrent layers. A single cell is left to PyTorch's decomposition."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value

converters = ConverterMap()

_CELLS: dict[str, tuple[Any, str]] = {
    "lstm": ("lstm", "ifco"),
    "gru": ("gru", "rzh"),
    "rnn_tanh": ("tanh", "h"),
    "rnn_relu": ("relu", "h"),
}
"""Ferrule's name for each, and the order of its gates."""


@converters.add("ferrule::recur")
def recur(
    cell_name: str,
    x: Value,
    initial: Value | Sequence[Value],
    parameters: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    lengths: Value | None = None,
) -> list[Value]:
    """The last layer's outputs, and each kind of state at the end of every layer and direction."""
    if train and dropout and layers > 1:
        raise UnsupportedError("dropout between layers is for training; call `eval()` on the model")
    directions = 2 if bidirectional else 1
    count, stray = divmod(len(parameters), layers * directions)
    if stray:
        raise ModelError(f"{len(parameters)} parameters do not make {layers} layers")
    states = [ops.widen(state) for state in ([initial] if isinstance(initial, Value) else initial)]
    steps, ends = ops.move_axis(ops.widen(x), int(batch_first), 0), []
    for layer in range(layers):
        own = parameters[layer * directions * count :][: directions * count]
        stacked = [ops.stack(list(map(ops.widen, own[i::count])), 0) for i in range(count)]
        if not has_biases:
            stacked[2:2] = [ops.zeros(stacked[0].shape[:2], steps.dtype)] * 2
        starts = [ops.narrow(state, 0, layer * directions, directions) for state in states]
        outputs, last = _layer(cell_name, steps, lengths, starts, *stacked)
        steps = ops.reshape(outputs, [*outputs.shape[:2], directions * outputs.shape[3]])
        ends.append(last)
    finals = (ops.concat(last, 0) for last in zip(*ends, strict=True))
    results = ops.move_axis(steps, 0, int(batch_first)), *finals
    return [ops.cast(result, x.dtype) for result in results]


def _layer(
    cell_name: str, x: Value, lengths: Value | None, starts: Sequence[Value], *parameters: Value
) -> tuple[Value, list[Value]]:
    """The parameters are stacked by direction. A fifth is an LSTM's projection."""
    weights, recurrence, *biases = parameters[:4]
    if len(parameters) == 4:
        (cell, order), both = _CELLS[cell_name], weights.shape[0] == 2
        direction: Any = "bidirectional" if both else "forward"
        return ops.recurrent(
            cell,
            x,
            weights,
            recurrence,
            biases,
            starts,
            order=order,
            direction=direction,
            lengths=lengths,
        )
    runs = [
        _projected(x, lengths, index, *starts, *parameters) for index in range(len(_split(weights)))
    ]
    outputs, *last = zip(*runs, strict=True)
    return ops.stack(outputs, 2), [ops.stack(states, 0) for states in last]


def _projected(x: Value, lengths: Value | None, index: int, *stacked: Value) -> list[Value]:
    """One direction's outputs and last states, by a loop."""
    hidden, memory, *parameters = (_split(item)[index] for item in stacked)
    weights, recurrence, bias, state_bias, projection = (
        ops.move_axis(p, -1, 0) for p in parameters
    )
    unprojected = ops.lstm_cell(recurrence, order="ifco")

    def cell(*operands: Value) -> list[Value]:
        output, kept = unprojected(*operands)
        return [ops.matmul(output, projection), kept]

    inputs = ops.matmul(x, weights) + (bias + state_bias)
    outputs, last = ops.recur(cell, inputs, [hidden, memory], lengths=lengths, reverse=index > 0)
    return [outputs, *last]


def _split(stacked: Value) -> list[Value]:
    count = stacked.shape[0]
    assert isinstance(count, int)
    return [ops.squeeze(part, [0]) for part in ops.split(stacked, [1] * count, 0)]


for _name in _CELLS:
    converters.add(f"aten::{_name}.input")(functools.partial(recur, _name))
