"""Normalising `[N, C, ...]` over groups of channels, or over neighbouring ones."""

from __future__ import annotations

from ferrule.errors import ModelError
from ferrule.ir import Dim, Value, dims, require
from ferrule.ops.basic.casting import cast, recast
from ferrule.ops.basic.common import same_shape
from ferrule.ops.basic.elementwise import widen
from ferrule.ops.basic.movement import reshape
from ferrule.ops.nn.normalization import layer_norm
from ferrule.ops.nn.pooling import pool


def group_norm(
    x: Value, groups: Dim, scale: Value | None = None, bias: Value | None = None, *, epsilon: float
) -> Value:
    """Standardise each of `groups` runs of channels, then scale and shift each channel.

    With as many groups as channels this is instance normalisation.
    """
    batch, channels, area = _planes(x)
    depth = 1 if groups == channels else dims.floordiv(channels, groups)
    message = "{} channels do not fall into {} equal groups"
    require(dims.equal(groups * depth, channels), message, channels, groups)
    rows = reshape(widen(x), [batch, groups, depth * area])
    result = reshape(layer_norm(rows, epsilon=epsilon), x.shape)
    if scale is not None:
        result = result * _per_channel(scale, result)
    return recast(result if bias is None else result + _per_channel(bias, result), x.dtype)


def local_response_norm(
    x: Value, before: int, after: int, *, alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * s) ** beta`, where `s` sums squares over a window of channels."""
    batch, channels, area = _planes(x)
    wide = widen(x)
    squares = reshape(wide * wide, [batch, 1, channels, area])
    sums = pool("sum", squares, [before + 1 + after, 1], padding=([before, 0], [after, 0]))
    return recast(wide * (bias + alpha * reshape(sums, x.shape)) ** -beta, x.dtype)


def _planes(x: Value) -> tuple[Dim, Dim, Dim]:
    if x.rank < 2:
        raise ModelError(f"{x.type} has no axis of channels")
    return x.shape[0], x.shape[1], dims.product(x.shape[2:])


def _per_channel(vector: Value, x: Value) -> Value:
    message = "shape {} does not give one number for each channel of {}"
    require(same_shape(vector.shape, x.shape[1:2]), message, vector.shape, x.shape)
    return reshape(cast(vector, x.dtype), [x.shape[1], *[1] * (x.rank - 2)])
