"""ONNX Runtime's exceptions. Each is one of Ferrule's too, so either `except` catches it."""

from __future__ import annotations

from ferrule import DeviceError, FerruleError, InputError, ModelError, UnsupportedError

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(FerruleError):
    """Any failure to load or run a model that has no class of its own."""


class InvalidArgument(InputError, ValueError):
    """An input or option is wrong. ONNX Runtime raises a plain `ValueError` for some of these."""


class NoSuchFile(ModelError):
    """A model's file is not there."""


class InvalidProtobuf(ModelError):
    """A model's bytes cannot be parsed."""


class InvalidGraph(Fail, ModelError):
    """A model breaks the rules of ONNX."""


class NotImplemented(Fail, UnsupportedError):
    """A model or a call is valid, but Ferrule cannot handle it."""


class EPFail(Fail, DeviceError):
    """The machine lacks a driver, a library or memory."""


class RuntimeException(Fail):
    """Never raised. Packages name it, and those below, in `except`."""


class EngineError(Fail):
    """Never raised."""


class ModelLoaded(Fail):
    """Never raised."""


class NoModel(Fail):
    """Never raised."""


class NotFound(Fail):
    """Never raised."""


_COUNTERPARTS: dict[type[FerruleError], type[FerruleError]] = {
    DeviceError: EPFail,
    InputError: InvalidArgument,
    ModelError: InvalidGraph,
    UnsupportedError: NotImplemented,
}


def translated(error: FerruleError) -> FerruleError:
    """An error of Ferrule's as the one that ONNX Runtime would raise."""
    if type(error).__module__ == __name__:
        return error
    kinds = (ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs))
    return next(kinds, Fail)(*error.args)
