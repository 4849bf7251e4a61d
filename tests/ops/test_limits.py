"""What the op library refuses, where going on would give a wrong number or a stray exception."""

import pytest

import ferrule
from ferrule import ops
from samples.sample import Sample, noise


@pytest.mark.parametrize(
    ("build", "x", "error", "message"),
    [
        (
            ops.mean,
            noise(3, dtype="complex64"),
            ferrule.UnsupportedError,
            "does not take complex64",
        ),
        (lambda x: ops.unsqueeze(x, range(32)), noise(3), ferrule.UnsupportedError, "at most 32"),
        (lambda x: ops.pool("max", x, [2], strides=[1.5]), noise(1, 1, 4), TypeError, "integer"),
    ],
)
def test_refusals(build, x, error, message):
    with pytest.raises(error, match=message):
        Sample("", build, x).graph()
