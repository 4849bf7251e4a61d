"""Stacks of recurrent layers. A single cell is left to PyTorch's decomposition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value

converters = ConverterMap()

_Cell = Callable[..., Sequence[Value]]


@dataclass(frozen=True)
class _Weights:
    """Those of one direction of one layer. The matrices multiply from the right."""

    input: Value
    recurrence: Value
    input_bias: Value
    recurrence_bias: Value
    projection: Value | None = None

    @classmethod
    def of(cls, parameters: Sequence[Value], *, has_biases: bool) -> _Weights:
        items = [ops.move_axis(ops.widen(item), -1, 0) for item in parameters]
        if not has_biases:
            items[2:2] = [ops.full(items[0].shape[1:], 0, items[0].dtype)] * 2
        return cls(*items)


def _plain(weights: _Weights, activation: Callable[[Value], Value]) -> tuple[_Cell, Value]:
    cell = ops.rnn_cell(weights.recurrence, activation=activation)
    return cell, weights.input_bias + weights.recurrence_bias


def _gru(weights: _Weights) -> tuple[_Cell, Value]:
    width = weights.recurrence.shape[0]
    gate_bias, candidate_bias = ops.split(weights.recurrence_bias, [2 * width, width], 0)
    cell = ops.gru_cell(weights.recurrence, candidate_bias, order="rzh")
    return cell, weights.input_bias + ops.pad(gate_bias, [0], [width])


def _lstm(weights: _Weights) -> tuple[_Cell, Value]:
    unprojected, projection = ops.lstm_cell(weights.recurrence, order="ifco"), weights.projection

    def cell(*operands: Value) -> list[Value]:
        hidden, memory = unprojected(*operands)
        return [hidden if projection is None else ops.matmul(hidden, projection), memory]

    return cell, weights.input_bias + weights.recurrence_bias


_CELLS: dict[str, Callable[[_Weights], tuple[_Cell, Value]]] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": functools.partial(_plain, activation=ops.tanh),
    "rnn_relu": functools.partial(_plain, activation=ops.relu),
}
"""Each gives the cell, and the bias that can be added to all steps beforehand."""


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
) -> list[Value]:
    """The last layer's outputs, and each kind of state at the end of every layer and direction."""
    if train and dropout and layers > 1:
        raise UnsupportedError("dropout between layers is for training; call `eval()` on the model")
    reversals = [False, True] if bidirectional else [False]
    count, stray = divmod(len(parameters), layers * len(reversals))
    if stray:
        raise ModelError(f"{len(parameters)} parameters do not make {layers} layers")
    states = [initial] if isinstance(initial, Value) else initial
    steps = ops.move_axis(ops.widen(x), int(batch_first), 0)
    ends = []
    for layer in range(layers):
        outputs = []
        for index, reverse in enumerate(reversals, layer * len(reversals)):
            weights = _Weights.of(parameters[index * count :][:count], has_biases=has_biases)
            cell, bias = _CELLS[cell_name](weights)
            starts = [ops.squeeze(ops.narrow(ops.widen(s), 0, index, 1), [0]) for s in states]
            inputs = ops.matmul(steps, weights.input) + bias
            output, last = ops.recur(cell, inputs, starts, reverse=reverse)
            outputs.append(output)
            ends.append(last)
        steps = ops.concat(outputs, 2)
    finals = (ops.stack(last, 0) for last in zip(*ends, strict=True))
    results = ops.move_axis(steps, 0, int(batch_first)), *finals
    return [ops.cast(result, x.dtype) for result in results]


for _name in _CELLS:
    converters.add(f"aten::{_name}.input")(functools.partial(recur, _name))
