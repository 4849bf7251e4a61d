"""Finding GELU in a graph, which spells it out with numbers that no size can have given."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ferrule.frontend import SourceNode

_erf = np.vectorize(math.erf)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Erf": _erf,
    "Erfc": lambda x: 1 - _erf(x),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "RealDiv": np.divide,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Tanh": np.tanh,
}
_X = np.linspace(-4, 4, 33)
_FORMS = (
    _X / 2 * (1 + _erf(_X / math.sqrt(2))),
    _X / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (_X + 0.044715 * _X**3))),
    _X / (1 + np.exp(-1.702 * _X)),
)
_DEEPEST = 10


def gelu_nodes(
    producers: Mapping[Any, SourceNode], scalar: Callable[[str], np.float32 | None]
) -> set[SourceNode]:
    """The nodes of each expression in one tensor and scalars that is one of GELU's three forms."""

    def leading_to(name: str, depth: int) -> set[str]:
        node = producers.get(name)
        if not depth or node is None or node.op_type not in _FUNCTIONS:
            return {name}
        return {name}.union(*(leading_to(operand, depth - 1) for operand in node.reads()))

    def curve(name: str, x: str, nodes: list[SourceNode], depth: int) -> Any:
        """The tensor as a function of `x`, or NaN if it is not one."""
        if name == x or (number := scalar(name)) is not None:
            return _X if name == x else number
        node = producers.get(name)
        if not depth or node is None or node.op_type not in _FUNCTIONS:
            return np.nan
        nodes.append(node)
        return _FUNCTIONS[node.op_type](*(curve(y, x, nodes, depth - 1) for y in node.reads()))

    found: set[SourceNode] = set()
    for name in (name for name, node in producers.items() if node.op_type == "Mul"):
        left, right = (leading_to(operand, _DEEPEST) for operand in producers[name].reads())
        for x in left & right:
            nodes: list[SourceNode] = []
            with np.errstate(all="ignore"):
                values = curve(name, x, nodes, _DEEPEST)
            if any(np.allclose(values, form, rtol=0, atol=1e-6) for form in _FORMS):
                found.update(nodes)
    return found
