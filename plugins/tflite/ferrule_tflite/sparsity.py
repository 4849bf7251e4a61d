"""Expanding sparse weights.

A sparse tensor is a tree with a level for each axis, in the order of traversal, and then one for
each axis that is cut into blocks. A dense level lists every index. A sparse one lists some indices
for each entry of the level before, as compressed sparse rows do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrule.ir import Array
from ferrule_tflite.records import EMPTY, Record
from ferrule_tflite.schema import INDEX_VECTORS


def densified(sparsity: Record, shape: Sequence[int], read: Callable[[int], Array]) -> Array:
    """The whole tensor, given a way to `read` a count of stored elements.

    A description that contradicts itself raises `ValueError` or `IndexError`.
    """
    order, blocked = (sparsity[name].tolist() for name in ("traversal_order", "block_map"))
    levels = dict(zip(order, sparsity["dim_metadata"], strict=True))
    if sorted(order) != list(range(len(shape) + len(blocked))):
        raise ValueError
    sizes, strides = list(shape), [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    for axis in blocked:
        block = levels[len(sizes)]["dense_size"]
        if block < 1 or sizes[axis] % block:
            raise ValueError
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    offsets = np.zeros(1, np.int64)
    for axis, level in levels.items():
        if not level["is_sparse"]:
            if level["dense_size"] != sizes[axis]:
                raise ValueError
            offsets = (offsets[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        counts, indices = np.diff(_vector(level, "segments")), _vector(level, "indices")
        fits = (counts.size, counts.sum()) == (offsets.size, indices.size)
        if not fits or ((indices < 0) | (indices >= sizes[axis])).any():
            raise ValueError
        offsets = np.repeat(offsets, counts) + indices * strides[axis]
    values = read(offsets.size)
    dense = np.zeros(shape, values.dtype)
    dense.put(offsets, values)
    return dense


def _vector(level: Record, name: str) -> Array:
    layout = INDEX_VECTORS.get(level[f"{name}_type"])
    if layout is None:
        raise ValueError
    return np.asarray((level[name] or EMPTY).read_as(layout)["values"], np.int64)
