"""Running a source in ONNX Runtime, for `verify`."""

import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
from ferrule import ops
from ferrule.frontend import ConverterMap, ReadOptions
from ferrule.testing import assert_close, noise
from ferrule_onnx.opsets import known_converters
from ferrule_onnx.plugin import OnnxFrontend
from harness import make_model, parse_model

FEEDS = {"x": noise(3, 40), "other": noise(3, 50)}
WEIGHT = noise(40, 50)


def network():
    nodes = [
        helper.make_node("MatMul", ["x", "weight"], ["product"]),
        helper.make_node("Tanh", ["product"], ["active"], "/tanh"),
        helper.make_node("Add", ["active", "other"], ["y"]),
    ]
    return make_model(nodes, FEEDS, ["y"], {"weight": WEIGHT})


def run(source, feeds, outputs=None):
    frontend, options = OnnxFrontend(), ReadOptions(outputs=outputs)
    return frontend.run(source, frontend.read(source, options), feeds, options)


@pytest.mark.parametrize("form", ["proto", "bytes", "external data"])
def test_outputs_and_the_tensors_before_them(form, tmp_path):
    source = network().SerializeToString() if form == "bytes" else network()
    if form == "external data":
        onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
        source = tmp_path / "m.onnx"
    product = FEEDS["x"] @ WEIGHT
    assert_close(run(source, FEEDS)["y"], np.tanh(product) + FEEDS["other"])
    inner = run(source, {"x": FEEDS["x"]}, ["active", "product"])
    assert_close([inner["product"], inner["active"]], [product, np.tanh(product)])
    assert form != "proto" or source == network()


def test_a_tensor_that_numpy_cannot_hold_is_left_out():
    model = parse_model("g (float[2] x) => (float[2] y) { b = Cast<to=16>(x) y = Cast<to=1>(b) }")
    assert list(run(model, {"x": noise(2)}, ["b", "y"])) == ["y"]


def test_without_onnx_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ferrule.UnsupportedError, match="pip install onnxruntime"):
        ferrule.verify(network(), FEEDS)


def test_verify_names_a_wrong_converter(monkeypatch):
    assert ferrule.verify(network(), FEEDS).ok
    converters = ConverterMap()
    converters.add("Tanh", since=13)(ops.sigmoid)
    planted = ConverterMap(known_converters(), converters)
    monkeypatch.setattr(OnnxFrontend, "converters", lambda _: planted)
    assert "Tanh node '/tanh'" in str(ferrule.verify(network(), FEEDS).finding)


QUANTIZED = """g (float[n, 64] x) => (float[n, 64] y)
    <float scale = {0.03125}, uint8 zero = {128}> {
    codes = QuantizeLinear(x, scale, zero)
    snapped = DequantizeLinear(codes, scale, zero)
    bent = Tanh(snapped)
    mixed = MatMul(bent, weight)
    again, step, offset = DynamicQuantizeLinear(mixed)
    y = DequantizeLinear(again, step, offset)
}"""


def verify_quantized():
    model = parse_model(QUANTIZED)
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(64, 64), "weight"))
    for node in model.graph.node:
        node.name = node.output[0]
    x = noise(8192, 64)
    x[0, 0] = 2.5 / 32
    return ferrule.verify(model, {"x": x})


def test_a_quantised_model_passes_although_codes_differ():
    report = verify_quantized()
    assert (report.ok, report.by_stretches) == (True, True), report


@pytest.mark.parametrize(
    "wrong", [lambda x: ops.floor(x + 0.5), lambda x: ops.round_even(x) + 1], ids=["ties", "zero"]
)
def test_a_slightly_wrong_quantiser_is_named(monkeypatch, wrong):
    quantize = ops.quantize
    monkeypatch.setattr(
        ops, "quantize", lambda x, scale, *rest, **_: quantize(wrong(x / scale), 1, *rest)
    )
    finding = verify_quantized().finding
    assert (finding.cause, finding.node.name) == ("converter", "codes")


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_code_that_is_off_by_one_is_not_taken_for_rounding(monkeypatch, shift):
    model = parse_model(
        """g (float[n] x) => (uint8[n] y) <float scale = {0.3}, uint8 zero = {128}> {
            y = QuantizeLinear(x, scale, zero)
        }"""
    )
    quantize = ops.quantize
    monkeypatch.setattr(
        ops,
        "quantize",
        lambda x, scale, zero, *rest, **_: quantize(
            x, scale, ops.cast(zero, "int32") + shift, *rest
        ),
    )
    assert ferrule.verify(model, {"x": noise(9)}).finding.problem.startswith("9 of 9")


@pytest.mark.parametrize("outputs", [None, ["y"]])
def test_a_decoder_whose_first_step_is_another_branch_is_followed_through_its_steps(outputs):
    decoder = parse_model("""g (
        float[b, n, 4] x, float[b, 1, t] mask, float[b, p, 4] past_0, bool cached
    ) => (float[b, 1, 4] y, float[b, q, 4] present_0) {
        present_0 = If(cached) <
            then_branch = later () => (joined) { joined = Concat<axis = 1>(past_0, x) },
            else_branch = first () => (same) { same = Identity(x) }
        >
        y = MatMul(mask, present_0)
    }""")
    series = [
        {"x": noise(3, new, 4), "mask": noise(3, 1, total), "cached": np.array(new < total)}
        for new, total in [(5, 5), (1, 6), (0, 6), (2, 8)]
    ]
    report = ferrule.verify(decoder, series, state="auto", outputs=outputs)
    assert (report.ok, report.steps, report.state["past_0"].size) == (True, 4, 3 * 25 * 4)
