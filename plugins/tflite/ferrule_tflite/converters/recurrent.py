"""The fused recurrent layers. Each returns its results, and then its variables' new values.

Quantised ones compute in floats, and round their states at each step as their tensors do.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import Value
from ferrule_tflite.floats import CLAMPS, dequantized, node_of, stored
from ferrule_tflite.tensors import Tensor

converters = ConverterMap()

_Operands: TypeAlias = Sequence[Value | None]
_Run: TypeAlias = tuple[Value, list[Value]]
"""The outputs by step, and the last states."""

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    **{name: functools.partial(ops.clip, low=a, high=b) for name, (a, b) in CLAMPS.items()},
    "TANH": ops.tanh,
}
_NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class _Layer:
    """One direction of a layer: its weights, its states and the tensors that hold those."""

    weights: _Operands
    states: list[Value]
    tensors: list[Tensor]
    reverse: bool

    @classmethod
    def of(
        cls,
        operands: _Operands,
        context: Context,
        weights: Sequence[int],
        states: Sequence[int],
        *,
        reverse: bool = False,
    ) -> _Layer:
        """The layer whose operands are at these places."""
        given, node = dict(enumerate(operands)), node_of(context)
        tensors = [x for x in map(dict(enumerate(node.operands)).get, states) if x]
        if len(tensors) != len(states) or not all(x.record["is_variable"] for x in tensors):
            raise ModelError("its states are not variable tensors")
        values = _required([given.get(place) for place in states])
        return cls([given.get(place) for place in weights], values, tensors, reverse)

    def recur(self, cell: Callable[..., Sequence[Value]], inputs: Value) -> _Run:
        """A loop over the steps."""

        def step(*operands: Value) -> list[Value]:
            states = zip(cell(*operands), self.tensors, strict=True)
            return [dequantized(stored(state, tensor), tensor) for state, tensor in states]

        return ops.recur(step, inputs, self._by_row(inputs), reverse=self.reverse)

    def fused(self, cell: Any, x: Value, weights: Value, recurrence: Value, bias: Value) -> _Run:
        """The same on Ferrule's recurrent kernel, for a plain cell."""
        weights, recurrence, bias, *states = (
            ops.unsqueeze(item, [0]) for item in (weights, recurrence, bias, *self._by_row(x))
        )
        biases = bias, ops.zeros(bias.shape, bias.dtype)
        outputs, last = ops.recurrent(
            cell,
            x,
            weights,
            recurrence,
            biases,
            states,
            direction="reverse" if self.reverse else "forward",
        )
        return ops.squeeze(outputs, [2]), [ops.squeeze(state, [0]) for state in last]

    @property
    def has_float_states(self) -> bool:
        """Whether nothing is rounded between steps."""
        return not any(tensor.coding for tensor in self.tensors)

    def _by_row(self, x: Value) -> list[Value]:
        return [
            ops.reshape(state, [x.shape[1], -1]) if state.rank != 2 else state
            for state in self.states
        ]


def _required(operands: _Operands) -> list[Value]:
    present = [item for item in operands if item is not None]
    if len(present) < len(operands):
        raise ModelError("it lacks an input that it needs")
    return present


def _product(x: Value, weights: Value) -> Value:
    return ops.matmul(x, ops.transpose(weights, [1, 0]))


def _clipped(x: Value, limit: float) -> Value:
    return ops.clip(x, -limit, limit) if limit > 0 else x


def _rnn(x: Value, layer: _Layer, *, activation: str) -> _Run:
    weights, recurrence, bias = _required(layer.weights)
    if activation in ("RELU", "TANH") and layer.has_float_states:
        return layer.fused(activation.lower(), x, weights, recurrence, bias)
    function = choose("activation", activation, _ACTIVATIONS)
    cell = ops.rnn_cell(ops.transpose(recurrence, [1, 0]), activation=function)
    return layer.recur(cell, _product(x, weights) + bias)


