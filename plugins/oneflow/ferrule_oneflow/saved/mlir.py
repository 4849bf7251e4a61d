"""The text of `model.mlir`: one function, with one operation in generic form on each line.

%5 = "oneflow.relu"(%4) {op_name = "m-relu-3"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ferrule import ModelError
from ferrule.frontend import quoted

_STRING = r'"(?:[^"\\]|\\.)*"'
_VALUE = re.compile(r"%[\w.$-]+(?:[#:]\d{1,4})?", re.ASCII)
_HEAD = re.compile(r'([^="]*)= "oneflow\.(\w+)"\(([^()]*)\) ')
_TENSOR = re.compile(r"tensor<((?:\d{1,15}x)*)([a-z]+\d+)>", re.ASCII)
_TOKEN = re.compile(rf" *({_STRING}|->|[-+\w.#]+|\S)")
_ESCAPE = re.compile(rb'\\([0-9A-Fa-f]{2}|["\\])')
_FLOAT_FORMATS = {"f32": ">f", "f64": ">d"}


@dataclass(frozen=True)
class Operation:
    """One line. `results` and `operands` are the names of SSA values."""

    op_type: str
    results: list[str]
    operands: list[str]
    attributes: dict[str, Any]
    result_types: list[tuple[tuple[int, ...], str]]
    """The shape of each result, and MLIR's name for its element type."""


def parse(text: str) -> Iterator[Operation]:
    """The operations of the job, in order."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line]
    frame = ("module {", "oneflow.job ", "oneflow.return", "}", "}")
    if len(lines) < len(frame) or not all(
        line.startswith(start)
        for (_, line), start in zip(lines[:2] + lines[-3:], frame, strict=True)
    ):
        raise ModelError("model.mlir is not one whole OneFlow job; it may have been cut short")
    for number, line in lines[2:-3]:
        try:
            yield _operation(line)
        except (ValueError, struct.error) as error:
            raise ModelError(f"line {number} of model.mlir is damaged: {error}") from None


def _operation(line: str) -> Operation:
    if (head := _HEAD.match(line)) is None:
        raise ValueError(f"{quoted(line)} is not a OneFlow operation")
    attributes, _, signature = line[head.end() :].rpartition(" : (")
    types = [
        (tuple(map(int, sizes.split("x")[:-1])), element)
        for sizes, element in _TENSOR.findall(signature.partition("->")[2])
    ]
    results = [name for value in _VALUE.findall(head[1]) for name in _opened(value)]
    if not results or len(results) != len(types):
        raise ValueError(f"it has {len(results)} results, but {len(types)} tensor types for them")
    operands = _VALUE.findall(head[3])
    return Operation(head[2], results, operands, _Attributes(attributes).read(), types)


def _opened(value: str) -> list[str]:
    """`%3:2` defines `%3#0` and `%3#1`."""
    name, _, count = value.partition(":")
    return [f"{name}#{index}" for index in range(int(count))] if count else [name]


class _Attributes:
    """A reader for `{name = value, ...}`."""

    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.findall(text)[::-1]

    def read(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        self._expect("{")
        while not self._skip("}"):
            name = self._next()
            self._expect("=")
            attributes[name] = self._value()
            self._skip(",")
        return attributes

    def _value(self) -> object:
        if self._skip("["):
            return self._list()
        if self._skip("dense"):
            return self._dense()
        if self._tokens and self._tokens[-1].startswith("#"):  # how it is laid out over devices
            return self._bracketed()
        return self._scalar()

    def _list(self) -> tuple[object, ...]:
        items = []
        while not self._skip("]"):
            items.append(self._scalar())
            self._skip(",")
        return tuple(items)

    def _dense(self) -> tuple[object, ...]:
        """`<[1, 0]> : vector<2xi32>`, or `<1> : vector<2xi32>` if all elements are equal."""
        self._expect("<")
        items = self._list() if self._skip("[") else self._scalar()
        for token in (">", ":", "vector", "<"):
            self._expect(token)
        count = int(self._next().partition("x")[0][:3])
        self._expect(">")
        return items if isinstance(items, tuple) else (items,) * count

    def _bracketed(self) -> str:
        tokens = [self._next()]
        depth = 0
        while len(tokens) == 1 or depth > 0:
            tokens.append(self._next())
            depth += (tokens[-1] == "<") - (tokens[-1] == ">")
        return "".join(tokens)

    def _scalar(self) -> object:
        token = self._next()
        if token in ("true", "false"):
            return token == "true"
        if token.startswith('"') and len(token) > 1:
            return _ESCAPE.sub(_unescaped, token[1:-1].encode()).decode()
        layout = _FLOAT_FORMATS.get(self._next() if self._skip(":") else "i64")
        try:
            if layout is None:
                return int(token)
            is_bits = token.startswith("0x")
            bits = bytes.fromhex(token[2:]) if is_bits else struct.pack(layout, float(token))
        except (ValueError, OverflowError):
            raise ValueError(f"{quoted(token)} is not a number") from None
        return struct.unpack(layout, bits)[0]

    def _next(self) -> str:
        if not self._tokens:
            raise ValueError("its attributes end too soon")
        return str(self._tokens.pop())

    def _skip(self, token: str) -> bool:
        found = self._tokens[-1:] == [token]
        if found:
            self._tokens.pop()
        return found

    def _expect(self, token: str) -> None:
        if (found := self._next()) != token:
            raise ValueError(f"it has {quoted(found)} where {quoted(token)} should be")


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes.fromhex(escape[1].decode()) if len(escape[1]) == 2 else escape[1]
