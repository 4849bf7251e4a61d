"""Control flow: branches and loops, whose bodies are regions."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import (
    BOOL,
    Array,
    Block,
    Builder,
    Dim,
    Halves,
    Op,
    TensorType,
    Type,
    Value,
    register,
)
from ferrule.ir.types import forget, join
from ferrule.limits import MAX_LOOP_IMPORTS
from ferrule.ops.basic.literals import from_dims
from ferrule.ops.basic.movement import reshape

_CONDITION = TensorType(BOOL, ())
_repeats = ContextVar("repeats", default=1)


def _result_types(region: Block) -> list[Type]:
    """A region's result types as they are seen from outside it."""
    local = region.local_symbols()
    return [forget(result.type, local) for result in region.results]


def _require_condition(type_: Type) -> None:
    if type_ != _CONDITION:
        raise ModelError(f"a condition must be one boolean, not {type_}")


@register
@frozen
class If(Op):
    """Run one of two regions without parameters. They may differ in sizes, and even in ranks."""

    name = "if"
    pure = False
    halves = Halves.MOVED

    def infer(self, if_true: Block, if_false: Block, condition: Type) -> tuple[Type, ...]:
        _require_condition(condition)
        if len(if_true.results) != len(if_false.results):
            raise ModelError(
                f"one branch has {len(if_true.results)} results, the other {len(if_false.results)}"
            )
        return tuple(map(join, _result_types(if_true), _result_types(if_false)))

    def reference(
        self, if_true: Callable[[], Any], if_false: Callable[[], Any], condition: Array
    ) -> Any:
        return if_true() if condition else if_false()

    def taken_region(self, *operands: Value) -> int | None:
        known = operands[0].constant
        return None if known is None else int(not known)


@register
@frozen
class While(Op):
    """While a condition holds, replace it and the carried values by the results of a region.

    The operands are the first condition and the carried values; the region takes the latter.
    """

    name = "while"
    pure = False
    halves = Halves.MOVED

    def infer(self, body: Block, condition: Type, *initial: Type) -> tuple[Type, ...]:
        carried = [forget(parameter.type, set(body.binds)) for parameter in body.parameters]
        next_condition, *results = _result_types(body)
        _require_condition(condition)
        _require_condition(next_condition)
        if not carried == list(map(join, carried, initial)) == list(map(join, carried, results)):
            raise ModelError("a loop's parameters do not cover the types that it carries")
        return tuple(carried)

    def reference(self, body: Callable[..., Any], condition: Array, *carried: Any) -> Any:
        while condition:
            condition, *rest = body(*carried)
            carried = tuple(rest)
        return carried


def if_else(
    condition: Value,
    if_true: Callable[[], Sequence[Value]],
    if_false: Callable[[], Sequence[Value]],
) -> list[Value]:
    """The results of one of two functions. If `condition` is known, only that one is called."""
    condition = reshape(condition, [])
    _require_condition(condition.type)
    if (known := condition.constant) is not None:
        return list(if_true() if known else if_false())
    builder = Builder.current()
    first = builder.region([], if_true)
    try:
        return list(builder.emit(If(), [condition], [first, builder.region([], if_false)]))
    except BaseException:
        first.discard()
        raise


def while_loop(
    condition: Value, initial: Sequence[Value], body: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Loop while `condition` holds: `body(*carried)` returns the next condition, then `carried`.

    `body` is called again until the carried types stop widening: a size that changes from one
    iteration to the next becomes a symbol, and an empty sequence takes the type of what is put in.
    """
    builder = Builder.current()

    def step(*carried: Value) -> list[Value]:
        again, *results = body(*carried)
        if len(results) != len(carried):
            raise ModelError(
                f"a loop carries {len(carried)} values, but its body returns {len(results)}"
            )
        return [reshape(again, []), *results]

    types = [value.type for value in initial]
    for attempt in itertools.count(1):
        with _repeating(attempt):
            region = builder.region(types, step)
        wider = list(map(join, types, _result_types(region)[1:]))
        if wider == types:
            break
        region.discard()
        types = wider
    return list(builder.emit(While(), [reshape(condition, []), *initial], [region]))


@contextlib.contextmanager
def _repeating(attempt: int) -> Iterator[None]:
    """Count an attempt at a loop's body, which repeats all that the loops within it make."""
    if (repeats := _repeats.get() * attempt) > MAX_LOOP_IMPORTS:
        raise UnsupportedError(
            f"the types that its nested loops carry do not settle in {MAX_LOOP_IMPORTS:,} passes"
        )
    token = _repeats.set(repeats)
    try:
        yield
    finally:
        _repeats.reset(token)


def for_loop(
    count: Dim, initial: Sequence[Value], body: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Run `body(index, *carried)`, which returns `carried`, for each int64 index below `count`."""

    def step(index: Value, *carried: Value) -> list[Value]:
        return [index + 1 < count, index + 1, *body(index, *carried)]

    first = from_dims(0)
    return while_loop(first < count, [first, *initial], step)[1:]
