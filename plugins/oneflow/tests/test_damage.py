"""Damaged folders give a `ModelError` that says what is wrong."""

import shutil

import pytest

import ferrule
from ferrule import ModelError
from ferrule.frontend import ReadOptions
from ferrule.testing import assert_close
from ferrule_oneflow.saved import read_saved
from recordings import SAVED, runs

WEIGHT = "model.head.weight"
POINTER = b"version https://git-lfs.github.com/spec/v1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAVED / "classifier", tmp_path / "classifier")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("oneflow.return", "", "cut short"),
        ('"oneflow.conv2d"', "conv2d", r"line \d+ .* not a OneFlow operation"),
        ("groups = 1", "groups = one", "'one' is not a number"),
        ("groups = 1", "groups 1", "where '=' should be"),
        ("groups = 1", "groups = 3", "conv2d"),
        ('"oneflow.conv2d"(%output,', '"oneflow.conv2d"(%nothing,', "'%nothing' before"),
        ('"oneflow.hardtanh"(%3)', '"oneflow.scalar_mul"()', "scalar_mul node .* lacks its input"),
        ("%0 =", "%0, %extra =", "2 results, but 1"),
        ("%1 =", "%0 =", "twice"),
        ("dense<[1, 1, 0, 0]>", "dense<[1, 1, 1, 0]>", "segment sizes"),
        ('op_name = "_Graph', 'op_name = "Graph', "name for an input"),
        ("op_name", "name", "has no op_name"),
        ("data_type = 2 : i32, ", "", "has no data_type"),
        (f'op_name = "{WEIGHT}"', 'op_name = "a\\00b"', "cannot read"),
    ],
)
def test_a_damaged_job(folder, old, new, message):
    edit(folder / "model.mlir", old, new)
    with pytest.raises(ModelError, match=message):
        ferrule.compile(folder)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.mlir", b"", "model.mlir is empty"),
        ("model.mlir", b"module {", "cut short"),
        ("model.mlir", b"<!DOCTYPE html>", "model.mlir is a web page"),
        (f"{WEIGHT}/out", POINTER.ljust(320), "weight/out is a Git LFS pointer"),
        (f"{WEIGHT}/meta", POINTER, "weight/meta is a Git LFS pointer"),
        ("model.mlir", b"\xff\xfe", "cannot read model.mlir"),
        (f"{WEIGHT}/out", b"abc", "320 bytes, but its file has 3"),
        (f"{WEIGHT}/meta", b"\xff", "'meta' of 'model.head.weight' is damaged"),
        (f"{WEIGHT}/meta", b"shape { dim: 16 dim: 5 } data_type: kFloat", r"saved as .*\[16, 5\]"),
        (f"{WEIGHT}/meta", b"shape { dim: 5 dim: 16 } data_type: kInt32", "saved as int32"),
    ],
)
def test_a_damaged_file(folder, file, content, message):
    (folder / file).write_bytes(content)
    with pytest.raises(ModelError, match=message):
        ferrule.compile(folder)


def test_a_damaged_job_whose_sizes_are_to_be_freed(folder):
    name = 'op_name = "model.stem.2'
    edit(folder / "model.mlir", f"kernel_size = [3 : si32, 3 : si32], {name}", name)
    with pytest.raises(ModelError, match=r"max_pool_2d node .* do not fit its operands"):
        ferrule.compile(folder, shapes={"input": ("batch", 3, None, None)})


def test_a_missing_variable(folder):
    shutil.rmtree(folder / WEIGHT)
    with pytest.raises(ModelError, match=f"no value for '{WEIGHT}'"):
        ferrule.compile(folder)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_nothing_outside_the_folder_is_read(folder, way):
    outside = shutil.move(folder / WEIGHT, folder.parent / "outside")
    if way == "link":
        (folder / WEIGHT).symlink_to(outside)
    else:
        name = "../outside" if way == "relative" else outside
        edit(folder / "model.mlir", f'op_name = "{WEIGHT}"', f'op_name = "{name}"')
    with pytest.raises(ModelError, match="outside the saved folder"):
        ferrule.compile(folder)


def test_a_state_dict_is_explained(tmp_path):
    (tmp_path / "pickled_data").write_bytes(b"never unpickled")
    with pytest.raises(ModelError, match="state dict has no model"):
        ferrule.compile(tmp_path)


def test_escapes_in_a_name_are_no_damage(folder):
    (folder / WEIGHT).rename(folder / 'a" : (é\\')
    edit(folder / "model.mlir", f'op_name = "{WEIGHT}"', r'op_name = "a\22 : (\C3\A9\\"')
    (x,), (expected,) = runs("classifier")[0]
    assert_close(ferrule.compile(folder)(x), expected)


@pytest.mark.parametrize("name", ["model.mlir", f"{WEIGHT}/out"])
def test_a_folder_that_is_saved_again_while_it_is_read(folder, name):
    model = read_saved(folder, ReadOptions())
    shutil.copy2(folder / name, folder / "draft")
    (folder / "draft").replace(folder / name)
    with pytest.raises(ModelError, match="changed while the model was being read"):
        dict(model.graph.constants)
