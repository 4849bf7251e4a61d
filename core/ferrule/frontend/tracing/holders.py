"""The ways in which an object holds others, behind one interface for reading and writing."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.frontend.tracing.framework import Framework

ABSENT = object()
"""What a place holds before it is made, or after it is deleted."""

ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic)

_CONTAINERS = (OrderedDict, dict, list, deque, set, bytearray)
_DEFINITIONS = (type, types.FunctionType, types.ModuleType)


@dataclass(eq=False)
class Holder:
    """An object with places in it, and what those held `before`, when the holder was made.

    Attributes:
        path: How the model reaches it, such as `layers.0.cache`.
        read: Gives what is in the places now, by key.
        write: Sets a place, or deletes it if the value is `ABSENT`.
        refill: For a container that may grow, sets all that is in it.
        is_keyed: Whether a place keeps its key when others come and go.
        store: What has the places in it: the owner, or for globals their table.
    """

    framework: Framework
    path: str
    owner: Any
    read: Callable[[], dict[Any, Any]]
    write: Callable[[Any, Any], object]
    refill: Callable[[dict[Any, Any]], object] | None = None
    is_keyed: bool = True
    store: object = None

    def __post_init__(self) -> None:
        self.store = self.store if self.owner is None else self.owner
        self.before = self.read()

    def changed(self) -> list[Any]:
        """The keys of the places that hold something else than they did."""
        now, before = self.read(), self.before
        keys = before | now
        return [k for k in keys if not self._same(before.get(k, ABSENT), now.get(k, ABSENT))]

    def holds_a_copy(self, key: object) -> bool:
        """Whether a place has another list than it had, with the same items."""
        old, new = self.before.get(key), self.read().get(key)
        return type(old) is list and type(new) is list and self._same(tuple(old), tuple(new))

    def changes_as_a_whole(self) -> bool:
        """Whether it is an array, or a sequence or set that has grown or shrunk."""
        now = self.read()
        return not self.is_keyed and (now.keys() != self.before.keys() or None in now)

    def name(self, key: object) -> str:
        """The path of a place."""
        if type(key) not in (str, int) or key in self.framework.registries:
            return self.path
        return f"{self.path}.{key}".lstrip(".")

    def restore(self) -> None:
        """Undo the changes."""
        if (keys := self.changed()) and self.refill:
            self.refill(self.before)
            return
        for key in keys:
            self.write(key, self.before.get(key, ABSENT))

    def _same(self, first: Any, second: Any) -> bool:
        """Whether two values are one object, or equal and immutable."""
        if first is second or type(first) is not type(second):
            return first is second
        if issubclass(type(first), tuple):
            return len(first) == len(second) and all(map(self._same, first, second))
        is_atom = issubclass(type(first), (*ATOMS, *self.framework.atoms))
        return is_atom and repr(first) == repr(second)


def holders_of(framework: Framework, path: str, item: Any) -> Iterator[Holder]:
    """An object's items, attributes and slots."""
    kind = type(item)
    if issubclass(kind, type):
        if is_models_class(framework, item):
            yield _class_attributes(framework, path, item)
        return
    if container := _array(framework, path, item) or _container(framework, path, item):
        yield container
    if issubclass(kind, types.ModuleType) or is_internal(framework, item):
        return
    if kind is types.CellType:
        yield _slots(framework, path, item, [vars(kind)["cell_contents"]])
    elif (native := framework.native_attributes(item)) is not None:
        yield entries(framework, path, item, native)
    elif kind.__dictoffset__ or issubclass(kind, threading.local):
        with contextlib.suppress(TypeError):  # a proxy may have no table of its own to show
            yield entries(framework, path, item, vars(item))
    slotted = (base for base in kind.__mro__ if "__slots__" in vars(base))
    members = (member for base in slotted for member in vars(base).values())
    if slots := [member for member in members if type(member) is types.MemberDescriptorType]:
        yield _slots(framework, path, item, slots)


def is_internal(framework: Framework, item: Any) -> bool:
    """Whether an object or a function is part of the framework's own machinery."""
    if type(item) is types.FunctionType:
        return framework.is_internal(item.__globals__.get("__name__"))
    return framework.is_internal(type(item).__module__) and not issubclass(
        type(item), framework.models
    )


