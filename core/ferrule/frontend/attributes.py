"""A snapshot of all that a model's Python can write to: attributes, containers, closures, globals.

Libraries are not looked into, apart from the objects that models are made of.
"""

from __future__ import annotations

import contextlib
import functools
import io
import random
import sys
import threading
import types
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ABSENT: Any = object()
"""The value of a place that does not exist."""

_LIBRARIES = sys.stdlib_module_names | {"ferrule", "numpy"}
_ATOMS = (bool, int, float, complex, str, bytes, type(None))
_RECORDS = (types.SimpleNamespace, threading.local)
_STREAMS = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
_WRAPPED = ("__func__", "__self__", "__wrapped__", "fget", "func", "args", "keywords")
_WRAPPERS = (types.MethodType, staticmethod, classmethod, property, functools.partial)


@dataclass(frozen=True)
class Framework:
    """What sets a framework's own Python apart from a model's.

    Attributes:
        packages: The top-level packages of the framework and of its frontend.
        models: Its classes whose instances hold a model's attributes.
        bookkeeping: The attributes that it writes to those itself.
    """

    packages: Collection[str]
    models: tuple[type, ...] = ()
    bookkeeping: Collection[str] = ()

    def owns(self, module: str | None) -> bool:
        """Whether the module of this name is part of the framework."""
        return (module or "").partition(".")[0] in self.packages

    def is_library(self, module: str | None) -> bool:
        """Whether it is that, or part of Python, NumPy or Ferrule."""
        return self.owns(module) or (module or "").partition(".")[0] in _LIBRARIES


@dataclass(eq=False)
class Holder:
    """Something that can be written to, and what it held.

    Attributes:
        name: The attribute or variable by which it was reached.
        keys: Those that matter, if not all do.
        is_namespace: Whether its keys are names in the model's code, as attributes are.
        owners: The places that refer to it; `None` for one that cannot be written to.
    """

    target: Any
    name: str
    keys: set[str] | None = None
    is_namespace: bool = False
    held: dict[Any, Any] = field(default_factory=dict)
    owners: list[Place | None] = field(default_factory=list)

    def read(self) -> dict[Any, Any]:
        """What it holds now, by key."""
        target = self.target
        if isinstance(target, (np.ndarray, bytearray)):
            return {None: bytes(target.tobytes() if isinstance(target, np.ndarray) else target)}
        if isinstance(target, set):
            return dict.fromkeys(target)
        if isinstance(target, (list, deque)):
            return dict(enumerate(target))
        if not isinstance(target, dict):
            return {key: _attribute(target, key) for key in self.keys or ()}
        if self.keys is None:
            return dict(dict.items(target))
        return {key: target.get(key, ABSENT) for key in self.keys}

    def write(self, key: Any, value: object) -> None:
        """Set one item, or delete it if the value is `ABSENT`."""
        target = self.target
        if isinstance(target, (list, deque)):
            target[key] = value
        elif not isinstance(target, dict):
            delattr(target, key) if value is ABSENT else setattr(target, key, value)
        elif value is ABSENT:
            target.pop(key, None)
        else:
            target[key] = value

    def changed_keys(self) -> list[Any]:
        """Those whose values are no longer what they were."""
        now = self.read()
        keys = self.held | now
        return [x for x in keys if not _is_same(self.held.get(x, ABSENT), now.get(x, ABSENT))]

    def restore(self, keys: Sequence[Any]) -> None:
        """Put back what it held under these keys."""
        target = self.target
        if isinstance(target, np.ndarray):
            target[...] = np.frombuffer(self.held[None], target.dtype).reshape(target.shape)
        elif isinstance(target, bytearray):
            target[:] = self.held[None]
        elif isinstance(target, set):
            target.intersection_update(self.held)
            target.update(self.held)
        elif isinstance(target, (list, deque)):
            target.clear()
            target.extend(self.held.values())
        else:
            for key in keys:
                self.write(key, self.held.get(key, ABSENT))


Place = tuple[Holder, Any]
"""A holder and one of its keys."""


