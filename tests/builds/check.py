"""Runs tests on a build of the runtime, or a CPU, other than the usual one.

    python tests/builds/check.py CHECK FOLDER [Python's arguments]

CHECK is one of those that `--help` lists. FOLDER keeps the build, so a second call compiles only
what has changed. Arguments for Python, such as `-m fuzz --seed 7`, take the place of the usual
tests. `old-x86` builds nothing: it tests the installed package. `cross`, `c-asan` and `c-tsan`
build only the C library, and have the installed package write its programs.
"""

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# A sanitizer's report ends the process, so pytest must not be holding it.
PYTEST = ["-m", "pytest", "-q", "--capture=sys", "-m", "not unsanitized"]

EXAMPLE_TESTS = "tests/bundle/test_example.py"
ASAN_IN_PYTHON = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0"

# Each model that QEMU is to emulate, with the instruction sets that Ferrule must find on it.
OLD_X86 = {"Nehalem": ["baseline"], "Haswell": ["baseline", "avx2"]}
ARM = {
    "cortex-a72": ["baseline"],
    "cortex-a76": ["baseline", "neon_dot"],
    "max": ["baseline", "neon_dot", "neon_bf16"],
}


def run(*command, cwd=ROOT, **environment):
    subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | environment, check=True)


def answer(*command):
    return subprocess.check_output(command, text=True).strip()


def compile_all(objects, *settings):
    definitions = (f"-D{setting}" for setting in ("CMAKE_UNITY_BUILD=ON", *settings))
    answer("cmake", "-S", ROOT / "csrc", "-B", objects, "-GNinja", *definitions)
    run("cmake", "--build", objects, "--parallel", len(os.sched_getaffinity(0)))


def for_python(python=sys.executable):
    pybind11 = answer(sys.executable, "-m", "pybind11", "--cmakedir")
    return f"pybind11_DIR={pybind11}", f"Python_EXECUTABLE={python}"


def compile_and_install(folder, *settings):
    objects, package = folder / "objects", folder / "package"
    compile_all(objects, *settings)
    shutil.rmtree(package, ignore_errors=True)
    answer("cmake", "--install", objects, "--prefix", package)
    return package


def build(folder, *settings, python=sys.executable):
    """Compiles the extension, and returns a folder that holds the whole package."""
    package = compile_and_install(folder, *for_python(python), *settings)
    built = shutil.ignore_patterns("*.so", "include", "sdk")
    shutil.copytree(ROOT / "core/ferrule", package / "ferrule", ignore=built, dirs_exist_ok=True)
    return package


def build_library(folder, *settings):
    """Compiles only the C library, and returns the folder of the files that every bundle has."""
    return str(compile_and_install(folder, "FERRULE_PYTHON=OFF", *settings) / "ferrule/sdk")


def use_zig(target):
    """From now on, CMake builds with the Clang and libc++ of this Python's `ziglang`."""
    os.environ.update(
        CMAKE_TOOLCHAIN_FILE=str(ROOT / "csrc/cmake/zig.cmake"),
        ZIG_TARGET=target,
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    )


