"""Ensembles of decision trees."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ferrule.errors import InputError, ModelError
from ferrule.frozen import frozen
from ferrule.ir import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    Op,
    TensorType,
    Value,
    dims,
    register,
    require,
)
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import apply, same_shape
from ferrule.ops.basic.elementwise import is_nan, maximum, where
from ferrule.ops.basic.literals import constant
from ferrule.ops.basic.movement import broadcast_to, reshape
from ferrule.ops.control.flow import while_loop
from ferrule.ops.tensor.creation import full, iota
from ferrule.ops.tensor.indexing import gather, gather_elements, scatter_elements, wrap_index
from ferrule.ops.tensor.reduction import reduce


class Forest(NamedTuple):
    """The tables of some trees. A *place* is a branch's index, or `~i` for leaf `i`.

    Attributes:
        roots: int32 `[trees]`, the place where each tree starts.
        columns: int32 `[trees]`, the first column of the result that each tree adds to.
        features: int32 `[branches]`, the column of the input that each branch tests.
        thresholds: `[branches]`. A feature that is at most this goes left, and any other right.
        nan_goes_right: bool `[branches]`.
        children: int32 `[branches, 2]`, the places to the left and the right. A branch comes
            before its children, and several may share one.
        leaves: `[leaves, width]`, what a tree adds to `width` neighbouring columns.
    """

    roots: Array
    columns: Array
    features: Array
    thresholds: Array
    nan_goes_right: Array
    children: Array
    leaves: Array

    def fault(self, columns: int) -> str | None:
        """Why these tables are no forest for a result of so many columns, if they are not."""
        places = np.concatenate([self.roots, self.children.ravel()])
        if ((places >= len(self.features)) | (~places >= len(self.leaves))).any():
            return "a tree leads to a node that does not exist"
        if ((self.children >= 0) & (self.children <= np.arange(len(self.features))[:, None])).any():
            return "a branch does not come before its children"
        if ((self.columns < 0) | (self.columns > columns - self.leaves.shape[1])).any():
            return f"a tree adds to more than the {columns} columns that there are"
        return "a branch tests a negative feature" if (self.features < 0).any() else None


@register
@frozen
class Trees(Op):
    """For each row of `[rows, features]`, the sum of the leaves that it reaches, tree by tree.

    The other operands are a `Forest`. Its thresholds and leaves have the rows' type, which is
    float32 or float64. The result is `[rows, columns]`.
    """

    name = "trees"
    columns: int

    def infer(self, x: TensorType, *tables: TensorType) -> TensorType:
        dtypes = [INT32, INT32, INT32, x.dtype, BOOL, INT32, x.dtype]
        expected = list(zip(dtypes, [1, 1, 1, 1, 1, 2, 2], strict=True))
        fits = x.rank == 2 and x.dtype in (FLOAT32, FLOAT64)
        if not fits or [(table.dtype, table.rank) for table in tables] != expected:
            raise ModelError(f"{', '.join(map(str, tables))} are no trees for the rows {x}")
        trees, branches = tables[0].shape, tables[2].shape
        shapes = [trees, trees, branches, branches, branches, (*branches, 2)]
        agree = (same_shape(table.shape, s) for table, s in zip(tables, shapes, strict=False))
        require(dims.all_of(*agree), "the tables of {} branches differ in length", *branches)
        return x.with_shape([x.shape[0], self.columns])

    def reference(self, x: Array, *tables: Array) -> Array:
        forest = Forest(*tables)
        if fault := forest.fault(self.columns):
            raise InputError(fault)
        if forest.features.max(initial=-1) >= x.shape[1]:
            raise InputError(f"the trees test more than the {x.shape[1]} features of a row")
        result = np.zeros((len(x), self.columns), x.dtype)
        for root, column in zip(forest.roots, forest.columns, strict=True):
            places = np.full(len(x), root)
            while (rows := np.flatnonzero(places >= 0)).size:
                at = places[rows]
                tested = x[rows, forest.features[at]]
                is_over = ~(tested <= forest.thresholds[at])
                right = np.where(np.isnan(tested), forest.nan_goes_right[at], is_over)
                places[rows] = forest.children[at, right.astype(INT64)]
            result[:, column : column + forest.leaves.shape[1]] += forest.leaves[~places]
        return result

    def decompose(self, x: Value, *tables: Value) -> Value:
        """Every row takes a step in every tree at once, until all have reached a leaf."""
        roots, columns, features, thresholds, nan_goes_right, children, leaves = tables
        steps = reshape(cast(children, INT64), [children.size])

        def continues(places: Value) -> Value:
            return reduce("sum", cast(places >= 0, INT64), [0, 1]) > 0

        def step(places: Value) -> list[Value]:
            at = maximum(places, 0)
            tested = gather_elements(x, gather(cast(features, INT64), at), 1)
            is_over = ~(tested <= gather(thresholds, at))
            right = where(is_nan(tested), gather(nan_goes_right, at), is_over)
            moved = where(places < 0, places, gather(steps, 2 * at + cast(right, INT64)))
            return [continues(moved), moved]

        rows, trees, width = x.shape[0], roots.shape[0], leaves.shape[1]
        places = broadcast_to(cast(roots, INT64), [rows, trees])
        if features.size != 0:
            (places,) = while_loop(continues(places), [places], step)
        votes = reshape(gather(leaves, ~places), [rows, trees * width])
        targets = reshape(reshape(cast(columns, INT64), [trees, 1]) + iota(width), [trees * width])
        targets = broadcast_to(wrap_index(targets, self.columns, from_end=False), votes.shape)
        return scatter_elements(full([rows, self.columns], 0, x.dtype), targets, votes, 1, "add")


def trees(x: Value, forest: Forest, columns: int) -> Value:
    """See `Trees`."""
    if fault := forest.fault(columns):
        raise ModelError(fault)
    return apply(Trees(columns), x, *map(constant, forest))
