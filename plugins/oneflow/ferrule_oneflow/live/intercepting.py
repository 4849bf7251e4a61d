"""Standing between a model and OneFlow's C++ functions, for the length of a trace.

Other threads go straight through to those functions meanwhile.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import oneflow as flow

from ferrule.frontend import Snapshot

Handler = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Makes a call, given the function's name, the function, and the arguments."""

_NATIVE = "oneflow._oneflow_internal._C"
_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_COMPOSED = ("copy_", "fill_", "numpy")
"""Methods in Python that a handler needs to see whole."""
_PROPERTIES = ("shape", "data")
_MISSING = object()


@contextlib.contextmanager
def intercepted(handler: Handler, model: Snapshot) -> Iterator[None]:
    """Hand this thread's calls to `handler`, also those by a reference that the model holds.

    A property counts as a function of its name, and its setter as `set_NAME`.
    """
    thread, is_busy = threading.get_ident(), False

    @functools.cache
    def wrapped(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            nonlocal is_busy
            if is_busy or threading.get_ident() != thread:
                return function(*arguments, **keywords)
            is_busy = True
            try:
                return handler(name or function.__name__, function, arguments, keywords)
            finally:
                is_busy = False

        return wrapper

    with contextlib.ExitStack() as undo:
        for name, member in list(vars(flow.Tensor).items()):
            if name in _PROPERTIES:
                ends = wrapped(member.__get__, name), wrapped(member.__set__, f"set_{name}")
                undo.enter_context(replaced(flow.Tensor, name, property(*ends)))
            elif name in _COMPOSED or (isinstance(member, _METHODS) and name != "__hash__"):
                undo.enter_context(replaced(flow.Tensor, name, wrapped(member, name)))
        for holder, key, value in model.places():
            is_partial = type(value) is functools.partial
            if _is_native(function := value.func if is_partial else value):
                new = wrapped(function)
                new = functools.partial(new, *value.args, **value.keywords) if is_partial else new
                holder.write(key, new)
                undo.callback(holder.write, key, value)
        for module in [x for name, x in sys.modules.copy().items() if name.startswith("oneflow")]:
            for name, value in list(vars(module).items()):
                if _is_native(value):
                    undo.callback(vars(module).__setitem__, name, value)
                    vars(module)[name] = wrapped(value)
        try:
            yield
        finally:
            thread = 0  # a model may have kept a wrapper


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    """An attribute, or an item of a namespace, with another value for a while."""
    is_namespace = isinstance(owner, dict)
    original = (owner if is_namespace else vars(owner)).get(name, _MISSING)
    assign = owner.__setitem__ if is_namespace else functools.partial(setattr, owner)
    assign(name, value)
    try:
        yield
    finally:
        if original is _MISSING:
            del owner[name]
        else:
            assign(name, original)


def _is_native(value: object) -> bool:
    return type(value) is types.BuiltinFunctionType and value.__module__ == _NATIVE
