"""A model as a frontend reads it: its own ops and names, in a form that belongs to no framework."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ferrule.ir import Array, Origin, Type


@dataclass(frozen=True, eq=False)
class SourceNode:
    """One operator of the source model.

    Attributes:
        op_type: The key into the frontend's `ConverterMap`.
        inputs, outputs: Names of tensors; `None` for an optional one that is left out.
        attributes: The converter's keyword arguments. A `SourceGraph` arrives as a `Subgraph`.
        version: The version of the operator's definition, if the format has versions.
        body: A graph that defines this node, which is imported in place of a converter's work.
        location: The line of Python that made the node, if it is known.
    """

    name: str
    op_type: str
    inputs: Sequence[str | None]
    outputs: Sequence[str | None]
    attributes: Mapping[str, object] = field(default_factory=dict)
    version: int | None = None
    body: SourceGraph | None = None
    location: str = ""

    @property
    def origin(self) -> Origin:
        """What the nodes that are built for this one remember of it."""
        return Origin(self.name, self.op_type, self.location)

    def subgraphs(self) -> Iterator[SourceGraph]:
        """The attributes that are graphs. They may read the tensors around the node."""
        return (item for item in self.attributes.values() if isinstance(item, SourceGraph))


@dataclass(frozen=True, eq=False)
class SourceGraph:
    """Nodes in any order, with the names of the tensors that go in and come out.

    `constants` is asked only for those that the outputs need, so it may load them on demand.
    """

    inputs: Sequence[str]
    nodes: Sequence[SourceNode]
    outputs: Sequence[str]
    constants: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceInput:
    """The declared type of an input. Each size is an int, a `Symbol` or `UNKNOWN`.

    Without `ranked` the shape in `type` means nothing, and the user must give one in `shapes`.
    """

    type: Type
    ranked: bool = True


@dataclass(frozen=True)
class SourceModel:
    """What `Frontend.read` returns: the main graph, and the type of each of its inputs."""

    graph: SourceGraph
    inputs: Mapping[str, SourceInput]
    metadata: Mapping[str, str] = field(default_factory=dict)
