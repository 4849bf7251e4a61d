"""The CPU target."""

from __future__ import annotations

from ferrule.ir import Block, Graph, Node
from ferrule.targets.cpu import machine, rules
from ferrule.targets.cpu.context import CpuLowering, Options
from ferrule.targets.expansion import expanded
from ferrule.targets.fusion import Group, find_groups
from ferrule.targets.program import Program

__all__ = ["compile_for_cpu"]


def compile_for_cpu(
    graph: Graph, *, threads: int | None, opt_level: int, seed: int | None
) -> Program:
    """Lower a graph for this machine. Its constants move into the program, and stay readable."""

    def groups(block: Block) -> dict[Node, Group]:
        return find_groups(block, rules.fuses, rules.leads) if opt_level >= 2 else {}

    # Threads beyond the cores could only wait for each other.
    width = (
        machine.default_threads() if threads is None else min(threads, machine.schedulable_cores())
    )
    lowering = CpuLowering(Options(machine.instruction_set(), width, seed), rules.find_rule, groups)
    return lowering.program(expanded(graph, rules.find_expansion, fold=opt_level >= 1), width)
