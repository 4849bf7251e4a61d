"""`verify`, with a fault planted at each stage of compilation."""

import dataclasses
import itertools

import numpy as np
import pytest

import ferrule
from ferrule import ops, rewriting, testing
from ferrule.frontend import ConverterMap, SourceInput
from ferrule.ir import FLOAT32, Builder, TensorType
from ferrule.passes.rewriter import Rewrite
from ferrule.targets.cpu.context import CpuLowering
from ferrule.tools.diagnosis import fewest_that_fail
from ferrule.tools.tolerance import Tolerance, default_rtol
from frontend.toy import Toy, model, node, offering, plugin
from tools.net import Net, noise, perceptron, rows

X = {"x": noise(4, 5, seed=3)}


def converting(op_type, function):
    converters = ConverterMap()
    converters.add(op_type)(function)
    return plugin(ferrule_converters=lambda frontend: converters)


def located(report):
    assert not report
    return report.finding.cause, report.finding.node.name


@pytest.mark.parametrize("inputs", [X, (X["x"],), {"x": X["x"].tolist()}, None])
def test_a_right_model_passes(inputs):
    report = ferrule.verify(perceptron(outputs=["y", "hidden"]), inputs)
    assert (report.ok, report.finding, list(report.outputs)) == (True, None, ["y", "hidden"])
    assert report.outputs["y"].size == (6 if inputs is None else 12)
    assert report.outputs["y"].max_absolute < 1e-6
    assert "matches the net source" in str(report)


@pytest.mark.parametrize(
    ("op_type", "wrong", "name", "problem"),
    [
        ("Relu", lambda x: ops.leaky_relu(x, 0.1), "/hidden", "elements differ"),
        ("Relu", lambda x: x, "/hidden", "elements differ"),
        ("Tanh", lambda x: ops.tanh(x) * 1.02, "/squashed", "12 of 12"),
        ("Tanh", lambda x: ops.log(x) * 0, "/squashed", "elements differ"),
        ("Softmax", lambda x: ops.transpose(x, [1, 0]), "/y", "should be float32[4, 3]"),
    ],
)
def test_a_wrong_converter_is_found_at_its_node(install, op_type, wrong, name, problem):
    install(net=offering(Net()), wrong=converting(op_type, wrong))
    report = ferrule.verify(perceptron(), X)
    assert located(report) == ("converter", name)
    assert problem in report.finding.problem
    assert f"{op_type} node '{name}'" in str(report)


def test_a_tensor_that_the_framework_hides_leaves_a_doubt(install):
    install(net=offering(Net(hidden=["hidden"])), wrong=converting("Relu", lambda x: x))
    report = ferrule.verify(perceptron(), X)
    assert located(report) == ("converter", "/logits")
    assert "may be an earlier node" in report.finding.explanation


def test_a_plugins_wrong_rewrite_is_found_by_bisection(install):
    rewrites = rewriting.Rewrites()

    @rewrites.add(rewriting.node("tanh", rewriting.capture("x")))
    def hard_tanh(x):
        return ops.clip(x, -1, 1)

    install(net=offering(Net()), fast=plugin(ferrule_rewrites=lambda: rewrites))
    report = ferrule.verify(perceptron(), X)
    assert located(report) == ("rewrite", "/squashed")
    assert report.finding.rewrites == ("fast.hard_tanh",)
    assert ferrule.verify(perceptron(), X, opt_level=1).ok


def test_a_wrong_rewrite_of_the_core_is_found(monkeypatch):
    right = Rewrite.build

    def build(rewrite, root, match):
        result = right(rewrite, root, match)
        return result * 0.5 if rewrite.name == "merge_biases" else result

    monkeypatch.setattr(Rewrite, "build", build)
    source = model(
        node("MatMul", "x w", "a"),
        node("Add", "a bias", "b"),
        node("Add", "b bias", "c"),
        node("Tanh", "c", "y"),
        inputs={"x": rows(5)},
        constants={"w": noise(5, 3), "bias": noise(3)},
    )
    report = ferrule.verify(source, X)
    assert located(report) == ("rewrite", "/c")
    assert report.finding.rewrites == ("merge_biases",)


def test_bisection_finds_exactly_the_names_that_fail_together():
    names = list("abcdef")
    for count in (1, 2, 3, 6):
        for needed in itertools.combinations(names, count):
            assert fewest_that_fail(names, set(needed).issubset) == list(needed)


def tamper(monkeypatch, kernel, **wrong):
    """Make a kernel of the CPU with other attributes than it is asked for."""
    right = CpuLowering.call

    def call(self, name, *arguments, **attributes):
        right(self, name, *arguments, **(attributes | wrong if name == kernel else attributes))

    monkeypatch.setattr(CpuLowering, "call", call)


@pytest.fixture
def _wrong_softmax_kernel(monkeypatch):
    tamper(monkeypatch, "softmax", log=True)


@pytest.mark.usefixtures("_wrong_softmax_kernel")
def test_a_wrong_kernel_is_told_from_a_wrong_converter():
    assert located(ferrule.verify(perceptron(), X)) == ("kernel", "/y")


