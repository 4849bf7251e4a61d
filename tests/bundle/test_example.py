"""A bundle's example, built by its CMake file as strict C99.

CMake takes CFLAGS and CMAKE_TOOLCHAIN_FILE from the environment. FERRULE_TEST_LAUNCHER is a command
to put before each program, such as `wine`.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule
from bundle import models
from bundle.library import assert_alike, bundled
from ferrule.ir import FLOAT32, INT64

STRICT = "-std=c99 -pedantic -Wall -Wextra -Wconversion -Werror"
SIZES = {"batch": 2, "length": 20}


def build(source, folder, *settings):
    flags = f"-DCMAKE_C_FLAGS={STRICT} {os.environ.get('CFLAGS', '')}"
    subprocess.run(["cmake", "-GNinja", "-S", source, "-B", folder, flags, *settings], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)


def run(folder, name, *arguments):
    launcher = shlex.split(os.environ.get("FERRULE_TEST_LAUNCHER", ""))
    executable = next(path for path in folder.glob(f"{name}*") if path.suffix in ("", ".exe"))
    command = [*launcher, executable, *arguments, *(f"{name}={n}" for name, n in SIZES.items())]
    settings = os.environ | {"LC_ALL": "C.UTF-8"}  # by which Wine reads the names of files
    return subprocess.run(
        command, cwd=folder, env=settings, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a bundle")
    bundled(ferrule.compile(models.layers()[0]), folder)
    build(folder, folder / "build")
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Each with its model."""
    compiled = [model for _, model, _ in models.networks()]
    compiled += [models.stateful(name)[0] for name in ("recurrent", "cached_attention", "table")]
    return [(bundled(model, tmp_path_factory.mktemp("model")), model) for model in compiled]


def made_up(port):
    shape = [size if isinstance(size, int) else SIZES.get(size, 1) for size in port.shape]
    if port.dtype == FLOAT32:
        return (np.arange(np.prod(shape)) % 7 / 4 - 0.75).astype(FLOAT32).reshape(shape)
    return np.full(shape, port.dtype == INT64, port.dtype)


def test_the_example_builds(bundle):
    assert list((bundle / "build").glob("example*"))


def test_the_example_prints_what_python_gives(bundle, programs):
    for program, model in programs:
        finished, session = run(bundle / "build", "example", program), model.session()
        assert finished.returncode == 0, finished.stderr
        feeds = {port.name: made_up(port) for port in model.inputs}
        due = [x for _ in range(2 if model.state else 1) for x in session.run(feeds).items()]
        lines = re.findall(r"^(.*) (\[.*\])(.*)$", finished.stdout, re.MULTILINE)
        for (name, shape, start), (due_name, array) in zip(lines, due, strict=True):
            assert (name, shape) == (due_name, str(list(array.shape)))
            assert_alike(np.array(start.split(), array.dtype), array.flat[:4])


def test_the_example_reports_a_failure(bundle):
    finished = run(bundle / "build", "example", bundle / "ferrule.h")
    assert finished.returncode == 1
    assert "it is not the model.program" in finished.stderr


def test_four_callers_share_a_model(bundle, programs, tmp_path):
    build(Path(__file__).with_name("callers"), tmp_path, f"-DBUNDLE={bundle}")
    for library in bundle.glob("*.dll"):
        shutil.copy(library, tmp_path)
    for program, _ in programs:
        shutil.copy(program, tmp_path / "modèle.program")
        one, four = run(bundle / "build", "example", program), run(tmp_path, "callers")
        assert four.returncode == 0, four.stderr
        # Threads print piece by piece.
        assert sorted(four.stdout) == sorted(one.stdout * 40)
