"""Making a job's writes reach every tensor that shares the memory, as they do in eager OneFlow.

In a job, a write in place only gives one Python object a new value. Here each tensor is a chain of
views of a storage. A write is scattered into the storage, and a view that is read afterwards is
taken again. What nothing reads is dropped on import, so a write that nothing shares costs nothing.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ferrule import UnsupportedError
from ferrule.frontend import Rehearsal, SourceGraph, SourceNode, needed_nodes
from ferrule.ir import Array, dims
from ferrule_oneflow.formulas import POSITIONS, WRITE, Assumption, size_of
from ferrule_oneflow.jobs import Job, Sizes

MARKER = "amp_black_identity"
"""The operator that is put on a tensor to find that tensor in the job."""

_VIEWS = frozenset(
    """
    as_strided diagonal expand expand_dims narrow reshape slice squeeze transpose unfold_tensor
    """.split()  # noqa: SIM905
)


class Mark(enum.Enum):
    """Why a marker is on a tensor."""

    MEASURED = "its sizes are read"
    TARGET = "it may be about to be written to"
    WRITTEN = "it is the last target, afterwards"
    REBOUND = "its `data` is about to be assigned"
    CONTIGUOUS = "the marker stands for `contiguous()`"
    NEW = "it is an eager tensor that each call makes anew"
    INSPECTED = "it is an eager tensor whose elements Python has read"


class Note(NamedTuple):
    """A mark, and the line of the model's code that it was made at."""

    mark: Mark
    place: str


@dataclass(eq=False)
class _Storage:
    """Memory, under the name of its first value.

    Attributes:
        cells: A flag for each element. NumPy's views of it tell which elements a tensor has.
        value: The tensor that is its present value.
        written_at: The line of its last write.
        copies: Each storage that is another only because a reshape had to copy, and that reshape.
        overtaken: Those reshapes whose other side has been written to.
        uses: Each node that reads elements, and each write, with whether that ignores what was.
    """

    name: str
    cells: Array
    value: str
    written_at: str = ""
    copies: list[tuple[_Storage, SourceNode]] = field(default_factory=list)
    overtaken: list[SourceNode] = field(default_factory=list)
    uses: list[tuple[Array, SourceNode | bool | None]] = field(default_factory=list)


@dataclass(frozen=True)
class _View:
    """A tensor of the job, which was `value` when its storage was `base`."""

    storage: _Storage
    chain: tuple[SourceNode, ...]
    cells: Array
    base: str
    value: str


def without_writes(
    job: Job, notes: Mapping[SourceNode, Note], *, is_eager: bool, sizes_vary: bool
) -> tuple[Job, dict[SourceNode, str], list[Assumption]]:
    """The job without its markers, the tensor that each was on, and what the result assumes.

    Args:
        job: As it was traced.
        notes: The meaning of each marker.
        is_eager: Whether tensors share memory. In an `nn.Graph` they do not.
        sizes_vary: Whether the job will run at other sizes.
    """
    memory = _Memory(job, is_eager=is_eager)
    operands: dict[SourceNode, str] = {}
    for node in job.nodes:
        if node in notes:
            operands[node] = memory.follow(node, notes[node])
        else:
            memory.run(node)
    outputs = [memory.read(name, None) for name in job.outputs]
    result = dataclasses.replace(job, nodes=memory.nodes, outputs=outputs, shapes=memory.shapes)
    memory.refuse_lasting_writes(result, sizes_vary=sizes_vary)
    return result, operands, list(memory.assumptions)


