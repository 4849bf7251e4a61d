"""Refusing Python that takes a free size for a number, where TensorFlow would not complain.

In a trace, `x.shape` has `None` for a free size. Arithmetic on that fails, but `None == 1` is
false, `None or 1` is 1 and `y[:None]` is all of `y`. Nothing can watch `None`, and a model may
rightly test for it and turn to `tf.shape`. So a model that reads a free size is traced once more,
in a *probe* that gives it the size at run time in place of `None`. That takes eager mode's path for
every size at once, and the two traces must compute the same. `keras.ops.shape` counts as such a
reading, since it gives a tensor in a trace and an `int` in eager mode.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import tensorflow as tf

from ferrule import FerruleError, UnsupportedError
from ferrule.frontend import printable, quoted
from ferrule_tensorflow.terms import Terms
from ferrule_tensorflow.tracing import IS_A_SIZE, TensorFlow

_T = TypeVar("_T")
_Origin = tuple[Any, Any]
"""A tensor, and the axis or axes of it that a size or shape is of."""

_Function: Any = type(tf.function(lambda: None))
_PATCHING = threading.RLock()


def with_free_sizes_watched(
    trace: Callable[[], _T], concrete: Callable[[_T], Any] = lambda result: result
) -> _T:
    """The result of `trace`, which must trace anew each time and leave the model as it was.

    `concrete` finds the concrete function in that result.
    """
    real, probe = _Observer(is_probe=False), _Observer(is_probe=True)
    with real.observing():
        result = trace()

    def agrees() -> bool:
        try:
            with probe.observing():
                other = trace()
        except FerruleError:
            return False
        cases = (Terms(is_empty=False), Terms(is_empty=True))
        return all(terms.of(concrete(result)) == terms.of(concrete(other)) for terms in cases)

    if real.readers and (not agrees() or real.has_compared or probe.has_compared):
        raise UnsupportedError(
            f"{' or '.join(real.readers)} depends on a free size that it reads from a shape. "
            "A trace has no number there, so the model would not compute what it does in eager "
            "mode. Read the size with tf.shape(x), or pin it in `shapes`"
        )
    return result


class _Observer:
    """Notes which of the model's own functions read a free size in one trace.

    Attributes:
        readers: Those functions, as a message names them.
        has_compared: Whether one has compared a whole shape that has a free size.
    """

    def __init__(self, *, is_probe: bool) -> None:
        self._is_probe, self._framework = is_probe, TensorFlow()
        self._stand_ins: dict[int, object] = {}
        self._thread: int | None = threading.get_ident()
        self._origins: dict[int, tuple[Any, _Origin]] = {}
        self.readers: dict[str, None] = {}
        self.has_compared = False

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        handlers: dict[tuple[object, str], Callable[..., Any]] = {
            (tf.TensorShape, "__getitem__"): self._index,
            (tf.TensorShape, "__iter__"): lambda at, *given: iter(self._list(at, *given)),
            (tf.TensorShape, "as_list"): self._list,
            (tf.TensorShape, "num_elements"): self._lone_size,
            (tf.TensorShape, "is_fully_defined"): self._is_defined,
            (tf.TensorShape, "__eq__"): self._compare_shapes,
            (tf.compat.v1.Dimension, "value"): self._lone_size,
            (tf, "is_tensor"): self._is_tensor,
        }
        with _PATCHING, contextlib.ExitStack() as undo:

            def patch(owner: object, name: str, wrap: Callable[..., Any], *more: object) -> None:
                undo.callback(setattr, owner, name, old := vars(owner)[name])
                new = self._framework.exempt(wrap(getattr(old, "fget", old), *more))
                setattr(owner, name, old.getter(new) if isinstance(old, property) else new)

            undo.callback(setattr, self, "_thread", None)
            for (owner, name), handler in handlers.items():
                patch(owner, name, self._for_the_model, handler)
            patch(tf.Tensor, "shape", lambda get: lambda x: self._shape(get(x), x))
            patch(tf.TensorShape, "__init__", self._building_shapes)
            patch(_Function, "__call__", self._calling_functions)
            yield

    def _building_shapes(self, build: Callable[..., None]) -> Callable[..., None]:
        """A stand-in that goes back into a shape, as in `set_shape`, is `None` again."""

        def method(shape: Any, dims: object) -> None:
            if self._stand_ins and isinstance(dims, (list, tuple)):
                dims = [None if id(size) in self._stand_ins else size for size in dims]
            build(shape, dims)

        return method

    def _calling_functions(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def method(function: Any, /, *positional: object, **named: object) -> Any:
            return call(self._callee(function, (positional, named)), *positional, **named)

        return method

    def _callee(self, function: Any, arguments: object) -> Any:
        """Eager mode traces a `tf.function` anew for each size, so a probe does too."""
        source = function.python_function
        if (
            threading.get_ident() != self._thread
            or function.input_signature is not None
            or self._framework.owns(getattr(source, "__module__", None))
        ):
            return function
        tensors = (x for x in tf.nest.flatten(arguments) if isinstance(x, tf.Tensor))
        if not all(x.shape.is_fully_defined() for x in tensors):
            self.readers[f"the tf.function {quoted(getattr(source, '__name__', ''))}"] = None
        return tf.function(source) if self._is_probe else function

    def _stand_in(self, origin: _Origin | None) -> object:
        """What the model gets for a free size. In a probe, it passes `isinstance(size, int)`."""
        if not self._is_probe:
            return None
        if origin is None:  # a number that equals nothing in the real trace
            size = tf.compat.v1.placeholder_with_default(-2, ())
        else:
            size = tf.shape(origin[0])[origin[1]]
        kind = type(size)
        disguise = property(self._for_the_model(lambda _: kind, lambda *_: int))
        members = {"__class__": disguise, "__slots__": (), IS_A_SIZE: True}
        size.__class__ = type(kind.__name__, (kind,), members)
        self._stand_ins[id(size)] = size
        return size

    def _for_the_model(self, original: Any, handler: Callable[..., Any]) -> Any:
        """A method whose calls from the model's code go to `handler`, with the calling frame."""

        @functools.wraps(original)
        def method(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            caller = sys._getframe(1)
            while caller.f_back and self._relays(caller, original.__name__, *arguments[:1]):
                caller = caller.f_back
            if threading.get_ident() == self._thread and (
                frame := self._framework.models_call(caller)
            ):
                return handler(frame, result, *arguments)
            return result

        return self._framework.exempt(method)

    def _relays(self, caller: FrameType, method: str, subject: object = None) -> bool:
        """Whether a call is from a function of Keras's that only hands the result to its caller."""
        match caller.f_code.co_name, method:
            case "shape", "as_list":  # for a ragged tensor it has no size to give either
                hands_on = id(subject) in self._origins
            case pair:
                hands_on = pair in (("int_shape", "as_list"), ("is_tensor", "is_tf_type"))
        return hands_on and not self._framework.is_models(caller)

    def _shape(self, shape: Any, tensor: Any) -> Any:
        if threading.get_ident() == self._thread:
            self._origins[id(shape)] = shape, (tensor, range(shape.rank or 0))
        return shape

    def _origin(self, shape: Any, key: int | slice) -> _Origin | None:
        if id(shape) not in self._origins or shape.rank is None:
            return None
        _, (tensor, axes) = self._origins[id(shape)]
        return tensor, axes[key]

    def _note(self, at: FrameType) -> None:
        """AutoGraph gives a function a prefix, and makes further functions of its parts."""
        codes = (frame.f_code for frame, _ in traceback.walk_stack(at))
        names = (x.co_name for x in codes if x.co_filename == at.f_code.co_filename)
        name = next((x for x in names if x.startswith("tf__")), at.f_code.co_name)
        file = Path(at.f_globals.get("__file__", "<input>")).name
        self.readers[f"{quoted(name.removeprefix('tf__'))} in {printable(file)}"] = None

    def _index(self, at: FrameType, result: Any, shape: Any, key: int | slice) -> Any:
        if result is None:
            self._note(at)
            return self._stand_in(self._origin(shape, key))
        if isinstance(key, slice) and (origin := self._origin(shape, key)):
            self._origins[id(result)] = result, origin
        return result

    def _list(self, at: FrameType, sizes: Sequence[Any], shape: Any) -> list[Any]:
        return [self._index(at, size, shape, axis) for axis, size in enumerate(sizes)]

    def _lone_size(self, at: FrameType, size: object, _: object) -> object:
        if size is None:
            self._note(at)
            return self._stand_in(None)
        return size

    def _is_defined(self, at: FrameType, result: bool, _: object) -> bool:
        if not result:
            self._note(at)
        return result or self._is_probe

    def _is_tensor(self, _: FrameType, result: bool, value: object = None) -> bool:
        return result and id(value) not in self._stand_ins

    def _compare_shapes(self, at: FrameType, result: object, shape: Any, _: object) -> object:
        if not shape.is_fully_defined():
            self._note(at)
            self.has_compared = True
        return result
