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
    """Trace `function` at the sizes of `inputs`, and compare at both ends of `opt_level`.

    Let one function return many results. With `free`, as for `traced`, it is also traced with open
    sizes. `others` are more tuples of inputs for the last model. `oracle` stands in for a function
    that TensorFlow cannot run on a CPU.
    """
    cases = [(case, eagerly(oracle or function, *case)) for case in (inputs, *others)]
    trials = [(False, cases[:1]), (free, cases)] if free else [(False, cases)]
    for shapes, trial in trials:
        graph = ferrule.import_model(traced(function, *inputs, free=shapes))
        for opt_level in (0, 2):
            model = ferrule.compile(graph, opt_level=opt_level)
            for case, expected in trial:
                setting = f"{opt_level=}, free={shapes}, fed {[np.shape(x) for x in case]}"
                _compare(model(*case), expected, setting, rtol, atol)


def _compare(actual, expected, setting, rtol, atol):
    for index, (result, wanted) in enumerate(zip(actual, expected, strict=True)):
        try:
            testing.assert_close(result, wanted, rtol, atol)
        except AssertionError as error:
            raise AssertionError(f"result {index} at {setting}: {error}") from None
