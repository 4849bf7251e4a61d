"""A snapshot of the Python objects that a model can reach: what has changed, and how to undo it."""

from __future__ import annotations

import functools
import gc
import io
import logging
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, cast

from ferrule.frontend.tracing.cells import Cell
from ferrule.frontend.tracing.framework import Framework
from ferrule.frontend.tracing.holders import (
    ABSENT,
    ATOMS,
    Holder,
    entries,
    holders_of,
    is_internal,
    is_models_class,
)
from ferrule.frontend.tracing.unknown import Unknown
from ferrule.frontend.trees import Trees

_CLOSED = (*ATOMS, Unknown, io.IOBase, logging.Filterer, threading.Thread)
_CACHED_FUNCTION = type(functools.cache(len))


class Snapshot:
    """Attributes, items, closures, defaults, classes, and the globals that code names.

    Attributes:
        holders: Each object that has places to write to, with what they held.
        reached: Each object with its path, by its id.
        functions: Those of them that are functions of the model's own.
    """

    def __init__(
        self, framework: Framework, found: Callable[[Holder], None] = lambda _: None
    ) -> None:
        """An empty snapshot. `found` is told of each holder as it is taken in."""
        self._framework, self._found = framework, found
        self._globals: set[tuple[int, str]] = set()
        self.holders: list[Holder] = []
        self.reached: dict[int, tuple[str, Any]] = {}
        self.functions: list[types.FunctionType] = []

    @classmethod
    def of(cls, model: object, framework: Framework) -> Snapshot:
        """All that a model leads to, with the globals that its code names, whether run or not."""
        snapshot = cls(framework)
        snapshot.add(model)
        for function in snapshot.functions:  # the list grows meanwhile
            snapshot.add_globals(function.__globals__, set(_names_in(function.__code__)))
        return snapshot

    def add(self, root: object, path: str = "") -> None:
        """Take in all that an object leads to, by the shortest paths."""
        framework, waiting = self._framework, deque[tuple[str, Any]]([(path, root)])
        closed = (*_CLOSED, *framework.atoms)
        while waiting:
            path, item = waiting.popleft()
            if id(item) in self.reached or issubclass(type(item), closed):
                continue
            self.reached[id(item)] = path, item
            if type(item) is types.FunctionType and self._is_models(item.__globals__):
                self.functions.append(item)
            for holder in holders_of(framework, path, item):
                self._keep(holder)
                waiting.extend((holder.name(key), x) for key, x in holder.before.items())
            waiting.extend(_parts(framework, path, item))

    def add_globals(self, table: dict[str, Any], names: Collection[str], path: str = "") -> None:
        """Take in the globals that have these names, in this module and in those that it names."""
        if not (new := [name for name in names if (id(table), name) not in self._globals]):
            return
        self._globals.update((id(table), name) for name in new)
        self._keep(holder := entries(self._framework, path, None, table, new))
        for name, item in holder.before.items():
            if issubclass(type(item), types.ModuleType):
                if item is not sys and not self._framework.owns(vars(item).get("__name__")):
                    self.add_globals(vars(item), names, holder.name(name))
            elif self._is_models(table):
                self.add(item, holder.name(name))

    def places(self) -> Iterator[tuple[Holder, Any, Any]]:
        """Each holder with each of its keys, and the value that was there."""
        return ((x, key, value) for x in self.holders for key, value in x.before.items())

    def changes(self) -> list[str]:
        """The paths of what has been written to since, unless lists have only been copied."""
        written = [(holder, keys) for holder in self.holders if (keys := holder.changed())]
        if all(holder.holds_a_copy(key) for holder, keys in written for key in keys):
            return []
        paths: list[str] = []
        for holder, keys in written:
            paths += [holder.path] if holder.changes_as_a_whole() else map(holder.name, keys)
        return list(dict.fromkeys(paths))

    def changed_cells(self) -> list[Cell]:
        """Where those writes were, as far as they were to cells."""
        return _cells((holder, key) for holder in self.holders for key in holder.changed())

    def cells_holding(self, objects: Collection[int]) -> list[Cell]:
        """The cells that held an object with one of these ids, by itself or in a tuple."""

        def has_one(value: object) -> bool:
            if issubclass(type(value), tuple):
                return any(map(has_one, cast("tuple[object, ...]", value)))
            return id(value) in objects

        return _cells((holder, key) for holder, key, value in self.places() if has_one(value))

    def additions(self) -> Snapshot:
        """A snapshot of what has been put in the places since."""
        result = Snapshot(self._framework)
        for holder in self.holders:
            for key in holder.changed():
                result.add(holder.read().get(key), holder.name(key))
        return result

    def widen(self, needed: list[str], written: Collection[int] = ()) -> set[str]:
        """Put an `Unknown` in each place that has changed, and give the paths of those places.

        A container that has grown or shrunk is replaced as a whole, wherever it is held. A list
        that has only been copied counts as unchanged.

        Args:
            needed: Takes the path of each unknown whose value is asked for, or that has no place.
            written: The ids of more objects to replace, which have changed within themselves.
        """
        replaced = {key: self.reached[key][0] for key in written}
        places: list[tuple[Holder, Any]] = []
        for holder in self.holders:
            keys = holder.changed()
            may_grow = bool(keys) and holder.owner is not None  # the globals that code names cannot
            if may_grow and (
                holder.changes_as_a_whole() or holder.read().keys() != holder.before.keys()
            ):
                replaced[id(holder.owner)] = holder.path
            else:
                places += [(holder, key) for key in keys]
        unplaced = dict(replaced)
        for holder in self.holders if replaced else ():
            for key, item in holder.read().items():
                if id(item) in replaced:
                    places.append((holder, key))
                    unplaced.pop(id(item), None)
        needed.extend(unplaced.values())
        unsettled = {*replaced, *(id(holder.owner) for holder, _ in places)}
        places = [
            (holder, key)
            for holder, key in places
            if not holder.holds_a_copy(key) or id(holder.before[key]) in unsettled
        ]
        for holder, key in places:
            _replace(holder, key, self._framework.unknown(holder.name(key), needed))
        return {holder.name(key) for holder, key in places}

    def restore(self) -> None:
        """Undo every change. A function's cache is emptied if it has caught a tracer's tensor."""
        for holder in self.holders:
            holder.restore()
        for _, item in self.reached.values():
            if type(item) is _CACHED_FUNCTION and self._has_caught_a_tensor(item):
                item.cache_clear()

    def _has_caught_a_tensor(self, cache: object) -> bool:
        return any(map(self._framework.is_traced, Trees().leaves(gc.get_referents(cache))))

    def _is_models(self, table: dict[str, Any]) -> bool:
        return not self._framework.is_library(table.get("__file__") or "<input>")

    def _keep(self, holder: Holder) -> None:
        self.holders.append(holder)
        self._found(holder)


