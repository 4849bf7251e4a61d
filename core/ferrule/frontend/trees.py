"""Nested arguments and results: their leaves' names, and their form in a `Signature`."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ferrule.errors import ModelError, quoted
from ferrule.ir import Slot

_Path: TypeAlias = tuple[object, ...]

_DEEPEST_SEARCH = 4


class Trees:
    """Walks tuples, lists, mappings and dataclasses. A subclass adds what a framework has."""

    VALUE = Slot("")
    """Stands in a plain tree for an input or an output that is yet to be named."""

    def is_tensor(self, leaf: object) -> bool:
        """Whether a leaf is a tensor, and not a constant."""
        return isinstance(leaf, np.ndarray)

    def unpack(
        self,
        tree: object,  # noqa: ARG002
    ) -> tuple[Sequence[Any], Callable[[Sequence[Any]], object]] | None:
        """For another kind of container, its items and a function that packs such items again."""
        return None

    def plain(self, tree: object, leaf: Callable[[Any], object]) -> object:
        """The tree in tuples, lists and dicts alone, with `leaf` applied to its leaves in order."""
        if isinstance(tree, (tuple, list)):
            branches = [self.plain(branch, leaf) for branch in tree]
            return branches if isinstance(tree, list) else tuple(branches)
        if (fields := _fields(tree)) is not None:
            return {key: self.plain(branch, leaf) for key, branch in fields.items()}
        unpacked = self.unpack(tree)
        return leaf(tree) if unpacked is None else self.plain(tuple(unpacked[0]), leaf)

    def mapped(self, tree: Any, leaf: Callable[[Any], object]) -> Any:
        """The tree in its own types, with `leaf` applied to its leaves in the order of `plain`."""
        if isinstance(tree, (tuple, list)):
            branches = [self.mapped(branch, leaf) for branch in tree]
            return getattr(tree, "_make", type(tree))(branches)
        if (fields := _fields(tree)) is not None:
            return _with_fields(tree, {key: self.mapped(x, leaf) for key, x in fields.items()})
        if (unpacked := self.unpack(tree)) is None:
            return leaf(tree)
        items, pack = unpacked
        return pack(self.mapped(list(items), leaf))

    def leaves(self, tree: object) -> list[Any]:
        """The leaves, in the order of `plain`."""
        found: list[Any] = []
        self.plain(tree, found.append)
        return found

    def holds_tensors(self, leaf: object) -> bool:
        """Whether a leaf is a tensor, or has some hidden among its attributes."""
        level = [leaf]
        for _ in range(_DEEPEST_SEARCH):
            if any(map(self.is_tensor, level)):
                return True
            level = self.leaves([getattr(x, "__dict__", {}) for x in level if not callable(x)])
        return any(map(self.is_tensor, level))

    def named_parameters(self, parameters: dict[str, object]) -> tuple[Any, list[str]]:
        """Plain arguments with a named `Slot` for each `VALUE`, and the names: `x`, `past.0.1`."""
        return _with_slots(parameters, _dotted)

    def named_results(self, results: object) -> tuple[Any, list[str]]:
        """The same for results: a dict's keys, or else `output`, `output.1`, `output.2.0`."""
        if isinstance(results, dict):
            return _with_slots(results, _dotted)
        return _with_slots(
            results, lambda path: "output" if path == (0,) else _dotted(("output", *path))
        )


def _fields(tree: object) -> Mapping[Any, object] | None:
    if isinstance(tree, Mapping):
        return tree
    if dataclasses.is_dataclass(tree) and not isinstance(tree, (type, Slot)):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def _with_fields(tree: object, fields: Mapping[Any, object]) -> object:
    if isinstance(tree, Mapping) and not isinstance(tree, dict):
        return dict(fields)
    result = copy.copy(tree)
    assign: Any = type(result).__setitem__ if isinstance(result, dict) else object.__setattr__
    for key, branch in fields.items():
        assign(result, key, branch)
    return result


def _with_slots(tree: object, name: Callable[[_Path], str]) -> tuple[Any, list[str]]:
    names: list[str] = []

    def visit(branch: object, path: _Path) -> object:
        if isinstance(branch, dict):
            return {key: visit(item, (*path, key)) for key, item in branch.items()}
        if isinstance(branch, (tuple, list)):
            return type(branch)(visit(item, (*path, index)) for index, item in enumerate(branch))
        if branch is not Trees.VALUE:
            return branch
        names.append(name(path))
        return Slot(names[-1])

    result = visit(tree, ())
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ModelError(f"two of the model's nested values flatten to the name {quoted(twice)}")
    return result, names


def _dotted(path: _Path) -> str:
    return ".".join(map(str, path))
