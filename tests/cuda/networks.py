"""A small ResNet and a small BERT, spelt out as an exporter would, with free sizes."""

import itertools

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, INT64, Builder, Symbol, TensorType
from samples.sample import noise, small, weights

WIDTH, HEADS, WORDS, LONGEST = 32, 2, 50, 64


class _Parameters:
    def __init__(self):
        self._seeds = itertools.count()

    def weights(self, *shape):
        return weights(*shape, seed=next(self._seeds))

    def vector(self, size, centre=0):
        return ops.constant(centre + np.tanh(noise(size, seed=next(self._seeds))) / 4)

    def linear(self, x, size):
        matrix = ops.transpose(self.weights(size, x.shape[-1]), [1, 0])
        return ops.matmul(x, matrix) + self.vector(size)

    def conv_norm(self, x, filters, window, stride=1, groups=1):
        kernel = self.weights(filters, x.shape[1] // groups, window, window)
        padding = ([window // 2] * 2,) * 2
        y = ops.conv(x, kernel, strides=[stride] * 2, padding=padding, groups=groups)
        return ops.batch_norm(y, *(self.vector(filters, c) for c in (1, 0, 0, 1)), epsilon=1e-5)

    def layer_norm(self, x):
        return ops.layer_norm(x, self.vector(WIDTH, 1), self.vector(WIDTH), epsilon=1e-12)


def resnet():
    """The graph, and feeds at two sizes."""
    p = _Parameters()
    with Builder() as builder:
        shape = (Symbol("batch"), 3, Symbol("height"), Symbol("width"))
        x = ops.relu(p.conv_norm(builder.input("image", TensorType(FLOAT32, shape)), 8, 7, 2))
        x = ops.pool("max", x, [3, 3], strides=[2, 2], padding=([1, 1], [1, 1]))
        for filters, stride, groups in [(16, 1, 1), (16, 1, 4), (32, 2, 2)]:
            y = ops.relu(p.conv_norm(x, filters // 4, 1))
            y = ops.relu(p.conv_norm(y, filters // 4, 3, stride, groups))
            skip = x if x.shape[1] == filters else p.conv_norm(x, filters, 1, stride)
            x = ops.relu(p.conv_norm(y, filters, 1) + skip)
        builder.output("logits", p.linear(ops.mean(x, [2, 3]), 10))
    return builder.graph, [{"image": noise(1, 3, 32, 32)}, {"image": noise(3, 3, 21, 40)}]


def _encoder_layer(p, x, mask):
    def heads(rows):
        return ops.transpose(ops.reshape(rows, [*x.shape[:2], HEADS, WIDTH // HEADS]), [0, 2, 1, 3])

    query, key, value = (heads(p.linear(x, WIDTH)) for _ in range(3))
    scores = ops.matmul(query, ops.transpose(key, [0, 1, 3, 2])) / 4 + mask
    mixed = ops.transpose(ops.matmul(ops.softmax(scores), value), [0, 2, 1, 3])
    x = p.layer_norm(p.linear(ops.reshape(mixed, x.shape), WIDTH) + x)
    hidden = p.linear(x, 2 * WIDTH)
    hidden = hidden * (ops.erf(hidden / 2**0.5) + 1) * 0.5
    return p.layer_norm(p.linear(hidden, WIDTH) + x)


def bert():
    """The graph, and feeds at two sizes."""
    p = _Parameters()
    with Builder() as builder:
        batch, length = shape = Symbol("batch"), Symbol("length")
        ids, seen = (builder.input(name, TensorType(INT64, shape)) for name in ("ids", "mask"))
        places = ops.gather(p.weights(LONGEST, WIDTH), ops.positions([length], 0))
        x = p.layer_norm(ops.gather(p.weights(WORDS, WIDTH), ids) + places)
        mask = ops.reshape((1 - ops.cast(seen, FLOAT32)) * -1e9, [batch, 1, 1, length])
        for _ in range(2):
            x = _encoder_layer(p, x, mask)
        builder.output("states", x)
        builder.output(
            "pooled", ops.tanh(p.linear(ops.gather(x, ops.constant(0, INT64), 1), WIDTH))
        )

    def feeds(*shape):
        mask = np.arange(shape[1]) < shape[1] - 2 * np.arange(shape[0])[:, None]
        return {"ids": small(*shape, low=0, high=WORDS), "mask": mask.astype(np.int64)}

    return builder.graph, [feeds(1, 7), feeds(3, 37)]


NETWORKS = {"resnet": resnet, "bert": bert}
