"""Tracing a model again at the sizes that the guards of its first trace shut out.

Much code asks whether a size is 0 or 1, or two sizes are equal, only to take a short cut to the
same result. Each such question leaves a guard. So the model is traced on the other side of it. If
the two traces are the same terms there, the first serves for both; if not, the second is kept too.
No guard is ever dropped otherwise: sizes that no trace covers are refused in the run.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import sympy

from ferrule import FerruleError
from ferrule_pytorch.exported.programs import ProgramReader
from ferrule_pytorch.exported.terms import Terms
from ferrule_pytorch.shapes.assumptions import ARTIFICIAL_MINIMUM, Assumption, guards, is_checked
from ferrule_pytorch.shapes.expressions import to_dim
from ferrule_pytorch.shapes.input_sizes import InputSizes, Place
from ferrule_pytorch.tracing.questions import Answers

_Change: TypeAlias = Mapping[sympy.Symbol, int]
"""The variables that differ from a trace's example, with their values."""

_LARGEST_TRIED = 64
_MAX_TOGETHER = 3
_MAX_TRACES = 32


@dataclass(frozen=True)
class Trace:
    """A decomposed program, and the sizes of the example that it was traced `at`."""

    reader: ProgramReader
    sizes: InputSizes
    at: Mapping[Place, int]
    answers: Answers | None

    @cached_property
    def guards(self) -> list[Assumption]:
        """What it assumes of the sizes of its inputs."""
        return [x for x in guards(self.sizes) if is_checked(x.condition, self.sizes)]

    @cached_property
    def expressions(self) -> dict[Place, sympy.Basic]:
        """Each size, in variables."""
        return {place: self.sizes.restated(size) for place, size in self.sizes.traced.items()}

    @cached_property
    def pins(self) -> dict[Place, int]:
        """The sizes that it has as numbers."""
        return {place: int(size) for place, size in self.expressions.items() if size.is_Integer}


@dataclass
class Case:
    """A trace, and for each trace that it stands for, itself first, the sizes where that holds."""

    trace: Trace
    regions: list[sympy.Basic] = field(default_factory=list)

    def assumptions(self, unless: sympy.Basic = sympy.false) -> list[Assumption]:
        """The trace's guards, which do not matter where it stands for another, or `unless`."""
        elsewhere = sympy.Or(*self.regions[1:], unless)
        return [replace(guard, unless=elsewhere) for guard in self.trace.guards]

    def covers(self, at: Mapping[Place, int]) -> bool:
        """Whether it holds at these sizes."""
        return any(_holds(region, _values(at)) for region in self.regions)


def find_cases(first: Trace, trace_at: Callable[[Mapping[Place, int]], Trace]) -> list[Case]:
    """The traces that differ, starting with `first`."""
    cases = [Case(first, [_region(first, first)])]
    refused: list[set[tuple[sympy.Symbol, int]]] = []
    waiting = deque(_openings(first))
    budget = _MAX_TRACES
    while waiting and budget:
        at, guard = waiting.popleft()
        values = _values(at)
        change = values.items() - _values(first.at).items()
        regions = (region for case in cases for region in case.regions)
        if any(map(change.issuperset, refused)) or any(_holds(x, values) for x in regions):
            continue
        budget -= 1
        try:
            trace = trace_at(at)
            region = _region(trace, first)
            if not _holds(region, values):
                continue
        except FerruleError:
            refused.append(change)
            continue
        case = next((case for case in cases if _serves(case.trace, trace)), None)
        if case is None:
            is_a_branch = guard.location and min(size for _, size in change) >= ARTIFICIAL_MINIMUM
            if is_a_branch or trace.reader.form() != first.reader.form():
                refused.append(change)
                continue
            cases.append(case := Case(trace))
        case.regions.append(region)
        waiting.extend(_openings(trace))
    return cases


def _region(trace: Trace, first: Trace) -> sympy.Basic:
    """The sizes for which a trace holds."""
    pins = (sympy.Eq(x.variable, size) for x, size in trace.pins.items() if x not in first.pins)
    return sympy.And(*pins, *trace.sizes.ties(), *(guard.condition for guard in trace.guards))


