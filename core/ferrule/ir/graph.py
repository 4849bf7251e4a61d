"""The graph: a block of nodes with a name, named results and a way to be called."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ferrule.errors import printable
from ferrule.ir.expr import Symbol
from ferrule.ir.nodes import Block, Value
from ferrule.ir.printer import listing
from ferrule.ir.signature import Signature
from ferrule.ir.state import State

if TYPE_CHECKING:
    from ferrule.ir.flat import FlatBody


@dataclass(eq=False, repr=False)
class Graph:
    """A typed model: what `import_model` returns and `compile` takes. `print` lists it."""

    name: str = "model"
    body: Block = field(default_factory=Block)
    output_names: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    signature: Signature | None = None  # by default, `Signature.flat`
    state: list[State] = field(default_factory=list)  # among the inputs and outputs
    _symbol_counts: dict[str, int] = field(default_factory=dict, init=False)

    def __del__(self) -> None:
        """Nodes and values refer to each other, and would keep their weights until a collection."""
        self.body.discard()
        del self.body.terminator  # so that a body which outlives its graph is not taken for empty

    @property
    def inputs(self) -> dict[str, Value]:
        """The inputs by name, in order."""
        return {value.name: value for value in self.body.parameters}

    @property
    def outputs(self) -> dict[str, Value]:
        """The outputs by name, in order."""
        return dict(zip(self.output_names, self.body.results, strict=True))

    def claim_symbol(self, symbol: Symbol) -> None:
        """Keep `new_symbol` from giving out this one's name."""
        self._symbol_counts.setdefault(symbol.name, 0)

    def new_symbol(self, stem: str = "n", *, signed: bool = False) -> Symbol:
        """A symbol that nothing in this graph mentions."""
        name = stem
        while name in self._symbol_counts:
            self._symbol_counts[stem] += 1
            name = f"{stem}{self._symbol_counts[stem]}"
        self._symbol_counts[name] = 0
        return Symbol(name, signed)

    def __str__(self) -> str:
        return listing(self.name, self.body, self.output_names, self.state)

    def __repr__(self) -> str:
        return f"<Graph {printable(self.name)}: {sum(1 for _ in self.body.walk())} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        from ferrule.ir.flat import flatten  # noqa: PLC0415 (only pickling needs it)

        parts = self.output_names, self.metadata, self.signature, self.state
        return _restore, (self.name, flatten(self.body), *parts)


def _restore(
    name: str,
    body: FlatBody,
    output_names: list[str],
    metadata: dict[str, str],
    signature: Signature | None,
    state: list[State],
) -> Graph:
    from ferrule.ir.flat import unflatten  # noqa: PLC0415

    graph = Graph(name, unflatten(body), list(output_names), dict(metadata), signature, list(state))
    for block in graph.body.blocks():
        for symbol in block.local_symbols():
            graph.claim_symbol(symbol)
    return graph
