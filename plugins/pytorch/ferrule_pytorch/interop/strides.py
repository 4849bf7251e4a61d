"""What operators such as `as_strided` must know of the way their operand lies in memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

_READ_STORAGE = frozenset(
    {
        "aten::as_strided",
        "aten::as_strided_copy",
        "aten::as_strided_scatter",
        "aten::sym_storage_offset",
        "aten::sym_stride",
        "prims::as_strided",
        "prims::as_strided_scatter",
    }
)


@dataclass(frozen=True)
class Placement:
    """A tensor that fills its storage from `offset` on, with no gap and no overlap.

    Its axes lie in `order`, from the outermost to the innermost.
    """

    order: Sequence[int]
    offset: int


def placement_keywords(node: fx.Node) -> dict[str, Placement | None]:
    """The keyword `placement` for a node that needs it; `None` if its operand has none."""
    target = node.target
    if not isinstance(target, torch._ops.OpOverload) or target._schema.name not in _READ_STORAGE:
        return {}
    if target._schema.name == "aten::sym_storage_offset" and all(map(_tests_sign, node.users)):
        # Export asserts this of every slice that starts where data says. Any offset passes.
        return {"placement": Placement((), 0)}
    operand = node.args[0]
    example = operand.meta.get("val") if isinstance(operand, fx.Node) else None
    return {"placement": _placement(example) if isinstance(example, torch.Tensor) else None}


def _tests_sign(node: fx.Node) -> bool:
    return node.target is operator.ge and node.args[1:] == (0,)


def _placement(tensor: torch.Tensor) -> Placement | None:
    offset = tensor.storage_offset()
    if not isinstance(offset, int):
        return None
    if statically_known_true(tensor.numel() == 0):
        return Placement(range(tensor.ndim), offset)
    # An axis of size 1 may have any stride, and goes wherever it disturbs no other.
    ones = [axis for axis, size in enumerate(tensor.shape) if statically_known_true(size == 1)]
    waiting, order, stride = list(range(tensor.ndim)), [], 1
    while waiting:
        fitting = [axis for axis in waiting if statically_known_true(tensor.stride(axis) == stride)]
        candidates = sorted(fitting, key=ones.__contains__) or sorted(set(waiting) & set(ones))
        if not candidates:
            return None
        axis = candidates[-1]
        waiting.remove(axis)
        order.append(axis)
        stride *= tensor.shape[axis]
    return Placement(order[::-1], offset)
