"""`quantize` in the mode "weights"."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, UNKNOWN, Builder, TensorType, as_dtype, evaluate
from generation.language_models import TEXT, scores_of, transformer
from runtime.methods import in_runs, methods
from samples.sample import noise

DEPTH, COLUMNS = 203, 120


def layer(weights, dtype=FLOAT32):
    with Builder() as builder:
        x = builder.input("x", TensorType(as_dtype(dtype), (UNKNOWN, len(weights))))
        builder.output("y", ops.matmul(x, ops.constant(weights, dtype)))
    return builder.graph


def stored(model):
    """The weights that a model's codes stand for, by the reference."""
    return evaluate(model._graph, {"x": np.eye(DEPTH, dtype=model.inputs[0].dtype)})["y"]


def nearest(weights, bits):
    """Plain rounding, with each block's greatest weight on the lowest code."""
    half = 2 ** (bits - 1)
    blocks = np.pad(weights.T, [(0, 0), (0, -DEPTH % 32)]).reshape(COLUMNS, -1, 32)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1) / -half
    return (np.rint(blocks / steps).clip(-half, half - 1) * steps).reshape(COLUMNS, -1).T[:DEPTH]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("bits", [4, 8])
def test_the_error_is_no_more_than_that_of_plain_rounding(bits, dtype, tmp_path):
    weights = noise(DEPTH, COLUMNS).astype(dtype).astype(FLOAT32)
    x = noise(500, DEPTH).astype(dtype)
    model = ferrule.quantize(layer(weights, dtype), x, mode="weights", bits=bits)
    error, plain = (np.linalg.norm(w - weights) for w in (stored(model), nearest(weights, bits)))
    assert error < 0.97 * plain
    (reported,) = model.accuracy.layers.values()
    assert reported == pytest.approx(error / np.linalg.norm(weights), 0.05)
    y = model(x)
    rounds_inputs = methods(model)[0].startswith("blocks_")
    seen = in_runs(x.astype(FLOAT32), model, bits) if rounds_inputs else x
    missed = np.linalg.norm(seen @ stored(model) - x @ weights) / np.linalg.norm(x @ weights)
    assert model.accuracy.outputs["y"] == pytest.approx(missed, 0.02)
    model.save(tmp_path / "m.ferrule")
    assert (tmp_path / "m.ferrule").stat().st_size < weights.size * (bits + 0.6) / 8 + 1500
    np.testing.assert_array_equal(ferrule.load(tmp_path / "m.ferrule")(x), y)


def test_the_weights_that_meet_large_inputs_are_rounded_best():
    weights, x = noise(DEPTH, COLUMNS), noise(64, DEPTH)
    x[:, ::32] *= 30
    errors = stored(ferrule.quantize(layer(weights), x, mode="weights", bits=4)) - weights
    assert np.std(errors[::32]) < 0.5 * np.std(errors[1::32])


@pytest.mark.parametrize("size", [0, 1e-44, 1e-30, 1e30])
@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_of_any_size_keep_their_precision(bits, size):
    weights = noise(DEPTH, COLUMNS)
    weights[:32] *= np.float32(size)
    errors = stored(ferrule.quantize(layer(weights), mode="weights", bits=bits)) - weights
    assert np.abs(errors[:32]).max() <= max(size * 12 / 2**bits, 1e-37)
    assert np.abs(errors[32:]).max() < 12 / 2**bits


@pytest.mark.parametrize(("mode", "bits"), [("weights", 3), ("weights", 4.0), ("dynamic", 4)])
def test_other_widths_are_refused(mode, bits):
    with pytest.raises(ferrule.InputError, match="`bits` must be 8, or 4 with mode='weights'"):
        ferrule.quantize(layer(noise(DEPTH, COLUMNS)), mode=mode, bits=bits)


def test_a_language_model_needs_no_samples():
    graph = transformer()
    expected = scores_of(graph, TEXT[:20])[-1]
    model = ferrule.quantize(graph, state="auto", mode="weights")
    assert {state.dtype.name for state in model.state} == {"bfloat16"}
    scores = ferrule.Decoder(model).feed(TEXT[:20])
    assert 0 < np.linalg.norm(scores - expected) < 0.05 * np.linalg.norm(expected)