def is_models_class(framework: Framework, kind: type) -> bool:
    """Whether a class is defined by the model's own code."""
    name = str(kind.__module__)
    if file := getattr(sys.modules.get(name), "__file__", None):
        return not framework.is_library(file)
    return name.partition(".")[0] not in sys.stdlib_module_names and not framework.owns(name)


def entries(
    framework: Framework,
    path: str,
    owner: object,
    table: MutableMapping[str, Any],
    names: Collection[str] | None = None,
) -> Holder:
    """An object's attributes, or some of a module's globals, less those that it imports lazily."""
    hidden = framework.bookkeeping if issubclass(type(owner), framework.models) else ()
    missing = {name for name in names or () if name not in table}

    def read() -> dict[str, Any]:
        keys = list(table) if names is None else names
        found = {key: table[key] for key in keys if key in table and key not in hidden}
        imported = [x for x in missing & found.keys() if issubclass(type(found[x]), _DEFINITIONS)]
        return {key: item for key, item in found.items() if key not in imported}

    def write(key: str, value: object) -> None:
        if value is ABSENT:
            table.pop(key, None)
        else:
            table[key] = value

    return Holder(framework, path, owner, read, write, store=table)


def _array(framework: Framework, path: str, array: Any) -> Holder | None:
    """Its elements are one place, with the key `None`."""
    if not issubclass(type(array), np.ndarray) or not array.flags.writeable:
        return None
    if array.dtype.hasobject:
        return None

    def read() -> dict[Any, Any]:
        return {None: array.tobytes()}

    def refill(old: dict[Any, Any]) -> None:
        array[...] = np.frombuffer(old[None], array.dtype).reshape(array.shape)

    return Holder(framework, path, array, read, _read_only, refill, is_keyed=False)


def _container(framework: Framework, path: str, owner: Any) -> Holder | None:
    """Goes by the built-in type's methods, since those of a model's subclass may do anything.

    A framework's subclass or proxy, which tracks what is put in it, may keep its items elsewhere.
    """
    is_proxy = is_internal(framework, owner) and hasattr(type(owner), "__wrapped__")
    item = owner.__wrapped__ if is_proxy else owner
    base = next((kind for kind in _CONTAINERS if issubclass(type(item), kind)), None)
    if base is None:
        return None
    is_keyed = issubclass(base, dict)
    methods: Any = type(item) if is_internal(framework, item) else base

    def read() -> dict[Any, Any]:
        if is_keyed:
            return dict(methods.items(item))
        return {(x,): x for x in item} if base is set else dict(enumerate(methods.__iter__(item)))

    def refill(old: dict[Any, Any]) -> None:
        methods.clear(item)
        for key, value in old.items():
            if is_keyed:
                methods.__setitem__(item, key, value)
            else:
                (methods.add if base is set else methods.append)(item, value)

    write = _read_only if base in (set, bytearray) else functools.partial(methods.__setitem__, item)
    return Holder(framework, path, owner, read, write, refill, is_keyed)


def _class_attributes(framework: Framework, path: str, kind: type) -> Holder:
    def read() -> dict[str, Any]:
        return {key: item for key, item in vars(kind).items() if not key.startswith("__")}

    def write(key: str, value: object) -> None:
        if value is ABSENT:
            type.__delattr__(kind, key)
        else:
            type.__setattr__(kind, key, value)

    return Holder(framework, path, kind, read, write)


def _slots(framework: Framework, path: str, owner: object, members: list[Any]) -> Holder:
    """The keys are the descriptors, so these places go by their owner's path."""

    def read() -> dict[Any, Any]:
        found = {}
        for member in members:
            with contextlib.suppress(AttributeError, ValueError):  # it is empty
                found[member] = member.__get__(owner)
        return found

    def write(member: Any, value: object) -> None:
        if value is ABSENT:
            member.__delete__(owner)
        else:
            member.__set__(owner, value)

    return Holder(framework, path, owner, read, write)


def _read_only(_key: object, _value: object) -> None:
    raise TypeError("the place cannot be set")
