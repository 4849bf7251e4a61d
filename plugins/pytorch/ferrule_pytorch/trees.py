"""Nested arguments and results: their leaves' names, and their form in a `Signature`."""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from torch.utils import _pytree as pytree

from ferrule import ModelError
from ferrule.frontend import quoted
from ferrule.ir import Slot

Path: TypeAlias = tuple[object, ...]


class Leaf(enum.Enum):
    """Stands in a tree for a tensor, or for a number that is not a constant."""

    VALUE = enum.auto()


def plain(tree: object, leaf: Callable[[Any], object]) -> object:
    """The tree in tuples, lists and dicts alone, with `leaf` applied to its leaves in order."""
    if isinstance(tree, (tuple, list)):
        branches = [plain(branch, leaf) for branch in tree]
        return branches if isinstance(tree, list) else tuple(branches)
    if (fields := _fields(tree)) is not None:
        return {key: plain(branch, leaf) for key, branch in fields.items()}
    if pytree.tree_is_leaf(tree):
        return leaf(tree)
    return plain(tuple(_registered_branches(tree)[0]), leaf)


def mapped(tree: Any, leaf: Callable[[Any], object]) -> Any:
    """The tree in its own types, with `leaf` applied to its leaves in the order of `plain`."""
    if isinstance(tree, (tuple, list)):
        branches = [mapped(branch, leaf) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)
    if (fields := _fields(tree)) is not None:
        result = (
            dict(tree)
            if isinstance(tree, Mapping) and not isinstance(tree, dict)
            else copy.copy(tree)
        )
        assign: Any = type(result).__setitem__ if isinstance(result, dict) else object.__setattr__
        for key, branch in fields.items():
            assign(result, key, mapped(branch, leaf))
        return result
    if pytree.tree_is_leaf(tree):
        return leaf(tree)
    branches, spec = _registered_branches(tree)
    return spec.unflatten(mapped(branches, leaf))


def leaves(tree: object) -> list[Any]:
    """The leaves, in the order of `plain`."""
    found: list[Any] = []
    plain(tree, found.append)
    return found


def _fields(tree: object) -> Mapping[Any, object] | None:
    if isinstance(tree, Mapping):
        return tree
    if dataclasses.is_dataclass(tree) and not isinstance(tree, (type, Slot)):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def _registered_branches(tree: object) -> tuple[list[Any], pytree.TreeSpec]:
    return pytree.tree_flatten(tree, is_leaf=lambda item: item is not tree)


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


def with_slots(tree: object, name: Callable[[Path], str]) -> tuple[Any, list[str]]:
    """A plain tree with a named `Slot` for each `Leaf`, and those names in order."""
    names: list[str] = []

    def visit(branch: object, path: Path) -> object:
        if isinstance(branch, dict):
            return {key: visit(item, (*path, key)) for key, item in branch.items()}
        if isinstance(branch, (tuple, list)):
            return type(branch)(visit(item, (*path, index)) for index, item in enumerate(branch))
        if branch is not Leaf.VALUE:
            return branch
        names.append(name(path))
        return Slot(names[-1])

    result = visit(tree, ())
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ModelError(f"two of the model's nested values flatten to the name {quoted(twice)}")
    return result, names


def named_parameters(parameters: dict[str, object]) -> tuple[dict[str, object], list[str]]:
    """`with_slots` for arguments: `x`, `past.0.1`."""
    return with_slots(parameters, _dotted)


def named_results(results: object) -> tuple[object, list[str]]:
    """`with_slots` for results: a dict's keys, or else `output`, `output.1`, `output.2.0`."""
    if isinstance(results, dict):
        return with_slots(results, _dotted)
    return with_slots(
        results, lambda path: "output" if path == (0,) else _dotted(("output", *path))
    )


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))
