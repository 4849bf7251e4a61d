"""The CPU's rules for quantised models; csrc/cpu/integer/kernels.h describes their kernels."""

from __future__ import annotations

from dataclasses import dataclass, field

from ferrule.ir import Block, Node
from ferrule.ops.integer import CODE_DTYPES, IntegerConv, IntegerMatMul
from ferrule.ops.packed import PackedMatMul
from ferrule.ops.pooling import Pool
from ferrule.ops.reduction import Reduce
from ferrule.targets.cpu.integer import chains, grouping, packed, products, ranges, windows
from ferrule.targets.fusion import Group
from ferrule.targets.rules import RuleSet
from ferrule.targets.rules.context import Rule

__all__ = ["IntegerRuleSet"]


@dataclass(frozen=True)
class IntegerRuleSet(RuleSet):
    """Puts the integer kernels first. Chains take their nodes, and the rest are fused as usual."""

    _chained: set[Node] = field(default_factory=set)
    _ranges: ranges.Ranges = field(default_factory=ranges.Ranges)

    def find(self, node: Node) -> Rule | None:
        match node.op:
            case IntegerMatMul():
                return products.matmul
            case IntegerConv():
                return windows.conv
            case Pool(reduction="max") if node.output.dtype in CODE_DTYPES:
                return windows.pool
            case PackedMatMul() if packed.has_kernel(node):
                return packed.matmul
            case Reduce() if self.fuse and ranges.is_end_of_range(node):
                return self._ranges.end
        return chains.chain if node in self._chained else super().find(node)

    def groups(self, block: Block) -> dict[Node, Group]:
        chained = grouping.find_chains(block) if self.fuse else {}
        self._chained.update(chained)
        return super().groups(block) | chained
