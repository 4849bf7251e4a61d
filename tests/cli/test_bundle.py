"""`ferrule bundle`."""

from pathlib import Path

import numpy as np
import pytest

import ferrule as api
from bundle.library import CModel
from ferrule import ops
from ferrule.ir import FLOAT32, STRING, Builder, Origin, SequenceType, TensorType
from runtime.state_cases import BATCH, graph_of

FILES = {"CMakeLists.txt", "example.c", "ferrule.h", "libferrule.so", "model.program"}


@pytest.fixture
def total(ferrule):  # noqa: ARG001 (it changes the folder)
    graph = graph_of(lambda x, h: {"y": x + h, "hn": x + h}, x=(BATCH, 2), h=(BATCH, 2))
    api.compile(graph).save("total.ferrule")
    return "total.ferrule"


def test_it_takes_the_options_of_compile_and_replaces_an_earlier_bundle(ferrule, total):
    assert "input h float32 (batch, 2)" in ferrule("bundle", total, "-o", "out/b").words
    Path("out/b/notes").write_text("mine")
    options = ["--state", "h=hn", "--shape", "x=1,2", "--shape", "h=1,2", "--json"]
    report = ferrule("bundle", total, "-o", "out/b", *options).json
    assert [port["name"] for port in report["state"]] == ["h"]
    assert {path.name for path in Path("out/b").iterdir()} == {*FILES, "notes"}
    model = CModel(report["saved"])
    assert model.inputs == [("x", "float32", (1, 2))]
    session, feeds = model.session(), {"x": np.float32([[1, 2]])}
    assert [session.run(feeds)["y"].tolist() for _ in range(2)] == [[[1, 2]], [[2, 4]]]


def test_it_keeps_the_files_of_a_folder_that_is_no_bundle(ferrule, total):
    Path("CMakeLists.txt").write_text("mine")
    for folder, message in ((".", "has a CMakeLists.txt"), (total, "it is not a folder")):
        status, _, errors = ferrule("bundle", total, "-o", folder)
        assert (status, message in errors) == (1, True), errors
    assert {path.name for path in Path().iterdir()} == {"CMakeLists.txt", total}
    assert Path("CMakeLists.txt").read_text() == "mine"


def test_a_gpu_is_refused(ferrule, total):
    assert "runs on the CPU" in ferrule("bundle", total, "-o", "b", "--target", "cuda").errors


def test_all_that_needs_python_is_named(ferrule):
    with Builder() as builder:
        texts = builder.input("texts", TensorType(STRING, (2,)))
        for name in ("first", "second"):
            with builder.origins(Origin(name, "Parse")):
                numbers = ops.parse_numbers(texts, FLOAT32 if name == "first" else "float64")
            builder.output(name, numbers)
        builder.output("items", builder.input("list", SequenceType(TensorType(FLOAT32, ()))))
    api.compile(builder.graph).save("m.ferrule")
    status, _, errors = ferrule("bundle", "m.ferrule", "-o", "b")
    assert status == 1
    for named in ("node 'first'", "node 'second'", "input 'texts'", "input 'list'", "put 'items'"):
        assert named in errors
    assert not Path("b").exists()
