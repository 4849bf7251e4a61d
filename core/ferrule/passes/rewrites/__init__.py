"""The rewrites, one module per family, in the groups that the pipeline runs."""

from ferrule.passes.rewrites import (
    activations,
    arithmetic,
    attention,
    blending,
    broadcasts,
    codes,
    corrected_norms,
    crops,
    integer_products,
    lookups,
    movement,
    normalization,
    pooling,
    rotary,
    transposes,
    weights,
)

CLEAN_UP = (*movement.rewrites, *broadcasts.rewrites, *arithmetic.rewrites, *codes.casts)
RECOVERY = (
    *activations.rewrites,
    *normalization.rewrites,
    *corrected_norms.rewrites,
    *attention.rewrites,
    *rotary.rewrites,
    *crops.reordering,
)
QUANTIZED = (*codes.rewrites, *integer_products.rewrites)
WEIGHTS = (
    *crops.rewrites,
    *lookups.rewrites,
    *blending.rewrites,
    *transposes.rewrites,
    *pooling.rewrites,
    *weights.rewrites,
    *integer_products.neighbours,
)
