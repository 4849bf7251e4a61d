"""Branches and loops. What a loop emits is collected in a sequence and stacked afterwards."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, Subgraph
from ferrule.ir import INT64, Dim, OptionalType, SequenceType, TensorType, Value, dims, require
from ferrule_onnx.graphs import declared_rank

converters = ConverterMap()


@converters.add("If", since=1)
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    """A branch that is invalid at the model's sizes is an error only in a run that takes it."""
    failed: list[Subgraph] = []
    try:
        branches = (functools.partial(_noting, item, failed) for item in (then_branch, else_branch))
        return ops.if_else(condition, *branches)
    except ModelError as error:
        if not failed or condition.is_constant:
            raise
        holds = ops.to_dim(ops.cast(condition, INT64))
        reason = str(error).replace("{", "{{").replace("}", "}}")
    is_else = failed[0] is then_branch
    require(dims.equal(holds, int(not is_else)), f"it takes a branch that is invalid: {reason}")
    return (else_branch if is_else else then_branch)()


def _noting(branch: Subgraph, failed: list[Subgraph]) -> list[Value]:
    try:
        return branch()
    except ModelError:
        failed.append(branch)
        raise


@converters.add("Loop", since=1)
def loop(
    trip_count: Value | None = None,
    condition: Value | None = None,
    *initial: Value,
    body: Subgraph,
) -> list[Value]:
    """The body's condition counts even if the node has none, as in ONNX Runtime.

    The specification would ignore it then, but models are written against what runs them.
    """
    carried, emitted = len(initial), _emitted_count(body, 1 + len(initial))
    limit = None if trip_count is None else ops.reshape(ops.cast(trip_count, INT64), [])
    first = ops.constant(True) if condition is None else ops.reshape(condition, [])
    returned: list[Value] = []

    def continues(index: Value, wish: Value) -> Value:
        if limit is None:
            return wish
        return index < limit if _is_true(wish) else (index < limit) & wish

    def step(index: Value, *values: Value) -> list[Value]:
        states, collections = values[:carried], values[carried:]
        returned[:] = body(*_loop_header(body, index), *states)
        again, *results = returned
        return [
            continues(index + 1, ops.for_each_rank(again, lambda x: ops.reshape(x, []))),
            index + 1,
            *map(_carry, states, results[:carried]),
            *map(ops.sequence_insert, collections, results[carried:]),
        ]

    start = ops.from_dims(0)
    _, *finals = ops.while_loop(continues(start, first), [start, *initial, *_empty(emitted)], step)
    length = _known_count(limit) if _is_true(first) and _is_true(returned[0]) else None
    return [
        *map(_uncarry, finals[:carried], returned[1:]),
        *(_stack(items, length) for items in finals[carried:]),
    ]


def _loop_header(body: Subgraph, index: Value) -> list[Value]:
    """The index and the condition, which holds in every iteration, as scalars or as vectors."""
    return [
        ops.reshape(value, [1] * declared_rank(body.graph, position))
        for position, value in enumerate([index, ops.constant(True)])
    ]


def _is_true(condition: Value) -> bool:
    return condition.constant is not None and bool(condition.constant.all())


def _known_count(limit: Value | None) -> Dim | None:
    if limit is None or not limit.is_literal:
        return None
    return dims.clamp(ops.to_dim(limit), 0, dims.MAX_SIZE)


def _is_filled_in(state: Value, result: Value) -> bool:
    """Whether a body takes an optional but returns a plain value in its place."""
    return isinstance(state.type, OptionalType) and not isinstance(result.type, OptionalType)


def _carry(state: Value, result: Value) -> Value:
    return ops.optional(result) if _is_filled_in(state, result) else result


def _uncarry(final: Value, result: Value) -> Value:
    return ops.sequence_at(final, 0) if _is_filled_in(final, result) else final


@converters.add("Scan", since=8)
def scan_batches(
    lengths: Value | None = None,
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Value]:
    """Every operand has a batch axis in front. What a short row leaves undefined is zero."""
    states, inputs = _split_operands(operands, num_scan_inputs)
    if any(x.rank < 2 for x in inputs) or any(x.rank < 1 for x in states):
        raise ModelError("its operands need a batch axis, and those that it scans one more")
    batch = _common_length([*operands, *([] if lengths is None else [lengths])])
    longest = _common_length([ops.move_axis(x, 1, 0) for x in inputs])
    backward = _each(directions, len(inputs), "directions")

    def row(index: Value) -> list[Value]:
        length = longest if lengths is None else ops.to_dim(_at(lengths, index), signed=False)
        rows = [ops.narrow(_at(x, index), 0, 0, length) for x in inputs]
        finals, outputs = _scan(body, [_at(x, index) for x in states], rows, backward)
        return [*finals, *(_pad_to(output, longest) for output in outputs)]

    _, collections = _collect(batch, [], len(body.graph.outputs), row)
    return [_stack(items, batch) for items in collections]


