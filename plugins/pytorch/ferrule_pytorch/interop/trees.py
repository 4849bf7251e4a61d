"""PyTorch's nested arguments and results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ferrule.frontend import Trees


class _PyTrees(Trees):
    """Opens also the containers that are registered with PyTorch."""

    def is_tensor(self, leaf: object) -> bool:
        return isinstance(leaf, torch.Tensor) or super().is_tensor(leaf)

    def unpack(
        self, tree: object
    ) -> tuple[Sequence[Any], Callable[[Sequence[Any]], object]] | None:
        if pytree.tree_is_leaf(tree):
            return None
        items, spec = pytree.tree_flatten(tree, is_leaf=lambda item: item is not tree)
        return items, spec.unflatten


trees = _PyTrees()


def from_spec(spec: pytree.TreeSpec, items: Iterator[object]) -> Any:
    """The plain tree that PyTorch describes by `spec`, with the next of `items` as leaves."""
    if spec.is_leaf():
        return next(items)
    branches = [from_spec(child, items) for child in spec.children()]
    if spec.type is defaultdict:
        return dict(zip(spec.context[1], branches, strict=True))
    if (keys := field_names(spec.context, len(branches))) is not None:
        return dict(zip(keys, branches, strict=True))
    return branches if spec.type is list else tuple(branches)


def field_names(context: object, count: int) -> Sequence[object] | None:
    """The keys that a node's context gives its branches: a mapping's, or a dataclass's fields."""
    match context:
        case [list(present), list()] if len(present) == count:
            return present
        case list() if len(context) == count:
            return context
    return None
