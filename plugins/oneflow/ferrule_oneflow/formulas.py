"""Sizes that follow from other tensors' sizes, and the nodes that stand for them in a job.

A *formula* is a dim over symbols that each stand for one axis of one tensor of the job.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ferrule.frontend import SourceNode
from ferrule.ir import Dim, Symbol, dims
from ferrule_oneflow.jobs import Sizes

# The operators that the frontend itself adds to a job.
SIZE, ASSUMPTION = "ferrule::size", "ferrule::assumption"
POSITIONS, WRITE = "ferrule::positions", "ferrule::write"


@dataclass(frozen=True)
class Assumption:
    """A formula that must hold if a trace is to be right, and why."""

    condition: Dim
    reason: str


def size_of(tensor: str, axis: int) -> Symbol:
    """The formula for one axis."""
    return Symbol(f"{axis}@{tensor}")


def places(formula: Dim) -> dict[Symbol, tuple[str, int]]:
    """The tensor and the axis behind each symbol of a formula."""
    symbols = sorted(dims.symbols_in([formula]), key=lambda symbol: symbol.name)
    parts = {symbol: symbol.name.partition("@") for symbol in symbols}
    return {symbol: (tensor, int(axis)) for symbol, (axis, _, tensor) in parts.items()}


def evaluate(formula: Dim, shapes: Mapping[str, Sizes]) -> int:
    """A formula's value, where tensors have these shapes."""
    sizes = {symbol: shapes[tensor][axis] for symbol, (tensor, axis) in places(formula).items()}
    value = dims.substitute(formula, sizes)
    assert isinstance(value, int)
    return value


def size_node(name: str, formula: Dim) -> SourceNode:
    """A node that gives a formula's value as the tensor `name`."""
    return _node(name, SIZE, formula, [name])


def assumption_node(name: str, assumption: Assumption) -> SourceNode:
    """A node that has every run check an assumption."""
    return _node(name, ASSUMPTION, assumption.condition, [], reason=assumption.reason)


def _node(name: str, op_type: str, formula: Dim, outputs: list[str], **more: str) -> SourceNode:
    found = places(formula)
    axes = {symbol: axis for symbol, (_, axis) in found.items()}
    inputs = [tensor for tensor, _ in found.values()]
    return SourceNode(name, op_type, inputs, outputs, {"formula": formula, "axes": axes, **more})
