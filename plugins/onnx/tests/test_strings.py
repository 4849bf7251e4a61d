import io
import pickle
import sys

import numpy as np
import pytest
from PIL import Image

import ferrule
from harness import check, run_onnx_reference, single_node


def strings(items):
    return np.array(items, object)


def test_concat():
    check("StringConcat", strings([["a"], ["ünï"]]), strings(["", "x", "的"]))
    check("StringConcat", strings("a"), strings("b"))


@pytest.mark.parametrize(
    "attributes", [{}, {"maxsplit": 1}, {"delimiter": "--"}, {"delimiter": "-", "maxsplit": 2}]
)
def test_split(attributes):
    x = strings([["a--b c", "--é----"], ["  one  two three ", "x"]])
    check("StringSplit", x, outputs=2, **attributes)


def test_split_of_nothing():
    check("StringSplit", strings([]), outputs=2, oracle=[np.empty((0, 0), object), np.int64([])])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"case_change_action": "UPPER"}, ["THE", "ÉTÉ", "THE", "GRUß"]),
        ({"stopwords": ["the", "ÉTÉ"]}, ["Gruß"]),
        (
            {"stopwords": ["the"], "is_case_sensitive": 1, "case_change_action": "LOWER"},
            ["the", "été", "gruß"],
        ),
        ({"stopwords": ["the", "été", "gruß"], "locale": "de_DE"}, [""]),
    ],
)
def test_normalizer(attributes, expected):
    words = ["The", "Été", "the", "Gruß"]
    check("StringNormalizer", strings(words), oracle=[strings(expected)], **attributes)
    check("StringNormalizer", strings([words]), oracle=[strings([expected])], **attributes)


@pytest.mark.parametrize(
    "pattern",
    [
        r"\d+",
        r"\w+\s?",
        r"[^\W\d]+",
        r"[\S]+|\D",
        r"[[:alpha:]][[:^alpha:]]*",
        r"[][&&]+",
        r"a$\n?",
        r"(?m)a$\n?",
        r"(?i)été",
        r"a{,2}",
        r"\Qa{,\E2.\z",
        r"(?<first>\x{e9})\b.*",
        r"[\x{660}-\x{669}]",
    ],
)
def test_patterns_mean_what_they_do_in_re2(pattern):
    texts = ["", "12", "٣", "a", "aa", "a\n", "a\v", "a1", "a{,2}", "été", "ÉTÉ", "]&[", "_b"]
    check("RegexFullMatch", strings(texts), pattern=pattern)


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("RegexFullMatch", {"pattern": r"\pL"}, "cannot read the pattern"),
        ("RegexFullMatch", {"pattern": r"a(?i)b"}, "start of a pattern"),
        ("StringNormalizer", {"locale": "tr_TR"}, "tr_TR"),
    ],
)
def test_what_is_not_implemented_is_refused(op_type, attributes, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        ferrule.compile(single_node(op_type, strings(["a"]), **attributes)[0])


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skip"), [(1, 3, 2), (2, 2, 0), (3, 3, 1)])
def test_tf_idf(mode, shortest, longest, skip):
    tokens = np.random.default_rng(0).integers(0, 3, (2, 25))
    pool = [0, 2, 1, 1, 2, 0, 0, 1, 2]
    attributes = {
        "mode": mode,
        "min_gram_length": shortest,
        "max_gram_length": longest,
        "max_skip_count": skip,
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [3, 0, 4, 1, 2],
        "weights": [0.5, 2.0, 3.0, 0.25, 7.0],
    }
    check("TfIdfVectorizer", tokens, pool_int64s=pool, **attributes)
    words = tokens[0].astype(str).astype(object)
    check("TfIdfVectorizer", words, pool_strings=list(map(str, pool)), **attributes)


def test_a_graph_with_the_plugins_ops_can_be_pickled():
    model, feeds = single_node("StringNormalizer", strings(["a", "b"]), stopwords=["a"])
    graph = pickle.loads(pickle.dumps(ferrule.import_model(model)))
    assert ferrule.compile(graph).run(feeds)["out0"].tolist() == ["b"]


PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def encoded(file_format):
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, file_format)
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.parametrize("file_format", ["PNG", "BMP"])
def test_images(file_format):
    data = encoded(file_format)
    check("ImageDecoder", data, oracle=[PIXELS])
    check("ImageDecoder", data, pixel_format="BGR", oracle=[PIXELS[..., ::-1]])
    check("ImageDecoder", data, pixel_format="Grayscale", oracle=run_onnx_reference)


@pytest.mark.parametrize("data", [encoded("PNG")[:60], encoded("GIF"), np.uint8([])])
def test_what_cannot_be_decoded_is_an_empty_image(data):
    check("ImageDecoder", data, oracle=[np.zeros((0, 0, 3), np.uint8)])


def test_without_pillow_the_error_says_what_to_install(monkeypatch):
    model, _ = single_node("ImageDecoder", encoded("PNG"))
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ferrule.UnsupportedError, match=r"ferrule-onnx\[images\]"):
        ferrule.compile(model)
