"""Scaled dot-product attention."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import (
    BOOL,
    INT64,
    Array,
    Dim,
    Halves,
    Kind,
    Node,
    Op,
    TensorType,
    Value,
    dims,
    register,
    require,
)
from ferrule.ops.basic.casting import precise, recast, rounded
from ferrule.ops.basic.common import apply, broadcast_shapes, common_dtype, require_broadcasts_to
from ferrule.ops.basic.elementwise import as_value, equal, is_nan, tanh, where, widen
from ferrule.ops.basic.movement import broadcast_to, concat, move_axis, narrow, reshape
from ferrule.ops.linalg.products import matmul
from ferrule.ops.nn.normalization import Softmax, softmax
from ferrule.ops.tensor.creation import iota
from ferrule.ops.tensor.reduction import reduce
from ferrule.ops.tensor.shaping import unsqueeze

_T = TypeVar("_T")

ZeroRows = Literal["none", "masked", "nan"]
Hiding = Literal["add", "replace"]

OPTIONAL = ("bias", "mask", "start", "end", "sink")
"""The operands that may follow the value, in their order."""

PER_QUERY = ("start", "end", "sink")
_TYPES = {"mask": BOOL, "start": INT64, "end": INT64}


@register
@frozen
class Attention(Op):
    """`softmax(scale * query @ key.T + bias) @ value`, over the keys that each query sees.

    `query` is `[..., S, D]`, `key` `[..., T, D]` and `value` `[..., T, E]`. The leading axes
    broadcast, which is how heads share a key. Of the `OPTIONAL` operands, `bias` and `mask`
    broadcast to `[..., S, T]`, and the others to `[..., S, 1]`. Flags tell of all but the bias.

    A query sees key `j` if its `mask` holds there and `start <= j < end`. Its `sink` is one more
    score in the softmax, which weighs no value.

    Attributes:
        zero_rows: The softmax makes NaN of a row whose scores are all `-inf`. This says whose
            weights are 0 instead: those of no row, of such `masked` rows, or of every row that
            the softmax makes `nan`.
        softcap: Unless it is 0, a scaled product `x` becomes `softcap * tanh(x / softcap)`.
        hiding: Whether to `add` the `fill` to a hidden key's score, in place of its bias, or to
            `replace` the score with it. Either way the key has a weight, if only of 0, so a NaN
            in its value shows.
    """

    name = "attention"
    halves = Halves.COMPUTED
    scale: float
    zero_rows: ZeroRows = "none"
    softcap: float = 0.0
    hiding: Hiding = "add"
    fill: float = -math.inf
    has_mask: bool = False
    has_start: bool = False
    has_end: bool = False
    has_sink: bool = False

    @property
    def hides(self) -> bool:
        """Whether it has operands that say which keys a query sees."""
        return self.has_mask or self.has_start or self.has_end

    def named(self, optional: Sequence[_T]) -> dict[str, _T]:
        """The operands after the value, by their names."""
        names = [name for name in OPTIONAL[1:] if getattr(self, f"has_{name}")]
        if len(optional) - len(names) not in (0, 1):
            raise ModelError(f"this attention cannot have {3 + len(optional)} operands")
        return dict(zip(["bias"] * (len(optional) - len(names)) + names, optional, strict=True))

    def applied(
        self, query: Value, key: Value, value: Value, optional: Mapping[str, Value]
    ) -> Value:
        """Build the op with the flags that these operands call for."""
        op = dataclasses.replace(
            self,
            has_mask="mask" in optional,
            has_start="start" in optional,
            has_end="end" in optional,
            has_sink="sink" in optional,
        )
        return apply(op, query, key, value, *(optional[x] for x in OPTIONAL if x in optional))

    def applied_in_groups(
        self, query: Value, key: Value, value: Value, optional: Mapping[str, Value]
    ) -> Value:
        """`applied`, where each key head along axis -3 serves a run of the query's heads."""
        heads, groups = query.shape[-3], key.shape[-3]
        if groups in (1, heads):
            return self.applied(query, key, value, optional)
        divides = dims.all_of(dims.less(0, groups), dims.equal(heads // groups * groups, heads))
        require(divides, "{} query heads cannot share {} key heads", heads, groups)

        def in_groups(x: Value) -> Value:
            if x.rank < 3 or x.shape[-3] == 1:
                return x if x.rank < 3 else unsqueeze(x, [-3])
            batch, matrix = x.shape[:-3], x.shape[-2:]
            each = broadcast_to(x, [*batch, heads, *matrix])
            return reshape(each, [*batch, groups, heads // groups, *matrix])

        key, value = unsqueeze(key, [-3]), unsqueeze(value, [-3])
        others = {name: in_groups(x) for name, x in optional.items()}
        result = self.applied(in_groups(query), key, value, others)
        return reshape(result, [*result.shape[:-4], heads, *result.shape[-2:]])

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, *optional: TensorType
    ) -> TensorType:
        given = self.named(optional)
        floats = (type_ for name, type_ in given.items() if name not in _TYPES)
        dtype = common_dtype(self, Kind.FLOAT, query, key, value, *floats)
        for name in given.keys() & _TYPES:
            if common_dtype(self, Kind.BOOL | Kind.REAL, given[name]) != _TYPES[name]:
                raise ModelError(f"attention's {name} must be {_TYPES[name]}, not {given[name]}")
        if not 0 <= self.softcap < math.inf:
            raise ModelError(f"scores cannot be capped at {self.softcap}")
        fits: Dim = 0
        if min(query.rank, key.rank, value.rank) >= 2:
            fits = dims.all_of(
                dims.equal(query.shape[-1], key.shape[-1]),
                dims.equal(key.shape[-2], value.shape[-2]),
            )
        require(
            fits,
            "query {}, key {} and value {} do not fit together",
            query.shape,
            key.shape,
            value.shape,
        )
        batch = broadcast_shapes(*(x.shape[:-2] for x in (query, key, value, *optional)))
        for name, operand in given.items():
            columns = 1 if name in PER_QUERY else key.shape[-2]
            require_broadcasts_to(operand.shape, (*batch, query.shape[-2], columns))
        return TensorType(dtype, (*batch, query.shape[-2], value.shape[-1]))

    def reference(self, query: Array, key: Array, value: Array, *optional: Array) -> Array:
        given, keys = self.named(optional), key.shape[-2]
        scores = self.scale * (precise(query) @ precise(key).swapaxes(-1, -2))
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        at, sight = np.arange(keys), {"mask": True, "start": 0, "end": keys, **given}
        seen = sight["mask"] & (sight["start"] <= at) & (at < sight["end"])
        hidden = self.fill + (scores if self.hiding == "add" else 0)
        scores = np.where(seen, scores + precise(given.get("bias", np.zeros(()))), hidden)
        if self.has_sink:
            scores, sink = np.broadcast_arrays(scores, precise(given["sink"]))
            scores = np.concatenate([scores, sink[..., :1]], -1)
        weights = Softmax(scores.ndim - 1).reference(scores)
        if self.zero_rows == "nan":
            weights = np.where(np.isnan(weights), 0, weights)
        elif self.zero_rows == "masked":
            weights = np.where(np.isneginf(scores).all(-1, keepdims=True), 0, weights)
        return rounded(weights[..., :keys] @ precise(value), query.dtype)

    def decompose(self, query: Value, key: Value, value: Value, *optional: Value) -> Value:
        """What is hidden by adding first becomes a bias, for which a target may have a kernel."""
        given, keys = self.named(optional), key.shape[-2]
        seen = _seen(given, keys)
        if seen is not None and self.hiding == "add":
            query, key, value, dtype = widen(query), widen(key), widen(value), query.dtype
            kept = {name: widen(x) for name, x in given.items() if name not in _TYPES}
            kept["bias"] = where(seen, kept.get("bias", as_value(0, query.dtype)), self.fill)
            return recast(self.applied(query, key, value, kept), dtype)
        scores = matmul(widen(query), move_axis(widen(key), -1, -2)) * self.scale
        if self.softcap:
            scores = tanh(scores / self.softcap) * self.softcap
        if "bias" in given:
            scores = scores + widen(given["bias"])
        if seen is not None:
            scores = where(seen, scores, self.fill)
        if self.has_sink:
            rows = broadcast_shapes(scores.shape[:-1], given["sink"].shape[:-1])
            sink = broadcast_to(widen(given["sink"]), [*rows, 1])
            scores = concat([broadcast_to(scores, [*rows, keys]), sink], -1)
        weights = softmax(scores)
        if self.zero_rows == "nan":
            weights = where(is_nan(weights), 0, weights)
        elif self.zero_rows == "masked":
            weights = where(
                equal(reduce("max", scores, [-1], keepdims=True), -math.inf), 0, weights
            )
        weights = narrow(weights, -1, 0, keys) if self.has_sink else weights
        return recast(matmul(weights, widen(value)), query.dtype)

    def cost(
        self, query: TensorType, key: TensorType, value: TensorType, *optional: TensorType
    ) -> Dim:
        rows = dims.product(self.infer(query, key, value, *optional).shape[:-1])
        return rows * key.shape[-2] * (key.shape[-1] + value.shape[-1])


def attends_to(node: Node, value: Value) -> bool:
    """Whether an operand of a node is an attention's keys or values, and nothing else of it."""
    return isinstance(node.op, Attention) and value not in (node.inputs[0], *node.inputs[3:])


def _seen(given: Mapping[str, Value], keys: Dim) -> Value | None:
    """Which keys each query sees, unless that is all of them."""
    conditions = [given["mask"]] if "mask" in given else []
    conditions += [given["start"] <= iota(keys)] if "start" in given else []
    conditions += [iota(keys) < given["end"]] if "end" in given else []
    return functools.reduce(operator.and_, conditions) if conditions else None


def attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    *,
    scale: float,
    zero_rows: ZeroRows = "none",
    softcap: float = 0.0,
    mask: Value | None = None,
    start: Value | None = None,
    end: Value | None = None,
    hiding: Hiding = "add",
    fill: float = -math.inf,
    sink: Value | None = None,
    grouped: bool = False,
) -> Value:
    """See `Attention`. A mask may also be a `bias` of 0 and `-inf`.

    With `grouped`, axis -3 has the heads, and each key head serves a run of the query's.
    """
    op = Attention(float(scale), zero_rows, float(softcap), hiding, float(fill))
    given = zip(OPTIONAL, (bias, mask, start, end, sink), strict=True)
    optional = {name: operand for name, operand in given if operand is not None}
    return (op.applied_in_groups if grouped else op.applied)(query, key, value, optional)
