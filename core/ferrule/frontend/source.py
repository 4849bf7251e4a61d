"""A model as a frontend reads it: its own ops and names, in a form that belongs to no framework."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property

from ferrule.frozen import frozen, frozen_entity
from ferrule.ir import Array, Origin, Signature, State, TensorType, Type


@frozen
class Reference:
    """A tensor's name within an `Argument`. With `as_dim` the converter gets its one integer."""

    name: str
    as_dim: bool = False


@frozen
class Argument:
    """An input or attribute that is any Python value, for formats whose operators take such.

    The converter gets `value` with each `Reference` and `SourceGraph` in it, at any depth of tuples
    and lists, replaced by what it stands for.
    """

    value: object

    def leaves(self) -> Iterator[object]:
        """What is in it, with tuples and lists opened."""
        waiting = [self.value]
        while waiting:
            if isinstance(item := waiting.pop(), (tuple, list)):
                waiting += reversed(item)
            else:
                yield item


@frozen_entity
class SourceNode:
    """One operator of the source model. One without outputs is an assertion, and always imported.

    Attributes:
        op_type: The key into the frontend's `ConverterMap`.
        inputs, outputs: Names of tensors; `None` for an optional one that is left out.
        attributes: The converter's keyword arguments. A `SourceGraph` arrives as a `Subgraph`.
        version: The version of the operator's definition, if the format has versions.
        body: A graph that defines this node, which is imported in place of a converter's work.
        location: The line of Python that made the node, if it is known.
        result_types: What the source says of its outputs, if it does, with `UNKNOWN` for a size
            that is not fixed. Converters may read these, and are held to them.
    """

    name: str
    op_type: str
    inputs: Sequence[str | Argument | None]
    outputs: Sequence[str | None]
    attributes: Mapping[str, object] = field(default_factory=dict)
    version: int | None = None
    body: SourceGraph | None = None
    location: str = ""
    result_types: Sequence[TensorType | None] = ()

    @property
    def origin(self) -> Origin:
        """What the nodes that are built for this one remember of it."""
        return Origin(self.name, self.op_type, self.location)

    def subgraphs(self) -> Iterator[SourceGraph]:
        """The graphs among its arguments. They may read the tensors around the node."""
        return (item for item in self._leaves if isinstance(item, SourceGraph))

    def reads(self) -> list[str]:
        """The tensors that it names itself."""
        names = [item for item in self.inputs if isinstance(item, str)]
        if self._leaves:
            names += (item.name for item in self._leaves if isinstance(item, Reference))
        return names

    @cached_property
    def _leaves(self) -> list[object]:
        leaves: list[object] = []
        for item in (*self.inputs, *self.attributes.values()):
            if isinstance(item, (Argument, SourceGraph, Reference)):
                leaves += item.leaves() if isinstance(item, Argument) else [item]
        return leaves


@frozen_entity
class SourceGraph:
    """Nodes in any order, with the names of the tensors that go in and come out.

    `constants` is asked only for those that the outputs need, so it may load them on demand.
    """

    inputs: Sequence[str]
    nodes: Sequence[SourceNode]
    outputs: Sequence[str]
    constants: Mapping[str, Array] = field(default_factory=dict)

    def read_constants(self, names: Sequence[str]) -> list[Array]:
        """Some of `constants`. A subclass may read them together, with a `BulkReader`."""
        return [self.constants[name] for name in names]


@frozen
class SourceInput:
    """The declared type of an input. Each size is an int, a `Symbol` or `UNKNOWN`.

    Without `ranked` the shape in `type` means nothing, and the user must give one in `shapes`,
    unless the type is an `UnrankedType`.
    `default` is the value that it starts from if the `state` option makes it state.
    """

    type: Type
    ranked: bool = True
    default: Array | None = field(default=None, compare=False)


@frozen
class SourceModel:
    """What `Frontend.read` returns: the main graph, and the type of each of its inputs.

    `output_names` are what users call the graph's outputs, if not by their tensors' names.
    `state` is what the source keeps between calls, as more inputs and outputs, which the signature
    leaves out. A frontend gives it if `ReadOptions.state` is "auto", and else refuses the source.
    With `loose_size_names`, sizes of one name must be equal only if the graph compares them.
    """

    graph: SourceGraph
    inputs: Mapping[str, SourceInput]
    metadata: Mapping[str, str] = field(default_factory=dict)
    output_names: Sequence[str] | None = None
    signature: Signature | None = None
    state: Sequence[State] = ()
    loose_size_names: bool = False
