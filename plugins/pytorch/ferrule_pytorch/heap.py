"""A snapshot of the Python objects that a model can reach: what has changed, and how to undo it."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import logging
import sys
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensor

from ferrule_pytorch.diagnostics import is_library
from ferrule_pytorch.unknowns import Unknown

ABSENT = object()
"""What a place holds before it is made, or after it is deleted."""

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, torch.dtype, torch.device)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CLOSED = (*_PLAIN, *_SYMBOLIC, Unknown, io.IOBase, logging.Filterer, threading.Thread)
_TOOLS = ("torch.fx", "torch._dynamo", "torch._ops", "torch._subclasses", "sympy", "ferrule.")
_DEFINITIONS = (type, types.FunctionType, types.ModuleType)
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = ("training", "_flat_weights", "_flat_weight_refs")
"""Attributes of modules that change because they are traced. `borrowed` puts them back."""
_CACHED_FUNCTION = type(functools.cache(len))


def same(first: Any, second: Any) -> bool:
    """Whether two values are one object, or equal and immutable."""
    if first is second or type(first) is not type(second):
        return first is second
    if issubclass(type(first), tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return issubclass(type(first), (*_PLAIN, *_SYMBOLIC)) and repr(first) == repr(second)


@dataclass(eq=False)
class Holder:
    """An object with places in it.

    Attributes:
        path: How the model reaches it, such as `layers.0.cache`.
        read: Gives what is in the places now, by key.
        write: Sets a place, or deletes it.
        refill: For a container that may grow, sets all that is in it.
    """

    path: str
    owner: Any
    read: Callable[[], dict[Any, Any]]
    write: Callable[[Any, Any], object]
    refill: Callable[[dict[Any, Any]], object] | None = None

    def __post_init__(self) -> None:
        self.before = self.read()

    def changed(self) -> list[Any]:
        """The keys of the places that hold something else than they did."""
        now, before = self.read(), self.before
        return [k for k in before | now if not same(before.get(k, ABSENT), now.get(k, ABSENT))]

    def name(self, key: object) -> str:
        """The path of a place."""
        if type(key) not in (str, int) or key in _REGISTRIES:
            return self.path
        return f"{self.path}.{key}".lstrip(".")

    def restore(self) -> None:
        """Undo the changes."""
        if (keys := self.changed()) and self.refill:
            self.refill(self.before)
            return
        for key in keys:
            self.write(key, self.before.get(key, ABSENT))


class Snapshot:
    """Attributes, items, closures, defaults, classes, and the globals that code names.

    Attributes:
        tensors: Each tensor that was reached, with its path, by its id.
    """

    def __init__(self, found: Callable[[Holder], None] = lambda _: None) -> None:
        """`found` is told of each holder."""
        self._found = found
        self._seen: dict[int, object] = {}
        self._globals: set[tuple[int, str]] = set()
        self._caches: list[Any] = []
        self.holders: list[Holder] = []
        self.tensors: dict[int, tuple[str, torch.Tensor]] = {}

    def add(self, root: object, path: str = "") -> None:
        """Take in all that an object leads to, by the shortest paths."""
        waiting = deque([(path, root)])
        while waiting:
            path, item = waiting.popleft()
            if id(item) in self._seen or issubclass(type(item), _CLOSED):
                continue
            self._seen[id(item)] = item
            if issubclass(type(item), torch.Tensor):
                self.tensors[id(item)] = path, item  # type: ignore[assignment]
            elif type(item) is _CACHED_FUNCTION:
                self._caches.append(item)
            for holder in _holders(item, path):
                self._keep(holder)
                waiting.extend((holder.name(key), x) for key, x in holder.before.items())
            waiting.extend(_parts(item, path))

    def add_globals(self, table: dict[str, Any], names: Collection[str], path: str = "") -> None:
        """Take in the globals that have these names, in this module and in those that it names."""
        if not (new := [name for name in names if (id(table), name) not in self._globals]):
            return
        self._globals.update((id(table), name) for name in new)
        self._keep(holder := _entries(path, None, table, new))
        for name, item in holder.before.items():
            if issubclass(type(item), types.ModuleType):
                if item not in (torch, sys):
                    self.add_globals(vars(item), names, holder.name(name))
            elif not is_library(table.get("__file__") or "<input>"):
                self.add(item, holder.name(name))

    def again(self) -> Snapshot:
        """A snapshot of what has been put in the places since, with the tensors of both."""
        result = Snapshot()
        for holder in self.holders:
            for key, item in holder.read().items():
                if not same(holder.before.get(key, ABSENT), item):
                    result.add(item, holder.name(key))
        result.tensors |= self.tensors
        return result

    def _keep(self, holder: Holder) -> None:
        self.holders.append(holder)
        self._found(holder)

    def restore(self) -> None:
        """Undo every change. A function's cache is emptied if it has caught a tracer's tensor."""
        for holder in self.holders:
            holder.restore()
        for function in self._caches:
            held = torch.utils._pytree.tree_leaves(gc.get_referents(function))
            if any(issubclass(type(item), FakeTensor) for item in held):
                function.cache_clear()


def _holders(item: Any, path: str) -> Iterator[Holder]:
    kind = type(item)
    if issubclass(kind, types.ModuleType) or str(kind.__module__).startswith(_TOOLS):
        return
    if issubclass(kind, type):
        if _is_the_models(item):
            yield _attributes(path, item, lambda: _without_dunders(vars(item)), type)
        return
    if container := _container(item, path):
        yield container
    if kind is types.CellType:
        yield _slots(path, item, [vars(kind)["cell_contents"]])
    elif kind is torch._C.ScriptModule:
        yield _script_attributes(path, item)
    elif kind.__dictoffset__ or issubclass(kind, threading.local):
        with contextlib.suppress(TypeError):  # a proxy may have no table of its own to show
            yield _entries(path, item, vars(item))
    slotted = (base for base in kind.__mro__ if "__slots__" in vars(base))
    members = [x for base in slotted for x in vars(base).values() if _is_slot(x)]
    if members:
        yield _slots(path, item, members)


def _parts(item: Any, path: str) -> Iterator[tuple[str, Any]]:
    """What an object leads to that cannot itself be replaced."""
    kind = type(item)
    if issubclass(kind, (tuple, frozenset)):
        yield from ((f"{path}.{index}", part) for index, part in enumerate(item))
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
    elif issubclass(kind, type) and _is_the_models(item):
        yield from ((base.__name__, base) for base in item.__bases__)
        yield from ((path, x) for x in vars(item).values() if type(x) is types.FunctionType)
    if _is_the_models(kind):
        yield kind.__name__, kind


def _container(item: Any, path: str) -> Holder | None:
    """Goes by the built-in type's methods, since a subclass's may do anything."""
    kinds = (OrderedDict, dict, list, deque, set, bytearray, np.ndarray)
    base: Any = next((kind for kind in kinds if issubclass(type(item), kind)), None)
    if base is None:
        return None
    if base is np.ndarray:
        if not item.flags.writeable or item.dtype.hasobject:
            return None

        def refill(old: dict[Any, Any]) -> None:
            item[...] = np.frombuffer(old[None], item.dtype).reshape(item.shape)

        return Holder(path, item, lambda: {None: item.tobytes()}, _read_only, refill)

    def read() -> dict[Any, Any]:
        if issubclass(base, dict):
            return dict(base.items(item))
        return {(x,): x for x in item} if base is set else dict(enumerate(base.__iter__(item)))

    def fill(old: dict[Any, Any]) -> None:
        base.clear(item)
        for key, value in old.items():
            if issubclass(base, dict):
                base.__setitem__(item, key, value)
            else:
                (base.add if base is set else base.append)(item, value)

    write = _read_only if base in (set, bytearray) else functools.partial(base.__setitem__, item)
    return Holder(path, item, read, write, fill)


def _entries(
    path: str, owner: object, table: dict[str, Any], names: Collection[str] | None = None
) -> Holder:
    """An object's attributes, or some of a module's globals, less those that it imports lazily."""
    hidden = _BOOKKEEPING if issubclass(type(owner), torch.nn.Module) else ()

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

    return Holder(path, owner, read, write)


def _attributes(path: str, owner: Any, read: Callable[[], dict[str, Any]], base: Any) -> Holder:
    def write(key: str, value: object) -> None:
        if value is ABSENT:
            base.__delattr__(owner, key)
        else:
            base.__setattr__(owner, key, value)

    return Holder(path, owner, read, write)


def _slots(path: str, owner: object, members: list[Any]) -> Holder:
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

    return Holder(path, owner, read, write)


def _script_attributes(path: str, module: Any) -> Holder:
    """A TorchScript module hands out copies of its lists, so they are held as tuples."""
    concrete: Any = torch._C.ConcreteModuleType
    names = [*concrete.from_jit_type(module._type()).get_attributes().keys() - {"training"}]

    def read() -> dict[str, Any]:
        values = {name: module.getattr(name) for name in names}
        return {
            name: tuple(x) if isinstance(x, list) else x
            for name, x in values.items()
            if isinstance(x, (*_PLAIN, torch.Tensor, list, tuple))
        }

    return Holder(path.removesuffix("._c"), module, read, module.setattr)


def _read_only(_key: object, _value: object) -> None:
    raise TypeError("the place cannot be set")


def _is_slot(member: object) -> bool:
    return type(member) is types.MemberDescriptorType


def _without_dunders(table: Any) -> dict[str, Any]:
    return {key: item for key, item in table.items() if not key.startswith("__")}


def _is_the_models(kind: type) -> bool:
    name = str(kind.__module__)
    file = getattr(sys.modules.get(name), "__file__", None)
    return not is_library(file) if file else name.partition(".")[0] not in sys.stdlib_module_names
