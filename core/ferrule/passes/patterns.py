"""Patterns over values, and matching them.

    x = capture("x")
    node("sqrt", x * x + scalar("epsilon"))

A name that occurs twice must match one value. The operands of a commutative function match in
either order. Matching backtracks, and recurses only as deep as the pattern is.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from ferrule.frozen import frozen
from ferrule.ir import Node, Op, Value
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.basic.functions import FUNCTIONS

Head: TypeAlias = type[Op] | str
"""The class of an op, or the name of an elementwise function."""


def head_of(op: Op) -> Head:
    """What patterns know an op by."""
    return op.function if isinstance(op, Elementwise) else type(op)


Outline: TypeAlias = tuple[Head | None, ...]
"""The head of a node, and of each operand's producer if it has one."""


def outline_of(node: Node) -> Outline:
    """What rules out most patterns, and is the same for many nodes."""
    operands = [head_of(x.producer.op) if x.producer else None for x in node.inputs]
    return head_of(node.op), *operands


@frozen
class Match:
    """The values that a pattern named, and the nodes that it covers, the root first."""

    values: Mapping[str, Value]
    nodes: tuple[tuple[Node, Produced], ...]

    def bind(self, name: str, value: Value) -> Match:
        """The match with one more name, unless that is empty."""
        return Match({**self.values, name: value}, self.nodes) if name else self

    def is_self_contained(self) -> bool:
        """Whether replacing the root frees every other node that is not marked `shared`.

        Those must also stand in the root's block, or a rewrite could move work into a loop.
        """
        (root, _), *interior = self.nodes
        covered = {node for node, _ in self.nodes}
        return all(
            pattern.shared or (node.block is root.block and covered.issuperset(node.output.users))
            for node, pattern in interior
        )


class Pattern(abc.ABC):
    """A shape of computation. `+`, `-`, `*` and `/` match those functions, and `|` either side."""

    @abc.abstractmethod
    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        """Every way in which `value` fits this pattern, given what has matched so far."""

    def heads(self) -> set[Head]:
        """The ops that it can match at its root."""
        return set()

    def admits(self, head: Head | None) -> bool:  # noqa: ARG002
        """Whether it may match a value whose producer has this head."""
        return True

    def narrowed(self, outline: Outline) -> Pattern | None:  # noqa: ARG002
        """Without the alternatives that cannot match a node of this outline; `None` if all."""
        return self

    def __add__(self, other: Pattern) -> Pattern:
        return node("add", self, other)

    def __sub__(self, other: Pattern) -> Pattern:
        return node("subtract", self, other)

    def __mul__(self, other: Pattern) -> Pattern:
        return node("multiply", self, other)

    def __truediv__(self, other: Pattern) -> Pattern:
        return node("divide", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)


@frozen
class _Capture(Pattern):
    name: str
    accepts: Callable[[Value], bool] | None
    producers: Collection[Head | None] | None = None
    """The heads of the only values that it may accept, if those are known."""

    def admits(self, head: Head | None) -> bool:
        return self.producers is None or head in self.producers

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        agrees = match.values.get(self.name, value) is value
        if agrees and (self.accepts is None or self.accepts(value)):
            yield match.bind(self.name, value)


@frozen
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        yield from self.first.extend(match, value)
        yield from self.second.extend(match, value)

    def heads(self) -> set[Head]:
        return self.first.heads() | self.second.heads()

    def admits(self, head: Head | None) -> bool:
        return self.first.admits(head) or self.second.admits(head)

    def narrowed(self, outline: Outline) -> Pattern | None:
        first, second = self.first.narrowed(outline), self.second.narrowed(outline)
        return first | second if first and second else first or second


@frozen
class Produced(Pattern):
    """The result of a node; see `node`."""

    choices: frozenset[Head]
    operands: tuple[Pattern, ...]
    name: str
    shared: bool
    main: bool
    reading: Head | None

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        producer = value.producer
        if producer is None or (head := head_of(producer.op)) not in self.choices:
            return
        if self.reading is not None and self.reading not in outline_of(producer)[1:]:
            return
        if self.name in match.values:
            if match.values[self.name] is value:
                yield match
            return
        match = Match(match.values, (*match.nodes, (producer, self))).bind(self.name, value)
        inputs = producer.inputs
        if not self.operands:
            yield match
        elif len(inputs) == len(self.operands):
            yield from _extend_all(match, self.operands, inputs)
            if _commutes(head) and inputs[0] is not inputs[1]:
                yield from _extend_all(match, self.operands, inputs[::-1])

    def heads(self) -> set[Head]:
        return set(self.choices)

    def admits(self, head: Head | None) -> bool:
        return head in self.choices

    def narrowed(self, outline: Outline) -> Pattern | None:
        head, *operands = outline
        if head not in self.choices or (self.reading is not None and self.reading not in operands):
            return None
        if not self.operands:
            return self
        orders = [operands, operands[::-1]] if _commutes(head) else [operands]
        fits = len(operands) == len(self.operands) and any(
            all(part.admits(item) for part, item in zip(self.operands, order, strict=True))
            for order in orders
        )
        return self if fits else None


def _commutes(head: Head | None) -> bool:
    return isinstance(head, str) and FUNCTIONS[head].commutes


def _extend_all(
    match: Match, patterns: Sequence[Pattern], values: Sequence[Value]
) -> Iterator[Match]:
    for longer in patterns[0].extend(match, values[0]):
        if len(patterns) == 1:
            yield longer
        else:
            yield from _extend_all(longer, patterns[1:], values[1:])


def node(
    head: Head | tuple[Head, ...],
    *operands: Pattern,
    name: str = "",
    shared: bool = False,
    main: bool = False,
    reading: Head | None = None,
) -> Pattern:
    """The result of an op, or of one of several. With no `operands`, any will do.

    Args:
        head: The op's class, or the name of an elementwise function.
        operands: A pattern for each operand.
        name: What the rewrite's function calls the result.
        shared: Whether it may have readers outside the match.
        main: Whether its origin comes first in the replacement; by default the root's does.
        reading: An op that must produce one of its operands, whichever.
    """
    choices = frozenset(head if isinstance(head, tuple) else [head])
    return Produced(choices, operands, name, shared, main, reading)


def capture(name: str = "", accepts: Callable[[Value], bool] | None = None) -> Pattern:
    """Any value, or any that `accepts` holds for."""
    return _Capture(name, accepts)


def constant(name: str) -> Pattern:
    """Any constant."""
    return produced_by([None], name, lambda value: value.is_constant)


def scalar(name: str) -> Pattern:
    """A constant with one element, of any rank."""
    return produced_by([None], name, lambda value: value.is_constant and value.size == 1)


def produced_by(
    heads: Iterable[Head | None], name: str, accepts: Callable[[Value], bool]
) -> Pattern:
    """A `capture` that is tried only on what these ops produce; `None` stands for no op."""
    return _Capture(name, accepts, frozenset(heads))


def matches(pattern: Pattern, value: Value) -> Iterator[Match]:
    """Every way in which `value` fits `pattern`, whoever else reads the nodes."""
    return pattern.extend(Match({}, ()), value)
