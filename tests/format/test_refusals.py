"""A file that is damaged, malformed or from a later release is refused with the reason."""

import numpy as np
import pytest

import ferrule
from ferrule.format import migrations
from format import archive, layout, models
from samples.sample import noise

FILES = archive.FOLDER / "format-1"


def archived(name):
    return layout.take_apart((FILES / f"{name}.ferrule").read_bytes())


def test_every_truncation_is_refused(saved):
    data = saved(models.linear()[0])
    for size in range(1, len(data)):
        with pytest.raises(ferrule.ModelError, match="truncated"):
            ferrule.load(data[:size], threads=1)


def test_every_changed_or_added_byte_is_refused(saved):
    data = saved(models.linear()[0])
    for at in range(len(data)):
        with pytest.raises(
            ferrule.ModelError, match="corrupted" if at >= 8 else r"not a \.ferrule"
        ):
            ferrule.load(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :], threads=1)
    with pytest.raises(ferrule.ModelError, match="corrupted"):
        ferrule.load(data + b"\0")


@pytest.mark.parametrize("function", [ferrule.load, ferrule.compile])
def test_what_is_no_model_is_named(tmp_path, function):
    (tmp_path / "empty.ferrule").touch()
    (tmp_path / "text.FERRULE").write_text("version 1")
    (tmp_path / "folder.ferrule").mkdir()
    for name, reason in [
        ("absent.ferrule", "No such file"),
        ("empty.ferrule", "it is empty"),
        ("text.FERRULE", r"it is not a \.ferrule file"),
        ("folder.ferrule", "Is a directory"),
    ]:
        with pytest.raises(ferrule.ModelError, match=f"cannot load .*{name}': {reason}"):
            function(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": "absent"}, ferrule.ModelError, "`state` has 'absent', but the model's inputs"),
        ({"output": 3}, ferrule.ModelError, "."),
        ({"output": "present"}, ferrule.ModelError, "cannot take output 'present'"),
        ({"input": "past", "output": "present"}, ferrule.ModelError, "cannot take its first value"),
        ({"first": 0}, ferrule.ModelError, "the first value of a state is not a constant"),
        ({"first": 99}, ferrule.ModelError, "99"),
        ({"first": None}, ferrule.ModelError, "."),
        ({"decay": 1}, ferrule.UnsupportedError, "decay"),
    ],
)
def test_wrong_state_is_refused(change, error, message):
    description, weights = archived("state")
    description["graph"]["state"][0].update(change)
    with pytest.raises(error, match=message):
        ferrule.load(layout.put_together(description, weights))


def test_an_input_is_not_state_twice():
    description, weights = archived("state")
    description["graph"]["state"] *= 2
    with pytest.raises(ferrule.ModelError, match="'total'"):
        ferrule.load(layout.put_together(description, weights))


def test_a_source_of_another_type_is_an_input_error():
    with pytest.raises(ferrule.InputError, match="a path or bytes, not a Graph"):
        ferrule.load(models.linear()[0])


def test_a_later_format_is_refused_and_an_earlier_one_migrated(saved, monkeypatch):
    graph, weights = models.linear()
    description, stored = layout.take_apart(saved(graph))
    later = migrations.FORMAT + 1
    with pytest.raises(ferrule.UnsupportedError, match=f"format {later}.*upgrade"):
        ferrule.load(layout.put_together(description, stored, later))

    earlier = layout.put_together({"old": description}, stored, migrations.FORMAT)
    monkeypatch.setattr(migrations, "STEPS", {migrations.FORMAT: lambda parsed: parsed["old"]})
    monkeypatch.setattr(migrations, "FORMAT", later)
    np.testing.assert_allclose(ferrule.load(earlier)(np.eye(4)), weights)


def first(graph, op):
    return next(node for node in layout.nodes_of(graph["body"]) if node["op"] == op)


def set_attribute(op, **attributes):
    return lambda graph: first(graph, op).setdefault("attributes", {}).update(attributes)


def set_literal(index, **fields):
    return lambda graph: graph["literals"][index].update(fields)


def tensor(dtype, *shape):
    return {"tensor": {"dtype": dtype, "shape": list(shape)}}


MEDIAN = {"op": "reduce", "attributes": {"reduction": "median", "axes": [0]}}
NO_AXES = {"op": "reduce", "attributes": {"reduction": "sum", "axes": []}}


