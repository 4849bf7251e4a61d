"""The GPU's kernels, with the names and operands that csrc/cpu/kernels/kernels.h gives them.

Each function chooses among the templates in csrc/cuda/device and says how many blocks have work.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.ir import BOOL, FLOAT32, FLOAT64, INT64, Dim, DType, Kind, Shape, dims, kind, widened
from ferrule.targets.cuda import fused
from ferrule.targets.cuda.source import (
    THREADS,
    Launch,
    Writer,
    blocks_for,
    flat,
    float_literal,
    merged,
    run_for,
    type_of,
)
from ferrule.targets.views import View

_WARP = 32
_SHORT_LINE = 8  # for one thread
_MAX_FOR_A_WARP = 256
_FEW_LINES, _LONG_LINE, _PARTS = 128, 8192, 128  # such lines are first reduced in parts
_MAX_BY_PASSES = 64  # a larger k sorts
_HELD = 32  # elements of a row that a thread keeps in registers

_COMBINERS = {
    **dict.fromkeys(["sum", "add"], ("Sum", "{}(0)")),
    **dict.fromkeys(["prod", "multiply"], ("Product", "{}(1)")),
    **dict.fromkeys(["min", "minimum"], ("Min", "scalar::highest<{}>()")),
    **dict.fromkeys(["max", "maximum"], ("Max", "scalar::lowest<{}>()")),
}


@dataclass(frozen=True)
class Call:
    """A rule's call, with a way to get memory that lasts for its launches alone."""

    results: Sequence[View]
    operands: Sequence[View]
    parameters: Sequence[Dim]
    allocate: Callable[[DType, Shape], View]

    def writer(self, run: int = 1) -> Writer:
        """For the views as they are."""
        return Writer(self.results, self.operands, run=run)


KERNELS: dict[str, Callable[..., Iterator[Launch]]] = {}
"""By name. Each takes a `Call`, and its attributes as keywords."""


def _kernel(function: Callable[..., Iterator[Launch]]) -> Callable[..., Iterator[Launch]]:
    KERNELS[function.__name__.removeprefix("_")] = function
    return function


def _each_run(
    views: Sequence[View],
    body: Callable[[list[str], int], Sequence[str]],
    seed: int | None = None,
    run: int | None = None,
) -> Launch:
    """`body` gives statements for the run at `at`, from the views and its length.

    The first view is the result's.
    """
    result, *operands = merged(views)
    run = run or max(run_for(view) for view in (result, *operands))
    writer, point = Writer([result], operands, run=run), f"Point<{result.rank}>"
    opening = f"for_each_position<{run}>({point}{writer.point(result.shape)}, [&]({point} at) {{"
    lines = [opening, *(f"  {line}" for line in body(writer.views, run)), "});"]
    return writer.finish(lines, _blocks_for_elements(result, run), seed)


def _filled(result: View, element: str, seed: int | None = None) -> Launch:
    """A vector, from an expression in the position `at[0]`."""
    return _each_run([result], lambda spelt, _: [f"{spelt[0]}[at] = {element};"], seed, run=1)


