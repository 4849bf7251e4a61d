"""Checks on sizes in a file. A message is a list of parts, so no file supplies a format string."""

from __future__ import annotations

import string
from collections.abc import Iterator
from typing import Any

from ferrule.errors import printable
from ferrule.format.records import expect, tagged
from ferrule.format.sizes import SizeReader, SizeWriter
from ferrule.ir import Dim, Shape
from ferrule.ir.nodes import Check


def write_message(check: Check, sizes: SizeWriter) -> Iterator[Any]:
    """The parts of a check's message: text, and the dims and shapes that it shows."""
    arguments = iter(check.arguments)
    for text, field, _, _ in string.Formatter().parse(check.message):
        if text:
            yield text
        if field is not None:
            shown = check.arguments[int(field)] if field else next(arguments)
            yield (
                {"shape": sizes.dims(shown)}
                if isinstance(shown, tuple)
                else {"dim": sizes.dim(shown)}
            )


def read_message(item: object, sizes: SizeReader) -> tuple[str, list[Dim | Shape]]:
    """The message and the arguments for `require`."""
    message, arguments = "", list["Dim | Shape"]()
    for part in expect(item, list):
        if isinstance(part, str):
            text = part if part.isprintable() else "".join(map(_printable, part))
            message += text.replace("{", "{{").replace("}", "}}")
        else:
            tag, content = tagged(part, ("dim", "shape"))
            message += "{}"
            arguments.append(sizes.dim(content) if tag == "dim" else sizes.dims(content))
    return message, arguments


def _printable(char: str) -> str:
    return char if char == "\n" else printable(char)
