"""What a process imports, which is most of the time to its first result."""

import subprocess
import sys

import ferrule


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


def test_every_public_name_is_there():
    assert all(getattr(ferrule, name).__name__ == name for name in ferrule.__all__)
    assert set(ferrule.__all__) <= set(dir(ferrule))
    assert not hasattr(ferrule, "absent")
