"""These tests run on the stand-in, or with FERRULE_TEST_GPU=1 on the real driver."""

import os

import pytest

from cuda.standin import load

ON_A_GPU = os.environ.get("FERRULE_TEST_GPU") == "1"


@pytest.fixture(scope="session")
def standin(pytestconfig):
    if ON_A_GPU:
        pytest.skip("it looks inside the stand-in")
    return load(pytestconfig.cache.mkdir("cuda-standin"))


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def gpu(request, monkeypatch, kernel_cache):
    """Makes target="cuda" work, and fails a test in which the stand-in sees a violation."""
    monkeypatch.setenv("FERRULE_CACHE", str(kernel_cache))
    if ON_A_GPU:
        yield
        return
    standin = request.getfixturevalue("standin")
    yield
    assert standin.violations() == []
