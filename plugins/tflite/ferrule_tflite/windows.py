"""The options of operators that slide a window over an image, and the order of an image's axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ferrule import ops
from ferrule.frontend import choose
from ferrule.ir import Dim, Shape, Value

_PADDINGS: Mapping[str, ops.Padding] = {"SAME": "same_upper", "VALID": "valid"}


def channels_first(x: Value) -> Value:
    """An image in the order that Ferrule's ops take. Between two of them, the moves cancel."""
    return ops.move_axis(x, -1, 1)


def channels_last(x: Value) -> Value:
    """The inverse of `channels_first`."""
    return ops.move_axis(x, 1, -1)


@dataclass(frozen=True)
class Window:
    """How a window moves, by axis of the image."""

    padding: ops.Padding
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    @classmethod
    def read(
        cls,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        stride_d: int | None = None,
        dilation_h: int = 1,
        dilation_w: int = 1,
        dilation_d: int = 1,
    ) -> Window:
        """The window that an operator's options describe."""
        rule = choose("padding", padding, _PADDINGS)
        if stride_d is None:
            return cls(rule, (stride_h, stride_w), (dilation_h, dilation_w))
        return cls(rule, (stride_d, stride_h, stride_w), (dilation_d, dilation_h, dilation_w))

    def widths(self, image: Sequence[Dim], kernel: Sequence[Dim]) -> tuple[Shape, Shape]:
        """The padding before and after each axis."""
        return ops.window_padding(image, kernel, self.strides, self.dilations, self.padding)

    def transposed_sizes(self, places: Sequence[Dim], kernel: Sequence[Dim]) -> list[Dim]:
        """The sizes of the image that so many windows just cover."""
        axes = zip(places, self.strides, kernel, self.dilations, strict=True)
        return [(count - 1) * stride + (taps - 1) * gap + 1 for count, stride, taps, gap in axes]