@pytest.mark.usefixtures("_wrong_softmax_kernel")
def test_a_wrong_kernel_is_told_from_the_rewrite_that_leads_to_it():
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (4, 5)))
        powers = ops.exp(x - ops.reduce("max", x, [1], keepdims=True))
        builder.output("y", powers / ops.reduce("sum", powers, [1], keepdims=True))
    assert ferrule.verify(builder.graph, X, opt_level=1).ok
    report = ferrule.verify(builder.graph, X)
    assert (report.finding.cause, report.finding.node.op_type) == ("kernel", "softmax")


def test_a_wrong_epilogue_is_blamed_on_fusion(monkeypatch):
    tamper(monkeypatch, "matmul", low=0.25)  # only a fused ReLU turns the clamp on
    assert located(ferrule.verify(perceptron(), X)) == ("fusion", "/hidden")


def test_random_numbers_are_named_as_the_cause():
    source = perceptron(node("Noise", "y", "noisy"), outputs=["noisy"])
    assert located(ferrule.verify(source, X)) == ("randomness", "/noisy")
    assert ferrule.verify(source, X, outputs=["y"]).ok


def test_a_file_is_compared_with_the_references(tmp_path):
    ferrule.compile(perceptron()).save(tmp_path / "m.ferrule")
    report = ferrule.verify(tmp_path / "m.ferrule", X)
    assert (report.ok, report.oracle) == (True, "its NumPy references")


def test_a_source_that_must_be_traced_is_traced_on_the_inputs(install):
    class Traced(Net):
        def read(self, source, options):
            if options.example is None:
                raise ferrule.InputError("it needs `example`")
            shape = options.example["x"].shape
            return dataclasses.replace(
                source, inputs={"x": SourceInput(TensorType(FLOAT32, shape))}
            )

    install(net=offering(Traced()))
    assert ferrule.verify(perceptron(), X).ok
    assert ferrule.verify(perceptron(), example=X).outputs["y"].size == 12


def test_given_tolerances_decide(install):
    install(net=offering(Net()), wrong=converting("Softmax", lambda x: ops.softmax(x) + 1e-5))
    assert ferrule.verify(perceptron(), X).ok
    assert located(ferrule.verify(perceptron(), X, rtol=0, atol=5e-6)) == ("converter", "/y")
    assert ferrule.verify(perceptron(), X, rtol=0, atol=2e-5).ok


@pytest.mark.parametrize(
    ("expected", "error", "ok"),
    [
        ([1e4, -2e4, 0.0], 1.0, True),
        ([1e-3, 2e-3, 0.0], 5e-5, False),
        ([-3e38, -3e38, -3e38, 1.0], 0.1, False),
        ([0.0, 0.0], 1e-7, True),
        ([100_000, 200_000], 1, False),
    ],
)
def test_the_default_tolerance_follows_the_scale(expected, error, ok):
    expected = np.array(expected)
    assert Tolerance(1e-3, None).of_output(expected + error, expected).ok == ok


def test_coarse_floats_widen_the_default_tolerance():
    graph = ferrule.import_model(perceptron())
    assert default_rtol(graph, None) == 1e-3
    assert default_rtol(graph, "tf32") == 2**-6
    with Builder(graph):
        ops.cast(graph.inputs["x"], "bfloat16")
    assert default_rtol(graph, None) == 2**-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": {"z": 1.0}}, "no input 'z'"),
        ({"inputs": X["x"]}, "mapping or a tuple"),
        ({"inputs": {"x": noise(4, 4)}}, "has shape"),
        ({"rtol": -1}, "`rtol`"),
        ({"atol": float("nan")}, "`atol`"),
        ({"atol": "small"}, "`atol`"),
    ],
)
def test_bad_arguments_are_input_errors(arguments, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.verify(perceptron(), **arguments)


def test_a_frontend_that_cannot_run_its_source_says_so(install):
    install(toy=offering(Toy()))
    with pytest.raises(ferrule.UnsupportedError, match="own framework"):
        ferrule.verify(model(node("Neg", "x", "y")))


def test_a_model_that_is_cut_short_takes_the_same_inputs():
    source = perceptron()
    source = dataclasses.replace(
        source,
        inputs={**source.inputs, "z": source.inputs["x"]},
        graph=dataclasses.replace(source.graph, inputs=[*source.graph.inputs, "z"]),
    )
    report = ferrule.verify(source, X | {"z": X["x"]}, outputs=["hidden"])
    assert (report.ok, list(report.outputs)) == (True, ["hidden"])


def test_no_outputs_cannot_pass():
    with pytest.raises(ferrule.InputError, match="`outputs` is empty"):
        ferrule.verify(perceptron(), X, outputs=[])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opt_levels": []}, "nothing would be checked"),
        ({"rtol": np.nan}, "`rtol` must be"),
        ({"atol": np.inf}, "`atol` must be"),
        ({"shapes": {}}, "not from `shapes`"),
        ({"others": X}, "must map names to arrays"),
    ],
)
def test_check_refuses_what_it_cannot_check(options, message):
    with pytest.raises(ferrule.InputError, match=message):
        testing.check(perceptron(), X, **options)