class _Memory:
    def __init__(self, job: Job, *, is_eager: bool) -> None:
        self._job, self._is_eager = job, is_eager
        self._views: dict[str, _View] = {}
        self._marks: dict[_Storage, set[Mark]] = {}
        self._target = ""
        self.nodes: list[SourceNode] = []
        self.shapes: dict[str, Sizes] = dict(job.shapes)
        self.assumptions: dict[Assumption, None] = {}

    def run(self, node: SourceNode) -> None:
        """Take in an operator of the model."""
        if self._is_eager and node.op_type in _VIEWS:
            return self._take_view(node)
        names = list(node.inputs)
        if node.op_type == "slice_update":
            view = self._view(str(names[0]))
            is_whole = _viewed(view.cells, node).size == view.cells.size
            is_kept = is_whole and not view.chain and view.storage.name in self._job.variables
            names[0] = view.storage.name if is_kept else self._current(str(names[0]))
        copy = dataclasses.replace(node, inputs=names)
        for index in range(node.op_type == "slice_update", len(names)):
            names[index] = names[index] and self.read(str(names[index]), copy)
        return self.nodes.append(copy)

    def follow(self, marker: SourceNode, note: Note) -> str:
        """Take in a marker, and give a tensor with the sizes of the one that it is on."""
        name = marker.reads()[0]
        view = self._view(name)
        self._marks.setdefault(view.storage, set()).add(note.mark)
        if note.mark is Mark.TARGET:
            self._target = name
        elif note.mark is Mark.WRITTEN and name != self._target:
            self._write(self._target, name, note.place)
        elif note.mark is Mark.REBOUND and view.storage.name in self._job.variables:
            raise Rehearsal.refusal([_title(view.storage.name, note.place)])
        elif note.mark is Mark.CONTIGUOUS:
            self._take_view(dataclasses.replace(marker, op_type="identity", attributes={}))
        return name

    def read(self, name: str, reader: SourceNode | None) -> str:
        """The present value of a tensor, for a node or else for an output."""
        view = self._view(name)
        view.storage.uses.append((view.cells, reader))
        for copy in view.storage.overtaken:
            self._assume_copy(copy)
        return self._current(name)

    def refuse_lasting_writes(self, result: Job, *, sizes_vary: bool) -> None:
        """Refuse a write that the caller or the next call would see."""
        job = self._job
        needed = {None, *needed_nodes(SourceGraph([], result.nodes, result.outputs))}
        for storage in dict.fromkeys(view.storage for view in self._views.values()):
            marks = self._marks.get(storage, set())
            if storage.name in job.inputs and storage.written_at and self._is_eager:
                raise UnsupportedError(
                    f"the model writes to one of its inputs at {storage.written_at}, and a "
                    "compiled model leaves its inputs as they are. Write to a `clone()` instead"
                )
            lasts = storage.name in job.variables and Mark.NEW not in marks
            for copy in storage.overtaken if lasts or storage.name in job.inputs else ():
                self._assume_copy(copy)
            if not storage.written_at or storage.name not in job.variables:
                continue
            own = job.variables[storage.name]
            is_shared = sum(np.may_share_memory(own, x) for x in job.variables.values()) > 1
            is_carried = lasts and _carries_over(storage, needed, sizes_vary=sizes_vary)
            if is_carried or is_shared or Mark.INSPECTED in marks:
                raise Rehearsal.refusal([_title(storage.name, storage.written_at)])

    def _view(self, name: str) -> _View:
        if name not in self._views:
            cells = np.zeros(self.shapes[name], bool)
            self._views[name] = _View(_Storage(name, cells, name), (), cells, name, name)
        return self._views[name]

    def _current(self, name: str) -> str:
        view = self._view(name)
        if view.base != (base := view.storage.value):
            view = dataclasses.replace(view, base=base, value=self._replay(view.chain, base))
            self._views[name] = view
        return view.value

    def _take_view(self, node: SourceNode) -> None:
        source, name = node.reads()[0], str(node.outputs[0])
        view = self._view(source)
        cells = _viewed(view.cells, node, self.shapes[name])
        if self._is_eager and np.may_share_memory(cells, view.cells):
            self.nodes.append(dataclasses.replace(node, inputs=[self._current(source)]))
            self._views[name] = _View(
                view.storage, (*view.chain, node), cells, view.storage.value, name
            )
            return
        inputs: list[str] = []
        copy = dataclasses.replace(node, inputs=inputs)
        inputs.append(self.read(source, copy))
        self.nodes.append(copy)
        if self._is_eager:
            view.storage.copies.append((self._view(name).storage, node))
            self._view(name).storage.copies.append((view.storage, node))

    def _write(self, target: str, result: str, place: str) -> None:
        view, value = self._view(target), self._current(result)
        storage, writer = view.storage, self.nodes[-1]
        if any(x.op_type == "expand" and self._grows(x) for x in view.chain):
            raise UnsupportedError(f"the model writes to an expanded tensor at {place}")
        is_update = writer.op_type == "slice_update" and writer.outputs[0] == result
        storage.uses.append((_viewed(view.cells, writer) if is_update else view.cells, is_update))
        if view.chain:
            whole = self.shapes[storage.name]
            positions = self._replay(view.chain, self._add(POSITIONS, [storage.name], whole))
            storage.value = self._add(WRITE, [storage.value, positions, value], whole)
        else:
            storage.value = value
        storage.written_at = place
        for other, copy in storage.copies:
            other.overtaken.append(copy)
        self._views[result] = self._views[target] = dataclasses.replace(
            view, base=storage.value, value=value
        )

    def _grows(self, node: SourceNode) -> bool:
        return bool(
            np.prod(self.shapes[str(node.outputs[0])]) > np.prod(self._job.operand_shape(node))
        )

    def _replay(self, chain: Sequence[SourceNode], name: str) -> str:
        for node in chain:
            shape = self.shapes[str(node.outputs[0])]
            name = self._add(node.op_type, [name], shape, node.attributes)
        return name

    def _add(self, op_type: str, inputs: list[str], shape: Sizes, attributes: Any = None) -> str:
        name = f"write-{len(self.nodes)}"
        node = SourceNode(name, op_type, inputs, [name], attributes or {}, result_types=[None])
        self.nodes.append(node)
        self.shapes[name] = shape
        return name

    def _assume_copy(self, node: SourceNode) -> None:
        """An axis of size 1 has no place in the order of the others, so then it may not copy."""
        reason = f"a write shows whether {node.name} copies, which it may not where a size is 1"
        for axis, size in enumerate(self._job.operand_shape(node)):
            if size > 1:
                condition = dims.not_equal(size_of(node.reads()[0], axis), 1)
                self.assumptions[Assumption(condition, reason)] = None


