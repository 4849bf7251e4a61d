"""Recording a function once, as the body of a loop over the rows of some tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence

from ferrule.frontend import Argument, Reference, SourceGraph, SourceNode
from ferrule_pytorch.recording.tape import Tape, Term

Body = Callable[[list[Term], list[Term]], tuple[list[Term], list[Term]]]
"""From the carried terms and a row of each stack, to their next values and a row of each result."""


def scan(
    tape: Tape, body: Body, carried: Sequence[Term], stacks: Sequence[Term]
) -> tuple[list[Term], list[Term]]:
    """The last carried terms, and the results stacked.

    A linear layer that reads a row or gives a result goes outside the loop, where it reads its
    weights once for all the rows. The example takes only the first step.
    """
    before = [dataclasses.replace(x, name=tape.name("carried"), varies=True) for x in carried]
    rows = [Term(tape.name("row"), x.shape[1:], x.example[0]) for x in stacks]
    outer, tape.nodes = tape.nodes, []
    try:
        after, results = body(before, rows)
    finally:
        nodes, tape.nodes = tape.nodes, outer
    inner = {x.name for x in (*before, *rows)} | {x for node in nodes for x in node.outputs}
    stack_of = {row.name: stack.name for row, stack in zip(rows, stacks, strict=True)}
    linear = {node.outputs[0]: node for node in nodes if _is_linear(node, inner)}
    for name, node in list(linear.items()):
        if name and (operand := node.reads()[0]) in stack_of:
            stack_of[name] = tape.name("rows")
            outer.append(_on_all_rows(node, stack_of[operand], stack_of[name]))
            nodes.remove(linear.pop(name))
    given = [linear[x.name].reads()[0] if x.name in linear else x.name for x in results]
    graph = SourceGraph(
        [*(x.name for x in before), *stack_of], nodes, [*(x.name for x in after), *given]
    )
    last = [dataclasses.replace(x, name=tape.name("last"), varies=True) for x in after]
    names = [tape.name("rows") for _ in results]
    operands = graph, [Reference(x.name) for x in carried], [*map(Reference, stack_of.values())], []
    outer.append(
        SourceNode(
            f"{tape.module}/scan",
            "higher_order::scan",
            list(map(Argument, operands)),
            [*(x.name for x in last), *names],
        )
    )

    def stacked(row: Term, name: str) -> Term:
        if row.name in linear:
            outer.append(_on_all_rows(linear[row.name], name, name := tape.name("rows")))
        example = row.example.expand(len(stacks[0].example), *row.example.shape).contiguous()
        return Term(name, (stacks[0].shape[0], *row.shape), example)

    return last, list(map(stacked, results, names))


def _is_linear(node: SourceNode, inner: Collection[str | None]) -> bool:
    """Whether it is a linear layer whose weights are the same in every step."""
    return node.op_type == "aten::linear" and not any(x in inner for x in node.reads()[1:])


def _on_all_rows(linear: SourceNode, operand: str, result: str) -> SourceNode:
    inputs = [operand, *linear.inputs[1:]]
    return dataclasses.replace(linear, inputs=inputs, outputs=[result], result_types=())
