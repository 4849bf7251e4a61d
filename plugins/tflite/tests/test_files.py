"""Recognising and reading files, and what is said about bad ones."""

import subprocess
import sys

import numpy as np
import pytest
import tflite_table

import ferrule
import programs
from building import (
    File,
    Graph,
    Spec,
    agrees,
    codes,
    const,
    filled,
    one_op,
    result,
    schema,
)
from cases import CASES, X
from ferrule.testing import assert_close, noise
from ferrule_tflite import converters
from ferrule_tflite.schema import ENUMERATIONS, OPERATORS


def scaled(weights):
    return one_op("MUL", [X, weights])


def test_a_file_is_known_by_its_contents_and_needs_no_framework(tmp_path):
    (tmp_path / "model.bin").write_bytes(bytes(scaled(const(2.0))))
    program = """if True:
        import sys, ferrule
        assert ferrule.compile(sys.argv[1]).inputs[0].name == "t0"
        assert not {"ai_edge_litert", "tensorflow"} & set(sys.modules)
        sys.modules["ai_edge_litert"] = None
        ferrule.verify(sys.argv[1])
    """
    command = [sys.executable, "-c", program, tmp_path / "model.bin"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.stderr.strip().endswith("needs LiteRT: pip install ai-edge-litert")


def test_inputs_and_outputs_have_their_names_in_the_order_of_the_file():
    file = File()
    a, b = (file.main.add(Spec(X, fields={"name": name})) for name in "ab")
    (first,), (second,) = (
        file.main.op(name, [a, b], None, [result(fields={"name": "y"})]) for name in ("SUB", "MUL")
    )
    file.main.returning([second, first, second, a]).table.inputs.reverse()
    model = ferrule.compile(bytes(file))
    assert [port.name for port in model.inputs] == ["b", "a"]
    expected = {"y": 2 * X * X, "y_1": -X, "y_2": 2 * X * X, "a": X}
    np.testing.assert_equal(list(model.run({"a": X, "b": 2 * X}).items()), list(expected.items()))


def test_sizes_are_free_where_the_signature_says_so():
    file = one_op("NEG", [Spec(noise(1, 3), fields={"shape_signature": [-1, 3]})])
    model = ferrule.compile(bytes(file))
    assert_close(model(noise(5, 3)), -noise(5, 3))
    with pytest.raises(ferrule.InputError):
        model(noise(1, 4))


def test_an_input_without_a_rank_takes_one_from_shapes():
    file = one_op("NEG", [Spec(np.float32(1), fields={"has_rank": False})])
    assert_close(ferrule.compile(bytes(file), shapes={"t0": (3, "n", 5)})(X), -X)


def test_a_signature_selects_a_subgraph():
    file = one_op("NEG", [X])
    other = Graph(file)
    other.returning(other.op("ABS", [X]))
    ends = {
        side: [filled(schema.TensorMapT(), name=side, tensor_index=index)]
        for index, side in enumerate(["inputs", "outputs"])
    }
    file.model.signatureDefs = [
        filled(schema.SignatureDefT(), signature_key=key, subgraph_index=index, **ends)
        for index, key in enumerate(["negate", "rectify"])
    ]
    chosen = {"frontend_options": {"signature": "rectify"}}
    assert_close(ferrule.compile(bytes(file))(X), -X)
    assert_close(ferrule.compile(bytes(file), **chosen)(X), abs(X))
    agrees(file, **chosen)
    with pytest.raises(ferrule.InputError, match="no signature 'x'; it has 'negate', 'rectify'"):
        ferrule.compile(bytes(file), frontend_options={"signature": "x"})


def test_weights_may_follow_the_flatbuffer():
    file = scaled(const(noise(5)))
    filled(file.model.buffers[1], data=None, offset=1001, size=20)
    data = bytes(file).ljust(1001, b"\0") + noise(5).tobytes()
    assert_close(ferrule.compile(data)(X), X * noise(5))
    with pytest.raises(ferrule.ModelError, match="cut short: it should have 1,021 bytes"):
        ferrule.compile(data[:-1])


def test_every_missing_operator_is_named_at_once():
    file = File()
    variant = result(fields={"type": schema.TensorType.VARIANT})
    values = file.main.op("FlexTensorListFromTensor", [X], b"", [variant])
    for name, settings in (("ADD", b"?"), ("SKIP_GRAM", None), ("ADD", b""), ("NEG", None)):
        values = file.main.op(name, values, settings)
    file.main.returning(values)
    file.model.operatorCodes[-1].builtinCode = 5000
    with pytest.raises(ferrule.UnsupportedError, match="uses 4 operators") as caught:
        ferrule.compile(bytes(file))
    assert [line.split()[:2] for line in str(caught.value).splitlines()[1:5]] == [
        ["CUSTOM::FlexTensorListFromTensor", "1"],
        ["CUSTOM::ADD", "2"],
        ["SKIP_GRAM", "1"],
        ["BUILTIN_5000", "1"],
    ]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (const(noise(4), fields={"shape": [5]}), "'t1' has 16 bytes of data, and needs 20"),
        (const(noise(5), fields={"shape": [-5]}), r"cannot have the shape \(-5,\)"),
        (const(codes(5), scale=[1, 2]), "has 2 scales for axis 0"),
        (const(codes(5), scale=1, zero=200), "zero point outside"),
        (const(codes(5), scale=np.nan), "negative or not finite"),
        (77, "refers to tensor 77 of 2"),
    ],
)
def test_a_damaged_tensor_is_named(weights, message):
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.compile(bytes(scaled(weights)))


