"""Convolution and its transpose, over any number of axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import Array, Dim, Kind, Operand, Shape, TensorType, Value, dims, register, require
from ferrule.ops.basic.casting import precise, rounded
from ferrule.ops.basic.common import apply, as_shape, common_dtype, require_sizes, same_shape
from ferrule.ops.basic.movement import concrete, index, move_axis, narrow, reshape, transpose
from ferrule.ops.linalg.products import matmul
from ferrule.ops.nn.window import Padding, Windowed, extent, per_axis, window_padding
from ferrule.ops.tensor.shaping import pad, stack

_WIDEST_CROP = 2**62
"""Kernels add positions to a crop, which must not overflow."""


@register
@frozen
class Conv(Windowed):
    """Correlate `[N, C, ...]` with weights `[filters, C / groups, ...]`, padding with zeros."""

    name = "conv"
    groups: int = 1

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        dtype = common_dtype(self, Kind.REAL, x, weights)
        places = self.places(x.shape[2:], weights.shape[2:])
        filters, depth = weights.shape[:2]
        fits = dims.all_of(
            dims.equal(x.shape[1], depth * self.groups),
            dims.equal(dims.mod(filters, self.groups), 0),
        )
        message = "an input of shape {} does not fit weights of shape {} in {} group(s)"
        require(fits if self.groups > 0 else 0, message, x.shape, weights.shape, self.groups)
        return TensorType(dtype, (x.shape[0], filters, *places))

    def reference(self, x: Array, weights: Array) -> Array:
        padded = self.padded(precise(x), 0)
        places = self.concrete_places(padded, weights.shape[2:])
        batch, (filters, depth), count = len(x), weights.shape[:2], int(np.prod(places))
        total = np.zeros((batch, self.groups, filters // self.groups, count), padded.dtype)
        for tap, seen in self.taps(weights.shape[2:], places):
            matrix = precise(weights[index(..., *tap)]).reshape(
                self.groups, filters // self.groups, depth
            )
            total += matrix @ padded[seen].reshape(batch, self.groups, depth, count)
        return rounded(total.reshape(batch, filters, *places), x.dtype)

    def decompose(self, x: Value, weights: Value) -> Value:
        filters, kernel = weights.shape[0], weights.shape[2:]
        columns = patches(x, kernel, self.strides, self.dilations, (self.before, self.after))
        places, depth = columns.shape[3:], dims.product(weights.shape[1:])
        columns = reshape(columns, [x.shape[0], self.groups, depth, dims.product(places)])
        product = matmul(reshape(weights, [self.groups, filters // self.groups, depth]), columns)
        return reshape(product, [x.shape[0], filters, *places])

    def workspace(self, x: TensorType, weights: TensorType) -> Dim:
        return self.reach(x, weights.shape[2:])

    def cost(self, x: TensorType, weights: TensorType) -> Dim:
        return self.infer(x, weights).size * dims.product(weights.shape[1:])


@register
@frozen
class OverlapAdd(Windowed):
    """The transpose of `patches`: sum `[N, C, *kernel, *places]` into an image `[N, C, *image]`.

    Tap `t` of place `p` lands at `p * stride + t * dilation - before`, and the image ends `after`
    short of the last place's reach. Either width may be negative; what lands outside is dropped.
    """

    name = "overlap_add"

    def infer(self, x: TensorType) -> TensorType:
        dtype = common_dtype(self, Kind.REAL, x)
        if x.rank != 2 + 2 * len(self.strides):
            raise ModelError(f"{x} does not hold windows over {len(self.strides)} axes")
        image = self._image(x.shape)
        require_sizes(image)
        for width in self.before:
            reach = dims.maximum(width, -width)
            require(dims.less_equal(reach, _WIDEST_CROP), "cannot crop {} elements", width)
        return TensorType(dtype, (*x.shape[:2], *image))

    def _image(self, shape: Shape) -> Shape:
        rank = len(self.strides)
        axes = zip(
            shape[2 : 2 + rank],
            shape[2 + rank :],
            self.strides,
            self.dilations,
            self.before,
            self.after,
            strict=True,
        )
        return tuple(
            (count - 1) * stride + extent(width, dilation) - before - after
            for width, count, stride, dilation, before, after in axes
        )

    def reference(self, x: Array) -> Array:
        rank, image, wide = len(self.strides), concrete(self._image(x.shape)), precise(x)
        total = np.zeros((*x.shape[:2], *image), wide.dtype)
        for tap in np.ndindex(*x.shape[2 : 2 + rank]):
            axes = zip(
                tap,
                x.shape[2 + rank :],
                self.strides,
                self.dilations,
                concrete(self.before),
                strict=True,
            )
            landing = [
                np.arange(count) * stride + at * dilation - before
                for at, count, stride, dilation, before in axes
            ]
            inside = [
                np.flatnonzero((at >= 0) & (at < size))
                for at, size in zip(landing, image, strict=True)
            ]
            targets = [at[kept] for at, kept in zip(landing, inside, strict=True)]
            total[index(..., *np.ix_(*targets))] += wide[index(slice(None), slice(None), *tap)][
                index(..., *np.ix_(*inside))
            ]
        return rounded(total, x.dtype)


def _add_bias(x: Value, bias: Value | None) -> Value:
    if bias is None:
        return x
    require(
        same_shape(bias.shape, x.shape[1:2]),
        "a bias of shape {} does not fit {}",
        bias.shape,
        x.shape,
    )
    return x + reshape(bias, [x.shape[1], *[1] * (x.rank - 2)])


def _image_rank(x: Value, weights: Value) -> int:
    if x.rank < 3 or x.rank != weights.rank:
        raise ModelError(f"cannot convolve {x.type} with weights {weights.type}")
    return x.rank - 2


def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    groups: int = 1,
) -> Value:
    """`Conv` of `[N, C, ...]` with `[filters, C / groups, ...]`, plus a `bias` for each filter."""
    rank = _image_rank(x, weights)
    widths = window_padding(x.shape[2:], weights.shape[2:], strides, dilations, padding)
    op = Conv(
        per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations"), *widths, groups
    )
    return _add_bias(apply(op, x, weights), bias)


def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    crop: tuple[Sequence[Dim], Sequence[Dim]] | None = None,
    groups: int = 1,
) -> Value:
    """The transposed convolution of `[N, C, ...]` with `[C, filters / groups, ...]`.

    `crop` is cut from before and after each axis of the full result. A negative width extends it,
    which is what frameworks call output padding. No zeros are multiplied: each pixel's products
    are one row of a matrix product, which `overlap_add` then sums into place.
    """
    rank = _image_rank(x, weights)
    (batch, channels, *image), (_, per_group, *kernel) = x.shape, weights.shape
    fits = dims.all_of(
        dims.equal(channels, weights.shape[0]), dims.equal(dims.mod(channels, groups), 0)
    )
    message = "an input of shape {} does not fit weights of shape {} in {} group(s)"
    require(fits if groups > 0 else 0, message, x.shape, weights.shape, groups)
    depth, pixels = weights.shape[0] // groups, batch * dims.product(image)
    rows = move_axis(reshape(move_axis(x, 1, -1), [pixels, groups, depth]), 1, 0)
    matrix = reshape(move_axis(weights, 1, -1), [groups, depth, dims.product(kernel) * per_group])
    products = reshape(matmul(rows, matrix), [groups, batch, *image, *kernel, per_group])
    image_axes, kernel_axes = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    products = transpose(products, [1, 0, -1, *kernel_axes, *image_axes])
    products = reshape(products, [batch, groups * per_group, *kernel, *image])
    return _add_bias(overlap_add(products, strides=strides, dilations=dilations, crop=crop), bias)


def overlap_add(
    x: Value,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    crop: tuple[Sequence[Dim], Sequence[Dim]] | None = None,
) -> Value:
    """Sum windows `[N, C, *kernel, *places]` into an image; see `OverlapAdd`."""
    rank = (x.rank - 2) // 2
    before, after = map(as_shape, crop or ([0] * rank, [0] * rank))
    if not 0 < rank == len(before) == len(after):
        raise ModelError(f"cannot crop {before} and {after} from the sum of windows {x.type}")
    return apply(
        OverlapAdd(
            per_axis(strides, rank, "strides"),
            per_axis(dilations, rank, "dilations"),
            before,
            after,
        ),
        x,
    )


def patches(
    x: Value,
    kernel: Sequence[Dim],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    fill: Operand = 0,
) -> Value:
    """Every window of `[N, C, ...]`, as `[N, C, taps, *places]` with taps in row-major order."""
    rank, widths = x.rank - 2, concrete(kernel)
    if len(widths) < len(kernel):
        raise UnsupportedError(f"the window {tuple(kernel)} must have a fixed shape here")
    before, after = window_padding(x.shape[2:], kernel, strides, dilations, padding)
    window = Windowed(
        per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations"), before, after
    )
    places = window.places(x.shape[2:], widths)
    padded = pad(x, [0, 0, *before], [0, 0, *after], fill=fill)
    views = []
    for tap in itertools.product(*map(range, widths)):
        view = padded
        for axis, at in enumerate(tap):
            view = narrow(
                view, 2 + axis, at * window.dilations[axis], places[axis], window.strides[axis]
            )
        views.append(view)
    return stack(views, 2)
