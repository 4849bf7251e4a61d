import numpy as np
import pytest
import tensorflow as tf

import ferrule
from harness import check, compiled
from opcases import SPECIAL, covers, int32, int64

raw = tf.raw_ops

TEXTS = np.array(["The  Cat, sat!", "", " Élan\tvital ", "a,b,,c ", "ß\x01 😀"], object)


def parts(ragged):
    return ragged.values, ragged.row_splits


@covers("StringLower StringUpper StringJoin")
def test_case_and_joining():
    def function(x):
        changes = tf.strings.lower, tf.strings.upper
        cased = [change(x, encoding) for change in changes for encoding in ("", "utf-8")]
        return *cased, tf.strings.join([x, "-", x[::-1]], "é"), x + "!"

    check(function, TEXTS, free=True)


@covers("StaticRegexReplace")
def test_replacing_matches():
    def function(x):
        return (
            tf.strings.regex_replace(x, r"[[:punct:]]|\s$", ""),
            tf.strings.regex_replace(x, r"(\w)(x)?(\w)", r"\3\2\\\0", replace_global=False),
            tf.strings.regex_replace(x, "a*", "-"),
        )

    check(function, TEXTS, free=True)


@covers("AsString")
def test_formatting():
    def function(x, whole):
        styles = {}, {"precision": 2, "scientific": True}, {"shortest": True, "width": 8}
        return (
            [tf.as_string(x, **style) for style in styles],
            [tf.as_string(whole, width=5, fill=fill) for fill in ("", "0")],
            tf.as_string(whole > 0),
        )

    check(function, SPECIAL, int64(-12, 0, 2**60))


@covers("StringToNumber StringStrip")
def test_parsing():
    def function(x):
        numbers = tf.strings.to_number(x[:2], tf.int64), tf.strings.to_number(x, tf.float64)
        return *numbers, tf.strings.strip(x + "\t\u00a0\n")

    check(function, np.array([" -12", "9007199254740993 ", "1e-3", "-inf"], object))


def test_a_model_with_text_ops_says_why_it_cannot_be_saved(tmp_path):
    with pytest.raises(ferrule.UnsupportedError, match="change_case"):
        compiled(tf.strings.lower, TEXTS).save(tmp_path / "model.ferrule")


@covers("StringSplitV2")
def test_splitting():
    def function(x, separator):
        return [raw.StringSplitV2(input=x, sep=separator, maxsplit=most) for most in (-1, 0, 2)]

    others = [(TEXTS, np.array(separator, object)) for separator in (",", "  ")]
    check(
        function,
        TEXTS,
        np.array("", object),
        free=True,
        others=[*others, (TEXTS[:0], others[0][1])],
    )


@covers("StringNGrams")
def test_ngrams():
    def function(x):
        words = tf.strings.split(x)
        return (
            parts(tf.strings.ngrams(words, [1, 3], "_", pad_values=("<", ">"))),
            parts(tf.strings.ngrams(words, 4, pad_values="#", padding_width=1)),
            parts(tf.strings.ngrams(words, 3, preserve_short_sequences=True)),
        )

    check(function, TEXTS, free=True)


@covers("UnicodeDecode UnicodeEncode")
def test_code_points():
    def function(x, codes):
        decode = tf.strings.unicode_decode
        rows = tf.RaggedTensor.from_row_splits(codes, [0, 0, 3, 5], validate=False)
        return (
            parts(decode(x, "UTF-8", replacement_char=63, replace_control_characters=True)),
            parts(tf.strings.unicode_split(x, "UTF-8")),
            [tf.strings.unicode_encode(rows, "UTF-8", errors) for errors in ("replace", "ignore")],
        )

    check(function, TEXTS, int32(233, -1, 65, 0xD800, 0x110000), free=True)


@covers("StringToHashBucketFast StringToHashBucketStrong")
def test_hashes_at_every_length():
    def function(x):
        return (
            tf.strings.to_hash_bucket_fast(x, 2**63 - 25),
            tf.strings.to_hash_bucket_strong(x, 2**63 - 25, [-7, 2**62 + 3]),
        )

    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz0123456789"), 300)
    check(function, np.array([*TEXTS, *("".join(letters[:size]) for size in range(300))], object))


@covers("SparseCross SparseCrossV2")
def test_crossing_features():
    def function(x, numbers):
        columns = [tf.strings.split(x).to_sparse(), numbers]
        results = (
            tf.sparse.cross(columns, separator="/"),
            tf.sparse.cross_hashed(columns),
            tf.sparse.cross_hashed([numbers, x[:, None]], 11, hash_key=5),
        )
        return [(item.indices, item.values, item.dense_shape) for item in results]

    check(function, TEXTS, np.arange(-3, 7).reshape(5, 2), free=True)