def test_a_file_that_is_cut_short_or_of_another_format(tmp_path):
    path, data = tmp_path / "model.tflite", bytes(scaled(const(noise(5))))
    for size in range(8, len(data) - 8, 12):
        with pytest.raises(ferrule.ModelError, match="damaged or cut short"):
            ferrule.compile(data[:size])
    path.write_bytes(bytes(range(64)))
    with pytest.raises(ferrule.ModelError, match="not a TFLite model"):
        ferrule.compile(path)


def test_verify_names_the_first_node_that_differs(monkeypatch):
    file = File()
    halves = file.main.op("DEQUANTIZE", [const(noise(5), np.float16)], None, [result(shape=[5])])
    values = file.main.op("MUL", [X, *halves])
    for name in ("GELU", "NEG"):
        values = file.main.op(name, values)
    file.main.returning(values)
    assert ferrule.verify(bytes(file)).ok
    monkeypatch.setattr(ferrule.ops, "gelu", ferrule.ops.relu)
    assert ferrule.verify(bytes(file)).finding.node.op_type == "GELU"


@pytest.mark.parametrize(("offset", "is_ok"), [(0.4, True), (3, False)])
def test_verify_allows_fixed_point_arithmetic_one_code(monkeypatch, offset, is_ok):
    file = one_op("HARD_SWISH", [Spec(codes(99), scale=0.02)], None, [result("int8", scale=0.02)])
    original = ferrule.ops.dequantize
    monkeypatch.setattr(
        ferrule.ops, "dequantize", lambda *a, **k: original(*a, **k) + offset * 0.02 / 1.5
    )
    assert ferrule.verify(bytes(file), file.main.feeds).ok == is_ok


def test_the_codes_are_those_of_litert():
    assert [getattr(schema.BuiltinOperator, name) for name in OPERATORS] == [*range(len(OPERATORS))]
    types = ENUMERATIONS["TensorType"].upper().split()
    assert [getattr(schema.TensorType, name) for name in types] == [*range(len(types))]


def test_every_converter_is_tested():
    tested = {name for name, _, _ in CASES} | {
        "MULTINOMIAL",
        "RANDOM_STANDARD_NORMAL",
        "RANDOM_UNIFORM",
    }
    for build in (programs.STATEFUL | programs.STATELESS).values():
        tested |= {OPERATORS[code.builtinCode] for code in build().model.operatorCodes}
    assert {item.op_type.removeprefix("CUSTOM::") for item in converters.converters} <= tested


def test_the_list_of_operators_is_up_to_date():
    assert tflite_table.PAGE.read_text(encoding="utf-8") == tflite_table.page()
