"""The rule for concatenation, and the ways in which its parts are spared their copies."""

from __future__ import annotations

from ferrule.ir import Dim, Node, Value
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.movement import Concat
from ferrule.ops.nn.convolution import Conv
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import Order, View, shared_order

_MAX_READERS = _MAX_PARTS = 256  # to look among, so that lowering stays linear


def concat(target: RuleLowering, op: Concat, group: Group) -> View:
    """Each part is copied into its slice, unless its kernel or an earlier concatenation did that.

    A list that grows, and is joined anew after each part, as in a DenseNet, is so written once.
    """
    node, parts = group.last, [target.view(part) for part in group.last.inputs]
    longest = _longest_extension(target, node, op.axis)
    whole, written = _result(target, longest, shared_order(parts))
    start: Dim = 0
    for index, part in enumerate(parts):
        if index >= written and part != (place := whole.slice(op.axis, start, part.shape[op.axis])):
            target.copy_into(place, part)
        start = start + part.shape[op.axis]
    target.joined[longest] = whole, max(written, len(parts))
    return whole if longest is node else whole.slice(op.axis, 0, node.output.shape[op.axis])


def place_in_concatenation(target: RuleLowering, value: Value, order: Order) -> View | None:
    """Where to write a value that is joined to others, along the last axis of `order`.

    Only convolutions may read it besides, since they lose nothing by the gaps between its rows.
    With its axes in that order, the view is a matrix whose rows are dense and evenly spaced.
    """
    axis = order[-1]
    joiners = [user for user in value.users if not isinstance(user.op, Conv)]
    if not joiners or any(user.op != Concat(axis) for user in joiners):
        return None
    node = _longest_extension(target, joiners[0], axis)
    shape = node.output.shape
    # Any size that the value does not share may be one that nothing has bound yet.
    if (
        len(node.inputs) > _MAX_PARTS
        or value.shape != with_axis(shape, axis, value.shape[axis])
        or not all(isinstance(part.shape[axis], int) for part in node.inputs)
    ):
        return None
    whole, _ = _result(target, node, order)
    if not whole.transpose(order).is_dense:
        return None
    start = sum(part.shape[axis] for part in node.inputs[: node.inputs.index(value)])
    return whole.slice(axis, start, value.shape[axis])


def _result(target: RuleLowering, node: Node, order: Order) -> tuple[View, int]:
    """Its entry in `joined`: a new one, in this `order`, unless the last may still be written."""
    if node not in target.joined or not target.is_open(target.joined[node][0]):
        value = node.output
        target.joined[node] = target.allocate(target.stored_type(value), value.shape, order), 0
    return target.joined[node]


def _longest_extension(target: RuleLowering, node: Node, axis: int) -> Node:
    """Of the concatenations that start with the same parts and have a known size, the longest."""
    longest, shape, readers = node, node.output.shape, node.inputs[0].users
    for other in readers if len(readers) <= _MAX_READERS else ():
        if (
            other.op == node.op
            and other.block is node.block
            and target.stored_type(other.output) == target.stored_type(node.output)
            and len(other.inputs) > len(longest.inputs)
            and other.inputs[: len(node.inputs)] == node.inputs
            and isinstance(size := other.output.shape[axis], int)
            and other.output.shape == (*shape[:axis], size, *shape[axis + 1 :])
        ):
            longest = other
    return longest
