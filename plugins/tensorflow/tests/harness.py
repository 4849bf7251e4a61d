"""Holds what Ferrule makes of a function against eager TensorFlow."""

import numpy as np
import tensorflow as tf

import ferrule
from ferrule import testing
from ferrule.testing import noise
from ferrule_tensorflow.tensors import to_array, to_tensor

__all__ = ["check", "compiled", "eagerly", "noise", "traced"]


def traced(function, *inputs, free=False):
    """The concrete function, whose results are one flat list.

    `free` is `True` to leave every size open, or a shape for each input with `None` for some.
    """
    shapes = free or [np.shape(x) for x in inputs]
    if free is True:
        shapes = [[None] * np.ndim(x) for x in inputs]
    specs = [
        tf.TensorSpec(shape, to_tensor(np.asarray(x)).dtype)
        for shape, x in zip(shapes, inputs, strict=True)
    ]
    flat = tf.function(lambda *xs: tf.nest.flatten(function(*xs)), autograph=False)
    return flat.get_concrete_function(*specs)


def compiled(function, *inputs, free=False, **options):
    """The model of `traced`."""
    return ferrule.compile(traced(function, *inputs, free=free), **options)


def eagerly(function, *inputs):
    """A function's results as a flat list of arrays."""
    results = function(*(to_tensor(np.asarray(x)) for x in inputs))
    return [to_array(tf.convert_to_tensor(item)) for item in tf.nest.flatten(results)]


def check(function, *inputs, free=False, others=(), oracle=None, rtol=1e-5, atol=1e-5):
    """Trace `function` once, and compare at both ends of `opt_level`.

    Let one function return many results. With `free`, as for `traced`, it is converted both with
    open sizes and with those of `inputs`, and `others` are more tuples of inputs for the former.
    `oracle` stands in for a function that TensorFlow cannot run on a CPU.
    """

    def expected(feeds):
        return eagerly(oracle or function, *feeds.values())

    first, *more = ({f"xs_{i}": x for i, x in enumerate(case)} for case in (inputs, *others))
    settings = {"expected": expected, "free": {}, "opt_levels": (0, 2), "rtol": rtol, "atol": atol}
    testing.check(traced(function, *inputs, free=free), first, others=more, **settings)
