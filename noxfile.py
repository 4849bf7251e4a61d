"""The project's checks. `nox` runs those that CI does; `nox --list` shows the rest too."""

from __future__ import annotations

import shutil
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "venv"

ROOT = Path(__file__).parent

# Tools whose verdicts change from release to release are pinned.
LINTERS = ["ruff==0.17.8", "clang-format==23.1.5", "import-linter==2.18"]
MYPY = "mypy==2.5.0"
ONNX = [
    "./plugins/onnx[images]",
    "onnx==1.24.0",
    "onnxruntime>=1.23",
]  # its node tests come with it
TORCH = "torch==2.13.0"
TORCH_WITH_VISION = ["torch==2.14.1", "torchvision==0.29.1"]
HUB = ["huggingface_hub", "tokenizers>=1"]

_wheels: dict[tuple[str, ...], Path] = {}


def core_wheel(session: nox.Session, *switches: str) -> str:
    """The core, built with these CMake switches on, once however many sessions install it."""
    if switches not in _wheels:
        folder = session.cache_dir / "-".join(["wheel", *switches])
        shutil.rmtree(folder, ignore_errors=True)
        settings = [
            f"--config-settings=cmake.define.FERRULE_{name}=ON" for name in ("WERROR", *switches)
        ]
        session.run("python", "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, *settings, ".")
        (_wheels[switches],) = folder.glob("*.whl")
    return str(_wheels[switches])


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the direction of imports."""
    session.install(*LINTERS)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    sources = [
        path
        for folder in ("csrc", "benchmarks")
        for glob in ("*.h", "*.cpp")
        for path in Path(folder).rglob(glob)
    ]
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)
    packages = [ROOT / "core", *(ROOT / "plugins").iterdir()]
    session.run("lint-imports", env={"PYTHONPATH": ":".join(map(str, packages))})


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with mypy."""
    needs = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    session.install(MYPY, *needs, "nox", ONNX[1], TORCH, "pillow", "types-protobuf", *HUB)
    session.run("mypy")


@nox.session
def core(session: nox.Session) -> None:
    """Test the core, with no plugin and no framework installed."""
    session.install(core_wheel(session), "pytest", "pytest-xdist")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session
def onnx(session: nox.Session) -> None:
    """Test the ONNX plugin against ONNX Runtime and the onnx package's node tests."""
    session.install(core_wheel(session), *ONNX, "pytest", "pytest-xdist")
    session.run("pytest", "-n", "auto", "plugins/onnx", *session.posargs)


@nox.session
def pytorch(session: nox.Session) -> None:
    """Test the PyTorch plugin against eager PyTorch, with no onnx package installed."""
    session.install(core_wheel(session), TORCH, "./plugins/pytorch", "pytest", "pytest-xdist")
    session.run(
        "pytest", "-n", "auto", "plugins/pytorch", *session.posargs, env={"OMP_NUM_THREADS": "1"}
    )


@nox.session(default=False)
@nox.parametrize("plugin", ["onnx", "pytorch"], ids=["onnx", "pytorch"])
def models(session: nox.Session, plugin: str) -> None:
    """Test real models and the examples. This downloads from Hugging Face."""
    needs = {
        "onnx": [*ONNX, *HUB],
        "pytorch": [*TORCH_WITH_VISION, "./plugins/pytorch", "transformers"],
    }
    session.install(core_wheel(session), *needs[plugin], "pytest")
    session.run("pytest", f"plugins/{plugin}", "-m", "pretrained", *session.posargs)


@nox.session(default=False)
def wide_vectors(session: nox.Session) -> None:
    """Test the AVX-512 tiles on a CPU that has only AVX2, built from its instructions."""
    session.install(core_wheel(session, "EMULATE_AVX512"), "pytest")
    session.run("pytest", "tests/runtime", "-k", "avx512", *session.posargs)


@nox.session(default=False)
def benchmark(session: nox.Session) -> None:
    """Export the benchmark models, and time them beside ONNX Runtime, OpenVINO and PyTorch."""
    session.install(
        core_wheel(session),
        *ONNX,
        "openvino",
        TORCH,
        "./plugins/pytorch",
        "transformers",
        "onnxscript",
    )
    session.run("python", "-m", "pip", "uninstall", "-qy", "openvino-telemetry")
    folder = session.cache_dir / "models"
    session.run("python", "benchmarks/export.py", folder)
    session.run("python", "benchmarks/compare.py", folder, *session.posargs)
    session.run("python", "benchmarks/new_shapes.py", folder / "minilm")
    session.run("python", "benchmarks/from_pytorch.py", folder)
