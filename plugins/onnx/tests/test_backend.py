"""ONNX's Backend API."""

import numpy as np
import pytest
from onnx import helper

import ferrule
from ferrule.testing import assert_close, noise
from ferrule_onnx import backend
from harness import parse_model

X, Z = noise(2, 3), noise(3)


def test_inputs_and_outputs_go_by_position_or_by_name():
    prepared = backend.prepare(
        parse_model("""g (float[n, 3] x, float[3] z) => (float[n, 3] y, float[3] negated) {
            y = Sub(x, z)
            negated = Neg(z)
        }"""),
        threads=1,
    )
    for inputs in ([X, Z], (X, Z), {"z": Z, "x": X}):
        outputs = prepared.run(inputs)
        assert_close(list(outputs), [X - Z, -Z])
        assert outputs["negated"] is outputs[1]
    with pytest.raises(ferrule.InputError, match="2 inputs, not 1"):
        prepared.run(X)


def test_an_input_without_a_rank_takes_any():
    prepared = backend.prepare(parse_model("g (float[] x) => (float[] y) { y = Neg(x) }"))
    for x in (X, Z, noise(5), noise()):
        assert_close(list(prepared.run(x)), [-x])


def test_state_is_refused():
    with pytest.raises(ferrule.InputError, match="keep no state"):
        backend.prepare(parse_model("g (float x) => (float y) { y = Neg(x) }"), state={"x": "y"})


def test_run_node():
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_close(list(backend.run_node(clip, [X, np.float32(0)])), [np.minimum(X, 0)])
    old_clip = helper.make_node("Clip", ["x"], ["y"], min=0.0)
    assert_close(list(backend.run_node(old_clip, [X], opset_version=7)), [np.maximum(X, 0)])
    join = helper.make_node("ConcatFromSequence", ["items"], ["y"], axis=0)
    assert_close(list(backend.run_node(join, [[Z, X[0, :2]]])), [np.concatenate([Z, X[0, :2]])])


def test_devices_and_compatibility():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("ABACUS")
    assert not backend.is_compatible(parse_model("g (float x) => (float y) { y = Unheard(x) }"))
