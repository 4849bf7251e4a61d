"""The fused recurrent layers. Each returns its results, and then its variables' new values.

Quantised ones compute in floats, and round their states at each step as their tensors do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import Value
from ferrule_tflite.converters.products import affine
from ferrule_tflite.floats import CLAMPS, dequantized, node_of, stored
from ferrule_tflite.tensors import Tensor

converters = ConverterMap()

_Operands: TypeAlias = Sequence[Value | None]
_Run: TypeAlias = tuple[Value, list[Value]]
"""The outputs by step, and the last states."""

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    **{name: partial(ops.clip, low=a, high=b) for name, (a, b) in CLAMPS.items()},
    "TANH": ops.tanh,
}
_NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class _Layer:
    """One direction of a layer, over `x` of shape `[steps, batch, features]`."""

    x: Value
    weights: _Operands
    states: list[Value]
    tensors: list[Tensor]  # that hold the states
    reverse: bool

    def recur(self, cell: Callable[..., Sequence[Value]], inputs: Value) -> _Run:
        """A loop over the steps."""

        def step(*operands: Value) -> list[Value]:
            states = zip(cell(*operands), self.tensors, strict=True)
            return [dequantized(stored(state, tensor), tensor) for state, tensor in states]

        return ops.recur(step, inputs, self.states, reverse=self.reverse)

    def fused(self, cell: Any, *weights: Value) -> _Run:
        """The same on Ferrule's recurrent kernel, for a plain cell whose states are floats."""
        w, r, bias, *states = (ops.unsqueeze(item, [0]) for item in (*weights, *self.states))
        biases = bias, ops.zeros(bias.shape, bias.dtype)
        direction: Any = "reverse" if self.reverse else "forward"
        outputs, last = ops.recurrent(cell, self.x, w, r, biases, states, direction=direction)
        return ops.squeeze(outputs, [2]), [ops.squeeze(state, [0]) for state in last]


def _required(operands: _Operands) -> list[Value]:
    present = [item for item in operands if item is not None]
    if len(present) < len(operands):
        raise ModelError("it lacks an input that it needs")
    return present


def _clipped(x: Value, limit: float) -> Value:
    return ops.clip(x, -limit, limit) if limit > 0 else x


def _rnn(layer: _Layer, *, activation: str) -> _Run:
    weights, recurrence, bias = _required(layer.weights)
    if activation in ("RELU", "TANH") and not layer.tensors[0].coding:
        return layer.fused(activation.lower(), weights, recurrence, bias)
    function = choose("activation", activation, _ACTIVATIONS)
    cell = ops.rnn_cell(ops.transpose(recurrence, [1, 0]), activation=function)
    return layer.recur(cell, affine(layer.x, weights, bias))


