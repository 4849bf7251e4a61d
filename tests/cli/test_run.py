"""`ferrule run` and `ferrule frontends`, on a frontend whose files hold a pickled toy model."""

import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest

from ferrule.frontend import SourceInput
from ferrule.ir import FLOAT32, Symbol, TensorType, as_dtype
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
