"""Builds the stand-in's four libraries, and prepares the compiler that stands for NVRTC."""

import fcntl
import hashlib
import importlib.util
import shlex
import shutil
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent
COMPILER = "g++"

DRIVER = "libcuda.so.1"  # built first, since the others link to it

# The sources of each library, by optimisation level. Only inner loops repay the compiler's time.
LIBRARIES = {
    DRIVER: {
        0: ["calls", "contexts", "streams", "memory", "copies", "modules"],
        2: ["grid", "accesses", "matrices"],
    },
    "libnvrtc.so.13": {0: ["nvrtc"]},
    "libcublasLt.so.13": {1: ["cublaslt"]},
    "libcudnn.so.9": {1: ["cudnn"]},
}

# cuDNN's own libraries, which are empty here.
CUDNN_PARTS = [
    f"libcudnn_{part}.so.9"
    for part in ("graph", "ops", "heuristic", "engines_precompiled", "engines_runtime_compiled")
]

# Fortified `longjmp` refuses to go from one stack to another.
LIBRARY_FLAGS = """
    -std=c++20 -fPIC -pipe -U_FORTIFY_SOURCE -ffp-contract=off -fno-semantic-interposition
    -fvisibility-inlines-hidden
""".split()  # noqa: SIM905

# With no optimisation a kernel compiles soonest, and makes every access that its source names.
KERNEL_FLAGS = """
    -std=c++20 -O0 -fPIC -pipe -ffp-contract=off -fno-exceptions -fno-rtti -fno-plt
    -fvisibility=hidden -fno-stack-protector -fno-asynchronous-unwind-tables -fno-strict-aliasing
    -fsanitize=thread,bounds-strict,integer-divide-by-zero --param=tsan-instrument-func-entry-exit=0
""".split()  # noqa: SIM905


def nvidia_includes():
    """The folders of NVIDIA's headers, from its installed packages."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else []
    folders = [Path(root, part, "include") for root in roots for part in ("cu13", "cudnn")]
    folders = [folder for folder in folders if folder.is_dir()]
    for header in ("cuda.h", "nvrtc.h", "cublasLt.h", "cudnn.h", "crt/host_defines.h", "nv/target"):
        if not any((folder / header).exists() for folder in folders):
            raise FileNotFoundError(f"no installed nvidia package has {header}")
    return folders


def build(parent, includes):
    """A folder in `parent` with the libraries, built by whichever process comes first."""
    folder = Path(parent).resolve() / _fingerprint(includes)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "compile-kernels").exists():
            for name in LIBRARIES:
                _build_library(folder, name, includes)
            for name in CUDNN_PARTS:
                build_stub(folder / name)
            _prepare_kernel_compiler(folder)
    return folder


def build_stub(path, source="", *, over=None):
    """A library with the C functions in `source`, and beneath those all that `over` has."""
    beneath = ["-Wl,--no-as-needed", over] if over else []
    source = f'extern "C" {{ {source} }}'
    run_compiler("-shared", "-fPIC", *beneath, "-xc++", "-", "-o", path, source=source)
    return path


def run_compiler(*arguments, source=None):
    command = [COMPILER, *map(str, arguments)]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{shlex.join(command)}\n{result.stderr}")
    return result.stdout


def _fingerprint(includes):
    digest = hashlib.sha256(repr([*map(str, includes)]).encode())
    for path in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h"), Path(__file__)]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _build_library(folder, name, includes):
    """Compiles the sources of each level as one unit, which reads the large headers only once."""
    flags = [*LIBRARY_FLAGS, *(f"-isystem{include}" for include in includes)]
    objects = {level: folder / f"{name}.{level}.o" for level in LIBRARIES[name]}
    for level, parts in LIBRARIES[name].items():
        unit = "".join(f'#include "{SOURCES / part}.cpp"\n' for part in parts)
        run_compiler(*flags, f"-O{level}", "-c", "-xc++", "-", "-o", objects[level], source=unit)
    needed = ["-ldl", "-pthread"] if name == DRIVER else [folder / DRIVER]
    linking = ["-shared", f"-Wl,-soname,{name}", "-Wl,-Bsymbolic-functions", "-o", folder / name]
    run_compiler(*objects.values(), *needed, *linking)


def _prepare_kernel_compiler(folder):
    """Writes the script that turns `source.cpp`, in the folder it is given, into `library.so`."""
    for header in ("device.h", "intrinsics.h"):
        shutil.copy(SOURCES / header, folder)
    prelude = folder / "device.h"
    run_compiler(*KERNEL_FLAGS, "-xc++-header", prelude, "-o", f"{prelude}.gch")
    command = [COMPILER, *KERNEL_FLAGS, "-include", str(prelude), "-I.", "source.cpp"]
    command += ["-shared", "-nostdlib", "-Wl,--wrap=memcpy,--wrap=memset", "-o", "library.so"]
    command += [str(folder / DRIVER), "-lm", "-lgcc"]
    (folder / "compile-kernels").write_text(f'cd "$1" && exec {shlex.join(command)} 2>log\n')
