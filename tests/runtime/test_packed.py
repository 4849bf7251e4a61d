"""Products with weights that stay compressed, by both of the kernel's ways."""

import pickle

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import UNKNOWN, Builder, TensorType, evaluate
from ferrule.tools.kernels import kernels_of
from samples.sample import assert_close, noise

pytestmark = pytest.mark.usefixtures("isa")

DEPTH, COLUMNS = 555, 53


@pytest.mark.parametrize(("bits", "block"), [(2, 32), (4, 8), (4, 128), (8, 4), (8, 555), (4, 5)])
def test_packed_weights_with_every_kind_of_zero_point(bits, block):
    blocks = -(-DEPTH // block)
    codes = ops.constant(noise(COLUMNS, -(-DEPTH * bits // 8), dtype="uint8"))
    scales = ops.constant(noise(COLUMNS, blocks) / np.float32(2**bits * 12))
    whole = noise(COLUMNS, blocks, dtype="uint8") >> (8 - bits)
    with Builder() as builder:
        x = builder.input("x", TensorType(scales.dtype, (UNKNOWN, DEPTH)))
        for i, zeros in enumerate([None, ops.constant(whole), ops.constant(noise(COLUMNS, 1))]):
            y = ops.packed_matmul(x, codes, scales, zeros, bits=bits, block=block)
            y = y + ops.constant(noise(COLUMNS)) + ops.narrow(x, 1, 0, COLUMNS)
            builder.output(f"y{i}", ops.tanh(ops.relu(y)))
    feeds = [{"x": noise(rows, DEPTH)} for rows in (1, 3, 5, 200)]
    expected = [list(evaluate(builder.graph, feed).values()) for feed in feeds]

    model = ferrule.compile(builder.graph)
    for feed, wanted in zip(feeds, expected, strict=True):
        assert_close(list(model.run(feed).values()), wanted)
    labels = [kernel.site.label for kernel in kernels_of(model._program)]
    assert (labels == ["packed_matmul"] * 3) == (block != 5)  # it takes blocks of whole words
    np.testing.assert_equal(pickle.loads(pickle.dumps(model)).run(feed), model.run(feed))
