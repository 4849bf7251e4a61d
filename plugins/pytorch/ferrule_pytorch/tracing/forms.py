"""The form of what a model keeps in a cell: containers, constants, and slots for what varies."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ferrule.frontend import Cell
from ferrule.ir import Shape
from ferrule_pytorch.interop.framework import NUMBERS

_MUTABLE = (list, dict, OrderedDict, deque)
_NUMBER_TYPES = {int: torch.int64, float: torch.float64}
_ATOMS = (bool, int, float, str, torch.dtype, torch.device, torch.Size)


@dataclass(frozen=True)
class Contents:
    """A value, opened up.

    Attributes:
        keys: The way to each leaf, such as `.0.key`.
        containers: Those of its parts that can be changed in place.
    """

    spec: pytree.TreeSpec
    leaves: list[Any]
    keys: list[str]
    containers: list[object]

    @classmethod
    def of(cls, value: object) -> Contents:
        """Only Python's own containers are opened, since all that they hold is their items."""
        containers: list[object] = []

        def is_leaf(item: object) -> bool:
            if type(item) in _MUTABLE:
                containers.append(item)
                return False
            return type(item) is not tuple and not pytree.is_namedtuple_instance(item)

        leaves, spec = pytree.tree_flatten(value, is_leaf)
        paths, _ = pytree.tree_flatten_with_path(spec.unflatten(range(len(leaves))))
        keys = ["".join(f".{_key(step)}" for step in path) for path, _ in paths]
        return cls(spec, leaves, keys, containers)


@dataclass(frozen=True)
class Slot:
    """A tensor or a Python number that differs from call to call. A number travels as a tensor.

    Attributes:
        example: The sizes to trace at.
    """

    name: str
    kind: type
    dtype: torch.dtype
    shape: Shape = ()
    example: tuple[int, ...] = ()

    @classmethod
    def like(cls, name: str, leaf: Any) -> Slot | None:
        """A slot of a leaf's type, if there can be one. Its sizes are yet to be filled in."""
        if (kind := _kind(leaf)) is torch.Tensor:
            return cls(name, kind, leaf.dtype, (0,) * leaf.ndim)
        return cls(name, kind, _NUMBER_TYPES[kind]) if kind in _NUMBER_TYPES else None

    def takes(self, leaf: Any) -> bool:
        """Whether a leaf has its type and rank."""
        if _kind(leaf) is not self.kind:
            return False
        is_number = self.kind is not torch.Tensor
        return is_number or (leaf.dtype, leaf.ndim) == (self.dtype, len(self.shape))

    def leaf(self, tensor: torch.Tensor) -> Any:
        """What the model finds, given the slot's input. It may write to that."""
        return tensor.clone() if self.kind is torch.Tensor else tensor.item()

    def tensor(self, leaf: Any) -> torch.Tensor:
        """The slot's output, given what the model leaves."""
        if self.kind is torch.Tensor:
            return torch.clone(leaf)
        return torch.scalar_tensor(leaf, dtype=self.dtype)


@dataclass(frozen=True)
class Form:
    """What a cell holds after any call. Each of the `leaves` is a `Slot` or a constant."""

    cell: Cell
    spec: pytree.TreeSpec
    leaves: Sequence[object]

    @property
    def slots(self) -> list[Slot]:
        """Its slots, in order."""
        return [leaf for leaf in self.leaves if isinstance(leaf, Slot)]

    def filled(self, values: Iterator[object]) -> object:
        """A value of this form, with the next of `values` in each slot."""
        return self.spec.unflatten(next(values) if isinstance(x, Slot) else x for x in self.leaves)

    def match(self, contents: Contents) -> list[Any] | None:
        """What a value has in the slots, if it is of this form at some sizes."""
        pairs = list(zip(self.leaves, contents.leaves, strict=False))
        fits = contents.spec == self.spec and all(
            own.takes(leaf) if isinstance(own, Slot) else is_same(own, leaf) for own, leaf in pairs
        )
        return [leaf for own, leaf in pairs if isinstance(own, Slot)] if fits else None


def is_same(first: object, second: object) -> bool:
    """Whether two leaves are one object, or equal and immutable."""
    is_comparable = type(first) is type(second) and isinstance(first, (*_ATOMS, *NUMBERS))
    return first is second or (is_comparable and repr(first) == repr(second))


def _kind(leaf: object) -> type:
    if isinstance(leaf, torch.Tensor):
        return torch.Tensor if leaf.layout is torch.strided else object
    return NUMBERS.get(type(leaf), type(leaf))


def _key(step: Any) -> object:
    return next(getattr(step, name) for name in ("idx", "key", "name") if hasattr(step, name))
