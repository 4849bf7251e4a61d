"""The rule for recurrent layers."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Node
from ferrule.ops.nn.recurrent import Recurrent
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import Rule
from ferrule.targets.views import View
from ferrule.targets.weight_layout import WeightLayout


def rule_for(node: Node) -> Rule | None:
    """It must be in float32, with constant recurrent weights."""
    weights = node.inputs[1]
    suits = weights.dtype == FLOAT32 and weights.is_constant and weights.size != 0
    return recurrent if suits else None


def recurrent(cpu: CpuLowering, op: Recurrent, group: Group) -> list[View]:
    """Each gate of each direction is a matrix of its own."""
    inputs, weights, *rest = group.last.inputs
    count, width, _ = weights.shape
    layout = WeightLayout((count, width, len(op.order), 1, width), (0, 2, 3, 1, 4))
    operands = [cpu.dense(cpu.view(value)) for value in (inputs, *rest)]
    results = [cpu.allocate(FLOAT32, value.shape) for value in group.last.outputs]
    cpu.call(
        "recurrent",
        results,
        operands,
        weights=cpu.constants.weights(weights, layout),
        **op.attributes(),
    )
    return results
