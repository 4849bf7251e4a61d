"""RNN, GRU and LSTM."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, Dim, Value, dims, require
from ferrule_onnx.quantized import dynamic_quantize

converters = ConverterMap()

_Activation = Callable[[Value], Value]
_Cell = Callable[..., Sequence[Value]]

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x < alpha, 0, x), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (ops.hard_sigmoid, (0.2, 0.5)),
    "elu": (ops.elu, (1.0,)),
    "softsign": (ops.softsign, ()),
    "softplus": (ops.softplus, ()),
}
"""Each function, with the defaults of the alpha and the beta that it takes."""

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
"""Whether each direction runs backward."""


@dataclass(frozen=True)
class _Weights:
    """One direction's weights. The matrices multiply from the right."""

    input: Value
    recurrence: Value
    input_bias: Value
    recurrence_bias: Value

    @property
    def width(self) -> Dim:
        return self.recurrence.shape[0]


@dataclass(frozen=True)
class _Direction:
    """A cell, with the weights and the `bias` that make its inputs."""

    weights: _Weights
    bias: Value
    cell: _Cell


@dataclass(frozen=True)
class _Layer:
    """The attributes that the three operators share."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0

    @classmethod
    def of(cls, attributes: dict[str, Any]) -> _Layer:
        if unread := attributes.keys() - {field.name for field in dataclasses.fields(cls)}:
            raise UnsupportedError(
                f"its converter does not read the attribute {', '.join(map(repr, sorted(unread)))}"
            )
        return cls(**attributes)

    @property
    def reversals(self) -> list[bool]:
        return choose("direction", self.direction, _DIRECTIONS)

    def functions(self, *defaults: str) -> list[list[_Activation]]:
        """The activations of each direction. Only those that take an alpha or a beta use one up."""
        each, count = len(defaults), len(defaults) * len(self.reversals)
        names = self.activations or defaults * len(self.reversals)
        if len(names) not in (count, 2 * each):  # RNN's own default has two for any direction
            raise ModelError(f"activations {list(names)} must be {count} names")
        given = iter(self.activation_alpha), iter(self.activation_beta)
        functions = [_activation(name, given) for name in names]
        return [functions[start : start + each] for start in range(0, count, each)]

    def clipped(self, function: _Activation) -> _Activation:
        limit = self.clip
        return function if limit is None else lambda x: function(ops.clip(x, -limit, limit))

    def weights(
        self, gates: int, x: Value, weights: Value, recurrence: Value, bias: Value | None
    ) -> list[_Weights]:
        """The operands W, R and B, checked and taken apart by direction."""
        if x.rank != 3 or recurrence.rank != 3:
            raise ModelError(
                f"X and R must have rank 3, but they are {x.type} and {recurrence.type}"
            )
        width = recurrence.shape[2] if self.hidden_size is None else self.hidden_size
        if bias is None:
            bias = ops.full([len(self.reversals), 2 * gates * width], 0, x.dtype)
        parts = zip(
            self.by_direction("W", weights, gates * width, x.shape[2]),
            self.by_direction("R", recurrence, gates * width, width),
            self.by_direction("B", bias, 2 * gates * width),
            strict=True,
        )
        return [
            _Weights(
                ops.transpose(w, [1, 0]),
                ops.transpose(r, [1, 0]),
                *ops.split(b, [gates * width] * 2, 0),
            )
            for w, r, b in parts
        ]

    def by_direction(self, name: str, operand: Value, *shape: Dim) -> list[Value]:
        """An operand's part of this `shape` for each direction, in the type that is computed in."""
        whole = (len(self.reversals), *shape)
        fits = dims.all_of(*map(dims.equal, operand.shape, whole))
        message = f"{name} has shape {{}}, but should have {{}}"
        require(fits if operand.rank == len(whole) else 0, message, operand.shape, whole)
        parts = ops.split(ops.widen(operand), [1] * len(self.reversals), 0)
        return [ops.squeeze(part, [0]) for part in parts]

    def uses(self, *functions: str) -> bool:
        """Whether every direction has these activations, or the default ones, unclipped."""
        given = [name.lower() for name in self.activations]
        return self.clip is None and given in (
            [],
            [*functions] * len(self.reversals),
            [*functions] * 2,
        )

    def run_usual(
        self,
        cell: Any,
        order: str,
        x: Value,
        parts: Sequence[_Weights],
        lengths: Value | None,
        *initial: Value | None,
    ) -> list[Value]:
        """As one op: the output at every step, and each last state."""
        steps, starts = self._starts(x, parts[0].width, initial)
        weights, recurrence = (
            ops.transpose(ops.stack(matrices, 0), [0, 2, 1])
            for matrices in zip(*((part.input, part.recurrence) for part in parts), strict=True)
        )
        biases = zip(*((part.input_bias, part.recurrence_bias) for part in parts), strict=True)
        direction: Any = self.direction
        outputs, finals = ops.recurrent(
            cell,
            steps,
            weights,
            recurrence,
            [ops.stack(bias, 0) for bias in biases],
            [ops.stack(start, 0) for start in starts],
            order=order,
            direction=direction,
            lengths=lengths,
        )
        return self._results(x, outputs, finals, lengths)

    def run(
        self,
        x: Value,
        directions: Sequence[_Direction],
        lengths: Value | None,
        *initial: Value | None,
    ) -> list[Value]:
        """Likewise for any cell, as a loop for each direction."""
        steps, starts = self._starts(x, directions[0].weights.width, initial)
        outputs, ends = [], []
        for direction, reverse, *states in zip(directions, self.reversals, *starts, strict=True):
            inputs = ops.matmul(steps, direction.weights.input) + direction.bias
            output, last = ops.recur(
                direction.cell, inputs, states, lengths=lengths, reverse=reverse
            )
            outputs.append(output)
            ends.append(last)
        finals = [ops.stack(states, 0) for states in zip(*ends, strict=True)]
        return self._results(x, ops.stack(outputs, 2), finals, lengths)

    def _starts(
        self, x: Value, width: Dim, initial: Sequence[Value | None]
    ) -> tuple[Value, list[list[Value]]]:
        """The steps, and each first state by direction."""
        steps = self._swap_layout(ops.widen(x))
        shape = len(self.reversals), steps.shape[1], width
        given = (
            ops.full(shape, 0, x.dtype) if s is None else self._swap_layout(s) for s in initial
        )
        return steps, [self.by_direction("an initial state", state, *shape[1:]) for state in given]

    def _results(
        self, x: Value, outputs: Value, finals: Sequence[Value], lengths: Value | None
    ) -> list[Value]:
        every = ops.transpose(outputs, [1, 0, 2, 3] if self.layout else [0, 2, 1, 3])
        if lengths is not None:  # as in ONNX Runtime, a sequence of no steps ends in zeros
            finals = [ops.where(ops.unsqueeze(lengths, [1]) > 0, state, 0) for state in finals]
        return [ops.cast(item, x.dtype) for item in (every, *map(self._swap_layout, finals))]

    def _swap_layout(self, x: Value) -> Value:
        return ops.transpose(x, [1, 0, 2]) if self.layout else x


