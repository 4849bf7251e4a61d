"""The geometry of sliding windows, shared by convolution and pooling in every frontend."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import Array, Dim, Halves, Op, Shape, TensorType, dims, require
from ferrule.ops.basic.common import as_shape, require_sizes
from ferrule.ops.basic.movement import Pad

Padding = Literal["valid", "same_upper", "same_lower"] | tuple[Sequence[Dim], Sequence[Dim]]
"""A rule, or the widths before and after each axis. `same_upper` puts an odd one out after."""


@frozen
class Windowed(Op):
    """An op that slides a window over the axes of `[batch, channels, ...]` after the first two."""

    halves = Halves.COMPUTED
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    def __post_init__(self) -> None:
        if min(self.strides + self.dilations, default=1) < 1:
            raise ModelError(
                f"strides {self.strides} and dilations {self.dilations} must be positive"
            )

    def places(self, image: Shape, kernel: Shape) -> Shape:
        """How many places a window of shape `kernel` has along each axis of `image`."""
        lists = (image, kernel, self.strides, self.dilations, self.before, self.after)
        if not image or len(set(map(len, lists))) > 1:
            raise ModelError(
                f"the window {kernel} or its steps and padding do not fit an image of {image}"
            )
        require(
            dims.all_of(*(dims.less(0, size) for size in kernel)), "the window {} is empty", kernel
        )
        require_sizes(self.before + self.after)
        result = tuple(
            (size + before + after - extent(width, dilation)) // stride + 1
            for size, width, stride, dilation, before, after in zip(*lists, strict=True)
        )
        for count in result:
            require(
                dims.less_equal(0, count),
                "the window {} is larger than the image {}",
                kernel,
                image,
            )
        return result

    def reach(self, x: TensorType, kernel: Shape) -> Dim:
        """For `workspace`: the padded tensor's elements, once for each tap of the window."""
        image = map(sum, zip(self.before, x.shape[2:], self.after, strict=True))
        return dims.product(dims.maximum(size, 1) for size in (*x.shape[:2], *image, *kernel))

    def padded(self, x: Array, fill: float) -> Array:
        """For a reference: `x` with its padding."""
        return Pad((0, 0, *self.before), (0, 0, *self.after)).reference(x, np.array(fill, x.dtype))

    def concrete_places(self, padded: Array, kernel: Sequence[int]) -> list[int]:
        """For a reference: `places`, from the padded tensor."""
        axes = zip(padded.shape[2:], kernel, self.strides, self.dilations, strict=True)
        return [
            (size - (width - 1) * dilation - 1) // stride + 1
            for size, width, stride, dilation in axes
        ]

    def taps(
        self, kernel: Sequence[int], places: Sequence[int]
    ) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """For a reference: each position in the window, and what it sees of the padded tensor."""
        for tap in itertools.product(*map(range, kernel)):
            axes = zip(tap, self.dilations, self.strides, places, strict=True)
            seen = (
                slice(at * dilation, at * dilation + count * stride, stride)
                for at, dilation, stride, count in axes
            )
            yield tap, (slice(None), slice(None), *seen)


def extent(width: Dim, dilation: Dim) -> Dim:
    """How far a dilated window reaches."""
    return (width - 1) * dilation + 1


def per_axis(values: Sequence[int] | None, rank: int, what: str) -> tuple[int, ...]:
    """Strides or dilations, which default to 1."""
    result = (1,) * rank if values is None else tuple(map(operator.index, values))
    if len(result) != rank or min(result, default=1) < 1:
        raise ModelError(f"{what} {list(result)} must be {rank} positive numbers")
    return result


def window_padding(
    image: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    *,
    ceil_mode: bool = False,
) -> tuple[Shape, Shape]:
    """The widths before and after each axis that a padding rule comes to.

    `ceil_mode` adds what a last, partial window needs, unless that window would start beyond the
    image and its padding in front.
    """
    rank = len(image)
    given = ((0,) * rank,) * 2 if isinstance(padding, str) else tuple(map(as_shape, padding))
    if any(len(sizes) != rank for sizes in (kernel, *given)):
        raise ModelError(
            f"the window {tuple(kernel)} or its padding does not fit an image of {tuple(image)}"
        )
    if isinstance(padding, str) and padding not in ("valid", "same_upper", "same_lower"):
        raise ModelError(f"{padding!r} is not a padding rule")
    reaches = map(extent, kernel, per_axis(dilations, rank, "dilations"))
    widths = []
    for size, reach, stride, before, after in zip(
        image, reaches, per_axis(strides, rank, "strides"), *given, strict=True
    ):
        if padding in ("same_upper", "same_lower"):
            total = dims.maximum((dims.ceildiv(size, stride) - 1) * stride + reach - size, 0)
            front = total // 2 if padding == "same_upper" else total - total // 2
            widths.append((front, total - front))
        elif ceil_mode:
            steps = dims.ceildiv(size + before + after - reach, stride)
            steps = steps - dims.less_equal(size + before, steps * stride)
            widths.append((before, dims.maximum(steps * stride + reach - size - before, 0)))
        else:
            widths.append((before, after))
    return tuple(front for front, _ in widths), tuple(back for _, back in widths)
