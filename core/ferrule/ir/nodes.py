"""What a graph is made of: SSA values that know their users, in editable blocks of nodes.

Invariants, which `verify` checks:

- A node comes after the nodes that produce its operands and bind its symbols. A node in a region
  may use whatever is visible where the region stands.
- A *literal* has no producer and is visible wherever its symbols are. It is a constant, or a small
  integer tensor whose elements are dims.
- What a node requires of its sizes is in its block's `checks`, and stays there when the node is
  rewritten away, so that optimising never widens what a model accepts.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias

import numpy as np

from ferrule.errors import ModelError, UnsupportedError, printable, quoted
from ferrule.frozen import frozen
from ferrule.ir import dims
from ferrule.ir.arithmetic import Arithmetic
from ferrule.ir.dtypes import BOOL, INT32, INT64, Array, DType
from ferrule.ir.expr import Dim, Symbol
from ferrule.ir.op import Op
from ferrule.ir.types import Shape, TensorType, Type, UnrankedType, dims_of, shape_text

SMALL = 256
"""A tensor of at most this many elements is computed while the graph is built, if it can be."""

DIM_DTYPES = (BOOL, INT32, INT64)
"""The element types of tensors that may hold dims."""


@frozen
class Origin:
    """The source node that a node came from; `location` is a line of Python, if there is one.

    A location keeps its file's name and loses its folders, since a model travels and they are
    its author's own business.
    """

    name: str
    op_type: str
    location: str = ""

    def __post_init__(self) -> None:
        if self.location:
            file = self.location.replace("\\", "/").rpartition("/")[2]
            object.__setattr__(self, "location", file)

    def __str__(self) -> str:
        text = f"{printable(self.op_type)} node {quoted(self.name)}"
        return f"{text} ({printable(self.location)})" if self.location else text


@frozen
class Check:
    """A condition on sizes that could not be proved, and what to say if a run breaks it.

    Each `{}` in `message` shows one of `arguments`: a dim, or a tuple of them as a shape.
    """

    condition: Dim
    message: str
    arguments: tuple[Dim | Shape, ...]
    origins: tuple[Origin, ...]

    def dims(self) -> list[Dim]:
        """The dims that the message shows, in order."""
        return [
            dim for item in self.arguments for dim in (item if isinstance(item, tuple) else [item])
        ]

    def symbols(self) -> set[Symbol]:
        """The symbols that must be bound before the check can be made."""
        return dims.symbols_in([self.condition, *self.dims()])

    def explain(self, values: Iterable[Dim]) -> str:
        """The message, given the `values` of `dims()`."""
        stream = iter(values)
        shown = [
            shape_text(itertools.islice(stream, len(item)))
            if isinstance(item, tuple)
            else next(stream)
            for item in self.arguments
        ]
        return self.message.format(*shown)


class _Elements:
    """Where a literal's elements are. Copies of a constant share this, and so move together."""

    __slots__ = ("load", "symbolic")

    def __init__(self, load: Callable[[], Array], symbolic: bool) -> None:
        self.load, self.symbolic = load, symbolic


