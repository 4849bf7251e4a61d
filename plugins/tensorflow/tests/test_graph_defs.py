import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import ferrule
from ferrule import testing
from harness import noise, traced
from opcases import covers

v1 = tf.compat.v1
X, WEIGHTS = noise(2, 3), noise(3, 4)


def graph_def(shape=(None, 3), **options):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, shape, "x")
        factor = v1.placeholder_with_default(2.0, [], "factor")
        hidden = tf.multiply(tf.matmul(x, WEIGHTS), factor, "hidden")
        tf.split(hidden, 2, 1, name="halves")
        tf.tanh(hidden, "y")
    return graph.as_graph_def(**options)


def from_text(text):
    return text_format.Parse(text, v1.GraphDef())


def names(ports):
    return [port.name for port in ports]


@pytest.mark.parametrize("name", [None, "model.pb", "model.pbtxt", "no_suffix"])
@pytest.mark.parametrize("form", ["binary", "text", "windows"])
def test_files_and_bytes_are_known_by_their_content(tmp_path, name, form):
    text = f"# A comment\n{graph_def()}"
    source = {
        "binary": graph_def().SerializeToString(),
        "text": text.encode(),
        "windows": text.replace("\n", "\r\n").encode("utf-8-sig"),
    }[form]
    if name:
        (tmp_path / name).write_bytes(source)
    model = ferrule.compile(tmp_path / name if name else source)
    assert (names(model.inputs), names(model.outputs)) == (["x"], ["halves", "halves:1", "y"])
    testing.assert_close(model(X)[2], np.tanh(X @ WEIGHTS * 2))


def test_it_matches_a_session():
    testing.check(graph_def(), {"x": X}, free={}, others=[{"x": noise(0, 3)}])
    assert ferrule.verify(graph_def(), {"x": X}).ok


def test_outputs_keep_the_spelling_that_they_are_given_in():
    wanted = ["hidden:0", "halves:1", "hidden", "x"]
    results = ferrule.compile(graph_def(), outputs=wanted).run({"x": X})
    hidden = X @ WEIGHTS * 2
    assert list(results) == wanted
    testing.assert_close(list(results.values()), [hidden, hidden[:, 2:], hidden, X])


@pytest.mark.parametrize("name", ["absent", "halves:2", "y:x"])
def test_an_unknown_output(name):
    with pytest.raises(ferrule.InputError, match=f"'{name}'"):
        ferrule.import_model(graph_def(), outputs=[name])


@pytest.mark.parametrize("add_shapes", [False, True])
@pytest.mark.parametrize("declared", [None, (1, 3)])
def test_shapes_gives_or_frees_a_placeholders_shape(declared, add_shapes):
    source = graph_def(declared, add_shapes=add_shapes)
    model = ferrule.compile(source, shapes={"x": ("rows", 3), "factor": ()}, outputs=["hidden"])
    testing.assert_close(model(X, 5), X @ WEIGHTS * 5)


def test_shapes_makes_an_input_of_any_node():
    with tf.Graph().as_default() as graph:
        pixels = tf.raw_ops.DecodeJpeg(contents=v1.placeholder(tf.string, []), name="pixels")
        halves = tf.split(tf.cast(pixels, tf.float32), 2, name="halves")
        tf.multiply(halves[0] - halves[1], v1.placeholder(tf.float32, [], "gain"), "y")
    model = ferrule.compile(graph, shapes={"pixels": (2, None, 3)})
    assert [port.name for port in model.inputs] == ["pixels", "gain"]
    image = noise(2, 4, 3, dtype=np.uint8)
    testing.assert_close(model(image, 3), (np.float32(image[:1]) - image[1:]) * 3)
    with pytest.raises(ferrule.InputError, match="one tensor"):
        ferrule.compile(graph, shapes={"halves": (1, 4, 3)})


def test_a_placeholder_that_also_bypasses_such_a_node_stays():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [], "x")
        tf.subtract(x, tf.exp(x, "middle"), "y")
    for outputs in (None, ["y"]):
        assert ferrule.compile(graph, shapes={"middle": ()}, outputs=outputs)(5, 2) == 3


def test_a_placeholder_without_a_rank_asks_for_shapes():
    with pytest.raises(ferrule.ModelError, match="'x' has no declared rank"):
        ferrule.import_model(graph_def(None))


def test_an_old_graph_has_its_shape_only_among_the_recorded_ones():
    source = graph_def(add_shapes=True)
    source.versions.producer = 21
    source.node[0].attr["shape"].shape.Clear()
    assert ferrule.compile(source).inputs[0].shape[1] == 3


def test_defaults_that_a_graph_leaves_out_are_filled_in():
    source = graph_def()
    for node in source.node:
        node.attr.pop("transpose_a", None)
    testing.assert_close(ferrule.compile(source, outputs=["hidden"])(X), X @ WEIGHTS * 2)


def test_a_tensor_within_a_call_can_be_an_output():
    inner = tf.function(lambda x: tf.exp(tf.negative(x, "minus")))
    model = ferrule.compile(traced(inner, X), outputs=["PartitionedCall/minus"])
    testing.assert_close(model(X), -X)


def test_a_function_that_is_called_as_an_op():
    source = traced(tf.function(lambda x: x * x), X).graph.as_graph_def()
    (call,) = (node for node in source.node if node.op == "PartitionedCall")
    call.op = call.attr["f"].func.name
    call.attr.clear()
    testing.assert_close(ferrule.compile(source)(X), X * X)


