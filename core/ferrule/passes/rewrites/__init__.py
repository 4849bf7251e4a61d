"""The rewrites, one module per family, in the three groups that the pipeline runs."""

from ferrule.passes.rewrites import (
    activations,
    arithmetic,
    attention,
    broadcasts,
    corrected_norms,
    movement,
    normalization,
    pooling,
    transposes,
    weights,
)

CLEAN_UP = (*movement.rewrites, *broadcasts.rewrites, *arithmetic.rewrites)
RECOVERY = (
    *activations.rewrites,
    *normalization.rewrites,
    *corrected_norms.rewrites,
    *attention.rewrites,
)
WEIGHTS = (*transposes.rewrites, *pooling.rewrites, *weights.rewrites)