def _lstm(
    layer: _Layer,
    *,
    activation: str,
    cell_clip: float,
    proj_clip: float,
    kernel_type: str = "FULL",
    diagonal_recurrence: bool = False,
) -> _Run:
    """Weights come by gate: input, forget, cell and output. The first may be `1 - forget`."""
    choose("kernel_type", kernel_type, {"FULL": None})
    function, given = choose("activation", activation, _ACTIVATIONS), layer.weights
    gates = "fco" if given[0] is None else "ifco"
    weights, recurrence, bias = (
        ops.concat(_required(given[end - len(gates) : end]), 0) for end in (4, 8, 15)
    )
    peepholes = {k: x for k, x in zip("ifo", given[8:11], strict=True) if x is not None}
    norms = {k: x for k, x in zip("ifco", given[17:], strict=False) if x is not None}
    projection, projection_bias = given[15:17]
    extras = peepholes or norms or projection is not None or diagonal_recurrence or cell_clip > 0
    if not extras and (gates, activation) == ("ifco", "TANH") and not layer.tensors[0].coding:
        return layer.fused("lstm", weights, recurrence, bias)

    def by_gate(sums: Value) -> dict[str, Value]:
        parts = ops.split(sums, [sums.shape[-1] // len(gates)] * len(gates), -1)
        return dict(zip(gates, parts, strict=True))

    def cell(step: Value, hidden: Value, memory: Value) -> list[Value]:
        if diagonal_recurrence:
            sums = by_gate(step + ops.tile(hidden, [1, len(gates)]) * recurrence)
        else:
            sums = by_gate(step + affine(hidden, recurrence))

        def total(gate: str, seen: Value) -> Value:
            result = sums[gate] + peepholes[gate] * seen if gate in peepholes else sums[gate]
            if not norms:
                return result
            return ops.layer_norm(result, norms[gate], by_gate(bias)[gate], epsilon=_NORM_EPSILON)

        forget = ops.sigmoid(total("f", memory))
        admit = ops.sigmoid(total("i", memory)) if "i" in gates else 1 - forget
        memory = _clipped(forget * memory + admit * function(total("c", memory)), cell_clip)
        hidden = ops.sigmoid(total("o", memory)) * function(memory)
        if projection is not None:
            hidden = _clipped(affine(hidden, projection, projection_bias), proj_clip)
        return [hidden, memory]

    return layer.recur(cell, affine(layer.x, weights, None if norms else bias))


def _sequence(
    run: Callable[..., _Run],
    directions: Sequence[tuple[Sequence[int], Sequence[int]]],
    x: Value,
    *operands: Value | None,
    context: Context,
    time_major: bool = True,
    merge_outputs: bool = False,
    **options: Any,
) -> list[Value]:
    """`directions` say where the weights and the states of each are. A matrix is a single step."""
    given, tensors = dict(enumerate(operands, 1)), dict(enumerate(node_of(context).operands))
    if len(directions) == 2 and len(operands) > directions[1][1][-1]:
        raise UnsupportedError("it has an auxiliary input")
    time, lone = int(not time_major), [0] if x.rank == 2 else []
    x, outputs, updated = ops.move_axis(ops.unsqueeze(x, lone), time, 0), [], []
    for index, (weights, states) in enumerate(directions):
        variables = [t for t in map(tensors.get, states) if t and t.record["is_variable"]]
        if len(variables) < len(states):
            raise ModelError("its states are not variable tensors")
        old = _required(list(map(given.get, states)))
        rows = [s if s.rank == 2 else ops.reshape(s, [x.shape[1], -1]) for s in old]
        layer = _Layer(x, list(map(given.get, weights)), rows, variables, reverse=index == 1)
        output, new = run(layer, **options)
        outputs.append(ops.squeeze(ops.move_axis(output, 0, time), lone))
        updated += [ops.reshape(a, b.shape) for a, b in zip(new, old, strict=True)]
    return [*([ops.concat(outputs, -1)] if merge_outputs else outputs), *updated]


_LSTM_PLACES = [([*range(1, 18), *range(20, 24)], [18, 19])]
for _name, _run, _one_way, _both_ways in (
    ("RNN", _rnn, [([1, 2, 3], [4])], [([1, 2, 3], [4]), ([5, 6, 7], [8])]),
    ("LSTM", _lstm, _LSTM_PLACES, [(range(1, 18), [35, 36]), (range(18, 35), [37, 38])]),
):
    converters.add(_name, f"UNIDIRECTIONAL_SEQUENCE_{_name}")(partial(_sequence, _run, _one_way))
    converters.add(f"BIDIRECTIONAL_SEQUENCE_{_name}")(partial(_sequence, _run, _both_ways))


@converters.add("SVDF")
def svdf(x: Value, *operands: Value | None, rank: int, activation: str) -> list[Value]:
    """Each filter keeps its latest projections of the input, and weighs them by their age."""
    by_feature, by_time, bias, state = operands
    by_feature, by_time, state = _required([by_feature, by_time, state])
    batch, (filters, length) = x.shape[0], by_time.shape
    older = ops.narrow(ops.reshape(state, [batch, filters, length]), 2, 1, length - 1)
    memory = ops.concat([older, ops.unsqueeze(affine(x, by_feature), [2])], 2)
    sums = ops.reduce("sum", ops.reshape(memory * by_time, [batch, -1, rank * length]), [2])
    result = choose("activation", activation, _ACTIVATIONS)(sums if bias is None else sums + bias)
    return [result, ops.reshape(memory, state.shape)]
