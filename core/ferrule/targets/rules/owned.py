"""Writes to memory that a session owns, which `targets/state.py` puts in a graph.

A write is typed and defined as the op that it derives from, but changes its first operand's memory.
"""

from __future__ import annotations

import itertools

from ferrule.frozen import frozen
from ferrule.ir import Halves, Node, Op, TensorType, dims
from ferrule.ops.basic.movement import Concat
from ferrule.ops.tensor.indexing import Scatter
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import View


@frozen
class Append(Concat):
    """The first part is the start of a buffer that has room for the others."""

    name = "append"
    halves = Halves.STORED


@frozen
class Overwrite(Scatter):
    """Nothing else reads the tensor that is written to, and it is row-major."""

    name = "overwrite"

    @property
    def halves(self) -> Halves:
        return Halves.STORED


@frozen
class Mark(Op):
    """An empty tensor with the shape of those that were written, and a last axis of size 0."""

    name = "mark"

    def infer(self, *written: TensorType) -> TensorType:
        return written[0].with_shape((*written[0].shape, 0))


def append(target: RuleLowering, _: Append, group: Group) -> View:
    """Only the new parts are copied, unless their kernels have written them in their places."""
    whole, places = appended_places(target, group.last)
    for place, part in zip(places, map(target.view, group.last.inputs[1:]), strict=True):
        if part != place:
            target.copy_into(place, part)
    return whole


def appended_places(target: RuleLowering, node: Node) -> tuple[View, list[View]]:
    """The result of an `Append`, and where in it each new part goes."""
    assert isinstance(node.op, Append)
    axis, first = node.op.axis, target.view(node.inputs[0])
    whole = first.restride(node.output.shape, first.strides)
    sizes = [part.shape[axis] for part in node.inputs]
    places = zip(itertools.accumulate(sizes), sizes[1:], strict=False)
    return whole, [whole.slice(axis, start, size) for start, size in places]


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
