"""Sizes that a functional Keras model may have made into numbers when it was put together.

Its layers are traced again at other sizes, but not the code that connected them: that has turned
`x / x.shape[1]` into a division by a number.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from ferrule import UnsupportedError
from ferrule.frontend import Snapshot, quoted
from ferrule_tensorflow.tracing import TensorFlow

_SETTINGS = frozenset(
    "axes axis axis1 axis2 dilation_rate epsilon negative_slope ord strides".split()  # noqa: SIM905
)


def require_no_baked_sizes(model: Any, specs: Mapping[str, Any]) -> None:
    """Refuse other sizes than a model declares, if one of its steps holds what may be a size.

    Keras itself takes any batch, so the model says what another batch gives.
    """
    pairs = (zip(item.shape[1:], specs[item.name].shape[1:], strict=True) for item in model.inputs)
    if all(old in (None, new) for sizes in pairs for old, new in sizes):
        return
    for node in _nodes(model):
        if _holds_a_number(node):
            raise UnsupportedError(
                "`shapes` cannot change the sizes that this model was built with: its step "
                f"{quoted(node.operation.name)} holds a number that may have been made from one. "
                "Build it with None for those sizes, or with the sizes that you need"
            )


def _nodes(model: Any) -> Iterator[Any]:
    graph = getattr(model, "_functional", None) or model
    for nodes in getattr(graph, "_nodes_by_depth", {}).values():
        for node in nodes:
            yield node
            yield from _nodes(node.operation)


def _holds_a_number(node: Any) -> bool:
    step, layers = node.operation, sys.modules["keras"].layers
    given = [node.arguments.args, _without_settings(node.arguments.kwargs)]
    if isinstance(step, layers.Lambda):
        places = Snapshot.of(step.function, TensorFlow()).places()
        given += [step.arguments, [value for _, _, value in places if type(value) is not dict]]
    elif isinstance(step, layers.RepeatVector):
        return True
    elif hasattr(step, "pool_size") and node.input_tensors:
        sizes = node.input_tensors[0].shape[1:]
        return any(1 < width and width in sizes for width in tf.nest.flatten(step.pool_size))  # noqa: SIM300
    elif not isinstance(step, layers.Layer):
        if _is_of_a_hard_sigmoid(node):
            return False
        given.append(_without_settings(step.get_config()))
    return any(map(_is_number, tf.nest.flatten(given)))


def _without_settings(named: Mapping[str, object]) -> list[object]:
    return [value for name, value in named.items() if name not in _SETTINGS]


def _is_number(value: Any) -> bool:
    is_scalar = isinstance(value, (int, float)) and not isinstance(value, bool)
    return (is_scalar and value != -1) or getattr(value, "ndim", None) == 0


def _is_of_a_hard_sigmoid(node: Any) -> bool:
    """`relu6(x + 3) / 6`, as MobileNetV3 spells it."""
    before = [parent.operation for parent in node.parent_nodes]
    after = [child.operation for child in node.operation._outbound_nodes]
    number = next(filter(_is_number, node.arguments.args), None)
    neighbours = (
        {3: after, 6: before, 1 / 6: before}.get(number, []) if type(number) is float else []
    )
    return any(getattr(step, "max_value", None) == 6 for step in neighbours)
