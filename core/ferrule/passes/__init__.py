"""Portable graph-to-graph rewrites. What suits one machine belongs to its target.

Every pass works in place, in time linear in the graph's size. Level 1 changes no result, but for
the rounding of a cube. Level 2 may also reorder sums, and move scales where that spoils no exact
result; it keeps every NaN and infinity that the inputs bring, and leaves integer arithmetic alone.
"""

from ferrule.passes.dead_code import remove_dead_code
from ferrule.passes.folding import fold_constants
from ferrule.passes.pipeline import optimize, rewrite_names

__all__ = ["fold_constants", "optimize", "remove_dead_code", "rewrite_names"]
