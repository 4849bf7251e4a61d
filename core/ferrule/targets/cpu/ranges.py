"""The least and the greatest of a whole tensor, in one pass."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Block, Node, Value, dims
from ferrule.ops.tensor.reduction import Reduce
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group
from ferrule.targets.views import View

_ENDS = ("min", "max")


def is_end_of_range(node: Node) -> bool:
    """Whether a node finds one end of a float32 tensor's range, and another finds the other."""
    if _end_of(node) is None or node.output.dtype != FLOAT32:
        return False
    return set(_ENDS) <= {_end_of(user) for user in node.inputs[0].users}


def _end_of(node: Node) -> str | None:
    op = node.op
    is_whole = isinstance(op, Reduce) and op.reduction in _ENDS and node.output.size == 1
    return op.reduction if isinstance(op, Reduce) and is_whole else None


class Ranges:
    """Those that a program has found so far."""

    def __init__(self) -> None:
        self._found: dict[tuple[Value, Block | None], View] = {}

    def end(self, cpu: CpuLowering, op: Reduce, group: Group) -> View:
        """The rule for either end. The first in a block calls the kernel."""
        node = group.last
        key = (node.inputs[0], node.block)
        if key not in self._found:
            x = cpu.view(node.inputs[0])
            flat = cpu.reshape(cpu.dense(x.transpose(x.order())), [dims.product(x.shape)])
            self._found[key] = cpu.allocate(FLOAT32, (len(_ENDS),))
            cpu.call("range", [self._found[key]], [flat])
        end = self._found[key].slice(0, _ENDS.index(op.reduction), 1)
        return cpu.reshape(end, node.output.shape)
