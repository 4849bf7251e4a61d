"""`ferrule run` and `ferrule frontends`, on a frontend whose files hold a pickled toy model."""

import dataclasses
import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ferrule import compile  # noqa: A004
from ferrule.frontend import SourceInput
from ferrule.ir import FLOAT32, Builder, OptionalType, SequenceType, Symbol, TensorType, as_dtype
from frontend.toy import Toy, model, node, offering
from tools.net import save

ROWS = SourceInput(TensorType(FLOAT32, (Symbol("n"), 2)))
X = np.array([[1, 2], [3, 4], [5, 6]], np.float32)


class ToyFiles(Toy):
    def read(self, source, _options):
        return pickle.loads(source.read_bytes()[3:])


@pytest.fixture(autouse=True)
def _files(install, ferrule):  # noqa: ARG001 (it enters the folder)
    install(toy=offering(ToyFiles()), broken=ImportError("no such library"))
    save("sum é.TOY", model(node("Add", "x z", "y"), inputs={"x": ROWS, "z": ROWS}))
    np.savez("in.npz", x=X, z=X)
    np.save("z.npy", -2 * X)


def saved(name="out.npz"):
    with np.load(name) as archive:
        return dict(archive)


def test_run_shows_and_saves_outputs(ferrule):
    status, printed, _ = ferrule(
        "run", "sum é.TOY", "--inputs", "in.npz", "--input", "z=z.npy", "-o", "out.npz"
    )
    assert status == 0
    assert "y float32 (3, 2) -6 to -1 -1, -2, -3, -4, ..." in " ".join(printed.split())
    np.testing.assert_equal(saved(), {"y": -X})


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ([], 1),
        (["--shape", "x=5,2"], 5),
        (["--shape", "*=(0, 2)"], 0),
        (["--shape", "z=4x2"], 4),
        (["--input", "z=z.npy"], 3),
        (["--size", "n=6"], 6),
    ],
)
def test_random_inputs_follow_the_sizes_that_are_given(ferrule, arguments, rows):
    assert ferrule("run", "sum é.TOY", "--random", *arguments, "-o", "out.npy")[0] == 0
    assert np.load("out.npy").shape == (rows, 2)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.toy", "--random"], 1, "ModelError: cannot read absent.toy: No such file"),
        (["in.npz", "--random"], 1, "no installed frontend reads in.npz"),
        (["sum é.TOY"], 1, "give --inputs, --input or --random"),
        (["sum é.TOY", "--input", "z=z.npy"], 1, "InputError: input 'x' is missing"),
        (["sum é.TOY", "--inputs", "z.npy"], 1, "pass it as --input NAME=z.npy"),
        (["sum é.TOY", "--input", "x=in.npz"], 1, "pass it as --inputs"),
        (["sum é.TOY", "--inputs", "sum é.TOY"], 1, "is not an .npy or .npz file"),
        (["sum é.TOY", "--random", "-o", "absent/out.npz"], 1, "cannot write 'absent/out.npz'"),
        (["sum é.TOY", "--random", "-o", "."], 1, "it is a folder"),
        (["sum é.TOY", "--random", "--size", "m=2"], 1, "no free size 'm'; it has 'n'"),
        (["sum é.TOY", "--random", "--frontend-option", "a=b"], 1, "has no option 'a'"),
        (["sum é.TOY", "--random", "--size", "n=-2"], 2, "is not a size"),
        (["sum é.TOY", "--inputs", "in.npz", "--size", "n=2"], 2, "that --random makes up"),
        (["sum é.TOY", "--random", "--input", "z=z.npy", "--size", "n=2"], 1, "'n' is 3 in the"),
        (["sum é.TOY", "--target", "gpu"], 2, "must be 'cpu'"),
        (["sum é.TOY", "--precision", "half"], 2, "`precision`"),
        (["sum é.TOY", "--input", "z.npy"], 2, "must be NAME="),
        (["sum é.TOY", "--shape", "x=1.5"], 2, "is not a size"),
        (["sum é.TOY", "--inputs", "in.npz", "-o", "in.npz"], 2, "would overwrite"),
    ],
)
def test_failures_are_short_messages(ferrule, arguments, status, message):
    actual, _, printed = ferrule("run", *arguments)
    assert actual == status
    assert message in printed


