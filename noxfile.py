"""The project's checks. `nox` runs those that CI does; `nox --list` shows the rest too."""

from __future__ import annotations

import platform
import shutil
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2026.12.24"
nox.options.sessions = [
    "wheel", "lint", "types", "clang_warnings", "pytorch", "cuda_quick", "onnx", "tensorflow",
    "oneflow(saved)", "tflite", "kit", "core",
]  # fmt: skip

ROOT = Path(__file__).parent
FRONTENDS = ["onnx", "pytorch", "tensorflow", "oneflow", "tflite"]
BUILD_CHECK = "tests/builds/check.py"

# Tools whose verdicts change from release to release are pinned.
LINTERS = ["ruff==0.17.8", "clang-format==23.1.5", "import-linter==2.18"]
MYPY = "mypy==2.5.0"
CLANG = "ziglang==0.17.1"  # Clang 22 and libc++, as a wheel for every system
CMAKE = ["cmake", "ninja"]
PYTEST = ["pytest", "pytest-xdist"]
# The node tests come with the onnx package, and ml_dtypes computes what some of them expect.
ONNX = ["./plugins/onnx[images]", "onnx==1.24.0", "onnxruntime>=1.23", "ml_dtypes>=0.7"]
TORCH = "torch==2.13.0"
TORCH_WITH_VISION = ["torch==2.14.1", "torchvision==0.29.1"]
HUB = ["huggingface_hub", "tokenizers>=1"]
SILERO = "silero-vad==6.3"
TENSORFLOW = [
    f"tensorflow{'-cpu' * (platform.machine() == 'x86_64')}==2.22.*",
    "keras",
    "numpy<2.6",  # with which TensorFlow 2.22 cannot be imported
]
LITERT = "ai-edge-litert>=2.5.1"
ONEFLOW, FLOWVISION = "./plugins/oneflow[live]", "flowvision==0.2.1"
CUDA_HEADERS = [f"nvidia-cuda-{part}>=13,<14" for part in ("cccl", "crt", "runtime")]

# OneFlow has no build for a later Python. pyenv's is taken even where it is not selected.
PYTHON_310 = str(max(Path.home().glob(".pyenv/versions/3.10.*/bin/python"), default="3.10"))


def install(session: nox.Session, *packages: str) -> None:
    """Little of a framework is ever imported, so bytecode is made only on first use."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("--no-compile", *packages)


def wheel_folder(session: nox.Session) -> Path:
    """Where the core is built for a session's Python."""
    return session.cache_dir / f"wheel-{'py310' if session.python == PYTHON_310 else 'default'}"


@nox.session(allow_parallel=True)
def wheel(session: nox.Session) -> None:
    """Build the core, once for all the sessions that install it."""
    shutil.rmtree(folder := wheel_folder(session), ignore_errors=True)
    setting = "--config-settings=cmake.define.FERRULE_WERROR=ON"
    session.run("python", "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, setting, ".")


def core_wheel(session: nox.Session) -> str:
    """What `wheel` has built. A session on another Python builds its own."""
    if session.python == PYTHON_310:
        wheel(session)
    return str(next(wheel_folder(session).glob("*.whl")))


@nox.session(allow_parallel=True)
def lint(session: nox.Session) -> None:
    """Check style, formatting and the direction of imports and includes."""
    install(session, *LINTERS)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    sources = [
        path
        for folder in ("csrc", "benchmarks", "tests")
        for glob in ("*.h", "*.c", "*.cpp")
        for path in Path(folder).rglob(glob)
    ]
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)
    session.run("python", "tests/builds/includes.py")
    packages = [ROOT / "core", *(ROOT / "plugins").iterdir()]
    session.run("lint-imports", env={"PYTHONPATH": ":".join(map(str, packages))})


@nox.session(allow_parallel=True)
def types(session: nox.Session) -> None:
    """Check the source with mypy."""
    needs = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    install(session, MYPY, *needs, "nox", ONNX[1], TORCH, "pillow", "types-protobuf", *HUB)
    session.run("mypy")


