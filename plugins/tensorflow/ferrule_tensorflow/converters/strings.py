"""Text, and the hashing and crossing of features."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose, quoted
from ferrule.ir import BOOL, INT64, STRING, Builder, DType, Value
from ferrule_tensorflow import text
from ferrule_tensorflow.operands import (
    checked_indices,
    is_float,
    require_all,
    require_rank,
    require_shape,
    scalar,
    sizes_in,
)
from ferrule_tensorflow.rows import as_sparse, count_of, places_of, splits_of

converters = ConverterMap()

_LAST_CONTROL, _LAST_CHARACTER = 0x1F, 0x10FFFF
_MIXING_FACTOR = 0xC6A4A7935BD1E995


def _change_case(upper: bool, x: Value, *, encoding: str) -> Value:
    unicode = choose("encoding", encoding, {"": False, "utf-8": True})
    return ops.apply(text.ChangeCase(upper, unicode), x)


converters.add("StringLower")(functools.partial(_change_case, False))
converters.add("StringUpper")(functools.partial(_change_case, True))


@converters.add("StringJoin")
def join(parts: Sequence[Value], *, separator: str) -> Value:
    return ops.apply(text.JoinStrings(separator), *parts)


def _template(rewrite: str) -> str:
    """RE2's replacement as Python's. A backslash is followed by a group's digit, or by another."""

    def restate(escape: re.Match[str]) -> str:
        if not escape[1]:
            raise ModelError(f"the replacement {quoted(rewrite)} has a stray backslash")
        return rf"\g<{escape[1]}>" if escape[1].isdigit() else escape[0]

    return re.sub(r"\\([0-9\\]?)", restate, rewrite)


@converters.add("StaticRegexReplace")
def replace_matches(x: Value, *, pattern: str, rewrite: str, replace_global: bool) -> Value:
    op = text.ReplaceMatches(ops.translate_regex(pattern), _template(rewrite), replace_global)
    return ops.apply(op, x)


