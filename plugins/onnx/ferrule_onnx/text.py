"""The plugin's own ops on strings and tokens. They run as host kernels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ferrule import ModelError, ops
from ferrule.ir import (
    BOOL,
    FLOAT32,
    INT64,
    STRING,
    UNKNOWN,
    Array,
    Op,
    TensorType,
    dims,
    register,
    require,
)


def _require_strings(*types: TensorType) -> None:
    for type_ in types:
        if type_.dtype != STRING:
            raise ModelError(f"it takes strings, not {type_}")


@register
@dataclass(frozen=True)
class JoinStrings(Op):
    """Each string of one tensor followed by that of another. The two broadcast."""

    name = "onnx.join_strings"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        _require_strings(a, b)
        return TensorType(STRING, ops.broadcast_shapes(a.shape, b.shape))

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(a + b, STRING)


@register
@dataclass(frozen=True)
class SplitStrings(Op):
    """The pieces of each string on a new last axis, padded with empty ones, and their int64 count.

    An empty `delimiter` stands for any run of white space. A negative `limit` allows any number of
    splits.
    """

    name = "onnx.split_strings"
    delimiter: str
    limit: int

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        _require_strings(x)
        return x.with_shape((*x.shape, UNKNOWN)), TensorType(INT64, x.shape)

    def reference(self, x: Array) -> tuple[Array, Array]:
        rows = [self._split(text) for text in x.flat]
        counts = np.array([len(row) for row in rows], INT64).reshape(x.shape)
        width = int(counts.max(initial=0))
        padded = [row + [""] * (width - len(row)) for row in rows]
        return np.array(padded, STRING).reshape(*x.shape, width), counts

    def _split(self, text: str) -> list[str]:
        if self.delimiter:
            return text.split(self.delimiter, self.limit)
        return text.strip().split(None, self.limit)


@register
@dataclass(frozen=True)
class NormalizeStrings(Op):
    """Drop the `stopwords` from `[C]` or `[1, C]` and change the case of the rest.

    If nothing is left, the result is one empty string.
    """

    name = "onnx.normalize_strings"
    case: Literal["NONE", "LOWER", "UPPER"]
    case_sensitive: bool
    stopwords: tuple[str, ...] = field(repr=False)

    def infer(self, x: TensorType) -> TensorType:
        _require_strings(x)
        one_row = dims.equal(x.shape[0], 1) if x.rank == 2 else int(x.rank == 1)
        require(one_row, "it takes one row of strings, not shape {}", x.shape)
        return x.with_shape((*x.shape[:-1], UNKNOWN))

    def reference(self, x: Array) -> Array:
        key = str if self.case_sensitive else _CASES["LOWER"]
        dropped = set(map(key, self.stopwords))
        kept = [_CASES[self.case](text) for text in x.flat if key(text) not in dropped]
        return np.array(kept or [""], STRING).reshape(*x.shape[:-1], -1)


def _by_character(change: Callable[[str], str]) -> Callable[[str], str]:
    """A change of case as C's locales make it: it ignores context and keeps a string's length."""
    return lambda text: "".join(new if len(new := change(old)) == 1 else old for old in text)


_CASES = {"NONE": str, "LOWER": _by_character(str.lower), "UPPER": _by_character(str.upper)}


@register
@dataclass(frozen=True)
class MatchStrings(Op):
    """Whether the whole of each string matches a pattern in Python's syntax."""

    name = "onnx.match_strings"
    pattern: str

    def infer(self, x: TensorType) -> TensorType:
        _require_strings(x)
        return TensorType(BOOL, x.shape)

    def reference(self, x: Array) -> Array:
        matches = [re.fullmatch(self.pattern, text) is not None for text in x.flat]
        return np.array(matches, BOOL).reshape(x.shape)


@register
@dataclass(frozen=True)
class RankStrings(Op):
    """An int64 for each string, such that the numbers compare as the strings do."""

    name = "onnx.rank_strings"

    def infer(self, x: TensorType) -> TensorType:
        _require_strings(x)
        return TensorType(INT64, x.shape)

    def reference(self, x: Array) -> Array:
        ranks = {text: rank for rank, text in enumerate(sorted(set(x.flat)))}
        return np.array([ranks[text] for text in x.flat], INT64).reshape(x.shape)


@register
@dataclass(frozen=True)
class CountNgrams(Op):
    """How often each of `grams` occurs along the last axis, whose place their float32 counts take.

    The tokens of an occurrence are evenly spaced, with at most `max_skip` others between each two.
    """

    name = "onnx.count_ngrams"
    max_skip: int
    grams: tuple[tuple[str | int, ...], ...] = field(repr=False)

    def infer(self, x: TensorType) -> TensorType:
        if x.rank not in (1, 2):
            raise ModelError(f"it takes a row of tokens or a batch of them, not {x}")
        return TensorType(FLOAT32, (*x.shape[:-1], len(self.grams)))

    def reference(self, x: Array) -> Array:
        column_of = {gram: column for column, gram in enumerate(self.grams)}
        lengths = set(map(len, self.grams))
        counts = np.zeros((*x.shape[:-1], len(self.grams)), FLOAT32)
        for tokens, row in zip(np.atleast_2d(x).tolist(), np.atleast_2d(counts), strict=True):
            for length in lengths:
                for gram in self._candidates(tokens, length):
                    if gram in column_of:
                        row[column_of[gram]] += 1
        return counts

    def _candidates(
        self, tokens: Sequence[str | int], length: int
    ) -> Iterator[tuple[str | int, ...]]:
        skips = min(self.max_skip, len(tokens)) if length > 1 else 0
        for step in range(1, skips + 2):
            reach = (length - 1) * step
            for start in range(len(tokens) - reach):
                yield tuple(tokens[start : start + reach + 1 : step])


@register
@dataclass(frozen=True)
class Tokenize(Op):
    """The tokens of each string on a new last axis, padded to the most that any has.

    They are the matches of `pattern`, or without one the pieces that the `separators` leave, one
    after another. Those under `shortest` characters are dropped. With `marks`, the characters for
    the start and the end of a text surround them.
    """

    name = "onnx.tokenize"
    pattern: str | None
    separators: tuple[str, ...]
    shortest: int
    marks: bool
    padding: str

    def infer(self, x: TensorType) -> TensorType:
        _require_strings(x)
        return x.with_shape((*x.shape, UNKNOWN))

    def reference(self, x: Array) -> Array:
        rows = list(map(self._tokens, x.flat))
        if self.marks and any(rows):
            rows = [["\x02", *row, "\x03"] for row in rows]
        width = max(map(len, rows), default=0)
        padded = [row + [self.padding] * (width - len(row)) for row in rows]
        return np.array(padded, STRING).reshape(*x.shape, width)

    def _tokens(self, text: str) -> list[str]:
        pieces = [text] if self.pattern is None else [m[0] for m in re.finditer(self.pattern, text)]
        for separator in map(re.compile, self.separators):
            step = separator.groups + 1  # `split` gives what the groups match too
            pieces = [part for piece in pieces for part in separator.split(piece)[::step]]
        return [piece for piece in pieces if len(piece) >= self.shortest]
