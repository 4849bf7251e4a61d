"""Frozen dataclasses that are quick to define.

`@dataclass(frozen=True)` writes and compiles six methods for each class. Compiling a model loads
over a hundred such classes, and that would be a third of the time that the imports take. `frozen`
compiles only `__init__`, and only for the classes that are used.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from dataclasses import MISSING
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # `typing` has it from Python 3.11

    def dataclass_transform(**_):
        """Only type checkers read this mark."""
        return lambda decorator: decorator


_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(cls: type[_T]) -> type[_T]:
    """A class decorator that does what `@dataclass(frozen=True)` does.

    Of a `field`'s options it takes `default`, `default_factory`, `repr` and `compare`. A subclass
    that adds fields must use this decorator too.
    """
    dataclasses.dataclass(cls, init=False, repr=False, eq=False)
    key = operator.attrgetter("__class__", *(item.name for item in _fields(cls) if item.compare))

    def equals(self: object, other: object) -> Any:
        return key(self) == key(other) if other.__class__ is self.__class__ else NotImplemented

    methods = {
        "__init__": _LazyInitializer(cls),
        "__eq__": equals,
        "__hash__": lambda self: hash(key(self)),
        "__repr__": _describe,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
    }
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


class _LazyInitializer:
    """Stands for a class's `__init__`, and puts that in its own place when first looked up."""

    def __init__(self, owner: type[Any]) -> None:
        self._owner = owner

    def __get__(self, instance: object, owner: type) -> Any:
        self._owner.__init__ = initializer = _initializer(self._owner)
        return initializer.__get__(instance, owner)


def _initializer(cls: type) -> Callable[..., None]:
    """Written as source, so that Python binds the arguments, at full speed and with its errors."""
    scope: dict[str, Any] = {"_set": object.__setattr__, "_MISSING": MISSING}
    parameters, body = ["self"], ["pass"]
    for item in _fields(cls):
        name = value = parameter = item.name
        if item.default is not MISSING:
            scope[f"_default_{name}"], parameter = item.default, f"{name}=_default_{name}"
        elif item.default_factory is not MISSING:
            scope[f"_make_{name}"], parameter = item.default_factory, f"{name}=_MISSING"
            value = f"_make_{name}() if {name} is _MISSING else {name}"
        parameters.append(parameter)
        body.append(f"_set(self, {name!r}, {value})")
    if hasattr(cls, "__post_init__"):
        body.append("self.__post_init__()")
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(body)}", scope)
    initializer: Callable[..., None] = scope["__init__"]
    initializer.__qualname__ = f"{cls.__qualname__}.__init__"
    return initializer


def _fields(item: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(item)


def _describe(self: object) -> str:
    shown = (f"{item.name}={getattr(self, item.name)!r}" for item in _fields(self) if item.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: object, name: str, *_: object) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot change {name!r} of a {type(self).__name__}")
