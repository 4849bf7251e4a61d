"""Files that change while they load, and processes that are ended while they save."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.format import container, opened, read, snapshot
from ferrule.ir import FLOAT32, Builder, TensorType
from samples.sample import noise

X = noise(2, 200)


def layer(weights, function):
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, X.shape))
        builder.output("y", function(ops.matmul(x, ops.constant(weights))))
    return builder.graph


def truncate(path, _):
    os.truncate(path, 100)


def overwrite(path, data):
    """In place, and leaving the size and the time as they were."""
    status = path.stat()
    with path.open("r+b") as file:
        file.write(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def rename_over(path, data):
    (other := path.with_name("other")).write_bytes(data)
    other.replace(path)


@pytest.mark.parametrize("change", [truncate, overwrite, rename_over])
@pytest.mark.parametrize("moment", range(6))
def test_a_file_that_changes_gives_one_model_or_an_error(
    saved, tmp_path, monkeypatch, change, moment
):
    weights = noise(200, 200) / 20
    monkeypatch.setattr(container, "CHUNK", 60_000)
    old, new = saved(layer(weights, ops.sin)), saved(layer(-2 * weights, ops.cos))
    (path := tmp_path / "m.ferrule").write_bytes(old)
    fetch, moments = snapshot.FileSnapshot.fetch, iter(range(100))

    def interrupted(self, start, end):
        if next(moments) == moment:
            change(path, new)
        return fetch(self, start, end)

    monkeypatch.setattr(snapshot.FileSnapshot, "fetch", interrupted)
    if change is rename_over:
        np.testing.assert_allclose(ferrule.load(path)(X), np.sin(X @ weights), atol=1e-5)
    else:
        with pytest.raises(ferrule.ModelError, match="changed while it was being read"):
            ferrule.load(path, threads=2)


def test_a_graph_needs_its_file_no_longer_once_it_is_read(saved, tmp_path):
    weights = noise(200, 200)
    (path := tmp_path / "m.ferrule").write_bytes(saved(layer(weights, ops.sin)))
    kept = read(path).graph
    with opened(path) as lent:
        os.truncate(path, 0)
        part = next(iter(lent.graph.body)).inputs[1].constant[1:].T
    np.testing.assert_array_equal(part, weights[1:].T)
    np.testing.assert_array_equal(next(iter(kept.body)).inputs[1].constant, weights)


STOPPED = """
import os, signal, sys, ferrule, ferrule.cli
number, way, *arguments = sys.argv[1:]
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # even under nohup
os.fsync = lambda _: signal.raise_signal(int(number))
if way == "named":
    vars(os).pop("O_TMPFILE", None)
if arguments:
    sys.argv[1:] = arguments
    ferrule.cli.main()
ferrule.load("m.ferrule").save("old")
"""
NEEDS_LINUX = pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs unnamed files")


@pytest.mark.parametrize(
    ("number", "way", "command"),
    [
        pytest.param(signal.SIGKILL, "unnamed", "", marks=NEEDS_LINUX),
        (signal.SIGTERM, "named", "compile m.ferrule -o old"),
        (signal.SIGHUP, "named", "run m.ferrule --random -o new.npz"),
    ],
)
def test_a_signal_leaves_no_draft(linear, tmp_path, number, way, command):
    linear[0].save(tmp_path / "m.ferrule")
    (tmp_path / "old").touch()
    arguments = [sys.executable, "-c", STOPPED, str(int(number)), way, *command.split()]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == -number, done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.ferrule", "old"]
    assert not (tmp_path / "old").read_bytes()


def test_saving_leaves_signal_handlers_alone(linear, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("a handler was set"))
    linear[0].save(tmp_path / "m.ferrule")
