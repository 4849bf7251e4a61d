"""Files that earlier releases wrote still run, and the format keeps up with the ops."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule.format.vocabulary import VOCABULARY
from ferrule.ir import STRING
from ferrule.ir.op import registered_ops
from ferrule.ops.basic.functions import FUNCTIONS
from format import archive, models
from samples.sample import assert_close

RECORDS = sorted(archive.FOLDER.glob("*/*.npz"))


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def stepped(session, feeds):
    rows = zip(*feeds.values(), strict=True)
    steps = [session.run(dict(zip(feeds, row, strict=True))) for row in rows]
    return {name: np.stack([step[name] for step in steps]) for name in steps[0]}


@pytest.mark.parametrize("record", RECORDS, ids=name_of)
@pytest.mark.usefixtures("isa")
def test_an_archived_file_gives_its_recorded_outputs(record):
    with np.load(record) as file:
        arrays = {k: v.astype(STRING) if v.dtype.kind == "U" else v for k, v in file.items()}
    model = ferrule.load(record.with_suffix(".ferrule"))
    feeds = {port.name: arrays.pop(port.name) for port in model.inputs}
    results = stepped(model.session(), feeds) if model.state else model.run(feeds)
    assert arrays
    with np.errstate(invalid="ignore"):  # NumPy 1 warns when it compares complex infinities
        for name, expected in arrays.items():
            assert_close(results[name], expected)


@pytest.mark.parametrize("path", sorted(archive.FOLDER.glob("*/structured.ferrule")), ids=name_of)
def test_an_archived_file_keeps_its_ports_metadata_call_structure_and_checks(path):
    model = ferrule.load(path)
    assert model.metadata == models.METADATA
    assert model.inputs[0] == ferrule.Port("x", np.dtype("float32"), ("length", 2))
    assert [port.containers for port in model.inputs[2:]] == [("sequence",), ("optional",)]

    x, past = np.float32([[1, 2], [3, 4], [5, 6]]), {"count": 2, (1, 2): [None]}
    answer = model(x, past, [np.float32([7])], "cat", models.CONSTANTS)
    rest = [[[7], [1, 2, 3, 4, 5, 6]], "cat", None]
    np.testing.assert_equal(answer, {"head": [[2, -2], [6, -4]], "rest": rest, 7: models.CONSTANTS})
    assert list(map(type, answer[7])) == list(map(type, models.CONSTANTS))

    message = "Slice node 'head' (model.py:3): {x} of shape (9, 2) has over 8 rows"
    with pytest.raises(ferrule.InputError, match=re.escape(message)):
        model(np.zeros((9, 2), np.float32), past, [])


def test_every_op_of_the_core_is_in_the_vocabulary():
    """If this fails, add the op or function to `ferrule/format/vocabulary.py`."""
    ops = {op for op in registered_ops().values() if op.__module__.startswith("ferrule.")}
    assert ops == {entry.op for entry in VOCABULARY.values()}
    assert FUNCTIONS.keys() <= VOCABULARY.keys()


def test_every_attribute_is_in_the_vocabulary():
    implied = {"function", "empty_dtype", "empty_shape"}
    for entry in VOCABULARY.values():
        fields = {field.name for field in dataclasses.fields(entry.op)}
        assert fields - implied == entry.attributes.keys()


def test_the_archive_shows_the_whole_vocabulary():
    """If this fails, run `python tests/format/add_files.py`."""
    assert not archive.all_words() - archive.archived_words()


def test_the_specification_has_the_whole_vocabulary():
    lines = (Path(__file__).parents[2] / "docs/format.md").read_text().splitlines()
    rows = [line.split("|")[1:3] for line in lines if line.startswith("| `")]
    for op, entry in VOCABULARY.items():
        words = [word for name, form in entry.attributes.items() for word in (name, *form.choices)]
        assert any(
            f"`{op}`" in ops and all(f"`{word}`" in attributes for word in words)
            for ops, attributes in rows
        ), f"docs/format.md lacks {op} or one of its attributes"
