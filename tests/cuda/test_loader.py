"""Machines whose driver, GPU or libraries are missing, old or new."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ferrule
from cuda.standin.build import CUDNN_PARTS, LIBRARIES, build_stub
from ferrule import ops
from ferrule.targets.cuda import loader
from samples.sample import Sample, noise

pytestmark = pytest.mark.usefixtures("standin", "gpu")


def exponential():
    return ferrule.compile(Sample("", ops.exp, noise(4)).graph(free=True)[0], target="cuda")


def printed_by(code, **environment):
    command, environment = [sys.executable, "-c", code], os.environ | environment
    return subprocess.check_output(command, text=True, env=environment)


@pytest.fixture
def unopened(monkeypatch):
    """The loader remembers no library, as in a new process."""
    for name in ("driver", "nvrtc", "_cublaslt", "_cudnn"):
        monkeypatch.setattr(loader, name, getattr(loader, name).__wrapped__)


@pytest.fixture
def installed(standin, monkeypatch, tmp_path, unopened):  # noqa: ARG001
    """The folder in which the loader finds the libraries, as links that a test may replace."""
    for name in [*LIBRARIES, *CUDNN_PARTS]:
        (tmp_path / name).symlink_to(standin.folder / name)
    monkeypatch.setattr(loader, "_locate", lambda _, name: next(tmp_path.glob(f"lib{name}.so.*")))
    return tmp_path


def problems():
    return {part.name: part.detail for part in loader.survey() if not part.found}


def test_the_survey_finds_each_component():
    found = [part.name for part in loader.survey() if part.found]
    assert found == ["driver", "GPU", "NVRTC", "cuBLASLt", "cuDNN"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"driver_version": 12_080}, "driver is for CUDA 12.8, but Ferrule needs one for 13.0"),
        ({"devices": 0}, "driver has no GPU to offer"),
        ({"capability": 70}, "sm_70.*needs sm_75"),
    ],
)
@pytest.mark.usefixtures("unopened")
def test_an_unfit_machine_is_named(standin, setting, message):
    with standin.changed(**setting), pytest.raises(ferrule.DeviceError, match=message):
        exponential()


@pytest.mark.usefixtures("unopened")
def test_a_driver_that_lacks_newer_functions_is_called_old(monkeypatch, tmp_path):
    source = "int cuDriverGetVersion(int* version) { *version = 12040; return 0; }"
    monkeypatch.setattr(loader, "_DRIVER", str(build_stub(tmp_path / "libcuda.so.1", source)))
    assert "driver is for CUDA 12.4, but" in problems()["driver"]


@pytest.mark.parametrize("capability", [130, 85])
def test_a_gpu_that_nvrtc_does_not_know_gets_ptx(standin, capability):
    x = noise(4)
    with standin.changed(capability=capability):
        assert_allclose(exponential()(x), np.exp(x), 1e-6)


@pytest.mark.parametrize(
    ("title", "name", "source", "version"),
    [
        ("cuDNN", "libcudnn.so.9", "long cudnnGetVersion() { return 91002; }", "9.10.2"),
        ("cuDNN", "libcudnn.so.9", "long cudnnGetVersion() { return 100000; }", "10.0.0"),
        ("cuBLASLt", "libcublasLt.so.13", "long cublasLtGetVersion() { return 120804; }", "12.8.4"),
        (
            "NVRTC",
            "libnvrtc.so.13",
            "int nvrtcVersion(int* major, int* minor) { *major = 12, *minor = 9; return 0; }",
            "12.9",
        ),
    ],
)
def test_a_library_of_another_version_is_named_with_its_path(
    standin, installed, title, name, source, version
):
    (installed / name).unlink()
    path = build_stub(installed / name, source, over=standin.folder / name)
    assert problems().keys() == {title}
    assert problems()[title].startswith(f"{title} is version {version} ({path}), but Ferrule needs")


def test_a_library_that_lacks_a_function_is_named_with_its_path(installed):
    (path := installed / "libcudnn.so.9").unlink()
    build_stub(path)
    assert re.search(rf"has no cudnn\w+ \({re.escape(str(path))}\).* 9.12", problems()["cuDNN"])


@pytest.mark.parametrize("part", CUDNN_PARTS)
def test_a_missing_part_of_cudnn_is_named(installed, part):
    (installed / part).unlink()
    assert problems()["cuDNN"].startswith(f"cuDNN is incomplete ({installed / part}")


def test_a_missing_library_is_named_with_its_cure():
    printed = printed_by("""
import sys
sys.modules["cuda"] = None
from ferrule.targets.cuda.loader import survey
print(*(part.detail for part in survey()[2:] if not part.found), sep="\\n")
""")
    assert [line.split()[0] for line in printed.splitlines()] == ["NVRTC", "cuBLASLt", "cuDNN"]
    assert printed.count('its "cuda" extra') == 3


def test_listing_onnx_providers_leaves_cuda_to_forked_workers(standin, tmp_path):
    pytest.importorskip("ferrule_onnx")
    (tmp_path / "sitecustomize.py").write_text(standin.loading_code())
    printed = printed_by(
        """
import os
import ferrule_onnx
from ferrule.targets.cuda import loader
print(*ferrule_onnx.get_available_providers(), flush=True)
if os.fork() == 0:
    print(loader.gpu(0).ordinal)
else:
    os.wait()
""",
        PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
    )
    assert printed.split() == ["CUDAExecutionProvider", "CPUExecutionProvider", "0"]
