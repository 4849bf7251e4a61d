"""The order of the passes at each level of optimisation."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType

from ferrule.errors import FerruleError, InputError, UnsupportedError, quoted
from ferrule.ir import Graph, Value
from ferrule.ops.quantization.linear import Dequantize
from ferrule.passes.dead_code import remove_dead_code
from ferrule.passes.merging import merge_common_subexpressions, merge_equal_weights
from ferrule.passes.pushdown import push_down_slices
from ferrule.passes.rewriter import DeclinedError, Family, Rewrite, sweep
from ferrule.passes.rewrites import CLEAN_UP, QUANTIZED, RECOVERY, WEIGHTS
from ferrule.passes.tying import tie_tables

_FOLDING, _MERGING, _TYING = "fold_constants", "merge_common_subexpressions", "tie_tables"
_PUSHDOWN = "push_down_slices"
_NONE: Mapping[str, Rewrite] = MappingProxyType({})


def rewrite_names(added: Mapping[str, Rewrite] = _NONE) -> list[str]:
    """Everything that `optimize` can be told to leave out."""
    groups = (
        x if isinstance(x, Family) else [x] for x in CLEAN_UP + RECOVERY + QUANTIZED + WEIGHTS
    )
    built_in = (rewrite.name for group in groups for rewrite in group)
    return [_FOLDING, _MERGING, _PUSHDOWN, _TYING, *built_in, *added]


def optimize(
    graph: Graph,
    level: int,
    *,
    disabled: Collection[str] = (),
    added: Mapping[str, Rewrite] = _NONE,
) -> None:
    """Simplify a graph in place.

    Args:
        graph: The graph. Its constants' arrays are never written to.
        level: 0 only removes dead code. 1 also folds constants, merges common subexpressions and
            tied tables, and cleans up. 2 also recovers composite ops, brings quantised products to
            the integer ops, folds scales and biases into weights, and pushes slices down.
        disabled: Names from `rewrite_names` to leave out.
        added: Plugins' rewrites by name, for level 2.
    """
    if level not in (0, 1, 2):
        raise InputError(f"the optimisation level must be 0, 1 or 2, not {level!r}")
    names = rewrite_names(added) if disabled else []
    if unknown := sorted(set(disabled).difference(names)):
        raise InputError(f"there is no rewrite called {unknown[0]!r}; there are {', '.join(names)}")
    remove_dead_code(graph)
    if level == 0:
        return
    for rewrites in _sweeps(graph, level, added):
        # Merging comes first: a weight is then folded once, and a pattern sees one value twice.
        if _MERGING not in disabled:
            merge_common_subexpressions(graph)
        sweep(graph, rewrites, fold=_FOLDING not in disabled, disabled=disabled)
    if level == 2 and _PUSHDOWN not in disabled:
        push_down_slices(graph)
    if _TYING not in disabled:
        tie_tables(graph)
    if _MERGING not in disabled:
        merge_equal_weights(graph)
        merge_common_subexpressions(graph)
    remove_dead_code(graph)


def _sweeps(
    graph: Graph, level: int, added: Mapping[str, Rewrite]
) -> Iterator[tuple[Rewrite | Family, ...]]:
    """Composites are recovered before scales are folded, which could break up their patterns."""
    yield CLEAN_UP
    if level == 1:
        return
    plugins = tuple(_blamed(name, rewrite) for name, rewrite in added.items())
    yield CLEAN_UP + plugins + RECOVERY
    if any(isinstance(node.op, Dequantize) for node in graph.body.walk()):
        yield CLEAN_UP + QUANTIZED
    yield CLEAN_UP + WEIGHTS


def _blamed(name: str, rewrite: Rewrite) -> Rewrite:
    """A plugin's rewrite under its full name, which a crash in it is reported with."""

    @functools.wraps(rewrite.function)  # which lends it the parameters
    def function(**values: Value) -> Value:
        try:
            result: object = rewrite.function(**values)
            if not isinstance(result, Value):
                raise TypeError(f"it returns {result!r}, not a value")
        except (DeclinedError, FerruleError, MemoryError):
            raise
        except Exception as error:
            raise UnsupportedError(
                f"the rewrite {quoted(name)} of a plugin failed: {error!r}\n"
                "With opt_level=1 no plugin's rewrites run."
            ) from error
        return result

    return dataclasses.replace(rewrite, name=name, function=function)
