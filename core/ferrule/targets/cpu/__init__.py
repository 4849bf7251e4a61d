"""The CPU target. The runtime picks kernels and packs weights, for the CPU that it is on."""

from __future__ import annotations

import importlib
from dataclasses import field, replace

from ferrule import _native
from ferrule.frozen import frozen
from ferrule.ir import FLOAT32, FLOAT64, Block, Graph, Node, Value
from ferrule.ir.dtypes import is_narrow
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.convolution import Conv, OverlapAdd
from ferrule.ops.nn.pooling import Pool
from ferrule.ops.nn.rotary import Rotary
from ferrule.ops.quantization.integer import CODE_DTYPES, IntegerConv, IntegerMatMul
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.ops.tensor.indexing import Gather
from ferrule.ops.tensor.reduction import Reduce
from ferrule.targets.cpu import (
    attention,
    grouping,
    integer,
    lookups,
    machine,
    quantized,
    ranges,
)
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.convolution import conv, overlap_add, pool
from ferrule.targets.cpu.experts import with_experts_in_place
from ferrule.targets.cpu.precision import NarrowWeights, Precision
from ferrule.targets.cpu.products import matmul
from ferrule.targets.fusion import Group
from ferrule.targets.merging import merged_products
from ferrule.targets.program import Program
from ferrule.targets.rules import RuleSet
from ferrule.targets.rules.context import Rule
from ferrule.targets.threads import threads_for

__all__ = ["compile_for_cpu"]

_RARE = {
    "blend": "signals",
    "fourier": "signals",
    "lookup": "tables",
    "recurrent": "recurrent",
    "trees": "tables",
}
"""The modules, imported on first use, whose `rule_for` knows these ops."""


def compile_for_cpu(
    graph: Graph,
    *,
    threads: int | None,
    opt_level: int,
    precision: str | None,
    seed: int | None,
    for_bfloat16: bool | None = None,
) -> Program:
    """Lower a graph, and load it here. Its constants move into the program, and stay readable.

    `for_bfloat16` is as `Program` has it, and is by default what suits this CPU. A program for the
    other kind must not be run here.
    """
    width = threads_for(threads)
    fuse = opt_level >= 2
    rules = _CpuRuleSet(_own_rule, _leads, fuse)
    loader = machine.loader(width, quick_methods=fuse)
    prepared = with_experts_in_place(merged_products(graph, _has_no_epilogue) if fuse else graph)
    restated = rules.restated(prepared, fold=opt_level >= 1)
    choices = Precision(
        graph,
        restated,
        rules.narrow_weights,
        loader,
        allowed=precision is not None,
        is_native=for_bfloat16,
    )
    lowering = CpuLowering(rules, seed, loader, choices, fuse=fuse)
    program = lowering.program(restated, _native.cpu_device(), width)
    return replace(program, for_bfloat16=choices.assumed)


@frozen
class _CpuRuleSet(RuleSet):
    """Puts some kernels of its own before the shared rules."""

    narrow_weights: NarrowWeights = field(default_factory=NarrowWeights)
    _ranges: ranges.Ranges = field(default_factory=ranges.Ranges)

    def find(self, node: Node) -> Rule | None:
        match node.op:
            case Pool(reduction="max") if node.output.dtype in CODE_DTYPES:
                return integer.pool
            case Pool() if node.output.dtype == FLOAT32:
                return pool
            case OverlapAdd() if node.output.dtype == FLOAT32:
                return overlap_add
            case Reduce() if self.fuse and ranges.is_end_of_range(node):
                return self._ranges.end
            case Cast() if self.fuse and attention.is_left_to_readers(node):
                return attention.unconverted
            case Gather() if lookups.product_with_table(node, self.narrow_weights):
                return lookups.gather
        return super().find(node)

    def stand_in(self, node: Node, constant: Value) -> Value | None:
        return self.narrow_weights.stand_in(node, constant)

    def groups(self, block: Block) -> dict[Node, Group]:
        return grouping.cpu_groups(block, self.fuses, self.leads) if self.fuse else {}


def _own_rule(node: Node) -> Rule | None:
    match node.op:
        case MatMul() if not is_narrow(node.output.dtype):
            return matmul
        case Conv() if node.output.dtype == FLOAT32:
            return conv
        case Attention() if node.output.dtype == FLOAT32:
            return attention.attention
        case Rotary() if node.output.dtype == FLOAT32:
            return attention.rotary
        case IntegerMatMul():
            return integer.matmul
        case IntegerConv():
            return integer.conv
        case PackedMatMul() if quantized.has_kernel(node):
            return quantized.matmul
    if module := _RARE.get(node.op.name):
        rule: Rule | None = importlib.import_module(f"{__name__}.{module}").rule_for(node)
        return rule
    return None


def _has_no_epilogue(result: Value) -> bool:
    """A product that has one would lose it in a wider one, and cost a pass over its result."""
    return not any(isinstance(user.op, Elementwise) for user in result.users)


def _leads(node: Node) -> bool:
    dtypes = (FLOAT32, FLOAT64) if isinstance(node.op, MatMul) else (FLOAT32,)
    is_plain = isinstance(node.op, (MatMul, Conv, OverlapAdd)) and node.output.dtype in dtypes
    return is_plain or grouping.has_integer_sums(node) or quantized.has_kernel(node)
