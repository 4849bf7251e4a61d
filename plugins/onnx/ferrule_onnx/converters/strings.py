"""Operators on strings and tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, INT64, STRING, Builder, Value
from ferrule_onnx.text import (
    CountNgrams,
    JoinStrings,
    MatchStrings,
    NormalizeStrings,
    SplitStrings,
    Tokenize,
)

converters = ConverterMap()

_OWN_CASE_RULES = re.compile(r"(az|tr)(?![a-z])")  # the locales that have a dotless i
_CHOOSES = re.compile(r"(?<!\\)(\||[*+?}]\?)")


@converters.add("StringConcat", since=20)
def string_concat(x: Value, y: Value) -> Value:
    return ops.apply(JoinStrings(), x, y)


@converters.add("StringSplit", since=20)
def string_split(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> Sequence[Value]:
    return Builder.current().emit(SplitStrings(delimiter, maxsplit), [x])


@converters.add("StringNormalizer", since=10)
def string_normalizer(
    x: Value,
    *,
    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "en_US",
    stopwords: Sequence[str] = (),
) -> Value:
    if case_change_action not in ("NONE", "LOWER", "UPPER"):
        raise ModelError(f"case_change_action cannot be {case_change_action!r}")
    if _OWN_CASE_RULES.match(locale):
        raise UnsupportedError(f"the case rules of the locale {locale!r} are not implemented")
    op = NormalizeStrings(case_change_action, bool(is_case_sensitive), tuple(stopwords))
    return ops.apply(op, x)


@converters.add("RegexFullMatch", since=20)
def regex_full_match(x: Value, *, pattern: str) -> Value:
    return ops.apply(MatchStrings(ops.translate_regex(pattern)), x)


@converters.add("com.microsoft::Tokenizer")
def tokenizer(
    x: Value,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Value:
    if bool(separators) == bool(tokenexp) or mincharnum < 1:
        raise ModelError("it needs `separators` or `tokenexp`, and a positive `mincharnum`")
    if any(map(_CHOOSES.search, (tokenexp, *separators))):
        raise UnsupportedError(
            "ONNX Runtime takes the longest match of an alternative or a lazy repeat, and Ferrule "
            "cannot; write the pattern with character classes instead"
        )
    if tuple(separators) == ("",):
        separators, tokenexp = (), "(?s)."
    pattern = ops.translate_regex(tokenexp) if tokenexp else None
    splits = tuple(map(ops.translate_regex, separators))
    return ops.apply(Tokenize(pattern, splits, mincharnum, bool(mark), pad_value), x)


@converters.add("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ModelError(f"mode cannot be {mode!r}")
    grams = list(_ngrams(pool_strings if x.dtype == STRING else pool_int64s, ngram_counts))
    if len(grams) != len(ngram_indexes) or min(ngram_indexes, default=-1) < 0:
        raise ModelError(f"ngram_indexes does not place the {len(grams)} n-grams for {x.type}")
    if weights and len(weights) != len(grams):
        raise ModelError(f"it has {len(weights)} weights for {len(grams)} n-grams")
    wanted = [
        at for at, gram in enumerate(grams) if min_gram_length <= len(gram) <= max_gram_length
    ]
    counts = ops.apply(CountNgrams(max_skip_count, tuple(grams[at] for at in wanted)), x)
    if mode == "IDF":
        counts = ops.minimum(counts, 1)
    if mode != "TF" and weights:
        counts = counts * ops.constant([weights[at] for at in wanted], FLOAT32)
    columns = ops.constant([ngram_indexes[at] for at in wanted], INT64)
    zeros = ops.full([*x.shape[:-1], max(ngram_indexes) + 1], 0, FLOAT32)
    return ops.scatter_elements(zeros, ops.broadcast_to(columns, counts.shape), counts, -1, "add")


def _ngrams(pool: Sequence[str | int], starts: Sequence[int]) -> Iterator[tuple[str | int, ...]]:
    """The n-grams of a flat pool, in which those of length `n` begin at `starts[n - 1]`."""
    for length, (start, stop) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
        if not 0 <= start <= stop <= len(pool) or (stop - start) % length:
            raise ModelError(f"ngram_counts does not divide a pool of {len(pool)} into n-grams")
        yield from (tuple(pool[at : at + length]) for at in range(start, stop, length))