@nox.session(requires=["wheel"])
def core(session: nox.Session) -> None:
    """Test the core, with no plugin and no framework installed. Some tests need idle cores."""
    install(session, core_wheel(session), *CMAKE, *PYTEST)
    session.run("pytest", "-n", "auto", "--ignore=tests/cuda", *session.posargs)


def test_cuda(session: nox.Session, *options: str) -> None:
    """Run the CUDA tests that `options` choose."""
    install(session, f"{core_wheel(session)}[cuda]", *CUDA_HEADERS, *PYTEST)
    session.run(
        "pytest", "-n", "auto", "--dist=worksteal", "tests/cuda", *options, *session.posargs
    )


@nox.session(requires=["wheel"])
def cuda(session: nox.Session) -> None:
    """Test the CUDA target with no GPU: under NVRTC, and on a stand-in for the driver."""
    test_cuda(session)


@nox.session(requires=["wheel"], allow_parallel=True)
def cuda_quick(session: nox.Session) -> None:
    """The same, but with each op's samples at fixed sizes only, and compiled for sm_90 only."""
    test_cuda(session, "-k", "not (freed or (every_kernel and 80))")


def test_frontend(session: nox.Session, name: str, *needs: str) -> None:
    """Test a plugin beside the core alone, and with a framework also its snippets in the manual."""
    install(session, core_wheel(session), f"./plugins/{name}", *needs, *PYTEST)
    session.env.update(OMP_NUM_THREADS="1", TF_CPP_MIN_LOG_LEVEL="3", MANUAL_NEEDS=name)
    session.run("pytest", "-n", "auto", "-rfEs", f"plugins/{name}", *session.posargs)
    if needs:
        session.run("pytest", "tests/docs", "-k", "snippets")


@nox.session(requires=["wheel"], allow_parallel=True)
def onnx(session: nox.Session) -> None:
    """Test the ONNX plugin against ONNX Runtime and the onnx package's node tests."""
    test_frontend(session, "onnx", *ONNX)
    session.run("pytest", "tests/mutation", "-k", "onnx")


@nox.session(requires=["wheel"], allow_parallel=True)
def pytorch(session: nox.Session) -> None:
    """Test the PyTorch plugin against eager PyTorch."""
    test_frontend(session, "pytorch", TORCH)


@nox.session(requires=["wheel"], allow_parallel=True)
def tensorflow(session: nox.Session) -> None:
    """Test the TensorFlow plugin against eager TensorFlow."""
    test_frontend(session, "tensorflow", *TENSORFLOW)


@nox.session(requires=["wheel"], allow_parallel=True)
@nox.parametrize(
    ("python", "live"), [(sys.executable, False), (PYTHON_310, True)], ["saved", "live"]
)
def oneflow(session: nox.Session, live: bool) -> None:
    """Test the OneFlow plugin on saved folders, and against OneFlow, which takes 4 GB."""
    if live:
        require_oneflow(session)
    test_frontend(session, "oneflow", *([ONEFLOW] if live else []))
    session.run("pytest", "tests/mutation", "-k", "oneflow")


@nox.session(requires=["wheel"], allow_parallel=True)
def tflite(session: nox.Session) -> None:
    """Test the TFLite plugin against LiteRT."""
    test_frontend(session, "tflite", LITERT)
    session.run("pytest", "tests/mutation", "-k", "tflite")


