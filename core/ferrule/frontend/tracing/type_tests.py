"""Having a model's `type` and `isinstance` take a tracer's values for what they stand for.

A free size is no `int` in a trace, so `type(size) is int` would take another path than eager mode
does, and leave no mark. A global hides the builtin of its name. So each module that runs is lent
two, which changes nothing for the tracer's own code. `flag is True` tests a type too, and
nothing can stand in for `is`, so a variable that is tested so is given a real `bool` beforehand.

The framework's `conversions` are lent in the same way.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import threading
from collections.abc import Collection, Iterator
from types import CodeType, FrameType
from typing import Any

from ferrule.frontend.tracing.callees import Callee
from ferrule.frontend.tracing.framework import Framework

_one_lender = threading.RLock()


@functools.lru_cache(maxsize=1024)
def flags(code: CodeType) -> Collection[str]:
    """The variables that some code tests with `is True` or `is False`."""
    steps = list(dis.get_instructions(code)) if bool in map(type, code.co_consts) else []
    return {
        load.argval if isinstance(load.argval, str) else load.argval[-1]  # it may load two
        for load, constant, test in zip(steps, steps[1:], steps[2:], strict=False)
        if test.opname == "IS_OP"
        and type(constant.argval) is bool
        and ("LOAD_FAST" in load.opname or load.opname == "LOAD_DEREF")
    }


class TypeTests:
    """Stand-ins for the builtins. Other threads get the true answers from them."""

    def __init__(self, framework: Framework) -> None:
        self._framework, self._thread = framework, threading.get_ident()
        self._lent: list[tuple[dict[str, Any], str]] = []

        def is_instance(value: object, classes: Any, /) -> bool:
            kind = self._type_of(value)
            return (
                isinstance(value, classes)
                if kind in type(value).__mro__
                else issubclass(kind, classes)
            )

        self._stand_ins = {"isinstance": framework.exempt(is_instance), "type": self._new_type()}
        for builtin, stand_in in framework.conversions.items():
            name = builtin.__name__
            self._stand_ins[Callee(name) if isinstance(builtin, type) else name] = stand_in

    def lend(self, table: dict[str, Any], names: Collection[str]) -> None:
        """Put the stand-ins of these names among a module's globals, unless it has its own."""
        for name, stand_in in self._stand_ins.items():
            if str(name) in names and name not in table and str(name) not in table:
                table[name] = stand_in
                self._lent.append((table, name))

    def decide_flags(self, frame: FrameType) -> None:
        """From a trace function, make a `bool` of each of a frame's `flags` that stands for one."""
        variables = frame.f_locals
        for name in flags(frame.f_code):
            if self._type_of(variables.get(name)) is bool:
                variables[name] = bool(variables[name])

    @contextlib.contextmanager
    def lending(self) -> Iterator[None]:
        """Surrounds the calls of `lend`, and takes all back."""
        with _one_lender:
            try:
                yield
            finally:
                self._take_back()

    @contextlib.contextmanager
    def withdrawn(self) -> Iterator[None]:
        """Take all back for a while."""
        lent = self._take_back()
        try:
            yield
        finally:
            for table, name in lent:
                self.lend(table, [str(name)])

    def _take_back(self) -> list[tuple[dict[str, Any], str]]:
        lent, self._lent = self._lent, []
        for table, name in lent:
            if table.get(name) is self._stand_ins[name]:
                del table[name]
        return lent

    def _type_of(self, value: object) -> type:
        is_traced = threading.get_ident() == self._thread
        return self._framework.eager_type(value) if is_traced else type(value)

    def _new_type(self) -> Any:
        """`type` is a class too, which code tests against, derives from and subscripts."""
        type_of = self._type_of

        class Metaclass(type):
            def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
                real = tuple(type if isinstance(base, cls) else base for base in bases)
                return (
                    super().__new__(cls, name, bases, members)
                    if real == bases
                    else type(name, real, members)
                )

            def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
                if len(arguments) != 1:
                    return type(*arguments, **keywords)
                kind = type_of(*arguments)
                return cls if kind is type else kind

            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, type)

            def __subclasscheck__(cls, subclass: type) -> bool:
                return subclass is cls or issubclass(subclass, type)

            def __getitem__(cls, parameters: Any) -> Any:
                return type[parameters]

        return Metaclass("type", (type,), {"__module__": "builtins"})
