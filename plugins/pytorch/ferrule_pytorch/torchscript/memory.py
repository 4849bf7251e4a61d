"""Which tensors and lists a program writes to, and which of them may be one and the same.

PyTorch's `cond` and `while_loop` return copies, where a branch or loop of TorchScript may return
the very tensor that it was given. The difference shows only if one of the two is then written to
and the other read, so exactly that is refused.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from ferrule import UnsupportedError
from ferrule_pytorch.torchscript.values import tensors_in


@dataclass(eq=False)
class Cell:
    """What is known of a list, a dict, or the storage that a tensor shares with its views.

    Attributes:
        read: Whether anything has looked at a list, as opposed to adding to it.
        stale: Whether it has missed a write that, at run time, may reach it.
        twins: Those that at run time may be this one.
        numbers: The values of tensors of rank 0, which is how a trace computes with sizes.
    """

    read: bool = False
    written: bool = False
    stale: bool = False
    twins: set[Cell] = field(default_factory=set)
    numbers: dict[torch.Tensor, Any] = field(default_factory=dict)


class Memory:
    """The cell of every tensor and container that has been asked about."""

    def __init__(self) -> None:
        self._cells: defaultdict[int, Cell] = defaultdict(Cell)
        self._alive: dict[int, object] = {}

    def __getitem__(self, value: object) -> Cell:
        holder = value.untyped_storage() if isinstance(value, torch.Tensor) else value
        self._alive[id(holder)] = holder
        return self._cells[id(holder)]

    def aliases(self, tensor: torch.Tensor) -> set[Cell]:
        """Every storage that may be this tensor's at run time."""
        return {self[tensor], *self[tensor].twins}

    def write(self, value: object) -> None:
        """Note a write."""
        cell = self[value]
        cell.written = True
        cell.numbers.clear()
        for twin in cell.twins:
            twin.stale = True

    def lose(self, tensor: torch.Tensor) -> None:
        """Note a write that went to a copy."""
        for cell in self.aliases(tensor):
            cell.stale = True

    def pair(self, first: torch.Tensor, second: torch.Tensor) -> None:
        """Note that at run time two tensors may share their storage."""
        for cell in self.aliases(second) - {self[first]}:
            cell.twins.add(self[first])
            self[first].twins.add(cell)

    def check(self, value: object) -> None:
        """Refuse to read a tensor that has missed a write."""
        if any(self[tensor].stale for tensor in tensors_in(value)):
            raise UnsupportedError(
                "it reads a tensor that was changed in place under another name, across a branch "
                "or loop that is decided at run time; assign a new tensor instead"
            )