def require_oneflow(session: nox.Session) -> None:
    """Skip a session on a machine that OneFlow has no build for."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        session.skip("OneFlow 0.9.0 runs only on x86-64 Linux")


@nox.session(requires=["wheel"], allow_parallel=True)
def kit(session: nox.Session) -> None:
    """Install the example plugins as packages, and follow the tutorial for frontends."""
    examples = ["./examples/plugins/squash", "./examples/plugins/hadamard"]
    install(session, core_wheel(session), "./plugins/onnx", *examples, "pytest")
    for example in examples:
        session.run("pytest", example)
    session.run("pytest", "tests/frontend/test_guide.py", env={"FERRULE_TEST_PIP": "1"})


@nox.session(requires=["wheel"])
@nox.parametrize(
    ("python", "plugin"),
    [(PYTHON_310 if name == "oneflow" else sys.executable, name) for name in FRONTENDS],
    FRONTENDS,
)
def models(session: nox.Session, plugin: str) -> None:
    """Test full-sized models and the examples. This downloads from Hugging Face."""
    needs = {
        "onnx": [*ONNX, *HUB],
        "pytorch": [*TORCH_WITH_VISION, "transformers"],
        "tensorflow": [*TENSORFLOW, "./plugins/onnx"],
        "oneflow": [ONEFLOW, FLOWVISION],
        "tflite": [*TENSORFLOW, LITERT],
    }
    if plugin == "oneflow":
        require_oneflow(session)
    install(session, core_wheel(session), f"./plugins/{plugin}", *needs[plugin], "pytest")
    if plugin == "onnx":
        install(session, "--no-deps", SILERO)  # only its model is read
    session.run("pytest", f"plugins/{plugin}", "-m", "pretrained", *session.posargs)


@nox.session(requires=["wheel"])
@nox.parametrize("source", ["graphs", "onnx"], ["graphs", "onnx"])
def fuzz(session: nox.Session, source: str) -> None:
    """Hold random graphs against their references, and random ONNX models against ONNX Runtime."""
    module, needs = ("fuzz_onnx", ONNX) if source == "onnx" else ("fuzz", [])
    install(session, core_wheel(session), *needs)
    session.env.update(PYTHONPATH="tests:plugins/onnx/tests", OPENBLAS_NUM_THREADS="1")
    session.run("python", "-m", module, *session.posargs)


@nox.session(requires=["wheel"])
def mutation(session: nox.Session) -> None:
    """Try 115,000 randomly changed .ferrule, ONNX and TFLite files and OneFlow folders."""
    install(
        session, core_wheel(session), *ONNX[:2], "./plugins/oneflow", "./plugins/tflite", LITERT
    )
    session.run("python", "-m", "mutation", *session.posargs, env={"PYTHONPATH": "tests"})


def test_build(session: nox.Session, name: str, *tools: str) -> None:
    """Build the runtime in an unusual way and test it. Arguments for Python replace the tests."""
    needs = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    install(session, *needs, *CMAKE, "pybind11>=3.0", "pytest", *tools)
    session.run("python", BUILD_CHECK, name, session.cache_dir / name, *session.posargs)


@nox.session
def clang(session: nox.Session) -> None:
    """Build with Clang and libc++, with warnings as errors, and run the runtime's tests."""
    test_build(session, "clang", CLANG, *PYTEST)


@nox.session(allow_parallel=True)
def clang_warnings(session: nox.Session) -> None:
    """Only compile in that way, for the warnings."""
    test_build(session, "clang-warnings", CLANG)


@nox.session
def emulated(session: nox.Session) -> None:
    """Test the AVX-512 and AMX kernels on any CPU with AVX2, built from its instructions."""
    test_build(session, "emulated", *PYTEST)


@nox.session
def asan(session: nox.Session) -> None:
    """Run the runtime's tests and the fuzzer under AddressSanitizer and UBSan."""
    test_build(session, "asan")


@nox.session
def tsan(session: nox.Session) -> None:
    """Run the runtime's tests of threads under ThreadSanitizer."""
    test_build(session, "tsan")


def test_library(session: nox.Session, name: str, *tools: str) -> None:
    """Build only the C library in an unusual way, and test it on the wheel's bundles."""
    install(session, core_wheel(session), *CMAKE, "pytest", *tools)
    session.run("python", BUILD_CHECK, name, session.cache_dir / name, *session.posargs)


@nox.session(requires=["wheel"])
def cross(session: nox.Session) -> None:
    """Build the C library for macOS and Windows, and run its example. This needs Wine."""
    test_library(session, "cross", CLANG)


