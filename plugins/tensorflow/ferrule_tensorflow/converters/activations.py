"""Activation functions, and the losses that are made of them."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value
from ferrule_tensorflow.operands import checked_indices, require_shape

converters = ConverterMap()

for _name in ("Relu", "Elu", "Selu", "Softplus", "Softsign", "Softmax"):
    converters.add(_name)(getattr(ops, _name.lower()))
converters.add("LogSoftmax")(ops.log_softmax)


@converters.add("Relu6")
def relu6(x: Value) -> Value:
    return ops.clip(x, 0, 6)


@converters.add("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return ops.leaky_relu(x, alpha)


@converters.add("SoftmaxCrossEntropyWithLogits")
def cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    """The loss of each row, and its gradient."""
    logits = ops.broadcast_to(logits, ops.broadcast_shapes(logits.shape, labels.shape))
    loss = ops.reduce("sum", labels * -ops.log_softmax(logits), [-1])
    return loss, ops.softmax(logits) - labels


@converters.add("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    batch, classes = logits.shape
    require_shape(labels, [batch], "labels")
    labels = checked_indices(labels, classes)
    chosen = ops.gather_elements(ops.log_softmax(logits), ops.unsqueeze(labels, [1]), 1)
    hot = ops.cast(ops.one_hot(labels, classes), logits.dtype)
    return -ops.squeeze(chosen, [1]), ops.softmax(logits) - hot


@converters.add("L2Loss")
def l2_loss(x: Value) -> Value:
    wide = ops.widen(x)
    return ops.cast(ops.reduce("sum", wide * wide) / 2, x.dtype)
