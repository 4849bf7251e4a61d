"""The order of the passes at each level of optimisation."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ferrule.errors import InputError
from ferrule.ir import Graph
from ferrule.passes.dead_code import remove_dead_code
from ferrule.passes.merging import merge_common_subexpressions
from ferrule.passes.rewriter import Rewrite, sweep
from ferrule.passes.rewrites import CLEAN_UP, RECOVERY, WEIGHTS

_FOLDING, _MERGING = "fold_constants", "merge_common_subexpressions"

# Composites are recovered first, since folding a scale into weights could break up their patterns.
_SWEEPS: dict[int, list[Iterable[Rewrite]]] = {
    0: [],
    1: [CLEAN_UP],
    2: [CLEAN_UP, CLEAN_UP + RECOVERY, CLEAN_UP + WEIGHTS],
}


def rewrite_names() -> list[str]:
    """Everything that `optimize` can be told to leave out."""
    return [_FOLDING, _MERGING, *(rewrite.name for rewrite in CLEAN_UP + RECOVERY + WEIGHTS)]


def optimize(graph: Graph, level: int, *, disabled: Collection[str] = ()) -> None:
    """Simplify a graph in place.

    Args:
        graph: The graph. Its constants' arrays are never written to.
        level: 0 only removes dead code. 1 also folds constants, merges common subexpressions and
            cleans up. 2 also recovers composite ops and folds scales and biases into weights.
        disabled: Names from `rewrite_names` to leave out.
    """
    if level not in _SWEEPS:
        raise InputError(f"the optimisation level must be 0, 1 or 2, not {level!r}")
    if unknown := sorted(set(disabled).difference(rewrite_names())):
        raise InputError(
            f"there is no rewrite called {unknown[0]!r}; there are {', '.join(rewrite_names())}"
        )
    remove_dead_code(graph)
    if level == 0:
        return
    for rewrites in _SWEEPS[level]:
        # Merging comes first: a weight is then folded once, and a pattern sees one value twice.
        if _MERGING not in disabled:
            merge_common_subexpressions(graph)
        enabled = (rewrite for rewrite in rewrites if rewrite.name not in disabled)
        sweep(graph, enabled, fold=_FOLDING not in disabled)
    if _MERGING not in disabled:
        merge_common_subexpressions(graph)
    remove_dead_code(graph)
