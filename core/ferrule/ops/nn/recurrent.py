"""The usual recurrent layers as one op. Any other is a loop over a cell, from `cells.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import (
    INT64,
    Array,
    Builder,
    Dim,
    Halves,
    Kind,
    Op,
    TensorType,
    Value,
    dims,
    register,
    require,
)
from ferrule.ops.basic.casting import precise, recast, rounded
from ferrule.ops.basic.common import common_dtype, same_shape
from ferrule.ops.basic.elementwise import maximum, widen
from ferrule.ops.basic.movement import narrow, reshape, transpose
from ferrule.ops.linalg.products import matmul
from ferrule.ops.nn import cells
from ferrule.ops.tensor.shaping import pad, squeeze, stack

CellName = Literal["lstm", "gru", "gru_reset_before", "tanh", "relu"]
Direction = Literal["forward", "reverse", "bidirectional"]

ORDERS: dict[str, tuple[str, ...]] = {
    "lstm": ("ifco", "iofc"),
    "gru": ("zrh", "rzh"),
    "gru_reset_before": ("zrh", "rzh"),
    "tanh": ("h",),
    "relu": ("h",),
}
"""For each cell, how its gates may lie side by side, in the letters of `cells.py`."""

_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@register
@frozen
class Recurrent(Op):
    """A layer of `H` units with `G` gates, in `D` directions, over `T` steps of a batch of `B`.

    Its operands are the inputs `[T, B, D, G * H]`, which have been multiplied by their weights and
    given their biases; the recurrent weights `[D, H, G * H]`; the first hidden state `[D, B, H]`;
    for an LSTM the first memory, likewise; for a GRU the bias `[D, H]` of the candidate's recurrent
    product; and perhaps int64 lengths `[B]`, beyond which a row keeps its states and gives zeros.

    Its results are the outputs `[T, B, D, H]`, and then each last state.
    """

    name = "recurrent"
    halves = Halves.COMPUTED
    cell: CellName
    order: str
    direction: Direction = "forward"

    @property
    def states(self) -> int:
        """How many it has."""
        return 2 if self.cell == "lstm" else 1

    @property
    def _floats(self) -> int:
        """How many operands follow the recurrent weights, but for the lengths."""
        return self.states + self.cell.startswith("gru")

    def infer(
        self, inputs: TensorType, weights: TensorType, *rest: TensorType
    ) -> tuple[TensorType, ...]:
        if self.order not in ORDERS[self.cell]:
            raise ModelError(f"{self.order!r} is not an order of the gates of {self.cell}")
        floats, lengths = rest[: self._floats], rest[self._floats :]
        dtype = common_dtype(self, Kind.FLOAT, inputs, weights, *floats)
        if (inputs.rank, weights.rank, len(floats)) != (4, 3, self._floats) or len(lengths) > 1:
            raise ModelError(f"{self.cell} does not take {inputs}, {weights} and {len(rest)} more")
        if lengths and common_dtype(self, Kind.INTEGER, *lengths) != INT64:
            raise ModelError(f"lengths must be int64, not {lengths[0]}")
        (steps, batch), width = inputs.shape[:2], weights.shape[1]
        count, columns = len(_REVERSALS[self.direction]), len(self.order) * width
        state = count, batch, width
        wanted = [(steps, batch, count, columns), (count, width, columns), *[state] * self.states]
        wanted += [(count, width)] * (self._floats - self.states) + [(batch,)]
        for operand, shape in zip((inputs, weights, *rest), wanted, strict=False):
            message = "a recurrent layer has an operand of shape {} where it needs {}"
            require(same_shape(operand.shape, shape), message, operand.shape, shape)
        return TensorType(dtype, (steps, batch, count, width)), *[
            TensorType(dtype, state)
        ] * self.states

    def reference(self, inputs: Array, weights: Array, *rest: Array) -> tuple[Array, ...]:
        steps, batch = inputs.shape[:2]
        states = [precise(state).copy() for state in rest[: self.states]]
        lengths = rest[self._floats] if len(rest) > self._floats else np.full(batch, steps)
        outputs = np.zeros((*inputs.shape[:3], weights.shape[1]), states[0].dtype)
        for index, reverse in enumerate(_REVERSALS[self.direction]):
            matrices = dict(
                zip(self.order, np.split(precise(weights[index]), len(self.order), 1), strict=True)
            )
            extra = precise(rest[self._floats - 1][index])
            for time in reversed(range(steps)) if reverse else range(steps):
                given = np.split(precise(inputs[time, :, index]), len(self.order), 1)
                new = self._step(
                    dict(zip(self.order, given, strict=True)),
                    matrices,
                    states[0][index],
                    states[1][index] if self.states == 2 else extra,
                )
                live = time < lengths
                outputs[time, live, index] = new[0][live]
                for state, value in zip(states, new, strict=True):
                    state[index, live] = value[live]
        return tuple(rounded(result, inputs.dtype) for result in (outputs, *states))

    def _step(
        self, given: dict[str, Array], weights: dict[str, Array], hidden: Array, other: Array
    ) -> list[Array]:
        """`other` is an LSTM's memory, or a GRU's bias."""

        def gate(name: str) -> Array:
            return np.asarray(1 / (1 + np.exp(-(given[name] + hidden @ weights[name]))))

        if self.cell == "lstm":
            memory = gate("f") * other + gate("i") * np.tanh(given["c"] + hidden @ weights["c"])
            return [gate("o") * np.tanh(memory), memory]
        if self.cell in ("tanh", "relu"):
            total = given["h"] + hidden @ weights["h"]
            return [np.tanh(total) if self.cell == "tanh" else np.maximum(total, 0)]
        if self.cell == "gru":
            product = gate("r") * (hidden @ weights["h"] + other)
        else:
            product = (gate("r") * hidden) @ weights["h"] + other
        return [(1 - gate("z")) * np.tanh(given["h"] + product) + gate("z") * hidden]

    def decompose(self, inputs: Value, weights: Value, *rest: Value) -> tuple[Value, ...]:
        def part(x: Value, axis: int, index: int) -> Value:
            return squeeze(narrow(widen(x), axis, index, 1), [axis])

        lengths = [reshape(x, [x.size, 1]) for x in rest[self._floats :]]
        runs = []
        for index, reverse in enumerate(_REVERSALS[self.direction]):
            matrix, *own = (part(x, 0, index) for x in (weights, *rest[: self._floats]))
            cell = self._cell(matrix, own[-1])
            output, last = cells.loop_over(
                cell, part(inputs, 2, index), own[: self.states], *lengths, reverse=reverse
            )
            runs.append((output, *last))
        outputs, *states = zip(*runs, strict=True)
        results = stack(outputs, 2), *(stack(state, 0) for state in states)
        return tuple(recast(result, inputs.dtype) for result in results)

    def _cell(self, matrix: Value, bias: Value) -> cells.Cell:
        if self.cell == "lstm":
            return cells.lstm_cell(matrix, order=self.order)
        if self.cell.startswith("gru"):
            return cells.gru_cell(matrix, bias, order=self.order, reset_after=self.cell == "gru")
        return (
            cells.rnn_cell(matrix)
            if self.cell == "tanh"
            else cells.rnn_cell(matrix, activation=lambda x: maximum(x, 0))
        )

    def cost(self, inputs: TensorType, weights: TensorType, *_: TensorType) -> Dim:
        return dims.product(inputs.shape[:2]) * weights.size


def recurrent(
    cell: CellName,
    x: Value,
    weights: Value,
    recurrence: Value,
    biases: Sequence[Value],
    states: Sequence[Value],
    *,
    order: str | None = None,
    direction: Direction = "forward",
    lengths: Value | None = None,
) -> tuple[Value, list[Value]]:
    """A recurrent layer over `[steps, batch, features]`; see `Recurrent`.

    Args:
        cell: "lstm"; "gru", whose reset gate scales the candidate's recurrent product, or
            "gru_reset_before", where it scales the state; or the activation of a plain layer.
        x: The sequence.
        weights: `[directions, gates * width, features]`.
        recurrence: `[directions, gates * width, width]`.
        biases: Those of the two products, each `[directions, gates * width]`.
        states: The first hidden state, and an LSTM's first memory: `[directions, batch, width]`.
        order: How the gates lie: one of `ORDERS`, and by default the first.
        direction: Which way it runs. Of two directions, the first goes forward.
        lengths: Each sequence's number of steps.

    Returns:
        The outputs, `[steps, batch, directions, width]`, and the last states.
    """
    if (x.rank, weights.rank, recurrence.rank) != (3, 3, 3):
        raise ModelError(
            f"a recurrent layer does not take {x.type}, {weights.type} and {recurrence.type}"
        )
    (count, columns, features), width = weights.shape, recurrence.shape[2]
    outer, inner = biases
    others = [*states]
    if cell.startswith(
        "gru"
    ):  # the candidate is the last gate, and the reset comes before its bias
        others.append(narrow(inner, 1, 2 * width, width))
        inner = pad(narrow(inner, 1, 0, 2 * width), [0, 0], [0, width])
    if lengths is not None:
        others.append(reshape(cells.checked_lengths(lengths, x), [x.shape[1]]))
    matrix = transpose(reshape(weights, [count * columns, features]), [1, 0])
    inputs = matmul(x, matrix) + reshape(outer + inner, [count * columns])
    operands = (
        reshape(inputs, [*x.shape[:2], count, columns]),
        transpose(recurrence, [0, 2, 1]),
        *others,
    )
    op = Recurrent(cell, order or ORDERS[cell][0], direction)
    outputs, *last = Builder.current().emit(op, operands)
    return outputs, last
