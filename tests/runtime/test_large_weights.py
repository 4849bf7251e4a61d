"""A large matrix gives up its memory while it is packed, if nothing else holds it."""

import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.format import read
from samples.sample import Sample, noise

FORMS = {
    "rows": ((2051, 4099), ops.matmul, np.matmul),
    "columns": (
        (4099, 2051, 1),
        lambda x, w: ops.conv(ops.reshape(x, (3, 2051, 1)), w),
        lambda x, w: (x @ w[..., 0].T)[..., None],
    ),
    "stack": ((11, 2051, 379), ops.matmul, np.matmul),
}


@pytest.mark.parametrize("precision", [None, "bfloat16"])
@pytest.mark.parametrize("form", FORMS)
def test_it_is_packed_whole_and_the_callers_own_is_left_alone(form, precision, tmp_path):
    shape, build, oracle = FORMS[form]
    x, w = np.round(noise(3, 2051) * 4), noise(*shape, seed=1)
    before = w.copy()
    graph, feeds = Sample("", lambda x: build(x, ops.constant(w)), x).graph()
    compiled = ferrule.compile(graph, precision=precision)
    np.testing.assert_array_equal(w, before)
    compiled.save(path := tmp_path / "m.ferrule")

    loaded = ferrule.load(path, precision=precision)
    result = loaded.run(feeds)["y0"]
    np.testing.assert_array_equal(result, compiled.run(feeds)["y0"])
    np.testing.assert_allclose(result, oracle(x.astype(float), w), atol=3 if precision else 1e-2)
    loaded.save(path)
    again = read(path).graph
    constants = [v.constant for node in again.body for v in node.inputs if v.is_constant]
    assert any(np.array_equal(constant, w) for constant in constants)


PEAK_OF_LOADING = """
import pathlib, re, sys, ferrule
def kilobytes(key):
    return int(re.search(key + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
before = kilobytes("VmHWM")
ferrule.load(sys.argv[1])
print((kilobytes("VmHWM") - before) * 1024)
"""


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("shape", [(4000, 8000), (16, 4000, 500)], ids=["rows", "stack"])
def test_loading_never_holds_it_twice(shape, tmp_path):
    w = np.full(shape, 0.1, np.float32)
    graph, _ = Sample("", lambda x: ops.matmul(x, ops.constant(w)), noise(1, 4000)).graph()
    ferrule.compile(graph).save(path := tmp_path / "m.ferrule")
    peak = subprocess.check_output([sys.executable, "-c", PEAK_OF_LOADING, path])
    assert int(peak) < 1.5 * w.nbytes
