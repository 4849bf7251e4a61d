"""TensorFlow's layouts of images, and its attributes for sliding windows.

Ferrule's windowed ops take channels first. The transposes to and from that order cancel between
neighbouring ops, and any that remains is only a view.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import choose
from ferrule.ir import Value
from ferrule_tensorflow.operands import require_rank

_T = TypeVar("_T")

_CHANNELS_LAST = {
    "NHWC": True,
    "NDHWC": True,
    "CHANNELS_LAST": True,
    "NCHW": False,
    "NCDHW": False,
    "CHANNELS_FIRST": False,
}


@dataclass(frozen=True)
class Layout:
    """The order of the axes of a batch of images that has `rank` axes in all."""

    rank: int
    channels_last: bool

    @classmethod
    def named(cls, data_format: str, rank: int | None = None) -> Layout:
        """The layout of a `data_format`, whose letters give the rank if that is left out."""
        channels_last = choose("data_format", data_format, _CHANNELS_LAST)
        return cls(len(data_format) if rank is None else rank, channels_last)

    @property
    def channel_axis(self) -> int:
        """Where the channels are."""
        return self.rank - 1 if self.channels_last else 1

    def enter(self, x: Value) -> Value:
        """A tensor in this layout with its channels first."""
        require_rank(x, self.rank)
        return ops.move_axis(x, self.channel_axis, 1)

    def leave(self, x: Value) -> Value:
        """The inverse of `enter`."""
        return ops.move_axis(x, 1, self.channel_axis)

    def reordered(self, items: Sequence[_T], what: str) -> tuple[_T, ...]:
        """A list that has an item for each axis, with that of the channels second."""
        if len(items) != self.rank:
            raise ModelError(f"its {what} have {len(items)} entries for {self.rank} axes")
        return (items[0], items[-1], *items[1:-1]) if self.channels_last else tuple(items)

    def spatial(self, items: Sequence[int], what: str, neutral: int = 1) -> tuple[int, ...]:
        """The items for the image's own axes. Those for the batch and channels are `neutral`."""
        batch, channels, *rest = self.reordered(items, what)
        if (batch, channels) != (neutral, neutral):
            raise UnsupportedError(f"its {what} must be {neutral} for the batch and the channels")
        return tuple(rest)

    def padding(self, padding: str, explicit_paddings: Sequence[int] = ()) -> ops.Padding:
        """The rule or the widths that these two attributes stand for."""
        if padding != "EXPLICIT":
            rules: dict[str, ops.Padding] = {"VALID": "valid", "SAME": "same_upper"}
            return choose("padding", padding, rules)
        before, after = (self.spatial(explicit_paddings[i::2], "paddings", 0) for i in (0, 1))
        return before, after


NHWC = Layout(4, channels_last=True)