class Value(Arithmetic):
    """A tensor, sequence or optional that is assigned once.

    Attributes:
        producer: The node that computes it; `None` for a literal or a block's parameter.
        users: The nodes that read it, a block's terminator among them, with how often each does.
        name: Its name in the source, if it had one. Only inputs' names have meaning.
        tensor: The type, which must be a tensor's. So it must for `dtype`, `shape` and `rank`.
        is_literal: Whether this is a constant or a tensor of dims.
        is_constant: Whether every element is known now.
    """

    __slots__ = (
        "_elements", "dtype", "is_constant", "is_literal", "name", "producer", "rank", "shape",
        "tensor", "type", "users",
    )  # fmt: skip

    def __init__(self, type_: Type, producer: Node | None = None, name: str = "") -> None:
        self.producer, self.name = producer, name
        self.users: dict[Node, int] = {}
        self._elements: _Elements | None = None
        self.is_literal = self.is_constant = False
        self.retype(type_)

    @classmethod
    def literal(cls, data: Array, dtype: DType, name: str = "") -> Value:
        """A constant, or, if `data` is an object array and `dtype` is not, a tensor of dims."""
        symbolic = data.dtype != dtype and not all(isinstance(item, int) for item in data.flat)
        array = data if symbolic else data.astype(dtype, copy=False)
        value = cls(TensorType(dtype, data.shape), name=name)
        return value._holding(_Elements(array.__array__, symbolic))

    def _holding(self, elements: _Elements) -> Value:
        self._elements, self.is_literal, self.is_constant = elements, True, not elements.symbolic
        return self

    def retype(self, type_: Type) -> None:
        """Set the type. A tensor's parts are copied out of it, as the passes read little else."""
        self.type = type_
        if isinstance(type_, TensorType):
            self.tensor, self.dtype, self.shape = type_, type_.dtype, type_.shape
            self.rank = len(type_.shape)

    if not TYPE_CHECKING:  # which would take every name for an attribute

        def __getattr__(self, name: str) -> NoReturn:
            if name not in ("tensor", "dtype", "shape", "rank"):
                raise AttributeError(f"a Value has no attribute {name!r}")
            if isinstance(self.type, UnrankedType):
                raise UnsupportedError(
                    f"it needs a tensor of one rank, not {self.type}; "
                    "fixing the inputs' sizes with `shapes` may decide which"
                )
            raise ModelError(f"expected a tensor, not a {self.type}")

    @property
    def size(self) -> Dim:
        """A tensor's number of elements."""
        return dims.product(self.shape)

    @property
    def constant(self) -> Array | None:
        """A constant's elements, which must not be written to."""
        return self._elements.load() if self._elements and self.is_constant else None

    @property
    def contents(self) -> Array | None:
        """The elements of a small integer or boolean literal, as an object array of dims."""
        if self._elements is None or self.dtype not in DIM_DTYPES:
            return None
        if self._elements.symbolic:
            return self._elements.load()
        small = dims.bounds(self.size)[1] <= SMALL
        return self._elements.load().astype(INT64).astype(object) if small else None

    def elements(self, sizes: Mapping[Symbol, Dim]) -> Array | None:
        """What `literal` would take to make this literal again, given values for its symbols."""
        if self._elements is None or not self._elements.symbolic:
            return self.constant
        contents = self._elements.load()
        if not sizes:
            return contents
        items = [dims.substitute(dim, sizes) for dim in contents.flat]
        return np.array(items, object).reshape(contents.shape)

    def symbols(self) -> set[Symbol]:
        """The symbols in its type or, for a tensor of dims, in its elements."""
        if self._elements is not None and self._elements.symbolic:
            return dims.symbols_in(self._elements.load().flat)
        return dims.symbols_in(dims_of(self.type))

    def twin(self) -> Value:
        """The same constant, for another graph."""
        assert self._elements is not None
        return Value(self.type, name=self.name)._holding(self._elements)

    def relocate(self, load: Callable[[], Array]) -> None:
        """Let go of a constant's array; `load` can recover it from where a target has put it."""
        assert self._elements is not None
        self._elements.load = load

    def replace_with(self, other: Value) -> None:
        """Make every user read `other` instead, in time proportional to their number."""
        users, self.users = self.users, {}
        for user, count in users.items():
            other.users[user] = other.users.get(user, 0) + count
            user._replacements = (self, other, user._replacements)

    def __repr__(self) -> str:
        return f"<Value {printable(self.name)}: {self.type}>"


_Replacements: TypeAlias = "tuple[Value, Value, _Replacements] | None"
"""An operand and what takes its place, followed by those that were replaced earlier."""


