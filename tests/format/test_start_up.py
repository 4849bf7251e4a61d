"""What a process imports, which is most of the time to its first result."""

import gc
import subprocess
import sys

import pytest

import ferrule
import ferrule.format
import ferrule.frontend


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
