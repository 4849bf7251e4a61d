"""An op for the Walsh-Hadamard transform, and a rewrite that finds it in any frontend's models.

Models spell the transform as a product with a matrix of `n * n` signs. The op needs no matrix, and
takes `n * log2(n)` additions for each row.
"""

from dataclasses import dataclass

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import hookimpl
from ferrule.ir import FLOAT32, Array, Op, TensorType, Value, register
from ferrule.rewriting import Rewrites, capture, constant, guard, node

FERRULE_API = 1

rewrites = Rewrites()


@register
@dataclass(frozen=True)
class Hadamard(Op):
    """The transform of the last axis, whose size is a fixed power of two."""

    name = "hadamard.transform"

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != FLOAT32 or not x.rank or not _is_power_of_two(x.shape[-1]):
            raise ModelError(f"the transform takes float32 rows of a power of two, not {x}")
        return x

    def reference(self, x: Array) -> Array:
        result: Array = x @ _matrix(x.shape[-1])
        return result

    def decompose(self, x: Value) -> Value:
        """A butterfly for each bit of the index. Without this, `reference` would run instead."""
        *rows, size = x.shape
        assert isinstance(size, int)
        for half in (2**bit for bit in range(size.bit_length() - 1)):
            pairs = ops.reshape(x, [*rows, size // (2 * half), 2, half])
            low, high = ops.split(pairs, [1, 1], -2)
            x = ops.reshape(ops.concat([low + high, low - high], -2), [*rows, size])
        return x


@rewrites.add(node("matmul", capture("x"), constant("matrix")))
def recover_transform(x: Value, matrix: Value) -> Value:
    """A product with a Hadamard matrix."""
    elements = np.asarray(matrix.constant)
    size = elements.shape[-1]
    guard(elements.shape == (size, size) and _is_power_of_two(size), "its shape is wrong")
    guard(np.array_equal(elements, _matrix(size)), "its matrix is not Hadamard's")
    return ops.apply(Hadamard(), x)


@hookimpl
def ferrule_rewrites() -> Rewrites:
    """Offer the rewrite."""
    return rewrites


def _is_power_of_two(size: object) -> bool:
    return isinstance(size, int) and size.bit_count() == 1


def _matrix(size: int) -> Array:
    matrix: Array = np.ones((1, 1), FLOAT32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix
