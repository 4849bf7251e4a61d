"""Saved folders against what OneFlow gave when they were written. None of this needs OneFlow."""

import shutil
import subprocess
import sys

import numpy as np
import oneflow_table
import pytest

import ferrule
from ferrule import InputError, UnsupportedError
from ferrule.testing import assert_close, check
from ferrule_oneflow.converters import all_converters
from ferrule_oneflow.jobs import with_means
from ferrule_oneflow.saved.folders import read_folder
from recordings import SAVED, runs

FAMILIES = """activations arithmetic functions indexing logic movement norms reductions resizing
    windows""".split()  # noqa: SIM905
SHAPES = ("scaled", "mean", "reshaped", "pooled", "halved", "doubled")


def named(inputs):
    return {f"input.{index}" if index else "input": x for index, x in enumerate(inputs)}


@pytest.mark.parametrize("family", FAMILIES)
def test_operators(family):
    ((inputs, outputs),) = runs(family)
    check(SAVED / family, named(inputs), expected=outputs, free={})


def test_the_folders_use_every_converter():
    jobs = [read_folder(SAVED / name)[0] for name in (*FAMILIES, "training")]
    used = {node.op_type for job in jobs for node in (*job.nodes, *with_means(job).nodes)}
    convertible = {x.op_type for x in all_converters() if not x.op_type.startswith("ferrule::")}
    assert convertible - used == set(oneflow_table.NOT_SAVEABLE)


def test_the_table_of_operators_is_current():
    assert oneflow_table.PAGE.read_text(encoding="utf-8") == oneflow_table.page()


def test_nested_values_keep_their_names_and_order():
    (((x, first, second, mask), outputs),) = runs("names")
    model = ferrule.compile(SAVED / "names")
    assert [port.name for port in model.inputs] == ["input", "input.1.0", "input.1.1", "mask"]
    results = model(x, [first, second], mask=mask)
    assert list(results) == ["last", "first", "same"]
    assert_close(list(results.values()), outputs)


def test_the_job_file_stands_for_its_folder():
    (x,), (expected,) = runs("classifier")[0]
    assert_close(ferrule.compile(SAVED / "classifier" / "model.mlir")(x), expected)


def test_a_folder_that_has_been_through_windows_and_macos(tmp_path):
    folder = shutil.copytree(SAVED / "classifier", tmp_path / "classifier")
    for path in [folder / "model.mlir", *folder.glob("*/meta")]:
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    for path in list(folder.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")
    (x,), (expected,) = runs("classifier")[0]
    assert_close(ferrule.compile(folder)(x), expected)


def test_reading_imports_neither_oneflow_nor_protobuf():
    code = (
        "import sys, ferrule; ferrule.compile(sys.argv[1]); "
        "assert not {'oneflow', 'google.protobuf'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, SAVED / "classifier"], check=True)


def test_missing_free_tensors_are_all_named():
    with pytest.raises(ferrule.ModelError, match="register_buffer") as caught:
        ferrule.compile(SAVED / "free_tensors")
    assert str(caught.value).count("FreeEagerTensor") == 2


@pytest.mark.parametrize(
    ("output", "message"), [("norm", "eval"), ("dropped", "eval"), ("unsupported", "erfinv")]
)
def test_refusals(output, message):
    with pytest.raises(UnsupportedError, match=message):
        ferrule.compile(SAVED / "training", outputs=[output])


def test_a_convolutional_net_takes_other_sizes():
    free = ferrule.compile(SAVED / "classifier", shapes={"input": ("batch", 3, None, None)})
    for (x,), (expected,) in runs("classifier"):
        assert_close(free(x), expected)
        assert_close(ferrule.compile(SAVED / "classifier", shapes={"input": x.shape})(x), expected)
    assert free(np.zeros((0, 3, 8, 8), np.float32)).shape == (0, 5)


def test_sizes_stay_fixed_unless_asked():
    with pytest.raises(InputError, match="shape"):
        ferrule.compile(SAVED / "classifier")(runs("classifier")[1][0][0])


@pytest.mark.parametrize("output", SHAPES)
@pytest.mark.parametrize(
    ("run", "free", "allowed"),
    [
        (1, (None, 1, 4, 3), {"mean", "pooled", "halved", "doubled"}),
        (2, (2, 1, None, None), {"doubled"}),
    ],
)
def test_a_size_that_may_hide_in_a_number_cannot_change(output, run, free, allowed):
    (x,), outputs = runs("hidden_sizes")[run]
    for shape in (free, x.shape):
        options = {"shapes": {"input": shape}, "outputs": [output]}
        if output in allowed:
            model = ferrule.compile(SAVED / "hidden_sizes", **options)
            assert_close(model(x), outputs[SHAPES.index(output)])
        else:
            with pytest.raises(UnsupportedError, match=r"cannot change .* live module"):
                ferrule.compile(SAVED / "hidden_sizes", **options)