def test_names_stay_text(ferrule):
    names = ["file", "/block/[bold]\x1b[2J"]
    save("m.toy", model(*(node("Neg", "x", name) for name in names), outputs=names))
    _, printed, _ = ferrule("run", "m.toy", "--random", "-o", "out.npz")
    assert r"/block/[bold]\x1b[2J" in printed
    assert list(saved()) == names


def test_a_failed_write_leaves_the_old_file(ferrule, tmp_path):
    save("m.toy", model(node("Neg", "x", "../y"), outputs=["../y"]))
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert "cannot safely hold" in ferrule("run", "m.toy", "--random", "-o", "in.npz").errors
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_types_that_files_lack_travel_as_float32(ferrule):
    narrow = SourceInput(dataclasses.replace(ROWS.type, dtype=as_dtype(ml_dtypes.bfloat16)))
    save("m.toy", model(node("Neg", "z", "y"), inputs={"z": narrow}))
    assert ferrule("run", "m.toy", "--input", "z=z.npy", "-o", "out.npz")[0] == 0
    np.testing.assert_array_equal(saved()["y"], 2 * X, strict=True)


def test_frontends_lists_working_and_broken_plugins(ferrule, install):
    printed = " ".join(ferrule("frontends")[1].split())
    assert "toy ferrule-toy 1.0 toys" in printed
    assert "ferrule-broken 1.0 failed to load: ImportError: no such library" in printed
    install()
    assert "pip install ./plugins/onnx" in ferrule("frontends")[1]


@pytest.mark.parametrize("name", ["/dev/null", "null.npy"])
def test_outputs_may_be_thrown_away(ferrule, name):
    Path("null.npy").symlink_to("/dev/null")
    assert ferrule("run", "sum é.TOY", "--random", "-o", name).status == 0


def test_inputs_may_come_through_a_pipe(ferrule):
    reader, writer = os.pipe()
    with os.fdopen(reader):
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(Path("in.npz").read_bytes())
        ferrule("run", "sum é.TOY", "--inputs", f"/dev/fd/{reader}", "-o", "out.npz")
    np.testing.assert_equal(saved(), {"y": 2 * X})


def test_sequences_and_optionals_come_back_from_a_file(ferrule):
    with Builder() as builder:
        tensor = TensorType(as_dtype(ml_dtypes.bfloat16), (2,))
        builder.output("t", builder.input("s", SequenceType(tensor)))
        builder.output("p", builder.input("o", OptionalType(tensor)))
    compile(builder.graph).save("m.ferrule")
    np.savez("in.npz", **{"s.0": X[0], "s.1": X[1]})
    assert ferrule("run", "m.ferrule", "--inputs", "in.npz", "-o", "out.npz").status == 0
    np.testing.assert_equal(saved(), {"t.0": X[0], "t.1": X[1]})
    checked = ["verify", "m.ferrule", "--inputs", "in.npz", "--expected", "out.npz"]
    assert ferrule(*checked).status == 0
    np.savez("out.npz", **{"t.0": X[0]})
    assert "it is a list of 2, but should be a list of 1" in ferrule(*checked).output


def test_saved_outputs_are_compared_whole_and_on_given_inputs(ferrule):
    def verify(name, inputs, expected):
        return ferrule("verify", name, *inputs, "--expected", expected)

    np.save("y.npy", 2 * X)
    assert verify("sum é.TOY", ["--inputs", "in.npz"], "y.npy").status == 0
    assert "input 'x' is missing" in verify("sum é.TOY", ["--input", "z=z.npy"], "y.npy").errors
    nodes = [node("Neg", "z", name) for name in "ab"]
    save("two.toy", model(*nodes, inputs={"z": ROWS}, outputs=["a", "b"]))
    np.savez("a.npz", a=2 * X)
    assert "lack 'b'" in verify("two.toy", ["--input", "z=z.npy"], "a.npz").errors
    assert "the model gives 2" in verify("two.toy", ["--input", "z=z.npy"], "y.npy").errors


def test_a_model_that_is_cut_short_takes_the_same_inputs(ferrule):
    nodes = node("Neg", "x", "early"), node("Add", "early z", "y")
    save("m.toy", model(*nodes, inputs={"x": ROWS, "z": ROWS}))
    cut = ["m.toy", "--return", "early", "--inputs", "in.npz"]
    assert ferrule("run", *cut, "-o", "out.npz").status == 0
    np.testing.assert_equal(saved(), {"early": -X})
    assert ferrule("verify", *cut, "--expected", "out.npz").status == 0
    assert "no input 'w'" in ferrule("run", *cut, "--input", "w=z.npy").errors
