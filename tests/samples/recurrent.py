"""Recurrent layers."""

import numpy as np

from ferrule import ops
from samples.sample import Fixed, Sample, noise, weights

LAYERS = [
    ("lstm", "ifco", "bidirectional"),
    ("lstm", "iofc", "forward"),
    ("gru", "rzh", "reverse"),
    ("gru_reset_before", "zrh", "bidirectional"),
    ("tanh", "h", "forward"),
    ("relu", "h", "reverse"),
]


def layer(cell, order, direction, width, features=3):
    """A function of the sequence, the first state and perhaps the lengths."""
    count, columns = 1 + (direction == "bidirectional"), len(order) * width

    def build(x, hidden, lengths=None):
        matrices = [
            noise(count, columns, size) / np.float32(size**0.5) for size in (features, width)
        ]
        biases = [weights(count, columns, seed=seed) for seed in (1, 2)]
        states = [hidden, -hidden] if cell == "lstm" else [hidden]
        options = {"order": order, "direction": direction, "lengths": lengths}
        outputs, last = ops.recurrent(
            cell, x, *map(ops.constant, matrices), biases, states, **options
        )
        return outputs, *last

    return build


def samples():
    for index, (cell, order, direction) in enumerate(LAYERS):
        hidden = noise(1 + (direction == "bidirectional"), 2, 5)
        lengths = [Fixed(np.array([1, 3]))] * (index % 2)
        yield Sample(
            f"recurrent-{cell}-{order}",
            layer(cell, order, direction, 5),
            noise(3, 2, 3),
            hidden,
            *lengths,
        )