def _cells(places: Iterable[tuple[Holder, object]]) -> list[Cell]:
    return list(dict.fromkeys(filter(None, (Cell.of(*place) for place in places))))


def _replace(holder: Holder, key: object, unknown: Unknown) -> None:
    if holder.read().get(key, ABSENT) is None:  # `is None` cannot be watched
        unknown.demand()
    try:
        holder.write(key, unknown)
    except (TypeError, RuntimeError):
        unknown.demand()


def _parts(framework: Framework, path: str, item: Any) -> Iterator[tuple[str, Any]]:
    """What an object leads to that cannot itself be replaced."""
    kind = type(item)
    if issubclass(kind, (tuple, frozenset)):
        yield from ((f"{path}.{index}", part) for index, part in enumerate(item))
    elif kind is types.FunctionType and is_internal(framework, item):
        yield path, getattr(item, "__wrapped__", None)
    elif kind is types.FunctionType:
        code = item.__code__
        yield from zip(code.co_freevars, item.__closure__ or (), strict=True)
        parameters = code.co_varnames[: code.co_argcount]
        yield from zip(parameters[::-1], (item.__defaults__ or ())[::-1], strict=False)
        yield from (item.__kwdefaults__ or {}).items()
    elif kind in (types.MethodType, types.BuiltinMethodType):
        yield from ((path, getattr(item, name, None)) for name in ("__self__", "__func__"))
    elif issubclass(kind, (functools.partial, property, staticmethod, classmethod)):
        yield from ((path, part) for part in gc.get_referents(item))
    elif issubclass(kind, type) and is_models_class(framework, item):
        yield from ((base.__name__, base) for base in item.__bases__)
        yield from ((path, x) for x in vars(item).values() if type(x) is types.FunctionType)
    if is_models_class(framework, kind):
        yield kind.__name__, kind


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
