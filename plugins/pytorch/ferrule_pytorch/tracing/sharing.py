"""Refusing state whose memory is shared, where that could be seen.

A traced call gets each state in memory of its own, and in new containers. The model's calls get
what the last one left. The two agree if no write can reach a state under another name.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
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
        held = [*tensors.values(), *(item for _, item in rest.reached.values())]
        self._shared_with_weights.update(
            name
            for name, tensor in tensors.items()
            if untraced(_is_shared_through_numpy, tensor, held)
        )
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


def _is_shared_through_numpy(tensor: torch.Tensor, held: Iterable[object]) -> bool:
    """Such memory has an owner that PyTorch does not know, so only addresses show who shares it."""
    if not (own := _numpy_addresses(tensor)):
        return False
    spans = (_numpy_addresses(item) for item in held if item is not tensor)
    return any(span and span.start < own.stop and own.start < span.stop for span in spans)


def _numpy_addresses(item: Any) -> range:
    """Those of an array, or of a tensor that has come from one or been viewed as one."""
    if issubclass(type(item), np.ndarray):
        return range(*getattr(np.lib, "array_utils", np).byte_bounds(item))  # NumPy 2 moved it
    is_real = issubclass(type(item), torch.Tensor) and not PYTORCH.is_traced(item)
    if not is_real or item.layout is not torch.strided or item.untyped_storage().resizable():
        return range(0)
    storage = item.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
