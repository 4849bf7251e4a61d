"""How a model's source is called, and how it answers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ferrule.frozen import frozen


@frozen
class Slot:
    """The place, in an argument or a result, of the graph's input or output of this name."""

    name: str


@frozen
class Signature:
    """Arguments and results as trees of tuples, lists and dicts, whose leaves are `Slot`s.

    Any other leaf is a constant: a number, a string or `None` that was compiled in.

    Attributes:
        parameters: The arguments by name, in the order that they are taken by position.
        results: What a call returns.
        frontend: The frontend, if any, whose framework's tensors are answered in kind.
    """

    parameters: Mapping[str, object]
    results: object
    frontend: str | None = None

    @classmethod
    def flat(
        cls, inputs: Iterable[str], outputs: Iterable[str], frontend: str | None = None
    ) -> Signature:
        """An argument for each input. One output comes back bare, and several as a tuple."""
        results = tuple(map(Slot, outputs))
        return cls(
            {name: Slot(name) for name in inputs},
            results[0] if len(results) == 1 else results,
            frontend,
        )