def _blocks_for_elements(view: View, run: int = 1) -> Dim:
    return blocks_for(dims.product(view.shape) // run)


def _lines(view: View) -> Dim:
    return view.shape[0] * view.shape[2]


def _at_most(size: Dim, limit: int) -> bool:
    return isinstance(size, int) and size <= limit


def _team(view: View) -> int:
    """How many threads share a line of `[outer, size, inner]`."""
    _, size, inner = view.shape
    if _at_most(size, _SHORT_LINE):
        return 1
    if inner != 1:
        return THREADS // _WARP
    return _WARP if _at_most(size, _MAX_FOR_A_WARP) else THREADS


def _by_teams(call: Call, function: str, flag: bool) -> Launch:
    source, writer = call.operands[0], call.writer()
    template = f"{function}<{_team(source)}, {str(flag).lower()}>"
    return writer.calling(template, blocks=blocks_for(_lines(source), _team(source)))


def _by_rows(call: Call, function: str, flag: bool, *arguments: str) -> Launch:
    """For `[rows, size, 1]`, and perhaps vectors of that size."""
    result, source = (
        view.restride(view.shape[:2], view.strides[:2])
        for view in (*call.results, call.operands[0])
    )
    vectors = [view.restride((1, *view.shape), (0, *view.strides)) for view in call.operands[1:]]
    rows, size = source.shape
    team = 1 if _at_most(size, _SHORT_LINE) else _WARP if _at_most(size, _WARP * _HELD) else THREADS
    run = run_for(result, source)
    held = dims.ceildiv(size, team * run) if _at_most(size, team * _HELD) else 0
    template = f"{function}<Rows<{team}, {run}, {held}>, {str(flag).lower()}>"
    writer = Writer([result], [source, *vectors], run=run)
    return writer.calling(template, *arguments, blocks=blocks_for(rows, team))


def _combining(reduction: str, dtype: DType) -> tuple[str, str]:
    """The function object and its identity. Booleans combine as the integers 0 and 1."""
    name, identity = _COMBINERS[reduction]
    if dtype == BOOL:
        return "Max{}" if name == "Sum" else f"{name}{{}}", str(int(name in ("Min", "Product")))
    return f"{name}{{}}", identity.format(type_of(dtype))


@_kernel
def _elementwise(call: Call, **program: Any) -> Iterator[Launch]:
    views = [*call.results, *call.operands]
    yield _each_run(views, functools.partial(fused.statements, **program))


@_kernel
def _copy(call: Call) -> Iterator[Launch]:
    order = call.results[0].order()
    views = [view.transpose(order) for view in (*call.results, *call.operands)]
    element = type_of(views[1].dtype)
    yield _each_run(
        views, lambda to, run: [f"{to[0]}.write(at, {to[1]}.read<{element}, {run}>(at));"]
    )


@_kernel
def _integers(call: Call, *, ramp: bool) -> Iterator[Launch]:
    if ramp:
        yield _filled(call.results[0], "at[0]")
        return
    for first in range(0, max(len(call.parameters), 1), THREADS):
        numbers = call.parameters[first : first + THREADS]
        writer = Writer([call.results[0].slice(0, first, len(numbers))], [])
        stores = [f"  result({i}) = {writer.size(number)};" for i, number in enumerate(numbers)]
        opening = f"if (const auto result = {writer.views[0]}; threadIdx.x == 0) {{"
        yield writer.finish([opening, *stores, "}"], 1)


@_kernel
def _random(call: Call, *, normal: bool, seed: int) -> Iterator[Launch]:
    result = flat(call.results[0])
    draw = f"scalar::{'normal' if normal else 'uniform'}<{type_of(result.dtype)}>"
    yield _filled(result, f"{draw}(w.at[kRandomKeyWord], at[0])", seed)


@_kernel
def _gather(call: Call) -> Iterator[Launch]:
    source, indices = call.operands
    writer = Writer(call.results, [source, flat(indices)])
    yield writer.calling("gather", "Checks(w)", blocks=_blocks_for_elements(call.results[0]))


@_kernel
def _wrap_index(call: Call, *, from_end: bool) -> Iterator[Launch]:
    result = flat(call.results[0])
    writer = Writer([result], [flat(call.operands[0])])
    arguments = writer.size(call.parameters[0]), str(from_end).lower(), "Checks(w)"
    yield writer.calling("wrap_index", *arguments, blocks=_blocks_for_elements(result))


@_kernel
def _scatter(call: Call, *, combine: str) -> Iterator[Launch]:
    (result,), indices = call.results, flat(call.operands[0])
    size, inner = result.shape
    updates = call.operands[1].restride([*indices.shape, inner], [inner, 1])
    blocks = _blocks_for_elements(updates)
    if combine != "replace":
        writer, combiner = (
            Writer([result], [indices, updates]),
            _combining(combine, result.dtype)[0],
        )
        yield writer.calling("scatter_combining", combiner, "Checks(w)", blocks=blocks)
        return
    winners = call.allocate(INT64, (size,))
    for step in ("clear_winners", "find_winners"):
        writer = Writer([winners], [indices])
        yield writer.calling(step, "Checks(w)", blocks=_blocks_for_elements(indices))
    writer = Writer([result], [indices, updates, winners])
    yield writer.calling("scatter_winners", "Checks(w)", blocks=blocks)


@_kernel
def _reduce(call: Call, *, reduction: str) -> Iterator[Launch]:
    (result,), (source,) = call.results, call.operands
    outer, size, inner = source.shape
    stages = [source, result]
    if _at_most(_lines(source), _FEW_LINES) and not _at_most(size, _LONG_LINE):
        total = FLOAT64 if kind(source.dtype) is Kind.FLOAT else source.dtype
        stages.insert(1, call.allocate(total, (outer, _PARTS, inner)))
    for before, after in itertools.pairwise(stages):
        yield Writer([after], [before]).calling(
            f"reduce<{_team(before)}>",
            *_combining(reduction, widened(before.dtype)),
            blocks=blocks_for(dims.product(after.shape), _team(before)),
        )


@_kernel
def _cumulative(call: Call, *, reduction: str) -> Iterator[Launch]:
    (source,) = call.operands
    in_turn = source.shape[2] != 1 or _at_most(source.shape[1], _WARP)
    yield call.writer().calling(
        "scan_in_turn" if in_turn else "scan_together",
        *_combining(reduction, source.dtype),
        blocks=blocks_for(_lines(source), 1 if in_turn else THREADS),
    )


@_kernel
def _arg_reduce(call: Call, *, reduction: str) -> Iterator[Launch]:
    yield _by_teams(call, "arg_reduce", reduction == "max")


def _room_to_sort(call: Call, view: View) -> View:
    return call.allocate(INT64, (2 * dims.product(view.shape),))


@_kernel
def _top_k(call: Call, *, largest: bool) -> Iterator[Launch]:
    (source,) = call.operands
    if _at_most(call.results[0].shape[1], _MAX_BY_PASSES):
        yield _by_teams(call, "top_few", largest)
        return
    writer = Writer([*call.results, _room_to_sort(call, source)], [source])
    yield writer.calling(f"top_sorted<{str(largest).lower()}>", blocks=_lines(source))


@_kernel
def _suppress(call: Call) -> Iterator[Launch]:
    boxes, scores, *scalars = call.operands
    results = [*call.results, _room_to_sort(call, scores)]
    writer = Writer(results, [boxes, scores, *map(flat, scalars)])
    yield writer.calling("suppress", blocks=scores.shape[0] * scores.shape[1])


@_kernel
def _softmax(call: Call, *, log: bool) -> Iterator[Launch]:
    yield _by_rows(call, "softmax", log)


@_kernel
def _layer_norm(call: Call, *, epsilon: float, center: bool) -> Iterator[Launch]:
    yield _by_rows(call, "layer_norm", center, float_literal(epsilon))


@_kernel
def _pool(
    call: Call, *, strides: Sequence[int], dilations: Sequence[int], reduction: str
) -> Iterator[Launch]:
    (result,), axes, run = call.results, len(strides), run_for(call.operands[0])
    writer = call.writer(run)
    window = writer.window(call.parameters[:axes], strides, dilations, call.parameters[axes:])
    arguments = window, *_combining(reduction, FLOAT32)
    yield writer.calling(f"pool<{run}>", *arguments, blocks=_blocks_for_elements(result, run))


@_kernel
def _overlap_add(
    call: Call, *, strides: Sequence[int], dilations: Sequence[int]
) -> Iterator[Launch]:
    writer, axes = call.writer(), len(strides)
    window = writer.window(
        call.operands[0].shape[1 + axes : -1], strides, dilations, call.parameters
    )
    yield writer.calling(
        f"overlap_add<{axes}>", window, blocks=_blocks_for_elements(call.results[0])
    )


@_kernel
def _depthwise(
    call: Call, *, strides: Sequence[int], dilations: Sequence[int], **program: Any
) -> Iterator[Launch]:
    (result,), axes, run = call.results, len(strides), run_for(call.operands[0])
    writer = call.writer(run)
    target, image, weights, *rest = writer.views
    window = writer.window(call.parameters[:axes], strides, dilations, call.parameters[axes:])
    lines = [
        f"depthwise<{run}, {axes}>({writer.point(result.shape)}, {image}, {weights}, {window},",
        f"  [&](const Run<float, {run}>& sums, Point<{result.rank}> at) {{",
        *(f"    {line}" for line in fused.statements([target, *rest], run, **program, sums="sums")),
        "  });",
    ]
    yield writer.finish(lines, _blocks_for_elements(result, run))
