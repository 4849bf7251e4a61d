"""Feeding a model one text, a piece at a time, and finding where it keeps what it has read."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ferrule import UnsupportedError
from ferrule.frontend import Snapshot, quoted
from ferrule_pytorch.interop.framework import PYTORCH

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class Text:
    """A model, with the cache that it has made for the tokens so far."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.cache: dict[str, Any] = {}

    def feed(self, tokens: Tensor) -> Tensor:
        """The scores after each of some more tokens."""
        results = self.model(input_ids=tokens, use_cache=True, return_dict=True, **self.cache)
        self.cache = {name: item for name, item in results.items() if name in _CACHE_NAMES}
        if not self.cache:
            raise UnsupportedError(
                "the model returns no cache, so it cannot go on from a text. Compile it with "
                "`example` instead, and give it the whole text in each call"
            )
        scores: Tensor = results["logits"]
        return scores.float()

    def snapshot(self) -> Snapshot:
        """The Python objects of the model and of its cache."""
        snapshot = Snapshot(PYTORCH)
        snapshot.add(self.model)
        for name, cache in self.cache.items():
            snapshot.add(cache, name)
        return snapshot


@dataclass(frozen=True, eq=False)
class Place:
    """An attribute or item that changes as a text goes on.

    Attributes:
        holder, key: Where it is.
        example: What it has held. An int is the number of tokens so far.
        axis: The one along which a tensor has a slice for each token, unless its shape is fixed.
    """

    holder: Any
    key: object
    example: Any
    axis: int | None = None

    @property
    def path(self) -> str:
        """How the model or its cache reaches it."""
        return str(self.holder.name(self.key))

    @property
    def is_recurrent(self) -> bool:
        """Whether it is a tensor of a fixed shape."""
        return isinstance(self.example, Tensor) and self.axis is None

    def shape(self, length: Any) -> tuple[Any, ...]:
        """A tensor's shape after so many tokens."""
        return tuple(length if i == self.axis else x for i, x in enumerate(self.example.shape))

    def blank(self, length: int) -> Any:
        """What it would hold after so many tokens, with zeros for elements."""
        is_tensor = isinstance(self.example, Tensor)
        return self.example.new_zeros(self.shape(length)) if is_tensor else length

    def get(self) -> Any:
        """What it holds."""
        return self.holder.read()[self.key]

    def set(self, value: object) -> None:
        """Put a value in it."""
        self.holder.write(self.key, value)


def find_places(text: Text, first: Tensor, second: Tensor) -> list[Place]:
    """Feed an empty text two pieces, and see what the second changes."""
    text.feed(first)
    before = {holder.name(key): _copied(value) for holder, key, value in text.snapshot().places()}
    text.feed(second)
    lengths = first.shape[1], first.shape[1] + second.shape[1]
    places = (Place(*found) for found in text.snapshot().places())
    changed = (x for x in places if _differs(before.get(x.path, x.example), x.example))
    return [_classified(place, before[place.path], lengths) for place in changed]


def _copied(value: object) -> object:
    return value.clone() if type(value) is Tensor else value


def _differs(old: Any, new: Any) -> bool:
    if type(old) is Tensor and type(new) is Tensor:
        return old.shape != new.shape or not torch.equal(old, new)
    return type(old) is int and type(new) is int and old != new


def _classified(place: Place, old: Any, lengths: tuple[int, int]) -> Place:
    new = place.example
    if isinstance(new, int) and (old, new) == lengths:
        return place
    if isinstance(new, Tensor) and old.shape == new.shape:
        return place
    if isinstance(new, Tensor) and old.ndim == new.ndim:
        pairs = list(zip(old.shape, new.shape, strict=True))
        if [pair for pair in pairs if pair[0] != pair[1]] == [lengths]:
            return dataclasses.replace(place, axis=pairs.index(lengths))
    raise UnsupportedError(
        f"the model keeps {quoted(place.path)}, which neither has a fixed size nor grows by one "
        "with each token"
    )
