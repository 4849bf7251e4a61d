"""The rules for attention, rotary embedding, and the cache of keys and values between them.

A cache may be stored in 16 bits. The casts on either side of it then have no kernels: what writes
to the cache rounds, and attention widens as it reads.
"""

from __future__ import annotations

from ferrule.ir import FLOAT32, Node, Value
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.movement import Broadcast, Reshape, Slice, Transpose
from ferrule.ops.nn.attention import Attention, attends_to
from ferrule.ops.nn.rotary import Rotary
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group
from ferrule.targets.rounding import is_conversion
from ferrule.targets.rules.attention import attention_views, batched
from ferrule.targets.rules.owned import Append, appended_places
from ferrule.targets.views import View

_MAX_VIEWS = 8  # between a cast and attention


def attention(cpu: CpuLowering, op: Attention, group: Group) -> View:
    """One kernel, which picks its method by the number of queries."""
    result, operands = attention_views(cpu, group.last)
    attributes = op.attributes() | {
        "has_bias": "bias" in op.named(operands[3:]),
        "rounds": cpu.precision.rounds(group.last),
    }
    cpu.call("attention", [result], operands, (), **attributes)
    return result


def rotary(cpu: CpuLowering, op: Rotary, group: Group) -> View:
    """Keys go straight into their cache. Any other result lies in memory as its source does."""
    value = group.last.output
    x, *tables = (cpu.dense_rows(cpu.view(operand)) for operand in group.last.inputs)
    order = sorted(x.order(), key=lambda axis: axis == x.rank - 1)
    if append := _append_of(value):
        _, (result,) = appended_places(cpu, append)
    else:
        result = cpu.allocate(FLOAT32, value.shape, order)
    operands = [x, *(batched(table, value.shape[:-1], rank=1) for table in tables)]
    cpu.call(
        "rotary",
        [result.transpose(order)],
        [view.transpose(order) for view in operands],
        [op.pairs],
        interleaved=op.interleaved,
        doubled=op.doubled,
    )
    return result


def is_left_to_readers(node: Node) -> bool:
    """Whether a node casts between float32 and 16 bits, and all its readers can do that."""
    if not is_conversion(node):
        return False
    if node.output.dtype == FLOAT32:
        return _is_only_attended_to(node.output)
    return _append_of(node.output) is not None


def unconverted(cpu: CpuLowering, _: Cast, group: Group) -> View:
    """The rule for a cast that `is_left_to_readers`. They take dense rows."""
    source = cpu.view(group.last.inputs[0])
    return cpu.dense_rows(source) if source.dtype == FLOAT32 else source


def _is_only_attended_to(value: Value, views: int = _MAX_VIEWS) -> bool:
    def takes_it(user: Node) -> bool:
        if isinstance(user.op, (Reshape, Transpose, Slice, Broadcast)):
            return views > 0 and _is_only_attended_to(user.output, views - 1)
        return attends_to(user, value)

    return all(map(takes_it, value.users))


def _append_of(value: Value) -> Node | None:
    """The node that appends a value and nothing else to a state, if no other reads the value."""
    if len(value.users) != 1 or value.producer is None:
        return None
    (user,) = value.users
    if user.block is not value.producer.block:
        return None
    if value.dtype == FLOAT32 and is_conversion(user):
        return _append_of(user.output)
    return user if isinstance(user.op, Append) and user.inputs[1:] == (value,) else None
