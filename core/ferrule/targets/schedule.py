"""A program as lowering leaves it: steps over storages and symbolic sizes, not yet numbered."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field

from ferrule import _native
from ferrule.frozen import frozen, frozen_entity
from ferrule.ir import Block, Dim, Node, Origin, Symbol
from ferrule.ir.nodes import Check
from ferrule.targets.views import Cell, View


@frozen_entity
class Site:
    """What one kernel call or step is, and the source nodes that it does the work of.

    Attributes:
        nodes: The group that it helps to compute, leader first. A group may take several calls.
        on_host: Whether it is a host kernel, which leaves the target's own kernels.
    """

    label: str
    origins: tuple[Origin, ...]
    nodes: tuple[Node, ...] = ()
    on_host: bool = False


@frozen
class KernelSpec:
    """A kernel as data, which a target's runtime loads. It may be made of other kernels."""

    name: str
    attributes: Mapping[str, object]
    layers: Sequence[KernelSpec] = ()

    def native_attributes(self, **more: object) -> _native.Attributes:
        """Those of its layers are among them."""
        if self.layers:
            more["layers"] = [layer.native_attributes(kernel=layer.name) for layer in self.layers]
        return _native.Attributes({**self.attributes, **more})

    def weights(self) -> Iterator[_native.Weights]:
        """The constants that it lays out for itself."""
        yield from (x for x in self.attributes.values() if isinstance(x, _native.Weights))
        for layer in self.layers:
            yield from layer.weights()


@frozen
class Call:
    """One launch of a kernel.

    Attributes:
        takes_over: Whether it only copies one whole storage into another, so that the second may
            take over the memory of the first instead; see `in_place.py`.
    """

    kernel: KernelSpec
    results: Sequence[View]
    operands: Sequence[View]
    parameters: Sequence[Dim]
    site: Site
    takes_over: bool = False

    @property
    def views(self) -> list[View]:
        """Its results, and then its operands."""
        return [*self.results, *self.operands]


@frozen_entity
class Segment:
    """Checks and calls whose symbols are all bound when it starts."""

    checks: list[Check] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)

    def mentions(self) -> list[Cell]:
        """Each storage that its calls name, once."""
        return list({view.storage: None for call in self.calls for view in call.views})


@frozen
class Action:
    """Any other step. `make` gets the numbers of `binds`, and then the assembled `regions`.

    Attributes:
        loops: Whether it may run a region more than once. Otherwise it runs exactly one, once.
    """

    make: Callable[..., _native.Action]
    inputs: Sequence[Cell]
    outputs: Sequence[Cell]
    site: Site
    regions: Sequence[Schedule] = ()
    binds: Sequence[Symbol] = ()
    loops: bool = False

    def captures(self) -> list[Cell]:
        """The cells that its regions mention, which include their own."""
        return [cell for region in self.regions for cell in region.mentions()]

    def mentions(self) -> list[Cell]:
        """Its inputs and its captures."""
        return [*self.inputs, *self.captures()]


@frozen_entity
class Schedule:
    """A block of steps."""

    parameters: list[Cell] = field(default_factory=list)
    steps: list[Segment | Action] = field(default_factory=list)
    results: list[Cell] = field(default_factory=list)

    def walk(self) -> Iterator[Segment | Action]:
        """Every step in order, each followed by those of its regions."""
        for step in self.steps:
            yield step
            if isinstance(step, Action):
                for region in step.regions:
                    yield from region.walk()

    def mentions(self) -> Iterator[Cell]:
        """Each cell, once for every step or list of results that names it, in regions too."""
        yield from self.results
        for step in self.steps:
            yield from step.mentions()


def due_checks(block: Block) -> dict[Node | None, list[Check]]:
    """A block's checks, each under the last node that binds a symbol of it, or else `None`."""
    nodes = [None, *block]
    places = {symbol: place for place, node in enumerate(block, 1) for symbol in node.binds}
    due: dict[Node | None, list[Check]] = {}
    for check in block.checks.values():
        place = max((places.get(symbol, 0) for symbol in check.symbols()), default=0)
        due.setdefault(nodes[place], []).append(check)
    return due
