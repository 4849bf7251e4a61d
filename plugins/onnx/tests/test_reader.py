"""Inputs, outputs, opsets and attributes, and the options of `import_model`."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

import ferrule
from ferrule.ir import FLOAT32, Symbol, TensorType
from ferrule.testing import noise
from ferrule_onnx.opsets import NEWEST_OPSET
from ferrule_onnx.reader import read_model
from harness import check_model, make_model, parse_model, single_node

CHAIN = """g (float[batch, 3] x, float[batch, 3] z) => (float[batch, 3] y) {
    hidden = Neg(x)
    y = Add(hidden, z)
}"""


@pytest.mark.parametrize("size", [-1, "?", "None", "", "-1", None])
def test_sizes_without_a_name_are_free_and_unrelated(size):
    model = make_model([helper.make_node("Neg", ["x"], ["y"])], {}, ["y"])
    model.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [size, size]))
    check_model(model, {"x": noise(2, 5)}, oracle=[-noise(2, 5)])


def test_a_shared_name_binds_sizes_until_shapes_separates_them():
    feeds = {"x": noise(4, 3), "z": noise(1, 3)}
    with pytest.raises(ferrule.InputError, match=r"(?s)batch.*shapes"):
        ferrule.compile(parse_model(CHAIN)).run(feeds)
    separated = ferrule.compile(parse_model(CHAIN), shapes={"z": ("other", 3)})
    np.testing.assert_array_equal(separated.run(feeds)["y"], feeds["z"] - feeds["x"])


def test_shapes_pins_and_frees_by_name_or_glob():
    graph = ferrule.import_model(parse_model(CHAIN), shapes={"*": (2, "width"), "z": (1, 1)})
    assert graph.inputs["x"].shape == graph.outputs["y"].shape == (2, Symbol("width"))
    assert graph.inputs["z"].shape == (1, 1)


def test_an_input_without_a_rank_may_be_given_one():
    model = parse_model("g (float[] x) => (float[] y) { y = Neg(x) }")
    assert ferrule.import_model(model, shapes={"x": (2, None)}).outputs["y"].rank == 2


def test_an_input_of_a_type_that_ferrule_lacks():
    model = parse_model("g (map(int64, float) x) => (float y) { y = Identity(x) }")
    with pytest.raises(ferrule.UnsupportedError, match="input 'x': values of map type"):
        ferrule.import_model(model)


def test_an_initializer_that_is_listed_as_an_input_is_a_weight():
    model = parse_model(
        "g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
    )
    assert list(ferrule.import_model(model).inputs) == ["x"]
    check_model(model, {"x": noise(2)})


def test_stale_shapes_are_ignored():
    model = parse_model("""g (float[n, 3] x) => (float[1, 7, 7] y) <float[1, 3] hidden> {
        hidden = Neg(x)
        y = Abs(hidden)
    }""")
    check_model(model, {"x": noise(5, 3)}, oracle=[abs(noise(5, 3))])


def test_nodes_in_any_order_and_outputs_that_no_node_makes():
    model = parse_model("""g (float[2] x) => (float[2] y, float[2] x, int64 w) <int64 w = {7}> {
        y = Abs(hidden)
        hidden = Neg(x)
    }""")
    check_model(model, {"x": noise(2)}, oracle=[abs(noise(2)), noise(2), np.array(7)])


def test_names_that_are_not_utf_8():
    serialized = parse_model(CHAIN).SerializeToString().replace(b"hidden", b"h\xefdden")
    assert list(ferrule.import_model(serialized, outputs=[r"h\xefdden"]).inputs) == ["x"]


def test_metadata():
    model = parse_model(CHAIN)
    helper.set_model_props(model, {"labels": "cat,dög"})
    assert ferrule.import_model(model).metadata == {"labels": "cat,dög"}


def test_outputs_drops_the_rest_of_the_graph():
    model = parse_model(CHAIN.replace("Add", "com.acme.Warp"))
    results = ferrule.compile(model, outputs=["hidden"]).run({"x": noise(2, 3)})
    assert list(results) == ["hidden"]
    np.testing.assert_array_equal(results["hidden"], -noise(2, 3))
    with pytest.raises(ferrule.InputError, match="no tensor of that name"):
        ferrule.import_model(model, outputs=["hiden"])


def test_every_unsupported_operator_is_named_at_once():
    model = parse_model("""g (float[2] x, bool flag) => (float[2] y) {
        a = com.acme.Warp(x)
        b = com.acme.Warp(a)
        c = local.Wrapper(b)
        y = If(flag) <
            then_branch = t () => (float[2] d) { d = Unheard(c) },
            else_branch = e () => (float[2] e) { e = Neg(c) }>
    }
    <domain: "local", opset_import: ["com.acme": 2]>
    Wrapper (x) => (cost) { cost = com.acme.Cost(x) }""")
    with pytest.raises(ferrule.UnsupportedError) as raised:
        ferrule.import_model(model)
    first, *listed, _ = str(raised.value).splitlines()
    assert first == "the model uses 3 operators that ferrule-onnx cannot convert:"
    assert sorted(" ".join(line.split()) for line in listed) == [
        "Unheard 1 node, d",
        "com.acme::Cost 1 node, cost",
        "com.acme::Warp 2 nodes, first a",
    ]


def test_an_attribute_that_nothing_reads_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match=r"Identity node 'node'.*'mood'"):
        ferrule.import_model(single_node("Identity", noise(2), mood=1)[0])


def test_nodes_as_converters_get_them():
    attributes = {"i": 3, "f": 0.5, "s": "ü", "ints": [1, 2], "floats": [0.25], "strings": ["a"]}
    node = helper.make_node("Op", ["", "x"], ["", "y"], domain="com.acme", **attributes)
    type_ = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    node.attribute.append(helper.make_attribute("type", type_))
    node.attribute.append(helper.make_attribute("t", numpy_helper.from_array(np.array(4))))
    node.attribute.add(name="empty", type=AttributeProto.INTS)
    node.attribute.add(name="untyped", ints=[5])
    (read,) = read_model(make_model([node], {"x": noise(1)}, ["y"])).graph.nodes
    assert (read.name, read.op_type, read.version) == ("y", "com.acme::Op", 1)
    assert (read.inputs, read.outputs) == ([None, "x"], [None, "y"])
    plain = {"i": 3, "f": 0.5, "s": "ü", "ints": (1, 2), "floats": (0.25,), "strings": ("a",)}
    others = {"type": TensorType(FLOAT32, (2,)), "t": np.array(4), "empty": (), "untyped": (5,)}
    assert read.attributes == plain | others


def test_the_default_domain_by_its_long_name():
    model = parse_model(CHAIN)
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert list(ferrule.import_model(model).outputs) == ["y"]


def test_a_missing_opset():
    model = parse_model(CHAIN)
    del model.opset_import[:]
    with pytest.raises(ferrule.ModelError, match=r"imports no opset for the domain 'ai\.onnx'"):
        ferrule.import_model(model)


def test_an_old_opset_converts_what_it_can():
    model, feeds = single_node("Identity", noise(2), opset=1)
    check_model(model, feeds, oracle=[noise(2)])
    with pytest.raises(ferrule.UnsupportedError, match="SequenceEmpty v6"):
        ferrule.import_model(single_node("SequenceEmpty", opset=6)[0])


def test_an_opset_that_nothing_installed_knows():
    with pytest.raises(ferrule.UnsupportedError, match="has opset 999"):
        ferrule.import_model(parse_model(CHAIN, 999))


def test_in_a_newer_opset_only_unchanged_operators_convert(monkeypatch):
    newer = NEWEST_OPSET + 1
    since = {"Neg": 13, "Add": newer}
    monkeypatch.setattr(defs, "onnx_opset_version", lambda: newer)
    monkeypatch.setattr(defs, "get_schema", lambda op, _: SimpleNamespace(since_version=since[op]))
    ferrule.import_model(parse_model(CHAIN, newer), outputs=["hidden"])
    with pytest.raises(ferrule.UnsupportedError, match=f"(?s)1 operator.*Add v{newer}"):
        ferrule.import_model(parse_model(CHAIN, newer))


LEAN_START = """
import sys, ferrule
assert ferrule.compile(sys.argv[1])([-1.0, 2.0]).tolist() == [0, 2]
unneeded = '''
    onnx ml_dtypes ferrule.format.reader ferrule.frontend.tracing ferrule.tools
    ferrule_onnx.standin ferrule_onnx.converters.strings
'''
assert not set(unneeded.split()) & set(sys.modules)
import onnx
model = onnx.load(sys.argv[1])
onnx.checker.check_node(model.graph.node[0])
assert ferrule.compile(model)([3.0, -4.0]).tolist() == [3, 0]
"""


def test_reading_a_file_spares_the_slow_imports_and_leaves_onnx_working(tmp_path):
    onnx.save(single_node("Relu", noise(2))[0], tmp_path / "model.onnx")
    subprocess.run([sys.executable, "-c", LEAN_START, tmp_path / "model.onnx"], check=True)
