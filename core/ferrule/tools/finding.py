"""What `verify` says of a mismatch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ferrule.ir import Node, Origin

Cause: TypeAlias = Literal[
    "converter",
    "rewrite",
    "kernel",
    "fusion",
    "precision",
    "randomness",
    "write",
    "state",
    "session",
    "drift",
]


@dataclass(frozen=True)
class Finding:
    """Why results differ.

    Attributes:
        node: The source node at which they start to, if that could be told.
        problem: What is wrong with that node's result.
        rewrites: The fewest that together cause it. Earlier ones may only prepare for the last.
        step: For a model with state, the step in which the fault enters, counted from 1.
    """

    cause: Cause
    explanation: str
    node: Origin | None = None
    problem: str | None = None
    rewrites: tuple[str, ...] = ()
    step: int | None = None

    def __str__(self) -> str:
        if self.node is None:
            return self.explanation
        when = f", in step {self.step}" if self.step else ""
        return f"{self.explanation}\nThe first to diverge is {self.node}{when}: {self.problem}."


def origin_of(node: Node) -> Origin:
    """A node's source node. A graph that was built by hand has none, and its own stand in."""
    if node.origins:
        return node.origins[0]
    return Origin(next((value.name for value in node.outputs), "") or "?", node.op.mnemonic)