def search_path(paths):
    paths = [*paths, ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.pathsep.join(map(str, paths))


def run_python(python, runs, paths, claim, **environment):
    """Makes each run, once `claim` has shown that they will test the right extension, `native`."""
    for arguments in (["-c", f"from ferrule import _native as native; assert {claim}"], *runs):
        run(
            *python,
            *arguments,
            PYTHONPATH=search_path(paths),
            OPENBLAS_NUM_THREADS="1",
            **environment,
        )


def comes_from(package):
    return f"native.__file__.startswith({str(package)!r})"


def clang(folder, runs):
    use_zig(f"{platform.machine()}-linux-gnu")
    package = build(folder, "CMAKE_BUILD_TYPE=Release", "FERRULE_WERROR=ON")
    usual = ["-m", "pytest", "-q", "-n", "auto", "tests/runtime"]
    has_avx2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
    claim = f"{comes_from(package)} and ('avx2' in native.instruction_sets()) == {has_avx2}"
    run_python([sys.executable], runs or [usual], [package], claim)


def clang_warnings(folder, _runs):
    """Clang's warnings need neither optimising nor linking, which take most of a build's time."""
    use_zig(f"{platform.machine()}-linux-gnu")
    unoptimized = ["CMAKE_BUILD_TYPE=Debug", "CMAKE_CXX_FLAGS_DEBUG=-O0 -g0 -fno-sanitize=all"]
    unlinked = [
        "CMAKE_CXX_FLAGS=-c",
        "CMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
        "CMAKE_CXX_LINKER_LAUNCHER=true",
    ]
    compile_all(folder, *for_python(), *unoptimized, *unlinked, "FERRULE_WERROR=ON")


def cross(folder, runs):
    """For macOS the example can only be built. For Windows it runs, under Wine."""
    wine = {
        "FERRULE_TEST_LAUNCHER": "wine",
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
    }
    for target, chosen, launcher in (
        ("aarch64-macos", "test_the_example_builds", {}),
        ("x86_64-windows-gnu", "", wine),
    ):
        use_zig(target)
        sdk = build_library(folder / target, "CMAKE_BUILD_TYPE=Release", "FERRULE_WERROR=ON")
        for arguments in runs or [[*PYTEST, EXAMPLE_TESTS, "-k", chosen]]:
            run(sys.executable, *arguments, FERRULE_TEST_SDK=sdk, **launcher)


def emulated(folder, runs):
    """Software stands in for the tile registers, so the tests of the system's consent stay out."""
    package = build(folder, "CMAKE_BUILD_TYPE=Release", "FERRULE_WERROR=ON", "FERRULE_EMULATE=ON")
    chosen = "(avx512 or amx or guarded or error_bound) and not test_amx"
    usual = ["-m", "pytest", "-q", "-n", "auto", "tests/runtime", "tests/bundle", "-k", chosen]
    claim = f"{comes_from(package)} and 'amx' in native.instruction_sets()"
    run_python([sys.executable], runs or [usual], [package], claim)


def preloading(name):
    """Python is not built with the sanitizer, so its library must be loaded before all others."""
    libraries = [answer("g++", f"-print-file-name=lib{part}.so") for part in (name, "stdc++")]
    # The sanitizers' shadow memory has a fixed place, which randomised addresses may take.
    return ["setarch", "-R", "env", f"LD_PRELOAD={' '.join(libraries)}", sys.executable]


def sanitized(folder, name, runs, **options):
    package = build(folder, f"FERRULE_{name.upper()}=ON", "CMAKE_BUILD_TYPE=RelWithDebInfo")
    run_python(preloading(name), runs, [package], comes_from(package), **options)


def asan(folder, runs):
    sanitized(
        folder,
        "asan",
        runs or [[*PYTEST, "tests/runtime"], ["-m", "fuzz", "--count=500", "--no-shrink"]],
        ASAN_OPTIONS=ASAN_IN_PYTHON,
        UBSAN_OPTIONS="print_stacktrace=1",
    )


def tsan(folder, runs):
    usual = [*PYTEST, "tests/runtime", "-k", "not (hostile or references)"]
    options = "halt_on_error=1:allocator_may_return_null=1"
    if not runs:
        native = ["setarch", "-R", sys.executable, "-m", "pytest", "-q", "tests/native"]
        run(*native, "--noconftest", CXXFLAGS="-fsanitize=thread -O1 -g1", TSAN_OPTIONS=options)
    sanitized(folder, "tsan", runs or [usual], TSAN_OPTIONS=options)


def c_asan(folder, runs):
    """Python leaks, so only the C programs are searched for leaks."""
    sdk = build_library(folder, "FERRULE_ASAN=ON", "CMAKE_BUILD_TYPE=RelWithDebInfo")
    options = {"FERRULE_TEST_SDK": sdk, "PYTHONPATH": search_path([])}
    if not runs:
        examples = [sys.executable, *PYTEST, EXAMPLE_TESTS]
        run("setarch", "-R", *examples, CFLAGS="-fsanitize=address,undefined", **options)
    for arguments in runs or [[*PYTEST, "tests/bundle/test_library.py"], ["-m", "bundle.fuzz"]]:
        run(*preloading("asan"), *arguments, ASAN_OPTIONS=ASAN_IN_PYTHON, **options)


def c_tsan(folder, runs):
    sdk = build_library(folder, "FERRULE_TSAN=ON", "CMAKE_BUILD_TYPE=RelWithDebInfo")
    for arguments in runs or [[*PYTEST, EXAMPLE_TESTS]]:
        python = ["setarch", "-R", sys.executable]
        run(*python, *arguments, CFLAGS="-fsanitize=thread", FERRULE_TEST_SDK=sdk)


def emulated_tests(*left_out):
    """Emulation is slow, so this takes each sample in one form only."""
    slow = ["test_hostile_inputs", "test_many_threads", "test_serving"]
    words = ["plain]", "freed]", "scrambled]", *slow, *left_out]
    return [*PYTEST, "tests/runtime", "-k", f"not ({' or '.join(words)})"]


def old_x86(_folder, runs):
    for cpu, sets in OLD_X86.items():
        python = ["qemu-x86_64", "-cpu", f"{cpu},check=off", sys.executable]
        usual = emulated_tests(*sets[:-1])  # an older CPU has had its turn at those
        claim = f"native.instruction_sets() == {sets}"
        run_python(python, runs or [usual], [], claim)


def fetch_arm_python(root):
    """Unpacks Debian's Python for arm64, with wheels for it. Returns the interpreter's path."""
    (root / "apt/partial").mkdir(parents=True, exist_ok=True)
    settings = ["-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64"]
    settings += [f"-o{name}={root / 'apt'}" for name in ("Dir::State::Lists", "Dir::Cache")]
    run("apt-get", *settings, "update")
    description = answer("apt-cache", *settings, "show", "python3-minimal")
    version = re.search(r"^Version: (\d+\.\d+)", description, re.MULTILINE)[1]
    packages = [f"python{version}-minimal", "zlib1g", "libexpat1", "libffi8", "libbz2-1.0"]
    packages += ["liblzma5", *(f"libpython{version}-{x}" for x in ("minimal", "stdlib", "dev"))]
    run("apt-get", *settings, "download", *packages, cwd=root)
    for package in root.glob("*.deb"):
        run("dpkg-deb", "--extract", package, root)
    run(
        *(sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:"),
        *(f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_28")),
        *("--python-version", version, "--target", root / "site"),
        *("numpy", "ml_dtypes", "pluggy", "pytest"),
    )
    return root / f"usr/bin/python{version}"


def arm_python(root):
    """A script that runs Python for arm64 under QEMU."""
    script = root / "python"
    if not script.exists():
        libraries = ":".join(str(root / lib / "aarch64-linux-gnu") for lib in ("lib", "usr/lib"))
        command = [
            *("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"),
            *("-E", f"LD_LIBRARY_PATH={libraries}", str(fetch_arm_python(root))),
        ]
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
    return script


def aarch64(folder, runs):
    root = folder / "root"
    python = arm_python(root)
    package = build(
        folder,
        *("CMAKE_BUILD_TYPE=Release", "FERRULE_WERROR=ON"),
        "CMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
        f"CMAKE_CXX_FLAGS=-idirafter {root / 'usr/include'}",
        python=python,
    )
    for cpu, sets in ARM.items():
        claim = f"{comes_from(package)} and native.instruction_sets() == {sets}"
        usual = [*PYTEST, "tests/runtime", "-k", sets[-1]] if sets[1:] else emulated_tests()
        run_python([python], runs or [usual], [package, root / "site"], claim, QEMU_CPU=cpu)


def main():
    functions = (
        clang,
        clang_warnings,
        cross,
        emulated,
        asan,
        tsan,
        c_asan,
        c_tsan,
        aarch64,
        old_x86,
    )
    checks = {function.__name__.replace("_", "-"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("python", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    runs = [options.python] if options.python else []
    try:
        checks[options.check](options.folder.resolve(), runs)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{shlex.join(map(str, error.cmd))} ended with status {error.returncode}")


if __name__ == "__main__":
    main()
