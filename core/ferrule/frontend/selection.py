"""Choosing the frontend for a source, and saying what to do when there is none."""

from __future__ import annotations

from pathlib import Path

from ferrule.errors import ModelError, UnsupportedError, quoted
from ferrule.frontend import discovery
from ferrule.frontend.discovery import Plugins
from ferrule.frontend.plugin import Frontend
from ferrule.frontend.screening import describe
from ferrule.frozen import frozen


@frozen
class _Known:
    """One of the project's own plugins, and the signs that a source needs it."""

    name: str
    suffixes: tuple[str, ...]
    packages: tuple[str, ...]
    folder_marks: tuple[str, ...] = ()

    def suits(self, source: object) -> bool:
        if isinstance(source, Path):
            marked = any((source / name).is_file() for name in self.folder_marks)
            return marked or source.suffix.lower() in self.suffixes
        return any(
            kind.__module__.partition(".")[0] in self.packages for kind in type(source).__mro__
        )

    def advice(self) -> str:
        command = f"pip install ./plugins/{self.name}"
        return f"To install ferrule-{self.name}, run this in a clone of Ferrule:\n  {command}"


_KNOWN = (
    _Known("onnx", (".onnx",), ("onnx", "onnx_ml_pb2")),
    _Known("pytorch", (".pt", ".pt2", ".pth"), ("torch",)),
    _Known(
        "tensorflow",
        (".h5", ".hdf5", ".keras", ".meta", ".pb", ".pbtxt"),
        ("keras", "tensorflow", "tf_keras"),
        ("saved_model.pb", "saved_model.pbtxt"),
    ),
    _Known("tflite", (".tflite",), ()),
    _Known("oneflow", (".mlir",), ("oneflow",), ("model.mlir", "pickled_data")),
)


def choose_frontend(plugins: Plugins, source: object, name: str | None) -> Frontend:
    """The frontend called `name`, or else the one that recognises `source`."""
    frontends = plugins.frontends
    if name is not None:
        if name in frontends:
            return frontends[name]
        wanted = [known for known in _KNOWN if known.name == name]
        raise UnsupportedError(
            _no_frontend(f"there is no frontend called {quoted(str(name))}", plugins, wanted)
        )
    takers, failures = [], []
    for frontend in frontends.values():
        try:
            takers += [frontend] if frontend.recognizes(source) else []
        except Exception as failure:
            failures.append(f"{frontend.name} failed to look at it: {failure!r}")
    if len(takers) > 1:
        names = " and ".join(frontend.name for frontend in takers)
        raise UnsupportedError(
            f"{names} each recognise {describe(source)}; choose one with `frontend`"
        )
    if takers:
        return takers[0]
    missing = [known for known in _KNOWN if known.name not in frontends]
    wanted = [known for known in missing if known.suits(source)] or ([] if frontends else missing)
    what = (
        describe(source) if isinstance(source, (Path, bytes)) else f"a {type(source).__qualname__}"
    )
    error = UnsupportedError if wanted else ModelError
    problem = _no_frontend(f"no installed frontend reads {what}", plugins, wanted)
    raise error("\n".join([problem, *failures]))


def install_advice() -> str:
    """How to install each of the project's own frontends."""
    return "\n".join(known.advice() for known in _KNOWN)


def taken_names() -> set[str]:
    """What a new frontend cannot be called."""
    return {"ferrule", *(known.name for known in _KNOWN), *discovery.installed_plugins().frontends}


def _no_frontend(problem: str, plugins: Plugins, wanted: list[_Known]) -> str:
    lines = [f"{problem} (installed: {', '.join(plugins.frontends) or 'none'})."]
    return "\n".join(lines + plugins.failures + [known.advice() for known in wanted])