def _serves(general: Trace, special: Trace) -> bool:
    """Whether one trace is proved to compute what another does, wherever that one holds."""
    if general.pins.items() - special.pins.items():
        return False
    if general.reader.form() != special.reader.form():
        return False
    narrowed = {place.variable: size for place, size in special.expressions.items()}
    equal = dict(filter(None, (_replacement(guard.condition) for guard in special.guards)))
    terms = Terms()

    def computed(trace: Trace) -> object:
        def restated(size: sympy.Basic) -> sympy.Basic:
            return sympy.S(sympy.S(trace.sizes.restated(size).xreplace(narrowed)).xreplace(equal))

        computation = terms.of(trace.reader.program, restated)
        return computation.results, computation.assertions

    return computed(general) == computed(special)


def _replacement(condition: sympy.Basic) -> tuple[sympy.Basic, sympy.Basic] | None:
    """From `(h - 1)//32 + 1 == 1`, that `(h - 1)//32` is 0."""
    if not isinstance(condition, sympy.Eq):
        return None
    offset, rest = (condition.lhs - condition.rhs).as_coeff_Add()
    factor, part = rest.as_coeff_Mul()
    return (part, -offset / factor) if (offset / factor).is_Integer else None


def _openings(trace: Trace) -> Iterator[tuple[dict[Place, int], Assumption]]:
    """Sizes at which a guard fails by a size of 0 or 1 or by an equality, with that guard."""
    example = _values(trace.at)
    for guard in trace.guards:
        for condition in sympy.And.make_args(guard.condition):
            for change in _witnesses(condition, example):
                values = example | dict(change)
                at = {place: _value(size, values) for place, size in trace.expressions.items()}
                if min(at.values()) >= 0 and not _raises(trace, _values(at)):
                    yield at, guard


def _raises(trace: Trace, values: Mapping[sympy.Symbol, int]) -> bool:
    """Whether the model follows a trace, at these sizes, up to an operator that refuses them."""
    return next((x.is_required for x in trace.guards if not _holds(x.condition, values)), False)


def _witnesses(condition: sympy.Basic, example: dict[sympy.Symbol, int]) -> Iterator[_Change]:
    """Where to look next. It need not be exact: a size that it misses is refused in the run."""
    variables = sorted(condition.free_symbols, key=str)

    def fails(change: _Change) -> bool:
        return not _holds(condition, example | dict(change))

    found: list[_Change] = []
    for count in range(1, _MAX_TOGETHER + 1):
        for some in itertools.combinations(variables, count):
            if any(fails(dict.fromkeys(some, size)) for size in (2, 3)):
                continue
            for sizes in itertools.product((1, 0), repeat=count):
                change = dict(zip(some, sizes, strict=True))
                if fails(change) and not any(x.items() <= change.items() for x in found):
                    found.append(change)
    yield from found
    for case in _exclusions(condition):
        named = (int(side) for side in case.args if side.is_Integer and side > 0)
        larger = sorted({*range(2, _LARGEST_TRIED + 1), *example.values(), *named}, reverse=True)
        for some in dict.fromkeys([*((variable,) for variable in variables), tuple(variables)]):
            changes = (dict.fromkeys(some, size) for size in larger)
            inside = (x for x in changes if _holds(case, example | x) and fails(x))
            yield from itertools.islice(inside, 1)


def _exclusions(condition: sympy.Basic) -> list[sympy.Basic]:
    """The cases that a condition shuts out, if they are only an equality or a size of 0 or 1."""
    if isinstance(condition, (sympy.Or, sympy.And)):
        return [case for part in condition.args for case in _exclusions(part)]
    if isinstance(condition, sympy.Ne):
        return [sympy.Not(condition)]
    if isinstance(condition, (sympy.Gt, sympy.Ge, sympy.Lt, sympy.Le)) and condition.lts.is_Integer:
        least = condition.lts + int(condition.rel_op in "<>")
        if least in (1, 2):
            return [sympy.Eq(condition.gts, size) for size in range(least)]
    return []


def _values(at: Mapping[Place, int]) -> dict[sympy.Symbol, int]:
    return {place.variable: size for place, size in at.items()}


def _value(expression: sympy.Basic, values: Mapping[sympy.Symbol, int]) -> int:
    """-1 where it divides by zero."""
    try:
        value = to_dim(expression, values)
    except ZeroDivisionError:
        return -1
    return value if isinstance(value, int) else -1


def _holds(condition: sympy.Basic, values: Mapping[sympy.Symbol, int]) -> bool:
    return _value(condition, values) == 1
