"""Refusing Python that takes a free size for a number, where TensorFlow would not complain.

In a trace, `x.shape` has `None` for a free size. Arithmetic on that fails, but `None == 1` is false
and `y[:None]` is all of `y`. Nothing can watch `None`, and a model may rightly test for it and turn
to `tf.shape`. So a model that reads a free size is traced once more, with a number in its place
that can be watched. Wherever that is compared or bounds a slice, the real trace must have had a
tensor.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

import tensorflow as tf

from ferrule import FerruleError, UnsupportedError
from ferrule.frontend import printable, quoted
from ferrule_tensorflow.tracing import TensorFlow

_T = TypeVar("_T")
_Instruction = tuple[CodeType, int]

_STAND_IN = 2
_PATCHING = threading.RLock()


def with_free_sizes_watched(trace: Callable[[], _T]) -> _T:
    """The result of `trace`, which must trace anew each time and leave the model as it was."""
    real, probe = _Observer(), _Observer(stands_in=True)
    with real.observing():
        result = trace()
    if real.has_read:
        with probe.observing(), contextlib.suppress(FerruleError):
            trace()
    for code, _ in (x for x in probe.number_uses if x not in real.tensor_uses):
        function = quoted(code.co_name.removeprefix("tf__"))  # AutoGraph's prefix
        raise UnsupportedError(
            f"{function} in {printable(probe.files[code])} compares a free size, or slices by one. "
            "In a trace, `x.shape` has None for that size, so the model would take the wrong path. "
            "Read the size with tf.shape(x), or pin it in `shapes`"
        )
    return result


class _Observer:
    """Notes what the model's own code does with shapes in one trace."""

    def __init__(self, *, stands_in: bool = False) -> None:
        self._stands_in, self._framework = stands_in, TensorFlow()
        self._thread: int | None = threading.get_ident()
        self.has_read = False
        self.number_uses: list[_Instruction] = []
        self.tensor_uses: list[_Instruction] = []
        self.files: dict[CodeType, str] = {}

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        methods: dict[type, dict[str, Callable[..., Any]]] = {
            tf.TensorShape: {
                "__getitem__": self._read,
                "__iter__": self._read,
                "as_list": self._read,
                "__eq__": self._compare_shapes,
            },
            tf.Tensor: {
                "__eq__": self._compare,
                "__ne__": self._compare,
                "__getitem__": self._slice,
            },
        }
        with _PATCHING, contextlib.ExitStack() as undo:
            undo.callback(setattr, self, "_thread", None)
            for owner, handlers in methods.items():
                for name, handler in handlers.items():
                    undo.callback(setattr, owner, name, original := vars(owner)[name])
                    setattr(owner, name, self.for_the_model(original, handler))
            yield

    def for_the_model(self, original: Any, handler: Callable[..., Any]) -> Any:
        """A method whose calls from the model's code go to `handler`, with the instruction."""

        @functools.wraps(original)
        def method(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            if threading.get_ident() == self._thread and (
                frame := self._framework.models_call(sys._getframe(1))
            ):
                self.files[frame.f_code] = Path(frame.f_globals.get("__file__", "<input>")).name
                return handler((frame.f_code, frame.f_lasti), result, *arguments)
            return result

        return self._framework.exempt(method)

    def _read(self, _at: _Instruction, result: Any, *_: object) -> Any:
        if isinstance(result, Iterator):
            return iter([self._size(size) for size in result])
        return list(map(self._size, result)) if isinstance(result, list) else self._size(result)

    def _size(self, size: object) -> object:
        if size is not None:
            return size
        self.has_read = True
        return self._stand_in(_STAND_IN) if self._stands_in else None

    @functools.cached_property
    def _stand_in(self) -> type:
        def used(at: _Instruction, result: object, *_: object) -> object:
            self.number_uses.append(at)
            return result

        names = ("__eq__", "__ne__", "__hash__")
        return type("FreeSize", (int,), {x: self.for_the_model(vars(int)[x], used) for x in names})

    def _compare_shapes(self, at: _Instruction, result: object, shape: Any, _: object) -> object:
        if not shape.is_fully_defined():
            self.has_read = True
            self.number_uses.append(at)
        return result

    def _compare(self, at: _Instruction, result: object, *_: object) -> object:
        self.tensor_uses.append(at)
        return result

    def _slice(self, at: _Instruction, result: object, _: object, index: object) -> object:
        parts = index if isinstance(index, tuple) else (index,)
        bounds = [x for part in parts if isinstance(part, slice) for x in (part.start, part.stop)]
        if any(map(tf.is_tensor, bounds)):
            self.tensor_uses.append(at)
        if any(type(bound) is self._stand_in for bound in bounds):
            self.number_uses.append(at)
        return result