class Snapshot:
    """What can be reached from a model, as it is now.

    Attributes:
        namespaces: The globals of the model's own functions.
        streams: The places of iterators and random generators, whose changes cannot be seen.
    """

    def __init__(self, model: object, framework: Framework) -> None:
        self._framework = framework
        self._holders: dict[int, Holder] = {}
        self._seen: dict[int, object] = {}
        self._waiting: list[tuple[object, str, Place | None]] = [(model, "model", None)]
        self.namespaces: dict[str, dict[str, Any]] = {}
        self.streams: list[Place] = []
        while self._waiting:
            self._visit(*self._waiting.pop())

    def places(self) -> Iterator[tuple[Holder, Any, Any]]:
        """Each holder with each of its keys, and the value that was there."""
        return ((x, key, value) for x in self._holders.values() for key, value in x.held.items())

    def changes(self) -> list[Place]:
        """The places that have been written to since."""
        ignored = self._framework.bookkeeping
        holders = self._holders.values()
        return [(x, key) for x in holders for key in x.changed_keys() if key not in ignored]

    def restore(self) -> None:
        """Undo those writes."""
        keys: dict[Holder, list[Any]] = {}
        for holder, key in self.changes():
            keys.setdefault(holder, []).append(key)
        for holder, changed in keys.items():
            holder.restore(changed)

    def _visit(self, item: Any, name: str, owner: Place | None) -> None:
        kind = type(item)
        if kind in _ATOMS or item is ABSENT:
            return
        if self._framework.owns(kind.__module__) and hasattr(kind, "__wrapped__"):
            item = item.__wrapped__  # a proxy that tracks what a container holds
            kind = type(item)
        if issubclass(kind, (dict, list, deque, set, bytearray)) or _is_plain_array(item):
            self._hold(item, name).owners.append(owner)
        elif issubclass(kind, _STREAMS) and not issubclass(kind, io.IOBase) and owner:
            self.streams.append(owner)
        if id(item) not in self._seen:
            self._seen[id(item)] = item
            self._waiting += [(part, name, None) for part in self._open(item, name)]

    def _open(self, item: Any, name: str) -> Iterator[object]:
        """Hold the attributes of an object, and give its parts that cannot be replaced."""
        kind, is_library = type(item), self._framework.is_library
        if issubclass(kind, (tuple, frozenset)):
            yield from item
        elif issubclass(kind, _WRAPPERS):
            yield from (getattr(item, part, None) for part in _WRAPPED)
        elif kind is types.FunctionType:
            yield from self._open_function(item)
        elif issubclass(kind, type):
            if not is_library(item.__module__):
                self._hold(item, name, vars(item))
                yield from item.__bases__
        elif issubclass(kind, (*self._framework.models, *_RECORDS)) or not is_library(
            kind.__module__
        ):
            with contextlib.suppress(AttributeError):
                self._hold(object.__getattribute__(item, "__dict__"), name, is_namespace=True)
            members = (x for base in kind.__mro__ for x in vars(base).values())
            if slots := [x.__name__ for x in members if type(x) is types.MemberDescriptorType]:
                self._hold(item, name, slots)
            yield kind

    def _open_function(self, function: types.FunctionType) -> Iterator[object]:
        yield getattr(function, "__wrapped__", None)
        if self._framework.is_library(function.__globals__.get("__name__")):
            return
        code = function.__code__
        self.namespaces[code.co_filename] = function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._hold(cell, name, ["cell_contents"])
        names = set(_names_in(code))
        self._hold(function.__globals__, function.__name__, names)
        for module in map(function.__globals__.get, names):
            if type(module) is types.ModuleType and not self._framework.is_library(module.__name__):
                self._hold(vars(module), module.__name__, names)
        self._hold(vars(function), function.__name__, is_namespace=True)
        yield from (function.__defaults__, function.__kwdefaults__)

    def _hold(
        self,
        target: Any,
        name: str,
        keys: Collection[str] | None = None,
        *,
        is_namespace: bool = False,
    ) -> Holder:
        holder = self._holders.get(id(target))
        if holder is None:
            named = None if keys is None else set[str]()
            holder = Holder(target, name, named, is_namespace or keys is not None)
            self._holders[id(target)] = holder
        elif keys is None or holder.keys is None:
            return holder
        if holder.keys is not None:
            holder.keys.update(keys or ())
        for key, value in holder.read().items():
            if key not in holder.held:
                holder.held[key] = value
                if key not in self._framework.bookkeeping:
                    self._waiting.append((value, name_of((holder, key)), (holder, key)))
        return holder


def name_of(place: Place) -> str:
    """The attribute or variable that a place is, or is within."""
    holder, key = place
    return str(key) if holder.is_namespace and key != "cell_contents" else holder.name


def _attribute(target: object, key: str) -> object:
    if isinstance(target, type):
        return vars(target).get(key, ABSENT)
    try:
        return object.__getattribute__(target, key)
    except (AttributeError, ValueError):  # the second for an empty cell
        return ABSENT


def _is_plain_array(item: Any) -> bool:
    return issubclass(type(item), np.ndarray) and item.flags.writeable and not item.dtype.hasobject


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if issubclass(type(a), tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return type(a) in _ATOMS and bool(a == b)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
