"""The rewrites, one module per family, in the three groups that the pipeline runs."""

from ferrule.passes.rewrites import (
    activations,
    arithmetic,
    attention,
    broadcasts,
    movement,
    normalization,
    weights,
)

CLEAN_UP = (*movement.rewrites, *broadcasts.rewrites, *arithmetic.rewrites)
RECOVERY = (*activations.rewrites, *normalization.rewrites, *attention.rewrites)
WEIGHTS = (*weights.rewrites,)
