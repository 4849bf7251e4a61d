"""Resizing an image of bytes without a copy of it in floats."""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import FLOAT32, Value
from ferrule.ops.basic.casting import Cast
from ferrule.ops.quantization.integer import CODE_DTYPES
from ferrule.ops.vision.blending import Blend
from ferrule.passes.patterns import capture, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import op_of, operands_of

rewrites = Rewrites()


@rewrites.add(node(Blend, node(Cast, capture("x"), shared=True), capture(), capture()))
def blend_bytes(root: Value, x: Value) -> Value:
    """`Blend` converts the integers that it reads."""
    guard(x.dtype in CODE_DTYPES and root.dtype == FLOAT32, "it is no cast from bytes to float32")
    return ops.apply(op_of(root, Blend), x, *operands_of(root)[1:])
