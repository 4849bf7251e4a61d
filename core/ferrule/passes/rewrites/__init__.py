"""The rewrites, one module per family, in the groups that the pipeline runs."""

from ferrule.passes.rewriter import Family
from ferrule.passes.rewrites import arithmetic, broadcasts, movement, weights


def _family(module: str, needs: str, attribute: str = "rewrites") -> Family:
    return Family(f"{__name__}.{module}", attribute, frozenset(needs.split()))


CLEAN_UP = (
    *movement.rewrites,
    *broadcasts.rewrites,
    *arithmetic.rewrites,
    _family("codes", "cast", "casts"),
)
RECOVERY = (
    _family("activations", "erf erfc sigmoid tanh"),
    _family("normalization", "exp layer_norm power sqrt"),
    _family("corrected_norms", "sqrt"),
    _family("attention", "attention softmax"),
    _family("rotary", "concat"),
    _family("crops", "slice", "reordering"),
)
QUANTIZED = (_family("codes", "cast dequantize"), _family("integer_products", "dequantize"))
WEIGHTS = (
    _family("crops", "slice"),
    _family("lookups", "equal gather"),
    _family("blending", "blend"),
    _family("transposes", "transpose"),
    _family("pooling", "pad"),
    *weights.rewrites,
    _family("integer_products", "cast integer_conv", "neighbours"),
)