def _activation(name: str, given: Sequence[Iterator[float]]) -> _Activation:
    function, defaults = choose("an activation", name.lower(), _ACTIVATIONS)
    parameters = [next(stream, default) for stream, default in zip(given, defaults, strict=False)]
    return lambda x: function(x, *parameters)


@converters.add("RNN", ignores=["output_sequence"])
def rnn(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    layer, directions = _Layer.of(attributes), []
    parts = layer.weights(1, x, weights, recurrence, bias)
    for name in filter(layer.uses, ("tanh", "relu")):
        return layer.run_usual(name, "h", x, parts, sequence_lens, initial_h)
    for part, (activation,) in zip(parts, layer.functions("Tanh"), strict=True):
        cell = ops.rnn_cell(part.recurrence, activation=layer.clipped(activation))
        directions.append(_Direction(part, part.input_bias + part.recurrence_bias, cell))
    return layer.run(x, directions, sequence_lens, initial_h)


@converters.add("GRU", ignores=["output_sequence"])
def gru(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer, directions = _Layer.of(attributes), []
    parts = layer.weights(3, x, weights, recurrence, bias)
    if layer.uses("sigmoid", "tanh"):
        name = "gru" if linear_before_reset else "gru_reset_before"
        return layer.run_usual(name, "zrh", x, parts, sequence_lens, initial_h)
    for part, (gate, candidate) in zip(parts, layer.functions("Sigmoid", "Tanh"), strict=True):
        gate_bias, candidate_bias = ops.split(part.recurrence_bias, [2 * part.width, part.width], 0)
        cell = ops.gru_cell(
            part.recurrence,
            candidate_bias,
            order="zrh",
            reset_after=bool(linear_before_reset),
            gate=layer.clipped(gate),
            candidate=layer.clipped(candidate),
        )
        outer_bias = part.input_bias + ops.pad(gate_bias, [0], [part.width])
        directions.append(_Direction(part, outer_bias, cell))
    return layer.run(x, directions, sequence_lens, initial_h)


@converters.add("LSTM", ignores=["output_sequence"])
def lstm(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer.of(attributes)
    parts = layer.weights(4, x, weights, recurrence, bias)
    if layer.uses("sigmoid", "tanh", "tanh") and peepholes is None and not input_forget:
        return layer.run_usual("lstm", "iofc", x, parts, sequence_lens, initial_h, initial_c)
    directions = _lstm_directions(layer, parts, peepholes, input_forget)
    return layer.run(x, directions, sequence_lens, initial_h, initial_c)


def _lstm_directions(
    layer: _Layer, parts: Sequence[_Weights], peepholes: Value | None, input_forget: int
) -> list[_Direction]:
    directions = []
    width, functions = parts[0].width, layer.functions("Sigmoid", "Tanh", "Tanh")
    seen: list[dict[str, Value]] = [{}] * len(parts)
    if peepholes is not None:
        vectors = layer.by_direction("P", peepholes, 3 * width)
        seen = [dict(zip("iof", ops.split(row, [width] * 3, 0), strict=True)) for row in vectors]
    for part, by_gate, (gate, candidate, output) in zip(parts, seen, functions, strict=True):
        cell = ops.lstm_cell(
            part.recurrence,
            by_gate,
            order="iofc",
            coupled=bool(input_forget),
            gate=layer.clipped(gate),
            candidate=layer.clipped(candidate),
            output=output,
        )
        directions.append(_Direction(part, part.input_bias + part.recurrence_bias, cell))
    return directions


@converters.add("com.microsoft::DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Value, *operands: Value | None, input_forget: int = 0, **attributes: Any
) -> list[Value]:
    """An LSTM with codes for weights, which quantises its input and the state at each step."""
    if len(operands) != 11:
        raise ModelError(f"it takes 12 inputs, not {len(operands) + 1}")
    weights, recurrence, bias, lengths, initial_h, initial_c, peepholes, *parameters = operands
    matrices = _real_weights(weights, *parameters[:2]), _real_weights(recurrence, *parameters[2:])
    layer = _Layer.of(attributes)
    parts = layer.weights(4, x, *matrices, bias)
    directions = [
        dataclasses.replace(direction, cell=_with_rounded_state(direction.cell))
        for direction in _lstm_directions(layer, parts, peepholes, input_forget)
    ]
    return layer.run(_rounded(x), directions, lengths, initial_h, initial_c)


def _real_weights(codes: Value | None, scale: Value | None, zero: Value | None) -> Value:
    """W or R as `LSTM` has it. Each direction has its parameters, or some for each column."""
    if codes is None or scale is None or zero is None:
        raise ModelError("it needs W and R, each with a scale and a zero point")
    scale, zero = (ops.unsqueeze(item, range(item.rank, 3)) for item in (scale, zero))
    return ops.dequantize(ops.transpose(codes, [0, 2, 1]), scale, zero, FLOAT32)


def _rounded(x: Value) -> Value:
    return ops.dequantize(*dynamic_quantize(x), FLOAT32)


def _with_rounded_state(cell: _Cell) -> _Cell:
    return lambda step, hidden, memory: cell(step, _rounded(hidden), memory)