def test_files_and_python_are_refused_by_name_unless_the_outputs_avoid_them(tmp_path):
    target = tmp_path / "written"
    with tf.Graph().as_default() as graph:
        x = tf.negative(v1.placeholder(tf.float32, [2], "x"), "fine")
        effects = [
            tf.io.write_file(str(target), "text"),
            tf.print(x, output_stream=f"file://{target}"),
        ]
        with tf.control_dependencies(effects):
            tf.add(
                v1.py_func(np.square, [x], tf.float32), tf.strings.to_number(tf.io.read_file("n"))
            )
    with pytest.raises(ferrule.UnsupportedError) as refusal:
        ferrule.compile(graph)
    for line in (
        "PyFunc runs Python",
        *(f"{op} touches files" for op in ("ReadFile", "WriteFile", "PrintV2")),
    ):
        assert line in str(refusal.value)
    assert list(ferrule.compile(graph, outputs=["fine"])([1, 2])) == [-1, -2]
    assert not target.exists()


def test_printing_is_dropped():
    def function(x):
        tf.print("x is", x)
        return x + 1

    testing.assert_close(ferrule.compile(traced(function, X))(X), [X + 1])


def test_every_unknown_op_is_listed():
    source = from_text("""
        node { name: "a" op: "Warp" }
        node { name: "b" op: "Cost" input: "a:1" attr { key: "t" value { type: DT_QINT8 } } }
    """)
    with pytest.raises(
        ferrule.UnsupportedError, match=r"2 operators(?s:.*)Warp(?s:.*)Cost .*qint8"
    ):
        ferrule.compile(source)


@covers("VarHandleOp VariableV2 Variable")
def test_a_graph_that_is_not_frozen(op):
    source = from_text(f'node {{ name: "v" op: "{op}" }}')
    with pytest.raises(ferrule.ModelError, match="freeze the graph"):
        ferrule.compile(source, outputs=["v"])


def test_the_graph_of_a_function_that_captures_a_variable():
    variable = tf.Variable(X)
    with pytest.raises(ferrule.ModelError, match="no value for this variable"):
        ferrule.compile(traced(lambda x: x + variable, X).graph)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('node { name: "y" op: "Neg" input: "absent" }', "'absent' that it lacks"),
        ('node { name: "y" op: "Neg" input: "y" }', "cycle"),
        ('node { name: "y" op: "Neg" }', "0 inputs, but needs 1"),
        ('node { name: "y" op: "NoOp" } node { name: "y" op: "NoOp" }', "two nodes"),
        (
            'node { name: "y" op: "PartitionedCall" attr {key: "f" value { func { name: "f" } }} }',
            "function 'f', but does not hold it",
        ),
        (
            'node { name: "y" op: "f" } library { function { signature { name: "f"'
            " is_stateful: true }"
            ' node_def { name: "again" op: "f" } } }',
            "recursive",
        ),
    ],
)
def test_a_malformed_graph(text, problem):
    with pytest.raises(ferrule.FerruleError, match=problem):
        ferrule.compile(from_text(text), outputs=["y"])


@pytest.mark.parametrize(
    ("shape", "elements", "problem"),
    [
        ([3], 'tensor_content: "four"', r"do not fit its shape \(3,\)"),
        ([1], "float_val: [1, 2]", r"do not fit its shape \(1,\)"),
        ([2**20, 2**20], "float_val: 1", "too few elements"),
        ([-1, 2], "float_val: 1", "no tensor can have"),
        ([0, 2**40, 2**40], "", "no tensor can have"),
        ([1] * 33, "float_val: 1", "at most 32"),
    ],
)
def test_a_malformed_constant(shape, elements, problem):
    graph = from_text('node { name: "y" op: "Const" }')
    sizes = " ".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {sizes} }} {elements} }}"
    text_format.Parse(tensor, graph.node[0].attr["value"])
    graph.node[0].attr["dtype"].type = tf.float32.as_datatype_enum
    with pytest.raises(ferrule.FerruleError, match=problem):
        ferrule.compile(graph, outputs=["y"])


@pytest.mark.parametrize("name", ["cut.pb", "cut.pbtxt"])
def test_a_damaged_file(tmp_path, name):
    proto = graph_def()
    whole = proto.SerializeToString() if name.endswith("pb") else str(proto).encode()
    (tmp_path / name).write_bytes(whole[:100])
    with pytest.raises(ferrule.ModelError, match=f"{name} is damaged"):
        ferrule.compile(tmp_path / name)


def test_a_chain_deeper_than_pythons_stack():
    source = from_text(
        'node { name: "n0" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }'
    )
    for index in range(2001):
        source.node.add(name=f"n{index + 1}", op="Neg", input=[f"n{index}"])
    assert ferrule.compile(source, shapes={"n0": ()}, opt_level=0)(7) == -7


def test_without_tensorflow_a_graph_is_recognised_and_the_error_says_what_to_install(tmp_path):
    (tmp_path / "model.pb").write_bytes(graph_def().SerializeToString())
    script = "import sys, ferrule; sys.modules['tensorflow'] = None; ferrule.compile('model.pb')"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "pip install tensorflow" in result.stderr
