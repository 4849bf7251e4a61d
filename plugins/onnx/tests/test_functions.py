"""Model-local functions, and operators that are converted by the bodies in their schemas."""

import numpy as np
import pytest

import ferrule
from ferrule.frontend import ConverterMap
from ferrule.testing import assert_close, noise
from ferrule_onnx.functions import expand_schema_function
from ferrule_onnx.opsets import known_converters
from ferrule_onnx.plugin import OnnxFrontend
from harness import check_model, parse_model, run_ort, single_node

HEADER = '<domain: "local", opset_import: ["": 21, "local": 1]>'
X = noise(2, 3, 4)


def with_functions(body, *functions, outputs="float[] y"):
    defined = "\n".join(text if text.startswith("<") else HEADER + text for text in functions)
    return parse_model(f"g (float[2, 3, 4] x) => ({outputs}) {{ {body} }} {defined}", local=1)


def test_attributes_are_given_defaulted_passed_on_or_left_out():
    model = with_functions(
        """a = local.Outer<slope = 0.5>(x)
        b = local.Outer(x)
        c = local.Inner(x)
        d = local.Bare(x)""",
        "Outer <slope> (x) => (y) { y = local.Inner<alpha: float = @slope>(x) }",
        "Inner <alpha: float = 3.0> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }",
        "Bare <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }",
        outputs="float[] a, float[] b, float[] c, float[] d",
    )
    expected = [np.where(X < 0, X * np.float32(slope), X) for slope in (0.5, 3, 3, 0.01)]
    check_model(model, {"x": X}, oracle=expected)


def test_calls_with_different_tensors_do_not_share_a_body():
    model = with_functions(
        "a = local.Shift<by = float[1] {1}>(x)  y = local.Shift<by = float[1] {2}>(a)",
        "Shift <by> (x) => (y) { w = Constant<value: tensor = @by>()  y = Add(x, w) }",
    )
    check_model(model, {"x": X}, oracle=[X + 3])


def test_overloads():
    model = with_functions(
        "a = local.F:first(x)  y = local.F:second(a)",
        '<domain: "local", overload: "first", opset_import: ["": 21]> F (x) => (y) { y = Abs(x) }',
        '<domain: "local", overload: "second", opset_import: ["": 21]> F (x) => (y) { y = Neg(x) }',
    )
    check_model(model, {"x": X}, oracle=[-abs(X)])


def test_a_function_has_its_own_opsets():
    model = with_functions(
        "y = local.Old(x)",
        '<domain: "local", opset_import: ["": 11]> Old (x) => (y) { y = Softmax(x) }',
    )
    check_model(model, {"x": X}, oracle=run_ort(*single_node("Softmax", X, opset=11)))


def test_inputs_and_outputs_may_be_left_out():
    model = with_functions(
        'high = Constant<value_float = 0.5>()  "", y = local.F(x, "", high)',
        "F (x, low, high) => (sum, y) { sum = Add(x, low)  y = Clip(x, low, high) }",
    )
    check_model(model, {"x": X}, oracle=[np.minimum(X, np.float32(0.5))])


def test_a_subgraph_in_a_function_sees_its_attributes_and_not_its_caller():
    model = with_functions(
        "v = Neg(x)  y = local.Repeat<slope = 0.5>(x)",
        """Repeat <slope> (start) => (end) {
            count = Constant<value_int = 3>()
            end = Loop(count, "", start) <body = b (int64 i, bool c, float[] v)
                => (bool d, float[] w) {
                d = Identity(c)
                w = LeakyRelu<alpha: float = @slope>(v)
            }>
        }""",
    )
    check_model(model, {"x": X}, oracle=[np.where(X < 0, X / 8, X)])


def test_a_body_cannot_read_its_caller():
    with pytest.raises(ferrule.ModelError, match="nothing defines the tensor 'x'"):
        ferrule.import_model(with_functions("y = local.F(x)", "F (a) => (b) { b = Add(a, x) }"))


def test_a_graph_that_is_passed_to_a_function_may_not_capture():
    model = with_functions(
        "y = local.F<branch = t () => (float[] a) { a = Neg(x) }>(x)",
        """F <branch> (x) => (y) {
            yes = Constant<value = bool {1}>()
            y = If<then_branch: graph = @branch, else_branch: graph = @branch>(yes)
        }""",
    )
    with pytest.raises(ferrule.UnsupportedError, match="reads its caller's tensors"):
        ferrule.import_model(model)


def test_recursion_is_refused():
    model = with_functions(
        "y = local.F(x)", "F (x) => (y) { y = local.G(x) }", "G (x) => (y) { y = local.F(x) }"
    )
    with pytest.raises(ferrule.ModelError, match="'local::F' calls itself"):
        ferrule.import_model(model)


@pytest.mark.parametrize(
    ("depth", "body", "message"),
    [
        (30, "a = local.F{0}(x)  y = local.F{0}(a)", "expand to more than"),
        (2000, "y = local.F{0}(x)", "nested more than"),
    ],
)
def test_functions_that_expand_without_measure_are_refused(depth, body, message):
    chain = [f"F{level} (x) => (y) {{ {body.format(level + 1)} }}" for level in range(depth)]
    model = with_functions("y = local.F0(x)", *chain, f"F{depth} (x) => (y) {{ y = Neg(x) }}")
    with pytest.raises(ferrule.UnsupportedError, match=message):
        ferrule.import_model(model)


@pytest.fixture
def compile_by_body(monkeypatch):
    """Compiles a model of one node, with the node's converter replaced by its schema's body."""

    def compile_model(model):
        by_body = ConverterMap()

        @by_body.add(model.graph.node[0].op_type, since=model.opset_import[0].version)
        def expand(*inputs, context, **attributes):
            return expand_schema_function(context, inputs, attributes)

        converters = ConverterMap(known_converters(), by_body)
        monkeypatch.setattr(OnnxFrontend, "converters", lambda _: converters)
        return ferrule.compile(model)

    return compile_model


@pytest.mark.parametrize(
    ("op_type", "operands", "node"),
    [
        ("Selu", [X], {"gamma": 2.0}),
        ("Softsign", [X], {"opset": 7}),
        ("Gelu", [X], {"approximate": "tanh"}),
        ("Clip", [X, None, np.float32(0.5)], {}),
        ("LayerNormalization", [X, noise(3, 4)], {"axis": 1, "outputs": 2}),
    ],
)
def test_schema_bodies(compile_by_body, op_type, operands, node):
    model, feeds = single_node(op_type, *operands, **node)
    assert_close(list(compile_by_body(model).run(feeds).values()), run_ort(model, feeds))


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [("Selu", {"beta": 1.0}, "attribute 'beta'"), ("Neg", {}, "no body")],
)
def test_what_a_schema_does_not_cover_is_refused(compile_by_body, op_type, attributes, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        compile_by_body(single_node(op_type, X, **attributes)[0])
