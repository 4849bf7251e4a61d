"""Recurrent cells, and the loop that runs one over a sequence.

A cell holds only what depends on the state. Its caller multiplies the whole input by the input
weights and adds the biases beforehand, which is one large product in place of many small ones.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ferrule.errors import ModelError
from ferrule.ir import INT64, Value, dims, require
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import same_shape
from ferrule.ops.basic.elementwise import sigmoid, tanh, where
from ferrule.ops.basic.literals import to_dim
from ferrule.ops.basic.movement import reshape
from ferrule.ops.control.flow import for_loop
from ferrule.ops.control.sequences import sequence, sequence_concat, sequence_insert
from ferrule.ops.linalg.products import matmul
from ferrule.ops.tensor.indexing import gather
from ferrule.ops.tensor.reduction import reduce
from ferrule.ops.tensor.shaping import flip, split

Activation = Callable[[Value], Value]
Cell = Callable[..., Sequence[Value]]
"""From one step's input and the states to the next states, of which the first is the output."""


def recur(
    cell: Cell,
    inputs: Value,
    states: Sequence[Value],
    *,
    lengths: Value | None = None,
    reverse: bool = False,
) -> tuple[Value, list[Value]]:
    """Run `cell` over `[steps, batch, ...]` from `states`, each of which is `[batch, width]`.

    It returns the outputs, `[steps, batch, width]` in the order of the inputs, and the last states.
    Beyond its entry in `lengths`, a sequence keeps its states and its outputs are zero.
    """
    batch = inputs.shape[1]
    for state in states:
        fits = same_shape(state.shape[:-1], (batch,))
        require(fits, "a state of shape {} does not fit a batch of {}", state.shape, batch)
    states = [reshape(state, [batch, state.shape[1]]) for state in states]
    ends = None if lengths is None else checked_lengths(lengths, inputs)
    return loop_over(cell, inputs, states, ends, reverse=reverse)


def loop_over(
    cell: Cell, inputs: Value, states: Sequence[Value], ends: Value | None = None, *, reverse: bool
) -> tuple[Value, list[Value]]:
    """`recur`, for operands that are known to fit. `ends` are the lengths, as a column."""
    steps = inputs.shape[0]

    def step(index: Value, outputs: Value, *old: Value) -> list[Value]:
        time = steps - 1 - index if reverse else index
        results = zip(cell(gather(inputs, time), *old), old, strict=True)
        new = [reshape(state, before.shape) for state, before in results]
        if ends is None:
            return [sequence_insert(outputs, new[0]), *new]
        live = time < ends
        kept = [where(live, *pair) for pair in zip(new, old, strict=True)]
        return [sequence_insert(outputs, where(live, new[0], 0)), *kept]

    outputs, *last = for_loop(steps, [sequence(), *states], step)
    stacked = reshape(sequence_concat(outputs, 0, stack=True), [steps, *states[0].shape])
    return flip(stacked, [0]) if reverse else stacked, last


def checked_lengths(lengths: Value, inputs: Value) -> Value:
    """As a column of int64. A run fails unless each lies within the steps of `inputs`."""
    steps, batch = inputs.shape[:2]
    fits = same_shape(lengths.shape, (batch,))
    require(fits, "sequence lengths of shape {} do not fit a batch of {}", lengths.shape, batch)
    ends = reshape(cast(lengths, INT64), [batch, 1])
    wrong = to_dim(reduce("sum", cast((ends < 0) | (ends > steps), INT64)), signed=False)
    require(dims.equal(wrong, 0), "{} sequence length(s) lie outside 0 to {}", wrong, steps)
    return ends


def rnn_cell(recurrence: Value, *, activation: Activation = tanh) -> Cell:
    """The plain cell, with one state. `recurrence` is `[width, width]` and multiplies it."""
    return lambda step, hidden: [activation(step + matmul(hidden, recurrence))]


def gru_cell(
    recurrence: Value,
    candidate_bias: Value | None = None,
    *,
    order: str = "zrh",
    reset_after: bool = True,
    gate: Activation = sigmoid,
    candidate: Activation = tanh,
) -> Cell:
    """The gated recurrent unit, with one state.

    Args:
        recurrence: `[width, 3 * width]`.
        candidate_bias: Added to the state's product for the candidate, so a later reset scales it.
        order: How the update gate `z`, the reset gate `r` and the candidate `h` lie side by side.
        reset_after: Whether the reset gate scales that product, not the state that goes into it.
        gate: The activation of both gates.
        candidate: The activation of the candidate.
    """
    matrices = _gates(recurrence, order, "zrh")

    def cell(step: Value, hidden: Value) -> list[Value]:
        given = _gates(step, order, "zrh")
        if reset_after:
            fed_back = _gates(matmul(hidden, recurrence), order, "zrh")
        else:
            fed_back = {name: matmul(hidden, matrices[name]) for name in "zr"}
        update, reset = (gate(given[name] + fed_back[name]) for name in "zr")
        product = fed_back["h"] if reset_after else matmul(reset * hidden, matrices["h"])
        product = product if candidate_bias is None else product + candidate_bias
        proposed = candidate(given["h"] + (reset * product if reset_after else product))
        return [(1 - update) * proposed + update * hidden]

    return cell


def lstm_cell(
    recurrence: Value,
    peepholes: Mapping[str, Value] | None = None,
    *,
    order: str = "ifco",
    coupled: bool = False,
    gate: Activation = sigmoid,
    candidate: Activation = tanh,
    output: Activation = tanh,
) -> Cell:
    """Long short-term memory, whose states are the output and the memory.

    Args:
        recurrence: `[width, 4 * width]`.
        peepholes: By gate, a vector of the weights with which it sees the memory.
        order: How the input, forget and output gates `i`, `f`, `o` and the candidate `c` lie.
        coupled: Whether the forget gate is 1 less the input gate.
        gate: The activation of the three gates.
        candidate: The activation of the candidate.
        output: The activation of the memory on its way out.
    """

    def cell(step: Value, hidden: Value, memory: Value) -> list[Value]:
        sums = _gates(step + matmul(hidden, recurrence), order, "ifco")

        def opening(name: str, seen: Value) -> Value:
            return gate(sums[name] + peepholes[name] * seen if peepholes else sums[name])

        admitted = opening("i", memory)
        kept = 1 - admitted if coupled else opening("f", memory)
        memory = kept * memory + admitted * candidate(sums["c"])
        return [opening("o", memory) * output(memory), memory]

    return cell


def _gates(x: Value, order: str, names: str) -> dict[str, Value]:
    """The equal parts of the last axis, by the letters of `order`."""
    if sorted(order) != sorted(names):
        raise ModelError(f"{order!r} is not an order of the gates {names!r}")
    width = dims.floordiv(x.shape[-1], len(order))
    return dict(zip(order, split(x, [width] * len(order), -1), strict=True))
