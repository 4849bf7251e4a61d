"""The exceptions that Ferrule raises, and how text from a model is quoted in them."""

from __future__ import annotations

__all__ = ["DeviceError", "FerruleError", "InputError", "ModelError", "UnsupportedError"]

_LONGEST_NAME = 200


class FerruleError(Exception):
    """The base of every failure that Ferrule reports."""


class ModelError(FerruleError):
    """A model is unreadable or invalid."""


class UnsupportedError(FerruleError):
    """A model is valid, or an option meaningful, but Ferrule cannot handle it."""


class InputError(FerruleError):
    """An input or option has the wrong name, type, shape or value."""


class DeviceError(FerruleError):
    """The machine lacks something that a run needs: a driver, a library or memory."""


def printable(text: str) -> str:
    """Shorten a name from a model and escape whatever a terminal would act on."""
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}...{text[-_LONGEST_NAME // 2 :]}"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str) -> str:
    """A name from a model as it appears in a sentence."""
    return f"'{printable(text)}'"
