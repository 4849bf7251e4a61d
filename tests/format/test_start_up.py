"""What a process imports, which is most of the time to its first result, and what it keeps."""

import functools
import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ferrule
import ferrule.format
import ferrule.frontend
from ferrule import ops
from ferrule.ir import Builder, TensorType
from ferrule.targets.cpu.weights import _from_weights


def modules_after(code, *arguments):
    code = f"import sys, ferrule; {code}; print(*sys.modules)"
    command = [sys.executable, "-c", code, *arguments]
    return set(subprocess.run(command, capture_output=True, check=True, text=True).stdout.split())


def test_importing_the_package_loads_nothing_heavy():
    assert "numpy" not in modules_after("ferrule.ModelError")


def test_running_a_file_needs_no_frontend_pass_or_plugin(linear, tmp_path):
    linear[0].save(path := tmp_path / "m.ferrule")
    code = "import numpy; ferrule.load(sys.argv[1])(numpy.ones((2, 4), 'float32'))"
    unneeded = {"ferrule.frontend", "ferrule.passes", "ferrule.tools", "ml_dtypes", "pluggy"}
    assert not modules_after(code, path) & unneeded


def test_a_plain_model_loads_no_rewrite_or_rule_that_it_cannot_need(linear, tmp_path):
    linear[0].save(path := tmp_path / "m.ferrule")
    modules = modules_after("ferrule.compile(sys.argv[1], shapes={'*': (2, 4)})", path)
    assert "ferrule.passes.rewrites.weights" in modules
    assert not modules & {"ferrule.passes.rewrites.attention", "ferrule.targets.cpu.tables"}


def test_a_plugins_pattern_may_name_an_op_that_nothing_has_used_yet():
    code = "from ferrule.rewriting import node; node('determinant'); node('fourier')"
    assert "ferrule.ops.math.spectral" in modules_after(code)


def test_a_plugin_cannot_take_the_name_of_such_an_op():
    code = "from ferrule.ir import Op, register; register(type('Mine', (Op,), {'name': 'lookup'}))"
    with pytest.raises(subprocess.CalledProcessError) as failure:
        modules_after(code)
    assert "there already is an op called 'lookup'" in failure.value.stderr


@pytest.mark.parametrize("package", [ferrule, ferrule.format, ferrule.frontend, ferrule.ops])
def test_every_public_name_is_there(package):
    assert all(getattr(package, name) for name in package.__all__)
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "absent")


def test_the_collector_is_left_as_it_was_even_after_an_error(linear, tmp_path):
    before = gc.get_threshold()
    linear[0].save(path := tmp_path / "m.ferrule")
    ferrule.compile(path, shapes={"*": (2, 4)})
    with pytest.raises(ferrule.ModelError):
        ferrule.compile(tmp_path / "absent")
    assert gc.get_threshold() == before


@pytest.mark.parametrize("way", ["compile", "import", "load", "pickle"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])  # the second is lowered from a copy
def test_a_dropped_model_frees_its_weights_without_the_collector(way, dtype, tmp_path):
    def count():  # of the constants that hold weights which the runtime has taken
        partials = (item for item in gc.get_objects() if type(item) is functools.partial)
        return sum(item.func is _from_weights for item in partials)

    with Builder() as builder:
        x = builder.input("x", TensorType(np.dtype(dtype), (2, 40)))
        weights = np.random.default_rng(0).random((40, 50)).astype(dtype)
        builder.output("y", ops.matmul(x, ops.constant(weights)))
    ferrule.compile(builder.graph, opt_level=1).save(path := tmp_path / "m.ferrule")
    pickled = pickle.dumps(ferrule.load(path))
    make = {
        "compile": lambda: ferrule.compile(path),
        "import": lambda: ferrule.compile(ferrule.import_model(path)),
        "load": lambda: ferrule.load(path),
        "pickle": lambda: pickle.loads(pickled),
    }[way]
    gc.collect()
    gc.disable()
    try:
        before = count()
        session = make().session()
        assert count() == before + 1
        assert session(np.ones((2, 40), dtype)).shape == (2, 50)
        del session
        assert count() == before
    finally:
        gc.enable()