def _viewed(cells: Array, node: SourceNode, shape: Sizes = ()) -> Array:
    """What an operator takes of an array. It is a copy where eager OneFlow makes one."""
    given: Mapping[str, Any] = node.attributes
    match node.op_type:
        case "slice" | "slice_update":
            spans: Any = (*map(slice, given["start"], given["stop"], given["step"]), ...)
            return np.asarray(cells[spans])
        case "narrow":
            span = slice(given["start"], given["start"] + given["length"])
            return cells[(*[slice(None)] * given["dim"], span)]
        case "transpose":
            return cells.transpose(given["perm"])
        case "identity":
            return cells if cells.flags.c_contiguous else cells.copy()
        case "expand":
            return np.lib.stride_tricks.as_strided(
                cells, shape, np.broadcast_to(cells, shape).strides
            )
        case "reshape" | "squeeze" | "expand_dims":
            return cells.reshape(shape)
    # It has no converter, so all that matters is that a write through it is not lost.
    return np.lib.stride_tricks.as_strided(cells, shape, [0] * len(shape))


def _carries_over(storage: _Storage, needed: set[Any], *, sizes_vary: bool) -> bool:
    """Whether the results read an element that was last written by the call before."""

    def mask(cells: Array) -> Array:
        storage.cells[...] = False
        cells[...] = True
        return storage.cells.copy()

    stale = np.full(storage.cells.shape, sizes_vary)
    for cells, use in storage.uses:
        if isinstance(use, bool):
            stale |= mask(cells)
    renewed: list[Array] = []
    for cells, use in storage.uses:
        if use is True:
            renewed.append(mask(cells))
            if not sizes_vary or renewed[-1].all():  # else other sizes may renew fewer
                stale &= ~renewed[-1]
        elif use is not False and use in needed:
            read = mask(cells)
            if (read & stale).any() and not any(np.array_equal(read, x) for x in renewed):
                return True
    return False


def _title(variable: str, place: str) -> str:
    is_named = "FreeEagerTensor" not in variable
    return variable.rpartition("/")[0] if is_named else f"the tensor that is written at {place}"
