"""Builds thread_pool_test.cpp with `CXX` and `CXXFLAGS`, and runs each of its cases."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("thread_pool_test.cpp")
CSRC = Path(__file__).parents[2] / "csrc"
NEEDS = ["runtime/thread_pool", "platform/float_mode", "platform/linux", "platform/posix"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / SOURCE.stem
    compiler = shlex.split(f"{os.environ.get('CXX', 'c++')} {os.environ.get('CXXFLAGS', '')}")
    sources = [SOURCE, *(CSRC / f"{name}.cpp" for name in NEEDS)]
    options = ["-std=c++20", "-pthread", f"-I{CSRC}", "-ldl", "-o", path]
    subprocess.run([*compiler, *sources, *options], check=True)
    return path


@pytest.mark.parametrize("case", re.findall(r'^ +\{"(\w+)",', SOURCE.read_text(), re.MULTILINE))
def test_thread_pool(program, case):
    subprocess.run([program, case], check=True, timeout=300)  # a broken promise may be a deadlock
