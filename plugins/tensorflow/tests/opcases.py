"""What the tests of converters share: proof of which ops a test converts, and awkward operands."""

import functools
import inspect
from unittest import mock

import numpy as np
import pytest

import ferrule
from ferrule.frontend import Converter
from harness import compiled

SPECIAL = np.array(
    [0, -0.0, 0.5, -0.5, 1, -1, 1.5, -2.5, 1e-6, 0.3, -0.7, 7, 90, -90, np.inf, -np.inf, np.nan],
    np.float32,
)


def covers(op_types):
    """Mark a test as the one for some ops. It fails unless it runs the converter of each.

    A test with a parameter `op` is run once for each of them.
    """
    names = op_types.split()

    def decorate(test):
        @functools.wraps(test)
        def watched(*arguments, **keywords):
            convert = Converter.__call__
            with mock.patch.object(
                Converter, "__call__", autospec=True, side_effect=convert
            ) as spy:
                test(*arguments, **keywords)
            converted = {call.args[0].op_type for call in spy.call_args_list}
            assert converted >= ({keywords["op"]} if "op" in keywords else set(names))

        watched.covered_ops = names
        each = "op" in inspect.signature(test).parameters
        return pytest.mark.parametrize("op", names)(watched) if each else watched

    return decorate


def int32(*items):
    """A vector, or a matrix if the items are lists."""
    return np.array(items, np.int32)


def int64(*items):
    return np.array(items, np.int64)


def ramp(*shape, dtype=np.float32):
    """Distinct numbers, so that an element out of place shows."""
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def open_first(*inputs):
    """For `free`: every size of the first input is open, and none of the others."""
    return [[None] * np.ndim(inputs[0]), *map(np.shape, inputs[1:])]


def rejects(function, good, bad, match, free=False):
    """The model runs on the inputs `good`, and says what is wrong with the inputs `bad`."""
    model = compiled(function, *good, free=free)
    model(*good)
    with pytest.raises(ferrule.InputError, match=match):
        model(*bad)
