"""Help, and what only a real process shows: imports, pipes, encodings and terminals."""

import io
import os
import pty
import shlex
import subprocess
import sys

import numpy as np
import pytest
import typer

from ferrule import compile as compile_model
from ferrule.cli import commands, job
from ferrule.ir import FLOAT32, Builder, TensorType

FERRULE = [sys.executable, "-m", "ferrule"]
COMMANDS = typer.main.get_command(commands.app).commands


@pytest.fixture
def saved(tmp_path):
    with Builder() as builder:
        builder.output("層", -builder.input("x", TensorType(FLOAT32, (3,))))
    compile_model(builder.graph).save(tmp_path / "m.ferrule")
    return str(tmp_path / "m.ferrule")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_parse(ferrule, name):
    assert name in ferrule("--help").output
    examples = ferrule(name, "--help").output.split("Examples:")[1].strip().splitlines()
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example)[2:])


def test_version_and_usage(ferrule):
    assert ferrule("--version").output.startswith("ferrule 0.")
    assert [ferrule(*wrong).status for wrong in (["run"], ["fly"], ["doctor", "-x"])] == [2, 2, 2]


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *FERRULE[1:], "verify", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "ferrule.cli.commands" in loaded
    assert not loaded & {"numpy", "pluggy", "pygments", "ferrule.ir"}


def test_a_bug_is_one_line_unless_more_is_asked_for(ferrule, monkeypatch):
    monkeypatch.setattr(job.Job, "compiled", lambda *_: 1 / 0)
    assert "has a bug: ZeroDivisionError" in ferrule("compile", "m.onnx").errors
    monkeypatch.setenv("FERRULE_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        ferrule("compile", "m.onnx")


def test_a_failure_has_no_traceback(tmp_path):
    done = subprocess.run(
        [*FERRULE, "run", "absent.onnx"], cwd=tmp_path, capture_output=True, check=False
    )
    message = b"ModelError: cannot read absent.onnx: No such file or directory\n"
    assert (done.returncode, done.stderr) == (1, message)


def test_outputs_can_be_piped(saved):
    command = [*FERRULE, "run", saved, "--random", "-o", "/dev/stdout"]
    piped = subprocess.run(command, capture_output=True, check=True).stdout
    assert piped.endswith(b"\0\0")  # the archive's last record, with no table after it
    assert np.load(io.BytesIO(piped))["層"].shape == (3,)


def test_a_closed_pipe_loses_no_file(saved, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*FERRULE, "inspect", saved, "--html", tmp_path / "m.html"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.stderr, (tmp_path / "m.html").exists()) == (b"", True)


def test_progress_goes_to_a_terminal_and_any_name_to_an_ascii_pipe(saved):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        [*FERRULE, "verify", saved],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=environment,
        check=True,
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert b"Reading the model" in terminal.read(4096)
    assert b"\\u5c64" in done.stdout
    assert b"\x1b" not in done.stdout


def test_standard_output_that_goes_to_a_file_is_added_to(saved, tmp_path):
    (log := tmp_path / "log").write_bytes(b"before")
    with log.open("ab") as file:
        subprocess.run(
            [*FERRULE, "run", saved, "--random", "-o", "/dev/stdout"], stdout=file, check=True
        )
    assert log.read_bytes().startswith(b"before")
    assert list(np.load(io.BytesIO(log.read_bytes().removeprefix(b"before")))) == ["層"]