def _lstm(
    x: Value,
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
    if not extras and (gates, activation) == ("ifco", "TANH") and layer.has_float_states:
        return layer.fused("lstm", x, weights, recurrence, bias)

    def by_gate(sums: Value) -> dict[str, Value]:
        parts = ops.split(sums, [sums.shape[-1] // len(gates)] * len(gates), -1)
        return dict(zip(gates, parts, strict=True))

    def cell(step: Value, hidden: Value, memory: Value) -> list[Value]:
        if diagonal_recurrence:
            sums = by_gate(step + ops.tile(hidden, [1, len(gates)]) * recurrence)
        else:
            sums = by_gate(step + _product(hidden, recurrence))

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
            hidden = _product(hidden, projection)
            hidden = _clipped(
                hidden if projection_bias is None else hidden + projection_bias, proj_clip
            )
        return [hidden, memory]

    return layer.recur(cell, _product(x, weights) if norms else _product(x, weights) + bias)


@dataclass(frozen=True)
class _Kind:
    """Where the operands of a kind of layer lie: the weights and the states of each direction."""

    run: Callable[..., _Run]
    one_way: tuple[Sequence[int], Sequence[int]]
    both_ways: Sequence[tuple[Sequence[int], Sequence[int]]]

    def _over_time(
        self, x: Value, layer: _Layer, time_major: bool, options: dict[str, Any]
    ) -> _Run:
        time = 0 if time_major else 1
        outputs, states = self.run(ops.move_axis(x, time, 0), layer, **options)
        pairs = zip(states, layer.states, strict=True)
        return ops.move_axis(outputs, 0, time), [ops.reshape(new, old.shape) for new, old in pairs]

    def sequence(
        self, x: Value, *rest: Value | None, time_major: bool, context: Context, **options: Any
    ) -> list[Value]:
        """The converter for a sequence."""
        layer = _Layer.of((x, *rest), context, *self.one_way)
        outputs, states = self._over_time(x, layer, time_major, options)
        return [outputs, *states]

    def step(self, x: Value, *rest: Value | None, context: Context, **options: Any) -> list[Value]:
        """The converter for one step."""
        x = ops.unsqueeze(x, [0])
        outputs, *states = self.sequence(x, *rest, time_major=True, context=context, **options)
        return [ops.squeeze(outputs, [0]), *states]

    def bidirectional(
        self,
        x: Value,
        *rest: Value | None,
        time_major: bool,
        merge_outputs: bool,
        context: Context,
        **options: Any,
    ) -> list[Value]:
        """The converter for a sequence that is read from both ends."""
        if any(item is not None for item in rest[self.both_ways[1][1][-1] :]):
            raise UnsupportedError("it has an auxiliary input")
        layers = (
            _Layer.of((x, *rest), context, *places, reverse=reverse)
            for places, reverse in zip(self.both_ways, (False, True), strict=True)
        )
        (forward, first), (backward, second) = (
            self._over_time(x, layer, time_major, options) for layer in layers
        )
        outputs = [ops.concat([forward, backward], -1)] if merge_outputs else [forward, backward]
        return [*outputs, *first, *second]


_KINDS = {
    "RNN": _Kind(_rnn, ([1, 2, 3], [4]), [([1, 2, 3], [4]), ([5, 6, 7], [8])]),
    "LSTM": _Kind(
        _lstm,
        ([*range(1, 18), *range(20, 24)], [18, 19]),
        [(range(1, 18), [35, 36]), (range(18, 35), [37, 38])],
    ),
}
for _name, _kind in _KINDS.items():
    converters.add(_name)(_kind.step)
    converters.add(f"UNIDIRECTIONAL_SEQUENCE_{_name}")(_kind.sequence)
    converters.add(f"BIDIRECTIONAL_SEQUENCE_{_name}")(_kind.bidirectional)


@converters.add("SVDF")
def svdf(x: Value, *operands: Value | None, rank: int, activation: str) -> list[Value]:
    """Each filter keeps its latest projections of the input, and weighs them by their age."""
    by_feature, by_time, bias, state = operands
    by_feature, by_time, state = _required([by_feature, by_time, state])
    batch, (filters, length) = x.shape[0], by_time.shape
    older = ops.narrow(ops.reshape(state, [batch, filters, length]), 2, 1, length - 1)
    memory = ops.concat([older, ops.unsqueeze(_product(x, by_feature), [2])], 2)
    sums = ops.reduce("sum", ops.reshape(memory * by_time, [batch, -1, rank * length]), [2])
    result = choose("activation", activation, _ACTIVATIONS)(sums if bias is None else sums + bias)
    return [result, ops.reshape(memory, state.shape)]