def load_changed(name, change):
    description, weights = archived(name)
    change(description["graph"])
    return ferrule.load(layout.put_together(description, weights))


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda graph: first(graph, "conv").update(op="warp"), "op 'warp'"),
        (lambda graph: first(graph, "conv").update(layout="nhwc"), "field 'layout'"),
        (set_attribute("conv", flip=True), "attribute of conv 'flip'"),
        (lambda graph: first(graph, "conv").update(MEDIAN), "choice 'median'"),
        (set_literal(0, type=tensor("float3")), "element type 'float3'"),
    ],
)
def test_a_word_from_a_later_release_is_never_ignored(change, word):
    with pytest.raises(ferrule.UnsupportedError, match=f"does not know the {word}; upgrade"):
        load_changed("conv-block", change)


def nest_regions(graph):
    condition = first(graph, "if")["operands"]
    for _ in range(70):
        node = {"op": "if", "operands": condition, "regions": [{}, {}]}
        first(graph, "if")["regions"][0], node["regions"][0] = (
            {"nodes": [node]},
            first(graph, "if")["regions"][0],
        )


def square_repeatedly(graph):
    table = graph["dims"]
    table.append({"sum": [[1, f"${index}"] for index in range(len(table))]})
    table += [{"sum": [[1, f"${index}", f"${index}"]]} for index in range(len(table) - 1, 60)]


def leak_from_a_region(graph):
    graph["body"]["results"][0] = first(graph, "if")["regions"][0]["results"][0]


def share_the_weights(graph):
    for index in range(50):
        graph["literals"].append({"id": 1000 + index, "type": tensor("uint8", 64), "offset": 0})
        graph["body"]["results"].append(1000 + index)


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("conv-block", set_literal(0, type=tensor("float32", 2**40)), "weights have no"),
        ("conv-block", set_literal(0, offset=4), "aligned"),
        ("conv-block", set_literal(0, offset=-64), "expected an integer from 0"),
        ("conv-block", set_literal(0, type=tensor("bool", 64)), "other than 0 and 1"),
        ("conv-block", set_literal(0, type=tensor("float32", *[1] * 33)), "no tensor has"),
        ("conv-block", set_attribute("conv", strides=[0, 1]), "must be positive"),
        ("conv-transpose-2d-float32", set_attribute("overlap_add", strides=[0, 3]), "positive"),
        ("conv-block", set_attribute("conv", groups=True), "expected an integer"),
        ("conv-block", lambda graph: first(graph, "conv")["operands"].pop(), "malformed"),
        ("conv-block", lambda graph: graph["body"]["nodes"].reverse(), "before it is defined"),
        ("if-true", share_the_weights, "overlap"),
        ("if-true", set_attribute("concat", axis=2), "not ascending axes of rank 2"),
        ("if-true", lambda graph: first(graph, "concat").update(NO_AXES), "not ascending"),
        ("if-true", nest_regions, "nests more than 64"),
        ("if-true", square_repeatedly, "a dim is"),
        ("if-true", leak_from_a_region, "out of scope"),
        ("if-true", lambda graph: first(graph, "if")["regions"].pop(), "regions do not fit"),
        ("loop-growing-5", lambda graph: first(graph, "while")["operands"].pop(), "do not fit"),
        ("matrix-solvers", lambda graph: first(graph, "solve")["operands"].pop(), "missing a"),
        ("structured", lambda graph: first(graph, "read_dims")["reads"].clear(), "read 0 dims"),
        ("structured", lambda graph: first(graph, "read_dims").update(reads=["$0"]), "new symbol"),
        ("structured", lambda graph: graph["signature"].update(results={"slot": "z"}), "'z'"),
    ],
)
def test_a_malformed_graph_is_refused(name, change, reason):
    with pytest.raises(ferrule.ModelError, match=reason):
        load_changed(name, change)


@pytest.mark.parametrize("text", [b"{", b"\xff", b"[" * 100_000, b"9" * 100_000, b"[]", b"{}"])
def test_a_description_that_is_not_one_is_refused(text):
    with pytest.raises(ferrule.ModelError):
        ferrule.load(layout.put_together(text, b""))


def test_a_checks_message_stays_text():
    def change(graph):
        graph["body"]["checks"][0]["message"] = ["{0.__class__}\x1b[2J", {"dim": "$0"}]

    inputs = {"x": noise(9, 2), "past.count": 0, "parts": []}
    with pytest.raises(ferrule.InputError, match=r"\{0\.__class__\}\\x1b\[2J9"):
        load_changed("structured", change).run(inputs)


def test_a_size_that_the_reader_can_infer_replaces_its_symbol():
    """So a file stays right under a later release whose shape functions say more."""

    def change(graph):
        branches = first(graph, "if")["regions"]
        for branch in branches:
            branch["results"] = [graph["body"]["parameters"][1]["id"]] * len(branch["results"])

    model = load_changed("if-true", change)
    assert model.outputs[0].shape == model.inputs[1].shape
    np.testing.assert_equal(model(False, noise(2, 3))[0], noise(2, 3))
