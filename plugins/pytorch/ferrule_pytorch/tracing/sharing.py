"""Refusing state whose memory is shared, where that could be seen.

A traced call gets each state in memory of its own, and in new containers. The model's calls get
what the last one left. The two agree if no write can reach a state under another name.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode

from ferrule import UnsupportedError
from ferrule.frontend import Snapshot, quoted
from ferrule_pytorch.interop.framework import PYTORCH
from ferrule_pytorch.interop.tensors import untraced


class Sharing:
    """What all the traces of a model show of who shares memory, and who writes to it."""

    def __init__(self) -> None:
        self._written: set[str] = set()
        self._shared: set[str] = set()
        self._shared_with_weights: set[str] = set()
        self._refused: set[str] = set()
        self._weights_are_written = False

    def note_writes(self, names: Iterable[str]) -> None:
        """A call has written to these states in place."""
        self._written.update(names)

    def note_writes_elsewhere(self, names: Collection[str]) -> None:
        """A call has written in place to these tensors, which are not state."""
        self._weights_are_written |= bool(names)

    def note_values(
        self,
        tensors: Mapping[str, torch.Tensor],
        containers: Mapping[str, Sequence[object]],
        rest: Snapshot,
        weights: Collection[int],
    ) -> None:
        """A call may find the state in these tensors and containers.

        Args:
            tensors: By the name of their state.
            containers: By the path of their cell.
            rest: All else that the model holds.
            weights: The ids of the objects that no call has made.
        """
        mode = detect_fake_mode(list(tensors.values()))
        memory = {name: untraced(_memory, tensor, mode) for name, tensor in tensors.items()}
        others = {
            key: untraced(_memory, item, mode)
            for key, (_, item) in rest.reached.items()
            if issubclass(type(item), torch.Tensor)
        }
        old = {address for key, address in others.items() if key in weights}
        new, users = set(others.values()) - old, Counter(memory.values())
        self._shared.update(name for name, address in memory.items() if users[address] > 1)
        self._shared_with_weights.update(name for name, x in memory.items() if x in old)
        self._refused.update(name for name, address in memory.items() if address in new)
        holders = Counter([*rest.reached, *(id(x) for some in containers.values() for x in some)])
        self._refused.update(
            path for path, some in containers.items() if any(holders[id(x)] > 1 for x in some)
        )

    def check(self) -> None:
        """Raise `UnsupportedError` if a write may be seen under two names."""
        names = self._refused | (self._written & (self._shared | self._shared_with_weights))
        names |= self._shared_with_weights if self._weights_are_written else set()
        if names:
            raise UnsupportedError(
                f"the memory of {', '.join(map(quoted, sorted(names)))} is also held under another "
                "name, so a write in place may change both. Give each a copy of its own, as with "
                "clone()"
            )


def _memory(tensor: torch.Tensor, mode: Any) -> int:
    """In a trace, a view of a real tensor is one of its fake."""
    if tensor.layout is not torch.strided:
        return id(tensor)
    if mode is not None and not PYTORCH.is_traced(tensor):
        tensor = mode.from_tensor(tensor, static_shapes=True)
    storage = tensor.untyped_storage()
    return int(storage._cdata if PYTORCH.is_traced(tensor) else storage.data_ptr() or id(tensor))
