"""Runs tests on a build of the runtime, or a CPU, other than the usual one.

    python tests/builds/check.py asan|tsan|aarch64|old-x86 FOLDER [pytest's arguments]

FOLDER keeps the build, so a second call compiles only what has changed. Arguments for pytest take
the place of the usual choice of tests. `old-x86` builds nothing: it tests the installed package.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

KERNELS = ["tests/runtime/test_kernels.py"]
SANITIZED = ["tests/runtime", "tests/fuzz", "-m", "not unsanitized"]
THREADED = [
    *KERNELS,
    "tests/runtime/test_serving.py",
    *("-m", "not unsanitized", "-k", "threads and not (references or fork)"),
]
EMULATED = [*KERNELS, "tests/runtime/test_accuracy.py", "-k", "not (plain or freed or scrambled)"]

# Each model that QEMU is to emulate, with the instruction sets that Ferrule must find on it.
OLD_X86 = {"Nehalem": ["baseline"], "Haswell": ["baseline", "avx2"]}

DEBIAN_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
DEBIAN_PACKAGES = [
    *(f"{DEBIAN_PYTHON}-minimal", "zlib1g", "libexpat1", "libffi8", "libbz2-1.0", "liblzma5"),
    *(f"lib{DEBIAN_PYTHON}-{part}" for part in ("minimal", "stdlib", "dev")),
]


def run(*command, cwd=ROOT, **environment):
    subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | environment, check=True)


def answer(*command):
    return subprocess.check_output(command, text=True).strip()


def build(folder, *settings, python=sys.executable):
    """Compiles the extension, and returns a folder that holds the whole package."""
    pybind11 = answer(sys.executable, "-m", "pybind11", "--cmakedir")
    settings = [f"pybind11_DIR={pybind11}", f"Python_EXECUTABLE={python}", *settings]
    run("cmake", "-S", "csrc", "-B", folder / "objects", "-GNinja", *(f"-D{s}" for s in settings))
    run("cmake", "--build", folder / "objects")
    package = folder / "package"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "core/ferrule", package / "ferrule", ignore=shutil.ignore_patterns("*.so"))
    answer("cmake", "--install", folder / "objects", "--prefix", package)
    return package


def sanitized(folder, name, tests, **options):
    """Python is not built with the sanitizer, so its library must be loaded before all others."""
    package = build(folder, f"FERRULE_{name.upper()}=ON", "CMAKE_BUILD_TYPE=RelWithDebInfo")
    libraries = [answer("g++", f"-print-file-name=lib{part}.so") for part in (name, "stdc++")]
    # ThreadSanitizer needs fixed addresses. A report ends the process, so pytest must not hold it.
    run(
        *("setarch", "-R", "env", f"LD_PRELOAD={' '.join(libraries)}"),
        *(sys.executable, "-m", "pytest", "-q", "--capture=sys", *tests),
        PYTHONPATH=str(package),
        OPENBLAS_NUM_THREADS="1",
        **options,
    )


def asan(folder, tests):
    options = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0"
    sanitized(
        folder, "asan", tests or SANITIZED, ASAN_OPTIONS=options, UBSAN_OPTIONS="print_stacktrace=1"
    )


def tsan(folder, tests):
    sanitized(folder, "tsan", tests or THREADED, TSAN_OPTIONS="halt_on_error=1")


def old_x86(_folder, tests):
    for cpu, sets in OLD_X86.items():
        python = ["qemu-x86_64", "-cpu", f"{cpu},check=off", sys.executable]
        run(*python, "-c", f"import ferrule._native as n; assert n.instruction_sets() == {sets}")
        # The baseline needs no second turn on the newer CPU.
        *usual, choice = EMULATED
        usual.append(" and not ".join([choice, *sets[:-1]]))
        run(*python, "-m", "pytest", "-q", *(tests or usual))


def fetch_arm_python(root):
    """Unpacks Debian's Python for arm64, with wheels for it. This needs no privileges."""
    (root / "apt/partial").mkdir(parents=True, exist_ok=True)
    settings = ["APT::Architecture=arm64", "APT::Architectures=arm64"]
    settings += [f"{name}={root / 'apt'}" for name in ("Dir::State::Lists", "Dir::Cache")]
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    run(*apt, "update")
    run(*apt, "download", *DEBIAN_PACKAGES, cwd=root)
    for package in root.glob("*.deb"):
        run("dpkg-deb", "--extract", package, root)
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_28")]
    run(
        *(sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", *platforms),
        *("--target", root / "site", "numpy", "ml_dtypes", "pluggy", "pytest"),
    )


def arm_python(root):
    """A script that runs Python for arm64 under QEMU."""
    script = root / "python"
    if not script.exists():
        fetch_arm_python(root)
        libraries = ":".join(str(root / lib / "aarch64-linux-gnu") for lib in ("lib", "usr/lib"))
        command = [
            *("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={libraries}"),
            str(root / "usr/bin" / DEBIAN_PYTHON),
        ]
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
    return script


def aarch64(folder, tests):
    root = folder / "root"
    python = arm_python(root)
    package = build(
        folder,
        *("CMAKE_BUILD_TYPE=Release", "FERRULE_WERROR=ON"),
        "CMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
        f"CMAKE_CXX_FLAGS=-idirafter {root / 'usr/include'}",
        python=python,
    )
    run(python, "-m", "pytest", "-q", *(tests or EMULATED), PYTHONPATH=f"{package}:{root / 'site'}")


def main():
    checks = {"asan": asan, "tsan": tsan, "aarch64": aarch64, "old-x86": old_x86}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tests", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    try:
        checks[arguments.check](arguments.folder.resolve(), arguments.tests)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{shlex.join(error.cmd)} ended with status {error.returncode}")


if __name__ == "__main__":
    main()
