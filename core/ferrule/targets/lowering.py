"""The part of lowering that is the same for every target: views, segments and control flow."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

from ferrule import _native
from ferrule._native import SequenceKind
from ferrule.ir import (
    INT64,
    Block,
    Dim,
    DType,
    Graph,
    Node,
    Origin,
    Shape,
    Symbol,
    TensorType,
    Value,
    dims,
)
from ferrule.ir.nodes import Check
from ferrule.ir.op import ReadDims
from ferrule.ir.types import holds_strings
from ferrule.ops.basic.casting import Bitcast
from ferrule.ops.basic.movement import Broadcast, Reshape, Slice, Transpose
from ferrule.ops.control.flow import If, While
from ferrule.ops.control.ranks import AsRank, Rank
from ferrule.ops.control.sequences import (
    MakeSequence,
    SequenceAt,
    SequenceConcat,
    SequenceErase,
    SequenceInsert,
    SequenceLength,
)
from ferrule.ops.tensor.creation import Random
from ferrule.targets.assembly import assemble
from ferrule.targets.fusion import Group
from ferrule.targets.host import HostKernel
from ferrule.targets.in_place import elide_copies
from ferrule.targets.program import Program
from ferrule.targets.schedule import Action, Call, KernelSpec, Schedule, Segment, Site, due_checks
from ferrule.targets.strings import StringTable
from ferrule.targets.views import Cell, Order, Storage, View, channels_last

_SEQUENCE_KINDS = {
    MakeSequence: SequenceKind.MAKE,
    SequenceLength: SequenceKind.LENGTH,
    SequenceAt: SequenceKind.AT,
    SequenceInsert: SequenceKind.INSERT,
    SequenceErase: SequenceKind.ERASE,
    Rank: SequenceKind.RANK,
    AsRank: SequenceKind.AS_RANK,
}

STRUCTURAL_OPS = frozenset(
    {
        Reshape,
        Transpose,
        Slice,
        Broadcast,
        Bitcast,
        ReadDims,
        If,
        While,
        SequenceConcat,
        *_SEQUENCE_KINDS,
    }
)
"""The ops that need no kernel from a target."""


class Lowering(abc.ABC):
    """Walks a graph once and writes its schedule. A target supplies the kernels."""

    def __init__(self) -> None:
        self.strings = StringTable()
        self._views: dict[Value, View] = {}
        self._opaque: dict[Value, Cell] = {}  # sequences and unranked tensors: no kernel sees one
        self._host_kernels: list[HostKernel] = []
        self._origins: tuple[Origin, ...] = ()
        self._nodes: tuple[Node, ...] = ()
        self._schedule = Schedule()
        self._bound: set[Symbol] = set()
        self._pliable: set[Storage] = set()  # made in the open segment; no step relies on its shape
        self._copies: dict[tuple[View, DType], View] = {}  # those that the current block has made

    # What a target provides.

    @abc.abstractmethod
    def groups(self, block: Block) -> dict[Node, Group]:
        """The nodes of a block that are fused."""

    @abc.abstractmethod
    def compute(self, group: Group) -> Sequence[View] | None:
        """Call kernels for a group's results, or return `None` to have a host kernel run it."""

    @abc.abstractmethod
    def place_constant(self, value: Value) -> View:
        """Put a constant, row-major, where kernels can read it."""

    @abc.abstractmethod
    def write_dims(self, sizes: Sequence[Dim], dtype: DType) -> View:
        """Write a vector of dims."""

    @abc.abstractmethod
    def copy_into(self, result: View, source: View) -> None:
        """Copy between views of one shape, in one call. The CPU's converts only to 16 bits."""

    @abc.abstractmethod
    def kernel_loader(self) -> _native.KernelLoader:
        """What makes the kernels from their names and attributes, once all have been called."""

    # What its kernels' rules use.

    def view(self, value: Value) -> View:
        """Where a tensor is."""
        if value in self._views:
            return self._views[value]
        if value.is_constant:
            return self._views.setdefault(value, self.place_constant(value))
        assert value.contents is not None  # not kept: a region must not lend out what it writes
        return self.reshape(self.write_dims(list(value.contents.flat), value.dtype), value.shape)

    def allocate(self, dtype: DType, shape: Shape, order: Order | None = None) -> View:
        """A new tensor, whose axes have this `order` in memory."""
        order = range(len(shape)) if order is None else order
        storage = Storage(dtype, tuple(shape[axis] for axis in order))
        self._pliable.add(storage)
        return View.of(storage).untranspose(order)

    def is_open(self, view: View) -> bool:
        """Whether the current segment made a tensor, and has shown it to no other step."""
        return view.storage in self._pliable

    def dense(self, view: View, dtype: DType | None = None) -> View:
        """`view` if it is row-major without gaps and of this type, or else a copy that is."""
        dtype = view.dtype if dtype is None else dtype
        if view.is_dense and view.dtype == dtype:
            return view
        if (view, dtype) not in self._copies:
            self._copies[view, dtype] = self.allocate(dtype, view.shape)
            self.copy_into(self._copies[view, dtype], view)
        return self._copies[view, dtype]

    def dense_rows(self, view: View) -> View:
        """`view`, or a copy, whose last axis has stride 1."""
        return view if view.has_dense_rows else self.dense(view)

    def updatable(self, view: View) -> View:
        """A row-major copy of `view`, for later calls to change.

        Where nothing else needs the original, it takes over that one's memory and costs nothing.
        """
        result = self._copy(view)
        if view.is_whole:
            calls = self._segment().calls
            calls[-1] = dataclasses.replace(calls[-1], takes_over=True)
        return result

    def reshape(self, view: View, shape: Iterable[Dim]) -> View:
        """`view` in another shape, copied only if its strides cannot express that."""
        shape = tuple(shape)
        result = view.reshape(shape) or self.dense(view).reshape(shape)
        assert result is not None
        return result

    def _reshape_in_order(self, view: View, shape: Shape) -> View:
        """If it takes a copy, an image whose channels are last and are left alone keeps them so."""
        if (result := view.reshape(shape)) is not None:
            return result
        if view.shape[:2] != shape[:2] or view.rank < 4 or view.strides[1] != 1:
            return self.reshape(view, shape)
        moved = view.transpose(channels_last(view.rank))
        return self.reshape(moved, (shape[0], *shape[2:], shape[1])).untranspose(
            channels_last(len(shape))
        )

    def emit(
        self,
        label: str,
        kernel: KernelSpec,
        results: Sequence[View],
        operands: Sequence[View],
        parameters: Sequence[Dim],
    ) -> None:
        """Add a kernel call."""
        self._segment().calls.append(
            Call(kernel, results, operands, parameters, Site(label, self._origins, self._nodes))
        )

    # The walk.

    def program(self, graph: Graph, device: _native.Device, threads: int) -> Program:
        """Lower a graph."""
        schedule = self._block(graph.body)
        elide_copies(schedule)
        draws = any(isinstance(node.op, Random) for node in graph.body.walk())
        executor, sites, segments = assemble(
            schedule, self.kernel_loader(), device, threads, draws=draws
        )
        values = [*graph.body.parameters, *graph.body.results]
        needs_strings = self._host_kernels or any(holds_strings(value.type) for value in values)
        strings = self.strings if needs_strings else None
        return Program(executor, graph, sites, self._host_kernels, strings, schedule, segments)

    def _block(self, block: Block) -> Schedule:
        outer = self._schedule, self._copies, self._origins, self._nodes
        self._schedule = schedule = Schedule([self._new_cell(value) for value in block.parameters])
        self._copies = {}
        self._pliable.clear()
        self._bind_shapes(block.parameters, block.binds)
        due = due_checks(block)
        self._check(due.get(None, ()))
        groups = self.groups(block)
        for node in block:
            group = groups.get(node) or Group(leader=node)
            if node is group.last:
                self._origins = group.origins
                self._nodes = (group.leader, *group.nodes) if group.leader else tuple(group.nodes)
                self._lower(group)
            self._check(due.get(node, ()))
        self._nodes = ()
        for value in block.results:
            self._origins = value.producer.origins if value.producer else ()
            schedule.results.append(self._cell(value))
        self._bound -= block.local_symbols()
        self._schedule, self._copies, self._origins, self._nodes = outer
        self._pliable.clear()
        return schedule

    def _lower(self, group: Group) -> None:
        node = group.last
        results = None if type(node.op) in STRUCTURAL_OPS else self.compute(group)
        if results is not None:
            self._views.update(zip(node.outputs, results, strict=True))
        elif (view := self._restrided(node)) is not None:
            self._views[node.output] = view
        else:
            self._step(node)

    def _restrided(self, node: Node) -> View | None:
        match node.op:
            case Reshape(shape):
                assert node.block is not None
                view, leaves = self.view(node.inputs[0]), node.output in node.block.results
                return self.reshape(view, shape) if leaves else self._reshape_in_order(view, shape)
            case Transpose(permutation):
                return self.view(node.inputs[0]).transpose(permutation)
            case Slice(axis, start, size, step):
                return self.view(node.inputs[0]).slice(axis, start, size, step)
            case Broadcast(shape):
                return self.view(node.inputs[0]).broadcast_to(shape)
            case Bitcast(dtype):
                return dataclasses.replace(self.view(node.inputs[0]), dtype=dtype)
        return None

    def _step(self, node: Node) -> None:
        """A node that the executor runs itself, between segments."""
        inputs = [self._cell(value) for value in node.inputs]
        on_host = type(node.op) not in STRUCTURAL_OPS
        site = Site(node.op.mnemonic, self._origins, (node,), on_host)
        if isinstance(node.op, ReadDims):
            signed = node.op.signed
            self._act(
                Action(
                    lambda *symbols: _native.BindElements(symbols, signed),
                    inputs,
                    (),
                    site,
                    binds=node.binds,
                )
            )
            return
        make = self._action(node, inputs)
        regions = [self._block(region) for region in node.regions]
        outputs = [self._new_cell(value) for value in node.outputs]
        self._act(Action(make, inputs, outputs, site, regions, loops=isinstance(node.op, While)))
        self._bind_shapes(node.outputs, node.binds)

    def _action(self, node: Node, inputs: list[Cell]) -> Callable[..., _native.Action]:
        """What makes a node's step. It adds to `inputs` what the step needs beyond the operands."""
        op = node.op
        if isinstance(op, (If, While)):
            return _native.Branch if isinstance(op, If) else _native.Loop
        if type(op) in _SEQUENCE_KINDS:
            rank = op.rank if isinstance(op, AsRank) else 0
            return functools.partial(_native.SequenceAction, _SEQUENCE_KINDS[type(op)], rank)
        if isinstance(op, SequenceConcat):
            empty = self.allocate(op.empty_dtype, op.empty_shape)
            self.copy_into(empty, empty)  # it moves nothing, but has the segment make the tensor
            inputs.append(self._whole(empty))
            return functools.partial(
                _native.SequenceAction,
                SequenceKind.STACK if op.stack else SequenceKind.CONCAT,
                op.axis,
            )
        symbols = sorted(dims.symbols_in(op.expressions()), key=str)
        inputs.insert(0, self._whole(self.write_dims(symbols, INT64)))
        types = [[value.type for value in values] for values in (node.inputs, node.outputs)]
        self._host_kernels.append(HostKernel(op, symbols, types[0], types[1], node.origins))
        return functools.partial(_native.HostCall, len(self._host_kernels) - 1)

    def _bind_shapes(self, values: Iterable[Value], symbols: Sequence[Symbol]) -> None:
        for value in values:
            shape = value.shape if isinstance(value.type, TensorType) else ()
            axes = {
                size: axis
                for axis, size in enumerate(shape)
                if isinstance(size, Symbol) and size in symbols and size not in self._bound
            }
            if axes:
                make = functools.partial(_bind_shape, list(axes.values()))
                self._act(
                    Action(
                        make, [self._cell(value)], (), Site("bind", self._origins), binds=list(axes)
                    )
                )

    def _check(self, checks: Sequence[Check]) -> None:
        if checks:
            self._segment().checks.extend(checks)

    def _segment(self) -> Segment:
        steps = self._schedule.steps
        if not steps or not isinstance(steps[-1], Segment):
            steps.append(Segment())
        assert isinstance(steps[-1], Segment)
        return steps[-1]

    def _act(self, action: Action) -> None:
        self._schedule.steps.append(action)
        self._bound.update(action.binds)
        self._pliable.clear()

    def _new_cell(self, value: Value) -> Cell:
        if not isinstance(value.type, TensorType):
            return self._opaque.setdefault(value, Cell())
        self._views[value] = View.of(Storage(value.dtype, value.shape))
        return self._views[value].storage

    def _cell(self, value: Value) -> Cell:
        """A value as a register must hold it."""
        return self._opaque.get(value) or self._whole(self.view(value))

    def _whole(self, view: View) -> Storage:
        """A storage that is exactly `view`: its own if that can be arranged, or else a copy."""
        storage, covers = view.storage, view.is_whole
        if covers and storage in self._pliable:
            storage.dtype, storage.shape = view.dtype, view.shape
        elif (
            not covers
            or storage.constant is not None
            or (storage.dtype, storage.shape) != (view.dtype, view.shape)
        ):
            storage = self._copy(view).storage
        self._pliable.discard(storage)
        return storage

    def _copy(self, view: View) -> View:
        result = self.allocate(view.dtype, view.shape)
        self.copy_into(result, view)
        return result


def _bind_shape(axes: list[int], *symbols: int) -> _native.BindShape:
    return _native.BindShape(list(zip(symbols, axes, strict=True)))