class Node:
    """One use of an op. `Builder` makes them.

    Attributes:
        origins: The source nodes that it stands for, the main one first.
        regions: The blocks that it runs, if it is control flow.
        binds: The symbols whose values are known once it has run.
        block: Where it stands; `None` after it has been removed.
    """

    __slots__ = (
        "_inputs",
        "_next",
        "_previous",
        "_replacements",
        "binds",
        "block",
        "op",
        "origins",
        "outputs",
        "regions",
    )

    def __init__(
        self, op: Op, inputs: Sequence[Value] = (), origins: tuple[Origin, ...] = ()
    ) -> None:
        self.op, self.origins = op, origins
        self.outputs: tuple[Value, ...] = ()
        self.regions: tuple[Block, ...] = ()
        self.binds: tuple[Symbol, ...] = ()
        self.block: Block | None = None
        self._previous = self._next = self
        self._inputs: tuple[Value, ...] = ()
        self._replacements: _Replacements = None
        self.add_inputs(tuple(inputs))

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The operands. Assigning them keeps every value's `users` right."""
        if self._replacements is not None:
            self._catch_up()
        return self._inputs

    @inputs.setter
    def inputs(self, values: tuple[Value, ...]) -> None:
        for value in self.inputs:
            value.users.pop(self, None)
        self._inputs = ()
        self.add_inputs(values)

    def add_inputs(self, values: tuple[Value, ...]) -> None:
        """Append operands."""
        self._inputs = self.inputs + values
        for value in values:
            value.users[self] = value.users.get(self, 0) + 1

    def _catch_up(self) -> None:
        """Replacements wait until the operands are read, as a node may have thousands."""
        final: dict[Value, Value] = {}
        while self._replacements is not None:
            old, new, self._replacements = self._replacements
            final[old] = final.get(new, new)
        self._inputs = tuple(final.get(value, value) for value in self._inputs)

    @property
    def output(self) -> Value:
        """The result of a node that has one."""
        (output,) = self.outputs
        return output

    def symbols(self) -> set[Symbol]:
        """The symbols that the node mentions, leaving aside its regions."""
        found = dims.symbols_in(self.op.expressions())
        for value in (*self.inputs, *self.outputs):
            found |= value.symbols()
        return found

    def insert_before(self, other: Node) -> None:
        """Put this new node into `other`'s block."""
        self.block, self._previous, self._next = other.block, other._previous, other
        self._previous._next = other._previous = self

    def remove(self) -> None:
        """Take the node out of its block and out of its operands' users."""
        self._previous._next, self._next._previous = self._next, self._previous
        self.block, self.inputs = None, ()
        for region in self.regions:
            region.discard()

    def __repr__(self) -> str:
        return f"<Node {self.op.mnemonic}>"


@frozen
class Return(Op):
    """The op of a block's terminator, whose operands are the block's results."""

    name = "return"


class Block:
    """Nodes in the order that they run. Iteration survives inserting and removing nodes.

    Attributes:
        parameters: The values that it receives.
        binds: The symbols that its parameters' shapes bind.
        checks: What it requires of sizes, by condition, oldest first.
    """

    __slots__ = ("binds", "checks", "parameters", "terminator")

    def __init__(self) -> None:
        self.parameters: list[Value] = []
        self.binds: list[Symbol] = []
        self.checks: dict[Dim, Check] = {}
        self.terminator = Node(Return())
        self.terminator.block = self

    @property
    def results(self) -> tuple[Value, ...]:
        """The values that it returns."""
        return self.terminator.inputs

    @results.setter
    def results(self, values: Iterable[Value]) -> None:
        self.terminator.inputs = tuple(values)

    def __iter__(self) -> Iterator[Node]:
        node = self.terminator._next
        while node is not self.terminator:
            if node.block is self:
                yield node
            node = node._next

    def __reversed__(self) -> Iterator[Node]:
        node = self.terminator._previous
        while node is not self.terminator:
            if node.block is self:
                yield node
            node = node._previous

    def blocks(self) -> Iterator[Block]:
        """This block and every region nested in it, outer ones first."""
        waiting = [self]
        while waiting:
            block = waiting.pop()
            yield block
            waiting.extend(region for node in block for region in node.regions)

    def walk(self) -> Iterator[Node]:
        """Every node, those in regions included, block by block."""
        return (node for block in self.blocks() for node in block)

    def local_symbols(self) -> set[Symbol]:
        """The symbols that are bound in this block, and so mean nothing outside it."""
        return set(self.binds).union(*(node.binds for node in self))

    def discard(self) -> None:
        """Give up a block, so that the values it captured no longer count its nodes as users."""
        self.results = ()
        for node in self:
            node.remove()
