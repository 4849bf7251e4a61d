"""Try the built distributions as a user would. `nox -s dist` builds them and runs this.

    python tests/packages/check.py DIST [FRONTEND ...]

Each frontend is installed from DIST into an environment of its own, outside the checkout, and saves
a model there. An environment with only the core then runs that file from the command line.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

import numpy as np

SHIP = Path(__file__).resolve().with_name("ship.py")
FRAMEWORKS = {
    "onnx": [],
    "pytorch": [],
    "tensorflow": ["tensorflow-cpu"],
    "oneflow": [],
    "tflite": ["ai-edge-litert"],
}
"""What each frontend needs beyond what its package asks for."""

NOT_IN_THE_CORE = ["google", "oneflow", "onnx", "tensorflow", "torch"]


def run(*command, folder):
    settings = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=folder, env=settings, check=True)


def wheel_of(package, dist):
    """A package's one wheel, once that and its sdist are seen to be typed and to hold no more."""
    (wheel,), (sdist,) = dist.glob(f"{package}-*.whl"), dist.glob(f"{package}-*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert f"{package}/py.typed" in names, f"{wheel.name} is not typed"
    tops = {name.partition("/")[0] for name in names}
    assert {top for top in tops if not top.endswith(".dist-info")} == {package}, tops
    with tarfile.open(sdist) as archive:
        names = archive.getnames()
    assert any(name.endswith(f"{package}/py.typed") for name in names), f"{sdist.name} is not typed"
    assert not any(name.endswith(".so") for name in names), f"{sdist.name} holds a binary"
    return wheel


def environment(folder, *requirements):
    """The folder of a new environment's programs."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--quiet", "--no-compile", *requirements, folder=folder)
    return folder / "bin"


def check_frontend(name, wheels, core):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        programs = environment(folder / "venv", *wheels, *FRAMEWORKS[name])
        run(programs / "python", SHIP, name, folder=folder)
        arguments = ["model.ferrule", "--inputs", "in.npz", "-o", "out.npz"]
        run(core / "ferrule", "bundle", "model.ferrule", "-o", "bundle", folder=folder)
        run(core / "ferrule", "run", *arguments, folder=folder)
        with np.load(folder / "out.npz") as actual, np.load(folder / "expected.npz") as expected:
            assert list(actual) == list(expected)
            for output in expected:
                np.testing.assert_allclose(actual[output], expected[output], 1e-4, 1e-5)
    print(f"A model from {name} runs from its file where only the core is installed.")


def main():
    dist = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        core_wheel = wheel_of("ferrule", dist)
        core = environment(Path(scratch), core_wheel)
        probe = (
            f"from importlib.util import find_spec; exit(any(map(find_spec, {NOT_IN_THE_CORE})))"
        )
        run(core / "python", "-c", probe, folder=scratch)
        for name in sys.argv[2:] or FRAMEWORKS:
            check_frontend(name, [core_wheel, wheel_of(f"ferrule_{name}", dist)], core)


if __name__ == "__main__":
    main()
