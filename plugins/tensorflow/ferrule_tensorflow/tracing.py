"""Tracing Python. A function that TensorFlow would run eagerly must trace as it would run."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ferrule import FerruleError, ModelError
from ferrule.frontend import Framework, Rehearsal, Snapshot, no_swallowed_errors, printable

_PACKAGES = "absl astunparse ferrule_tensorflow gast google keras optree tensorflow wrapt"
_BOOKKEEPING = """
    _called _dropout_mask _inbound_nodes _loss_ids _losses _outbound_nodes _recurrent_dropout_mask
    _self_unconditional_checkpoint_dependencies _self_unconditional_dependency_names
"""


def framework() -> Framework:
    """TensorFlow, with Keras if that is in use."""
    layers = [keras.Layer] if hasattr(keras := sys.modules.get("keras"), "Layer") else []  # type: ignore[union-attr]
    return Framework(_PACKAGES.split(), (tf.Module, *layers), frozenset(_BOOKKEEPING.split()))


def trace(function: Any, /, *positional: Any, **named: Any) -> Any:
    """The concrete function of a `tf.function` for these arguments."""
    try:
        return function.get_concrete_function(*positional, **named)
    except FerruleError:
        raise
    except Exception as error:
        lines = "\n".join(map(printable, str(error).splitlines()))
        raise ModelError(f"TensorFlow cannot trace the model: {lines}") from error


def trace_eager(
    function: Callable[..., Any], model: object, /, *positional: Any, **named: Any
) -> tuple[Any, Rehearsal | None]:
    """The same for plain Python, and a rehearsal if `model` may have kept something.

    The model is left as it was, unless it has made its variables in this call.
    """
    rehearsal = Rehearsal(model, framework())
    has_own_code = bool(rehearsal.before.namespaces)
    try:
        with no_swallowed_errors(framework()) if has_own_code else contextlib.nullcontext():
            concrete = trace(tf.function(function), *positional, **named)
        is_needed = rehearsal.is_needed()
    finally:
        has_built = bool(rehearsal.before.changes()) and _has_more_variables(
            model, rehearsal.before
        )
        if not has_built:
            rehearsal.before.restore()
    if has_built:
        return trace_eager(function, model, *positional, **named)
    return concrete, rehearsal if is_needed else None


def _has_more_variables(model: object, before: Snapshot) -> bool:
    def count(snapshot: Snapshot) -> int:
        return sum(type(x).__name__.endswith("Variable") for _, _, x in snapshot.places())

    return count(Snapshot(model, framework())) > count(before)
