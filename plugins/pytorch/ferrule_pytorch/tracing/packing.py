"""Packed sequences, in operators that PyTorch can trace. Its own read the lengths in C++.

A packed sequence holds the first step of every sequence, then the second of those that have one,
and so on. `batch_sizes` counts the sequences at each step.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_assert = torch.ops.aten._assert_async.msg


def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """`torch._pack_padded_sequence`: the steps, and `batch_sizes`."""
    x = x.transpose(0, 1) if batch_first else x
    torch._check(lengths.shape[0] == x.shape[1], lambda: "each sequence needs one length")
    fits = (lengths > 0) & (lengths <= x.shape[0])
    _assert(fits.all(), "the length of a packed sequence is not from 1 to the padded length")
    descends = lengths == lengths.cummin(0).values
    _assert(descends.all(), "the lengths do not descend, as `enforce_sorted` needs")
    is_live = torch.arange(x.shape[0])[:, None] < lengths
    counts = is_live.sum(1)
    return x[is_live], counts[counts > 0]


def pad(
    steps: Tensor, batch_sizes: Tensor, batch_first: bool, fill: float, length: int
) -> tuple[Tensor, Tensor]:
    """`torch._pad_packed_sequence`: the sequences with padding, and their lengths."""
    counts = torch.cat([batch_sizes, batch_sizes.new_zeros(length - batch_sizes.shape[0])])
    batch: Any = batch_sizes.max().item()
    torch._check(batch > 0)
    padded, is_live = _padded(steps, counts, batch, fill)
    return padded.transpose(0, 1) if batch_first else padded, is_live.sum(0)


def recur(
    cell: str, steps: Tensor, batch_sizes: Tensor, states: list[Tensor], *settings: Any
) -> list[Tensor]:
    """A stack of recurrent layers: its packed outputs, and then its last states."""
    batch = states[0].shape[1]
    _assert(batch_sizes.max() == batch, "the first state does not have one row for each sequence")
    padded, is_live = _padded(steps, batch_sizes, batch, 0)
    outputs, *last = torch.ops.ferrule.recur(cell, padded, states, *settings, False, is_live.sum(0))
    packed = outputs[is_live]
    torch._check(packed.shape[0] == steps.shape[0])
    return [packed, *last]


def check_arguments(
    check: Any, layers: torch.nn.RNNBase, x: Tensor, states: object, batch_sizes: Tensor | None
) -> None:
    """`RNNBase.check_forward_args` reads `batch_sizes`. The operator checks the states anyway."""
    if batch_sizes is None:
        check(layers, x, states, batch_sizes)
    else:
        layers.check_input(x, batch_sizes)


def _padded(steps: Tensor, counts: Tensor, batch: int, fill: float) -> tuple[Tensor, Tensor]:
    """`[time, batch, ...]`, and where that is not padding."""
    sequences = torch.arange(batch)
    is_live = sequences < counts[:, None]
    places = (counts.cumsum(0) - counts)[:, None] + sequences
    table = torch.cat([steps, steps.new_full((1, *steps.shape[1:]), fill)])
    return table[torch.where(is_live, places, -1)], is_live
