"""Telling a model's own Python from that of its framework and of other libraries."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Collection, Mapping, MutableMapping
from pathlib import Path
from types import FrameType, MappingProxyType
from typing import Any

from ferrule.frontend.tracing.unknown import Unknown

_STANDARD = Path(contextlib.__file__).parent
_ALWAYS_LIBRARIES = ("ferrule", "numpy")


class Framework:
    """Describes a framework to `Snapshot`, `Watch` and `Rehearsal`. A frontend subclasses it.

    Attributes:
        packages: The top-level packages of the framework, of its dependencies and of its frontend.
        internals: The modules, with their submodules, whose objects are never looked into.
        relays: The modules that make calls on behalf of the model's code.
        models: The classes whose instances hold a model's attributes, even if they are internal.
        bookkeeping: The attributes that the framework itself writes to those.
        registries: The attributes that it keeps others in. Paths leave them out.
        atoms: Its immutable types, whose values are equal if their `repr`s are.
        conversions: Stand-ins for builtins such as `int` and `len`, which give a tracer's symbolic
            number where the builtin would demand its value.
        unknown: What stands for a value that differs from call to call.
        carries_state: Whether its frontend carries tensors and numbers in Python objects from call
            to call, given state="auto". Refusals then advise that option.
    """

    packages: Collection[str] = ()
    internals: Collection[str] = ()
    relays: Collection[str] = ()
    models: tuple[type, ...] = ()
    bookkeeping: Collection[str] = ()
    registries: Collection[str] = ()
    atoms: tuple[type, ...] = ()
    conversions: Mapping[Callable[..., Any], Callable[..., Any]] = MappingProxyType({})
    unknown: type[Unknown] = Unknown
    carries_state: bool = False

    def __init__(self) -> None:
        self._libraries: dict[str, bool] = {}
        self._bystanders: set[str] = set()  # libraries' files that are known to be no relays

    def is_traced(self, value: object) -> bool:  # noqa: ARG002
        """Whether a value is a tracer's tensor, which is of no use once its trace has ended."""
        return False

    def eager_type(self, value: object) -> type:
        """The class that a value of a trace has in eager mode, such as `int` for a free size."""
        return type(value)

    def native_attributes(self, item: object) -> MutableMapping[str, Any] | None:  # noqa: ARG002
        """The attributes that an object keeps outside Python, if it has any."""
        return None

    def exempt(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of Ferrule's that the model may call, marked so that no tracer rewrites it."""
        return function

    def owns(self, module: object) -> bool:
        """Whether the module of this name is in one of `packages`."""
        return str(module).partition(".")[0] in self.packages

    def is_internal(self, module: object) -> bool:
        """Whether the module of this name is among `internals`, or is part of Ferrule's core."""
        return _is_within(module, (*self.internals, "ferrule"))

    def is_library(self, file: str) -> bool:
        """Whether a file of code is the framework's, or part of Python, NumPy or Ferrule."""
        if (known := self._libraries.get(file)) is None:
            known = self._libraries[file] = self._is_library(file)
        return known

    def is_models(self, frame: FrameType) -> bool:
        """Whether a frame runs the model's own code. Generated code goes by its globals."""
        return not self.is_library(frame.f_code.co_filename) and not self.is_library(
            frame.f_globals.get("__file__") or "<input>"
        )

    def models_call(self, caller: FrameType) -> FrameType | None:
        """The frame of the model's own that is making a call, directly or through `relays`."""
        if caller.f_code.co_filename in self._bystanders:
            return None
        while caller.f_back and _is_within(caller.f_globals.get("__name__"), self.relays):
            caller = caller.f_back
        if caller.f_back and self.is_library(file := caller.f_code.co_filename):
            self._bystanders.add(file)
        return caller if self.is_models(caller) else None

    def _is_library(self, file: str) -> bool:
        if file.startswith("<"):
            return file.startswith("<frozen")
        path, standard = str(Path(file)), _as_prefix(_STANDARD)
        if path.startswith(standard) and "-packages" not in path.removeprefix(standard):
            return True
        modules = map(sys.modules.get, (*self.packages, *_ALWAYS_LIBRARIES))
        folders = (folder for module in modules for folder in getattr(module, "__path__", ()))
        return path.startswith(tuple(map(_as_prefix, folders)))


@functools.cache
def _as_prefix(folder: str | Path) -> str:
    return f"{Path(folder)}{os.sep}"


def _is_within(module: object, parents: Collection[str]) -> bool:
    return _has_a_prefix(str(module), tuple(parents))


@functools.lru_cache(maxsize=4096)
def _has_a_prefix(module: str, parents: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(tuple(f"{parent}." for parent in parents))
