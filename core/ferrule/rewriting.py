"""What a plugin's rewrites are written with. `docs/hooks.md` is the reference."""

from __future__ import annotations

from ferrule import ops
from ferrule.errors import quoted
from ferrule.ir import Op
from ferrule.ir.op import REGISTRY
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
        for function in () if op in REGISTRY else ops.__all__:
            getattr(ops, function)  # a rare op is registered when its function is first used
        if op not in REGISTRY:
            raise ValueError(f"there is no op called {quoted(op)}")
        op = REGISTRY[op]
    return patterns.node(op, *operands, name=name, shared=shared)
