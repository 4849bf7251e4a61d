"""The plugin's own ops on strings. They run as host kernels."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ferrule import InputError, ModelError, ops
from ferrule.ir import (
    INT32,
    INT64,
    STRING,
    UNKNOWN,
    Array,
    DType,
    Op,
    TensorType,
    as_dtype,
    register,
)
from ferrule_tensorflow.hashes import fingerprint, keyed_hash


def _require_strings(*types: TensorType) -> None:
    for type_ in types:
        if type_.dtype != STRING:
            raise ModelError(f"it takes strings, not {type_}")


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError("a string has a lone surrogate, which UTF-8 cannot hold") from None


def _ragged(rows: Sequence[Sequence[Any]], dtype: DType) -> tuple[Array, Array]:
    """All the items of `rows`, and the int64 splits between them."""
    items = np.array([item for row in rows for item in row], dtype)
    return items, np.cumsum([0, *map(len, rows)], dtype=INT64)


def _rows(items: Array, splits: Array) -> list[list[Any]]:
    """The inverse of `_ragged`."""
    if not splits.size or splits[0] or splits[-1] != len(items) or (np.diff(splits) < 0).any():
        raise InputError(f"the row splits do not rise from 0 to {len(items)}")
    return [items[start:stop].tolist() for start, stop in itertools.pairwise(splits)]


@dataclass(frozen=True)
class _EachElement(Op):
    """An op that computes each element from those of its operands, which broadcast."""

    result: ClassVar[DType] = STRING
    takes_strings: ClassVar[bool] = True

    def compute(self, *items: Any, **keywords: Any) -> object:
        """One element."""
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> TensorType:
        if self.takes_strings:
            _require_strings(*operands)
        return TensorType(self.result, ops.broadcast_shapes(*(x.shape for x in operands)))

    def reference(self, *operands: Array) -> Array:
        together = np.broadcast(*operands)
        return np.array([self.compute(*items) for items in together], self.result).reshape(
            together.shape
        )


@register
@dataclass(frozen=True)
class ChangeCase(_EachElement):
    """Each string in upper or lower case. Without `unicode`, only ASCII letters change."""

    name = "tensorflow.change_case"
    upper: bool
    unicode: bool

    def compute(self, text: str) -> str:
        if self.unicode:
            return text.upper() if self.upper else text.lower()
        return (_encoded(text).upper() if self.upper else _encoded(text).lower()).decode()


@register
@dataclass(frozen=True)
class JoinStrings(_EachElement):
    """The operands' strings in order, with a separator between them."""

    name = "tensorflow.join_strings"
    separator: str

    def compute(self, *texts: str) -> str:
        return self.separator.join(texts)


@register
@dataclass(frozen=True)
class Format(_EachElement):
    """Each number through a template of Python's `%` operator."""

    name = "tensorflow.format"
    takes_strings = False
    template: str

    def compute(self, number: Any) -> str:
        return str(self.template % number)


@register
@dataclass(frozen=True)
class HashStrings(_EachElement):
    """The `fingerprint` of each string's UTF-8 or, with a `key`, its `keyed_hash`."""

    name = "tensorflow.hash_strings"
    result = as_dtype("uint64")
    key: tuple[int, int] | None = None

    def compute(self, text: str) -> int:
        data = _encoded(text)
        return fingerprint(data) if self.key is None else keyed_hash(data, self.key)


@register
@dataclass(frozen=True)
class ReplaceMatches(_EachElement):
    """Replace the first match of a Python pattern, or `every` one, by a Python template.

    As in RE2, an empty match does not count where another has just ended.
    """

    name = "tensorflow.replace_matches"
    pattern: str
    template: str
    every: bool

    def compute(self, text: str) -> str:
        ends = set()

        def replacement(match: re.Match[str]) -> str:
            repeated = match.end() in ends
            ends.add(match.end())
            return "" if repeated else match.expand(self.template)

        return re.sub(self.pattern, replacement, text, count=0 if self.every else 1)


@register
@dataclass(frozen=True)
class SplitStrings(Op):
    """The pieces of a vector of strings, and their row splits.

    The second operand is the separator; an empty one stands for any run of ASCII white space.
    `limit` is the most cuts that a string gets, unless it is negative.
    """

    name = "tensorflow.split_strings"
    limit: int

    def infer(self, x: TensorType, separator: TensorType) -> tuple[TensorType, TensorType]:
        _require_strings(x, separator)
        return TensorType(STRING, (UNKNOWN,)), TensorType(INT64, (x.size + 1,))

    def reference(self, x: Array, separator: Array) -> tuple[Array, Array]:
        return _ragged([self._split(text, separator.item()) for text in x.flat], STRING)

    def _split(self, text: str, separator: str) -> list[str]:
        if self.limit == 0:
            return [text]
        pieces = _encoded(text).split(_encoded(separator) or None, self.limit)
        rest_is_empty = not separator and 0 < self.limit == len(pieces)
        return [piece.decode() for piece in pieces] + [""] * rest_is_empty


@register
@dataclass(frozen=True)
class Ngrams(Op):
    """The runs of each of `widths` tokens in each row of a ragged tensor, as another.

    A row is first given `pad_width` of `pads` on either side, but never a whole run of them.
    A negative `pad_width` is the most. With `keep_short`, a row too short for any run is one.
    """

    name = "tensorflow.ngrams"
    widths: tuple[int, ...]
    separator: str
    pads: tuple[str, str]
    pad_width: int
    keep_short: bool

    def infer(self, tokens: TensorType, splits: TensorType) -> tuple[TensorType, TensorType]:
        _require_strings(tokens)
        return TensorType(STRING, (UNKNOWN,)), TensorType(INT64, splits.shape)

    def reference(self, tokens: Array, splits: Array) -> tuple[Array, Array]:
        rows = _rows(tokens, splits)
        return _ragged([self._of_row(row) if tokens.size else [] for row in rows], STRING)

    def _of_row(self, row: list[str]) -> list[str]:
        found = [gram for width in self.widths for gram in self._runs(row, width)]
        if found or not row or not self.keep_short:
            return found
        return list(self._runs(row, len(row) + 2 * self.pad_width))

    def _runs(self, row: list[str], width: int) -> Iterator[str]:
        count = width - 1 if self.pad_width < 0 else min(self.pad_width, width - 1)
        padded = [self.pads[0]] * count + row + [self.pads[1]] * count
        for start in range(len(padded) - width + 1):
            yield self.separator.join(padded[start : start + width])


@register
@dataclass(frozen=True)
class ToCodePoints(Op):
    """The int32 characters of all the strings, and their row splits."""

    name = "tensorflow.to_code_points"

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        _require_strings(x)
        return TensorType(INT32, (UNKNOWN,)), TensorType(INT64, (x.size + 1,))

    def reference(self, x: Array) -> tuple[Array, Array]:
        return _ragged([list(map(ord, text)) for text in x.flat], INT32)


@register
@dataclass(frozen=True)
class FromCodePoints(Op):
    """The inverse of `ToCodePoints`. A negative number is left out."""

    name = "tensorflow.from_code_points"

    def infer(self, _codes: TensorType, splits: TensorType) -> TensorType:
        return TensorType(STRING, (splits.size - 1,))

    def reference(self, codes: Array, splits: Array) -> Array:
        texts = ["".join(chr(code) for code in row if code >= 0) for row in _rows(codes, splits)]
        return np.array(texts, STRING)
