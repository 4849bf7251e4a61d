"""The CPU target."""

from __future__ import annotations

from ferrule import _native
from ferrule.ir import FLOAT32, Graph, Node
from ferrule.ir.dtypes import is_narrow
from ferrule.ops.convolution import Conv
from ferrule.ops.products import MatMul
from ferrule.ops.transformer import Attention
from ferrule.targets.cpu import machine
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.convolution import conv
from ferrule.targets.cpu.integer import IntegerRuleSet, packed
from ferrule.targets.cpu.products import matmul
from ferrule.targets.program import Program
from ferrule.targets.rules.attention import attention
from ferrule.targets.rules.context import Rule

__all__ = ["compile_for_cpu"]


def compile_for_cpu(
    graph: Graph, *, threads: int | None, opt_level: int, seed: int | None
) -> Program:
    """Lower a graph for this machine. Its constants move into the program, and stay readable."""
    # Threads beyond the cores could only wait for each other.
    width = (
        machine.default_threads() if threads is None else min(threads, machine.schedulable_cores())
    )
    rules = IntegerRuleSet(_own_rule, _leads, fuse=opt_level >= 2)
    lowering = CpuLowering(rules, seed, machine.instruction_set(), width, reorders=opt_level >= 2)
    graph = rules.restated(graph, fold=opt_level >= 1)
    return lowering.program(graph, _native.cpu_device(), width)


def _own_rule(node: Node) -> Rule | None:
    match node.op:
        case MatMul() if not is_narrow(node.output.dtype):
            return matmul
        case Conv() if node.output.dtype == FLOAT32:
            return conv
        case Attention() if node.output.dtype == FLOAT32:
            return attention
    return None


def _leads(node: Node) -> bool:
    is_plain = isinstance(node.op, (MatMul, Conv)) and node.output.dtype == FLOAT32
    return is_plain or packed.has_kernel(node)
