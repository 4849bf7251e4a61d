"""Tracing Python. A function that TensorFlow would run eagerly must trace as it would run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ferrule import FerruleError, ModelError
from ferrule.frontend import Framework, Rehearsal, Snapshot, printable
from ferrule_tensorflow.keras_recurrent import whole_recurrent_layers

_PACKAGES = "absl astunparse ferrule_tensorflow gast google keras optree tensorflow wrapt"
_BOOKKEEPING = """
    _called _dropout_mask _inbound_nodes _loss_ids _losses _outbound_nodes _recurrent_dropout_mask
    _self_unconditional_checkpoint_dependencies _self_unconditional_dependency_names
"""

IS_A_SIZE = "_is_a_free_size"
"""The attribute that marks the class of a tensor which stands for an `int`."""


class TensorFlow(Framework):
    """TensorFlow, with Keras if that is in use."""

    packages = internals = _PACKAGES.split()
    relays = ("tensorflow.python.autograph",)
    bookkeeping = frozenset(_BOOKKEEPING.split())

    def __init__(self) -> None:
        super().__init__()
        self.models = (tf.Module, getattr(sys.modules.get("keras"), "Layer", tf.Module))

    def is_traced(self, value: object) -> bool:
        return bool(tf.is_symbolic_tensor(value))

    def eager_type(self, value: object) -> type:
        return int if hasattr(type(value), IS_A_SIZE) else type(value)

    def exempt(self, function: Any) -> Any:
        function.autograph_info__ = None  # what `do_not_convert` marks its wrapper with
        return function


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
) -> tuple[Any, bool]:
    """The same for plain Python, and whether `model` has kept anything.

    The model is left as it was, unless it has made its variables in this call.
    """
    rehearsal, variables = Rehearsal(model, TensorFlow()), _count_variables(model)
    with rehearsal.undo:
        with whole_recurrent_layers(TensorFlow().exempt):
            concrete = rehearsal.call(lambda: trace(tf.function(function), *positional, **named))
        if not rehearsal.changed or _count_variables(model) <= variables:
            return concrete, bool(rehearsal.changed)
        rehearsal.undo.pop_all()
    return trace_eager(function, model, *positional, **named)


def _count_variables(model: object) -> int:
    places = Snapshot.of(model, TensorFlow()).places()
    return sum(type(value).__name__.endswith("Variable") for _, _, value in places)
