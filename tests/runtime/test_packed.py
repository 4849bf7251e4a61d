"""Products with weights that stay compressed, by each of the kernel's ways."""

import pickle

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from ferrule.ir import UNKNOWN, Builder, TensorType, evaluate
from ferrule.ops.quantization.packed import unpack_codes
from ferrule.tools.kernels import kernels_of
from runtime.methods import in_runs, methods
from samples.sample import assert_close, noise

DEPTH, COLUMNS = 555, 53


@pytest.mark.usefixtures("isa")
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


@pytest.fixture(params=[name for name in _native.instruction_sets() if name != "baseline"])
def integer_isa(request, monkeypatch):
    monkeypatch.setenv("FERRULE_ISA", request.param)


def rounding_product(bits, block, zeros, scale_type="float32", codes=None):
    """A model, and its weights in float64."""
    blocks = -(-DEPTH // block)
    codes = noise(COLUMNS, -(-DEPTH * bits // 8), dtype="uint8") if codes is None else codes
    scales = ops.constant(noise(COLUMNS, blocks) / 2**bits, scale_type)
    zeros = np.asarray(zeros)
    with Builder() as builder:
        x = builder.input("x", TensorType(np.dtype("float32"), (UNKNOWN, DEPTH)))
        operands = ops.constant(codes), scales, ops.constant(zeros)
        builder.output("y", ops.packed_matmul(x, *operands, bits=bits, block=block, rounds=True))
    scale, zero = (
        np.broadcast_to(item, (COLUMNS, blocks)).astype(float).repeat(block, 1)[:, :DEPTH]
        for item in (scales.constant, zeros)
    )
    return ferrule.compile(builder.graph), (unpack_codes(codes, bits)[:, :DEPTH] - zero) * scale


@pytest.mark.usefixtures("integer_isa")
@pytest.mark.parametrize(
    ("bits", "block", "zeros", "scale_type"),
    [
        (4, 32, np.uint8(8), "bfloat16"),
        (4, 64, noise(COLUMNS, 9, dtype="uint8") >> 4, "float16"),
        (8, 32, np.uint8(128), "float32"),
        (8, 128, np.uint8(3), "bfloat16"),
        (8, 32, noise(COLUMNS, 1) * 30, "float32"),
    ],
)
def test_integer_dot_products_sum_the_rounded_rows(bits, block, zeros, scale_type):
    model, weights = rounding_product(bits, block, zeros, scale_type)
    x = noise(161, DEPTH) * np.exp(3 * noise(161, DEPTH, seed=1))
    x[5, 32:64] = 0
    y = model(x)
    assert methods(model)[0].startswith("blocks_")
    errors = np.abs(y - in_runs(x, model, bits) @ weights.T)
    assert (errors <= 1e-5 * (np.abs(x) @ np.abs(weights.T))).all()
    for rows in (1, 2, 3, 4, 8):  # a draft is checked by the very sums that decoding would make
        np.testing.assert_array_equal(model(x[:rows]), y[:rows])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), y)


@pytest.mark.usefixtures("integer_isa")
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("byte", [0, 255])
def test_the_greatest_integer_sums_do_not_saturate(bits, byte):
    codes = np.full((COLUMNS, -(-DEPTH * bits // 8)), byte, np.uint8)
    model, weights = rounding_product(bits, 32, np.uint8(2 ** (bits - 1)), codes=codes)
    x = np.float32([[1], [-1]]).repeat(DEPTH, 1)
    assert_close(model(x), (x @ weights.T).astype("float32"))
    x = np.abs(noise(9, DEPTH))
    errors = np.abs(model(x) - in_runs(x, model, bits) @ weights.T)
    assert (errors <= 1e-5 * (x @ np.abs(weights.T))).all()


@pytest.mark.usefixtures("integer_isa")
def test_a_row_that_is_not_finite_spoils_its_own_sums_and_no_others():
    model, _ = rounding_product(4, 32, np.uint8(8))
    x = noise(5, DEPTH)
    x[1, 7], x[3, -1], x[4] = np.nan, -np.inf, 1e-42
    assert np.isfinite(model(x)).sum(1).tolist() == [COLUMNS, 0, COLUMNS, 0, COLUMNS]
