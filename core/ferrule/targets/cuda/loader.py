"""The library loader: it finds the driver, the GPUs and NVIDIA's libraries when first needed."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

from ferrule import _native
from ferrule.errors import DeviceError

_DRIVER = "libcuda.so.1"
_OLDEST_DRIVER = 13_000  # as cuDriverGetVersion counts
_OLDEST_GPU = 75  # the compute capability that CUDA 13 starts at
_INSTALL = 'install Ferrule with its "cuda" extra'

# The oldest release of each library, as that extra has it. A later major release will not do.
_OLDEST = {"NVRTC": (13, 0), "cuBLASLt": (13, 0), "cuDNN": (9, 12)}

# What cuDNN's graph API opens on first use. The first is what the others link to.
_CUDNN_PARTS = ("graph", "ops", "heuristic", "engines_precompiled", "engines_runtime_compiled")

_Parameters = ParamSpec("_Parameters")
_Opened = TypeVar("_Opened")
_Library = TypeVar("_Library", _native.Nvrtc, _native.CublasLt, _native.Cudnn)
_opening = threading.RLock()


def _once(opener: Callable[_Parameters, _Opened]) -> Callable[_Parameters, _Opened]:
    """What it opens lasts as long as the process, so racing threads must get the same one."""
    cached: Callable[..., _Opened] = functools.cache(opener)

    @functools.wraps(opener)
    def locked(*arguments: _Parameters.args, **named: _Parameters.kwargs) -> _Opened:
        with _opening:
            return cached(*arguments, **named)

    return locked


@_once
def driver() -> _native.Driver:
    """The driver, which comes with the GPU and not from pip."""
    if (version := _driver_version()) < _OLDEST_DRIVER:
        raise DeviceError(
            f"the NVIDIA driver is for CUDA {_release(version)}, "
            f"but Ferrule needs one for {_release(_OLDEST_DRIVER)} or later"
        )
    return _native.Driver(_DRIVER)


def _driver_version() -> int:
    """Asked on its own, since an old driver lacks some of what `_native.Driver` binds."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError) as error:
        raise DeviceError(f"the NVIDIA driver cannot be loaded: {error}") from None
    return version.value


def _release(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _count_gpus() -> int:
    opened = driver()
    try:
        return opened.count_devices()
    except DeviceError as error:
        raise DeviceError(f"the NVIDIA driver has no GPU to offer: {error}") from None


def card(ordinal: int) -> _native.Card:
    """A description of the GPU that `cuda:ordinal` names."""
    if ordinal >= (count := _count_gpus()):
        raise DeviceError(f"there is no GPU cuda:{ordinal}; the NVIDIA driver sees {count}")
    found = _native.Card(driver(), ordinal)
    if found.compute_capability < _OLDEST_GPU:
        raise DeviceError(
            f"cuda:{ordinal} is a {_describe(found)}, but CUDA 13 needs sm_{_OLDEST_GPU} or later"
        )
    return found


@_once
def gpu(ordinal: int) -> _native.Gpu:
    """A GPU, for any that `card` accepts."""
    card(ordinal)
    return _native.Gpu(driver(), ordinal)


def device(ordinal: int) -> _native.Device:
    """Where a program that is compiled now runs.

    While a CUDA graph is being captured, a wait for the whole GPU fails in any other thread. A
    process that cannot avoid those sets FERRULE_CUDA_GRAPHS=0.
    """
    return gpu(ordinal).device(os.environ.get("FERRULE_CUDA_GRAPHS") != "0")


def _describe(found: _native.Card) -> str:
    return f"{found.name} (sm_{found.compute_capability})"


def _locate(title: str, name: str) -> Path:
    """A library's path: the copy that the process has loaded, or else pip's or the system's."""
    try:
        from cuda import pathfinder  # noqa: PLC0415 (optional)
    except ImportError:
        raise DeviceError(f"{title} cannot be found without cuda-pathfinder; {_INSTALL}") from None
    try:
        path = pathfinder.load_nvidia_dynamic_lib(name).abs_path
    except (RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(f"{title} cannot be loaded ({reason}); {_INSTALL}") from None
    return Path(str(path))


def _open(title: str, kind: type[_Library], path: Path) -> _Library:
    """An unfit copy is often one that another package has loaded, so the error says where it is."""
    major, minor = oldest = _OLDEST[title]
    needs = f"Ferrule needs {major}.{minor} or a later {major}.x; {_INSTALL}"
    try:
        library = kind(str(path))
    except DeviceError as error:
        raise DeviceError(f"{error} ({path}), but {needs}") from None
    if not oldest <= _version(library) < (major + 1,):
        raise DeviceError(f"{title} is version {_dotted(library)} ({path}), but {needs}")
    return library


def _version(library: _Library) -> tuple[int, ...]:
    number = library.version()
    if isinstance(number, tuple):
        return number
    return number // 10_000, number // 100 % 100, number % 100


def _dotted(library: _Library) -> str:
    return ".".join(map(str, _version(library)))


@_once
def nvrtc() -> _native.Nvrtc:
    """The compiler. It opens its built-ins by name, so those beside it must be loaded first."""
    path = _locate("NVRTC", "nvrtc")
    opened = _open("NVRTC", _native.Nvrtc, path)
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(path.with_name(f"libnvrtc-builtins.so.{_dotted(opened)}")))
    return opened


@_once
def _cublaslt() -> _native.CublasLt:
    return _open("cuBLASLt", _native.CublasLt, _locate("cuBLASLt", "cublasLt"))


@_once
def _cudnn() -> _native.Cudnn:
    """It aborts the process if it finds a part missing, so they are opened before it is called."""
    path = _locate("cuDNN", "cudnn")
    for part in _CUDNN_PARTS:
        try:
            ctypes.CDLL(str(path.with_name(f"libcudnn_{part}.so.{_OLDEST['cuDNN'][0]}")))
        except OSError as error:
            raise DeviceError(f"cuDNN is incomplete ({error}); {_INSTALL}") from None
    return _open("cuDNN", _native.Cudnn, path)


@_once
def matmuls(ordinal: int) -> _native.Chooser:
    """What chooses cuBLASLt's algorithms on a GPU."""
    return _native.Chooser.of_matmuls(_cublaslt(), gpu(ordinal))


@_once
def convolutions(ordinal: int) -> _native.Chooser:
    """What chooses cuDNN's algorithms on a GPU."""
    return _native.Chooser.of_convolutions(_cudnn(), gpu(ordinal))


@dataclass(frozen=True)
class Component:
    """Something that the target needs. `detail` is its version, or why it cannot be used."""

    name: str
    found: bool
    detail: str


def survey() -> list[Component]:
    """Try each component on its own."""

    def started(version: str, start: Callable[[int], object]) -> str:
        if _try("GPU", gpus).found:
            start(0)  # a library opens its own parts only now
        return version

    def driver_release() -> str:
        driver()
        return f"for CUDA {_release(_driver_version())}"

    def gpus() -> str:
        return ", ".join(_describe(card(ordinal)) for ordinal in range(max(_count_gpus(), 1)))

    details: dict[str, Callable[[], str]] = {
        "driver": driver_release,
        "GPU": gpus,
        "NVRTC": lambda: _dotted(nvrtc()),
        "cuBLASLt": lambda: started(_dotted(_cublaslt()), matmuls),
        "cuDNN": lambda: started(_dotted(_cudnn()), convolutions),
    }
    return [_try(name, detail) for name, detail in details.items()]


def _try(name: str, detail: Callable[[], str]) -> Component:
    try:
        return Component(name, True, detail())
    except DeviceError as error:
        return Component(name, False, str(error))