@converters.add("AsString")
def as_string(
    x: Value, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Value:
    flag = choose("fill", fill, {flag: flag for flag in ("", " ", "+", "-", "0", "#")})
    if x.dtype in (STRING, BOOL):
        if width > 0:
            raise UnsupportedError("a width is converted only for numbers")
        words = ops.constant("true"), ops.constant("false")
        return x if x.dtype == STRING else ops.where(x, *words)
    style = ("g" if shortest else "e" if scientific else "f") if is_float(x) else "d"
    sizes = (str(width) if width > 0 else "") + (f".{precision}" if precision >= 0 else "")
    return ops.apply(text.Format(f"%{flag}{sizes}{style}"), ops.widen(x))


@converters.add("StringToNumber")
def to_number(x: Value, *, out_type: DType) -> Value:
    return ops.parse_numbers(x, out_type)


@converters.add("StringStrip")
def strip(x: Value) -> Value:
    return replace_matches(
        x, pattern="^[[:space:]]+|[[:space:]]+$", rewrite="", replace_global=True
    )


@converters.add("StringSplitV2")
def split(x: Value, separator: Value, *, maxsplit: int) -> tuple[Value, Value, Value]:
    require_rank(x, 1)
    pieces, splits = Builder.current().emit(text.SplitStrings(maxsplit), [x, scalar(separator)])
    indices, shape = as_sparse(splits, pieces.size)
    return indices, pieces, shape


@converters.add("StringNGrams")
def ngrams(
    tokens: Value,
    splits: Value,
    *,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Value, Value]:
    if min(ngram_widths, default=1) < 1:
        raise ModelError(f"the widths {list(ngram_widths)} are not all positive")
    pads = left_pad, right_pad
    op = text.Ngrams(tuple(ngram_widths), separator, pads, pad_width, preserve_short_sequences)
    grams, gram_splits = Builder.current().emit(op, [ops.flatten(tokens), ops.flatten(splits)])
    return grams, ops.cast(gram_splits, splits.dtype)


@converters.add("UnicodeDecode", ignores=["errors"])  # a string is always well-formed
def decode(
    x: Value,
    *,
    input_encoding: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: DType,
) -> tuple[Value, Value]:
    choose("input_encoding", input_encoding.upper(), {"UTF-8": None, "UTF8": None})
    codes, splits = Builder.current().emit(text.ToCodePoints(), [x])
    if replace_control_characters:
        codes = ops.where(codes <= _LAST_CONTROL, replacement_char, codes)
    return ops.cast(splits, Tsplits), codes


@converters.add("UnicodeEncode")
def encode(
    codes: Value, splits: Value, *, errors: str, output_encoding: str, replacement_char: int
) -> Value:
    choose("output_encoding", output_encoding, {"UTF-8": None})
    valid = (codes >= 0) & (codes <= _LAST_CHARACTER) & ((codes < 0xD800) | (codes > 0xDFFF))
    if errors == "strict":
        require_all(valid, "a code point is not a character")
    substitute = choose("errors", errors, {"strict": -1, "ignore": -1, "replace": replacement_char})
    return ops.apply(
        text.FromCodePoints(), ops.flatten(ops.where(valid, codes, substitute)), ops.flatten(splits)
    )


def _buckets(hashes: Value, count: int) -> Value:
    return ops.cast(hashes % count, INT64)


@converters.add("StringToHashBucketFast")
def hash_fast(x: Value, *, num_buckets: int) -> Value:
    return _buckets(ops.apply(text.HashStrings(), x), num_buckets)


@converters.add("StringToHashBucketStrong")
def hash_with_key(x: Value, *, num_buckets: int, key: Sequence[int]) -> Value:
    first, second = key
    return _buckets(ops.apply(text.HashStrings((first, second)), x), num_buckets)


def _combined_hash(first: Value, second: Value) -> Value:
    def mixed(word: Value) -> Value:
        return word ^ word >> 47

    word = first ^ _MIXING_FACTOR ^ mixed(second * _MIXING_FACTOR) * _MIXING_FACTOR
    return mixed(mixed(word * _MIXING_FACTOR) * _MIXING_FACTOR)


def _hashed(feature: Value) -> Value:
    is_text = feature.dtype == STRING
    return ops.apply(text.HashStrings(), feature) if is_text else ops.cast(feature, "uint64")


def _spelt(feature: Value) -> Value:
    return feature if feature.dtype == STRING else ops.format_numbers(feature)


def _combinations(
    columns: Sequence[tuple[Value, Value]], prepare: Callable[[Value], Value]
) -> tuple[Value, list[Value]]:
    """Every way to take a feature from each column, within each row, the last changing fastest.

    The result is the splits of the combinations, and the prepared feature that each has from each
    column.
    """
    splits = splits_of(functools.reduce(operator.mul, (lengths for _, lengths in columns)))
    rows, choice = places_of(splits, count_of(splits))
    taken = []
    for features, lengths in reversed(columns):
        count = ops.gather(lengths, rows)
        places = ops.gather(splits_of(lengths), rows) + choice % count
        taken.append(ops.gather(prepare(features), places))
        choice = choice // count
    return splits, taken[::-1]


def _columns(
    indices: Sequence[Value],
    values: Sequence[Value],
    shapes: Sequence[Value],
    dense: Sequence[Value],
) -> list[tuple[Value, Value]]:
    """The features of each sparse and dense matrix, and how many each of its rows has."""
    height = dense[0].shape[0] if dense else sizes_in(shapes[0])[0]
    columns = []
    for places, features in zip(indices, values, strict=True):
        rows = checked_indices(ops.flatten(ops.narrow(places, 1, 0, 1)), height)
        columns.append((features, ops.tally(rows, height)))
    for matrix in dense:
        require_shape(matrix, (height, matrix.shape[-1]), "dense features")
        columns.append((ops.flatten(matrix), ops.full([height], matrix.shape[1], INT64)))
    return columns


def _as_sparse(crossed: Value, splits: Value) -> tuple[Value, Value, Value]:
    places, shape = as_sparse(splits, crossed.size)
    return places, crossed, shape


@converters.add("SparseCrossV2")
def cross_as_text(*operands: Any) -> tuple[Value, Value, Value]:
    *matrices, separator = operands
    splits, taken = _combinations(_columns(*matrices), _spelt)
    parts = [part for feature in taken for part in (separator, feature)]
    return _as_sparse(join(parts[1:], separator=""), splits)


@converters.add("SparseCross", ignores=["out_type", "internal_type"])  # these follow from the rest
def cross(
    *matrices: Sequence[Value], hashed_output: bool, num_buckets: int, hash_key: int
) -> tuple[Value, Value, Value]:
    if not hashed_output:
        return cross_as_text(*matrices, ops.constant("_X_"))
    splits, taken = _combinations(_columns(*matrices), _hashed)
    hashes = functools.reduce(_combined_hash, taken, ops.constant(hash_key % 2**64, "uint64"))
    return _as_sparse(_buckets(hashes, num_buckets or 2**63 - 1), splits)
