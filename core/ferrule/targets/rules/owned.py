"""Writes to memory that a session owns, which `targets/state.py` puts in a graph.

A write is typed and defined as the op that it derives from, but changes its first operand's memory.
"""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.ir import Halves, Op, TensorType, dims
from ferrule.ops.basic.movement import Concat
from ferrule.ops.tensor.indexing import Scatter
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import View


@dataclass(frozen=True)
class Append(Concat):
    """The first part is the start of a buffer that has room for the others."""

    name = "append"
    halves = Halves.STORED


@dataclass(frozen=True)
class Overwrite(Scatter):
    """Nothing else reads the tensor that is written to, and it is row-major."""

    name = "overwrite"

    @property
    def halves(self) -> Halves:
        return Halves.STORED


@dataclass(frozen=True)
class Mark(Op):
    """An empty tensor with the shape of those that were written, and a last axis of size 0."""

    name = "mark"

    def infer(self, *written: TensorType) -> TensorType:
        return written[0].with_shape((*written[0].shape, 0))


def append(target: RuleLowering, op: Append, group: Group) -> View:
    """Only the new parts are copied."""
    first, *parts = map(target.view, group.last.inputs)
    whole, start = first.restride(group.last.output.shape, first.strides), first.shape[op.axis]
    for part in parts:
        target.copy_into(whole.slice(op.axis, start, part.shape[op.axis]), part)
        start = start + part.shape[op.axis]
    return whole


def overwrite(target: RuleLowering, op: Overwrite, group: Group) -> View:
    """A scatter without its copy."""
    x, *operands = map(target.view, group.last.inputs)
    assert x.is_dense
    rows = target.reshape(x, (x.shape[0], dims.product(x.shape[1:])))
    target.call("scatter", [rows], list(map(target.dense, operands)), combine=op.combine)
    return x


def mark(target: RuleLowering, _: Mark, group: Group) -> View:
    """The copy moves nothing, but has the segment make the tensor."""
    marker = target.allocate(group.last.output.dtype, group.last.output.shape)
    target.copy_into(marker, marker)
    return marker
