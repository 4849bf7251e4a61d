"""What a plugin's rewrites are written with. `docs/hooks.md` is the reference."""

from __future__ import annotations

from ferrule.errors import quoted
from ferrule.ir import Op
from ferrule.ir.op import registered_ops
from ferrule.ops.basic.functions import FUNCTIONS
from ferrule.passes import patterns
from ferrule.passes.patterns import Pattern, capture, constant, scalar
from ferrule.passes.rewriter import Rewrites, guard

__all__ = ["Pattern", "Rewrites", "capture", "constant", "guard", "node", "scalar"]


def node(op: str | type[Op], *operands: Pattern, name: str = "", shared: bool = False) -> Pattern:
    """The result of an op. With no `operands`, any will do.

    Args:
        op: An op's class, its name, or the name of an elementwise function.
        operands: A pattern for each operand.
        name: What the rewrite's function calls the result.
        shared: Whether it may have readers outside the match.
    """
    if isinstance(op, str) and op not in FUNCTIONS:
        if op not in (known := registered_ops()):
            raise ValueError(f"there is no op called {quoted(op)}")
        op = known[op]
    return patterns.node(op, *operands, name=name, shared=shared)