@nox.session(requires=["wheel"])
def c_asan(session: nox.Session) -> None:
    """Run the C example, the library's tests and its reader's fuzzer under ASan and UBSan."""
    test_library(session, "c-asan")


@nox.session(requires=["wheel"])
def c_tsan(session: nox.Session) -> None:
    """Run the C example with four callers under ThreadSanitizer."""
    test_library(session, "c-tsan")


@nox.session
def aarch64(session: nox.Session) -> None:
    """Cross-compile and test the kernels. This needs Debian's qemu-user and g++ for aarch64."""
    test_build(session, "aarch64")


@nox.session(requires=["wheel"])
def old_x86(session: nox.Session) -> None:
    """Test the wheel on a CPU with no AVX and on one with AVX2 alone. This needs qemu-user."""
    install(session, core_wheel(session), "pytest")
    session.run("python", BUILD_CHECK, "old-x86", session.cache_dir, *session.posargs)


@nox.session(requires=["wheel"])
def large(session: nox.Session) -> None:
    """Test tensors of over 2^31 elements and models of over 4 GB, in 10 GB of memory."""
    install(session, core_wheel(session), *ONNX[:2], "pytest")
    session.run("pytest", "tests/large", *session.posargs)


@nox.session(requires=["wheel"])
def browser(session: nox.Session) -> None:
    """Test the page of `ferrule inspect --html` in Chromium, which must be installed."""
    install(session, core_wheel(session), "pytest", "playwright")
    session.run("pytest", "tests/tools/test_browser.py", *session.posargs)


@nox.session(requires=["wheel"])
def ray(session: nox.Session) -> None:
    """Test the example of batch inference on a local Ray cluster."""
    install(session, core_wheel(session), "ray[data]==2.61.0", "pytest")
    session.run("pytest", "examples/tests", *session.posargs)


@nox.session
def dist(session: nox.Session) -> None:
    """Build every sdist and wheel, install them elsewhere, and ship a model from each frontend."""
    install(session, "auditwheel", "build", "numpy", "pip>=22.3")
    folder = ROOT / "dist"
    shutil.rmtree(folder, ignore_errors=True)
    for project in (ROOT, *(ROOT / "plugins" / name for name in FRONTENDS)):
        session.run("python", "-m", "build", "--outdir", folder, project, silent=True)
    session.run("auditwheel", "show", *folder.glob("ferrule-*.whl"))
    session.run("python", "tests/packages/check.py", folder, *session.posargs)


@nox.session(requires=["wheel"])
def benchmark(session: nox.Session) -> None:
    """Export the benchmark models, and time them beside ONNX Runtime, OpenVINO and PyTorch."""
    peers = ["openvino", *TORCH_WITH_VISION, "transformers", "onnxscript", "matplotlib"]
    install(session, core_wheel(session), *ONNX, "./plugins/pytorch", *peers)
    session.run("python", "-m", "pip", "uninstall", "-qy", "openvino-telemetry")
    folder = session.cache_dir / "models"
    session.run("python", "benchmarks/export.py", folder)
    session.run("python", "benchmarks/compare.py", folder, *session.posargs)
    session.run("python", "benchmarks/single_ops.py")
    session.run("python", "benchmarks/new_shapes.py", folder / "minilm")
    session.run("python", "benchmarks/first_result.py", folder / "resnet50")
    session.run("python", "benchmarks/from_pytorch.py", folder)


@nox.session(requires=["wheel"])
def benchmark_tensorflow(session: nox.Session) -> None:
    """Time Keras's ResNet50 beside `tf.function`, with and without XLA."""
    install(session, core_wheel(session), "./plugins/tensorflow", *TENSORFLOW)
    session.run("python", "benchmarks/from_tensorflow.py")


@nox.session(python=PYTHON_310)
def benchmark_oneflow(session: nox.Session) -> None:
    """Time flowvision's ResNet-50 beside OneFlow's `nn.Graph`."""
    require_oneflow(session)
    install(session, core_wheel(session), ONEFLOW, FLOWVISION)
    session.run("python", "benchmarks/from_oneflow.py")
