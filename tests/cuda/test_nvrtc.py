"""NVIDIA's own compiler takes every kernel, for Ampere and for Hopper. It needs no GPU."""

import re
import subprocess
import sys

import pytest

import ferrule
from cuda.cases import BATCHES, FORMS
from cuda.networks import NETWORKS
from ferrule.targets.cuda import building

pytestmark = pytest.mark.usefixtures("standin", "gpu")

CAPABILITIES = [80, 90]

# In another process, where the stand-in has not taken the real library's place.
COMPILE = """
import sys
from ferrule.targets.cuda import building, loader
options = building.options(int(sys.argv[1]))
sys.stdout.buffer.write(loader.nvrtc().compile(sys.stdin.read(), building.headers(), options))
"""


@pytest.fixture
def sources(monkeypatch):
    """The kernels of the models that a test compiles, which then cannot be run."""
    found = {}
    monkeypatch.setattr(building, "build", lambda _, kernels, __: found.update(kernels) or [])
    return found


def assert_compiles(kernels, capability):
    text = building.program_text(kernels.values())
    command = [sys.executable, "-c", COMPILE, str(capability)]
    cubin = subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout
    assert cubin.startswith(b"\x7fELF")
    assert kernels.keys() <= {name.decode() for name in re.findall(rb"k[0-9a-f]{24}", cubin)}


def instantiation(source):
    """A kernel's functions and element types, which are what can fail to compile."""
    return frozenset(
        re.findall(r"(?<!\w)(?!k[0-9a-f]{24}|v\d)[A-Za-z]\w*(?:<\d+(?:, \w+)?>(?=\())?", source)
    )


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_every_kernel_compiles(sources, capability):
    for batch in BATCHES:
        for form in FORMS.values():
            ferrule.compile(batch.graph(**form)[0], target="cuda")
    distinct = {instantiation(source): (name, source) for name, source in sources.items()}
    assert_compiles(dict(distinct.values()), capability)


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_whole_models_compile(sources, capability):
    for build in NETWORKS.values():
        for precision in (None, "tf32", "float16", "bfloat16"):
            ferrule.compile(build()[0], target="cuda", precision=precision)
    assert_compiles(sources, capability)
