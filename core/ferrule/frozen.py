"""Frozen dataclasses that are quick to define.

`@dataclass(frozen=True)` writes and compiles six methods for each class. Compiling a model loads
over a hundred such classes, and that would be a third of the time that the imports take. `frozen`
compiles one `__init__` for all classes of one form, and makes a class's own, and what `dataclasses`
looks for, when they are first used.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import MISSING, Field
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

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

    Of a `field`'s options it takes `default`, `default_factory`, `repr` and `compare`.
    """
    key = operator.attrgetter("__class__", *(item.name for item in _declare(cls) if item.compare))

    def equals(self: object, other: object) -> Any:
        return key(self) == key(other) if other.__class__ is self.__class__ else NotImplemented

    _provide(cls, __eq__=equals, __hash__=lambda self: hash(key(self)))
    return cls


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen_entity(cls: type[_T]) -> type[_T]:
    """Likewise with `eq=False`: an instance equals only itself."""
    _declare(cls)
    return cls


def _declare(cls: type) -> list[Field[Any]]:
    by_name = {item.name: item for base in cls.__mro__[:0:-1] for item in _fields(base)}
    for name, annotation in cls.__annotations__.items():
        if "ClassVar" not in str(annotation):
            by_name[name] = _take_field(cls, name, annotation)
    _provide(
        cls,
        _frozen_fields=list(by_name.values()),
        __match_args__=tuple(by_name),
        __init__=_Lazy(cls, "__init__", _initializer),
        __dataclass_fields__=_Lazy(cls, "__dataclass_fields__", _described_fields),
        __dataclass_params__=_Lazy(cls, "__dataclass_params__", _described_options),
        __repr__=_describe,
        __replace__=dataclasses.replace,
        __setattr__=_guarded(cls, object.__setattr__),
        __delattr__=_guarded(cls, object.__delattr__),
    )
    return _fields(cls)


def _take_field(cls: type, name: str, annotation: object) -> Field[Any]:
    """The class is left with the field's default, if it has one."""
    declared: Any = vars(cls).get(name, MISSING)
    item: Field[Any] = declared
    if not isinstance(declared, Field):
        item = dataclasses.field(default=declared)
    elif item.default is MISSING:
        delattr(cls, name)
    else:
        setattr(cls, name, item.default)
    item.name, item.type = name, annotation
    return item


def _provide(cls: type, **attributes: object) -> None:
    for name in attributes.keys() - vars(cls).keys():
        setattr(cls, name, attributes[name])


def _fields(cls: type) -> list[Field[Any]]:
    return getattr(cls, "_frozen_fields", [])


class _Lazy:
    """Stands for an attribute of a class, and puts that in its own place when first looked up."""

    def __init__(self, owner: type, name: str, make: Callable[[type], Any]) -> None:
        self._owner, self._name, self._make = owner, name, make

    def __get__(self, instance: object, owner: type) -> Any:
        made = self._make(self._owner)
        setattr(self._owner, self._name, made)
        return made.__get__(instance, owner) if callable(made) else made


def _initializer(cls: type) -> Callable[..., None]:
    """A real function, so that Python binds the arguments, at full speed and with its errors."""
    fields = _fields(cls)
    names = {f"_{index}": item.name for index, item in enumerate(fields)}
    factories = [item.default_factory for item in fields]
    are_made = tuple(factory is not MISSING for factory in factories)
    code = _initializer_code(are_made, hasattr(cls, "__post_init__"))
    code = code.replace(
        co_varnames=tuple(names.get(name, name) for name in code.co_varnames),
        co_consts=tuple(names.get(item, item) for item in code.co_consts),
    )
    optional = list(itertools.dropwhile(_is_required, fields))
    if late := next(filter(_is_required, optional), None):
        raise TypeError(f"{late.name!r} of {cls.__name__} needs a default, as the one before has")
    scope = {"_MISSING": MISSING, "_factories": factories}
    initializer = FunctionType(code, scope, argdefs=tuple(item.default for item in optional))
    initializer.__qualname__ = f"{cls.__qualname__}.__init__"
    return initializer


def _is_required(item: Field[Any]) -> bool:
    return item.default is MISSING and item.default_factory is MISSING


@functools.cache
def _initializer_code(are_made: tuple[bool, ...], has_post_init: bool) -> CodeType:
    """For fields called `_0`, `_1` and so on, of which some `are_made` by a factory."""
    parameters, body = ["self"], ["_own = self.__dict__"]
    for index, is_made in enumerate(are_made):
        parameters.append(name := f"_{index}")
        value = f"_factories[{index}]() if {name} is _MISSING else {name}" if is_made else name
        body.append(f"_own[{name!r}] = {value}")
    if has_post_init:
        body.append("self.__post_init__()")
    scope: dict[str, FunctionType] = {}
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(body)}", scope)
    return scope["__init__"].__code__


def _described_fields(cls: type) -> object:
    fields = [(item.name, item.type, item) for item in _fields(cls)]
    twin = dataclasses.make_dataclass(
        cls.__name__, fields, namespace={"__doc__": cls.__name__}, init=False, repr=False, eq=False
    )
    return vars(twin)["__dataclass_fields__"]


def _described_options(cls: type) -> object:
    twin = dataclasses.make_dataclass(cls.__name__, [], frozen=True, eq="__eq__" in vars(cls))
    return vars(twin)["__dataclass_params__"]


def _describe(self: object) -> str:
    fields = (item for item in _fields(type(self)) if item.repr)
    shown = (f"{item.name}={getattr(self, item.name)!r}" for item in fields)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _guarded(cls: type, change: Callable[..., None]) -> Callable[..., None]:
    """A plain subclass may have attributes of its own."""

    def guarded(self: object, name: str, *value: object) -> None:
        if type(self) is cls or any(item.name == name for item in _fields(cls)):
            problem = f"cannot change {name!r} of a {type(self).__name__}"
            raise dataclasses.FrozenInstanceError(problem)
        change(self, name, *value)

    return guarded