@converters.add("Scan", since=9)
def scan(
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Value]:
    states, inputs = _split_operands(operands, num_scan_inputs)
    axes = _each(scan_input_axes, len(inputs), "scan_input_axes")
    inputs = [ops.move_axis(x, axis, 0) for x, axis in zip(inputs, axes, strict=True)]
    backward = _each(scan_input_directions, len(inputs), "scan_input_directions")
    finals, outputs = _scan(body, states, inputs, backward)
    outputs = _directed(
        outputs, _each(scan_output_directions, len(outputs), "scan_output_directions")
    )
    axes = _each(scan_output_axes, len(outputs), "scan_output_axes")
    moves = (functools.partial(ops.move_axis, source=0, destination=axis) for axis in axes)
    return [*finals, *map(ops.for_each_rank, outputs, moves)]


def _scan(
    body: Subgraph, states: Sequence[Value], inputs: Sequence[Value], backward: Sequence[int]
) -> tuple[list[Value], list[Value]]:
    """The final states and the stacked outputs of a scan along the first axis."""
    length, directed = _common_length(inputs), _directed(inputs, backward)

    def step(index: Value, *current: Value) -> list[Value]:
        return body(*current, *(_at(x, index) for x in directed))

    finals, collections = _collect(length, states, _emitted_count(body, len(states)), step)
    return finals, [_stack(items, length) for items in collections]


def _split_operands(operands: Sequence[Value], scanned: int) -> tuple[list[Value], list[Value]]:
    if not 0 < scanned <= len(operands):
        raise ModelError(f"it cannot scan {scanned} of {len(operands)} operands")
    return list(operands[:-scanned]), list(operands[-scanned:])


def _each(settings: Sequence[int] | None, count: int, name: str) -> Sequence[int]:
    if settings is not None and len(settings) != count:
        raise ModelError(f"{name} has {len(settings)} entries for {count} tensors")
    return settings or [0] * count


def _directed(tensors: Sequence[Value], backward: Sequence[int]) -> list[Value]:
    if not set(backward) <= {0, 1}:
        raise ModelError(f"a direction is 0 or 1, but it has {list(backward)}")
    return [ops.flip(x, [0]) if flag else x for x, flag in zip(tensors, backward, strict=True)]


def _common_length(tensors: Sequence[Value]) -> Dim:
    first, *others = (x.shape[0] for x in tensors)
    for length in others:
        require(dims.equal(first, length), "cannot scan lengths {} and {} together", first, length)
    return first


def _at(x: Value, index: Value) -> Value:
    return ops.gather(x, index, 0)


def _pad_to(x: Value, length: Dim) -> Value:
    untouched = [0] * (x.rank - 1)
    return ops.pad(x, [0, *untouched], [length - x.shape[0], *untouched])


@converters.add("SequenceMap", since=17)
def sequence_map(first: Value, *others: Value, body: Subgraph) -> list[Value]:
    def length(items: Value) -> Dim:
        return ops.to_dim(ops.sequence_length(items), signed=False)

    def step(index: Value) -> list[Value]:
        return body(*(ops.sequence_at(x, index) if x in sequences else x for x in operands))

    operands, count = [first, *others], length(first)
    sequences = dict.fromkeys(x for x in operands if isinstance(x.type, SequenceType))
    for other in map(length, list(sequences)[1:]):
        require(dims.equal(count, other), "its sequences have {} and {} items", count, other)
    return _collect(count, [], len(body.graph.outputs), step)[1]


def _collect(
    count: Dim, initial: Sequence[Value], emitted: int, body: Callable[..., Sequence[Value]]
) -> tuple[list[Value], list[Value]]:
    """`ops.for_loop` for a body that returns `emitted` more values, and a sequence of each."""
    carried = len(initial)

    def step(index: Value, *values: Value) -> list[Value]:
        results = body(index, *values[:carried])
        return [*results[:carried], *map(ops.sequence_insert, values[carried:], results[carried:])]

    finals = ops.for_loop(count, [*initial, *_empty(emitted)], step)
    return finals[:carried], finals[carried:]


def _emitted_count(body: Subgraph, others: int) -> int:
    if len(body.graph.outputs) < others:
        raise ModelError(f"its body has {len(body.graph.outputs)} outputs, but needs {others}")
    return len(body.graph.outputs) - others


def _empty(count: int) -> list[Value]:
    return [ops.sequence() for _ in range(count)]


def _stack(items: Value, length: Dim | None) -> Value:
    stacked = ops.sequence_concat(items, 0, stack=True)
    if length is None or not isinstance(stacked.type, TensorType):
        return stacked
    return ops.reshape(stacked, [length, *stacked.shape[1:]])
