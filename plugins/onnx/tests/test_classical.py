import functools

import numpy as np
import pytest
from onnx import numpy_helper

import ferrule
import ferrule_onnx
from ferrule.testing import noise
from harness import check, check_model, parse_model, single_node

ml = functools.partial(check, domain="ai.onnx.ml")

WORDS = np.array([["b", "z"], ["a", "é"]], object)


@pytest.mark.parametrize("x", [noise(5), noise(2, 3, 5)])
def test_array_feature_extractor(x):
    ml("ArrayFeatureExtractor", x, np.int64([[4, 0], [0, 2]]))


def test_binarizer():
    ml("Binarizer", np.float32([-1, 0.5, 0.6]), threshold=0.5)
    ml("Binarizer", np.int64([-1, 0, 1]), threshold=-0.5, oracle=[np.int64([0, 1, 1])])


def test_linear_regressor():
    coefficients = noise(6).tolist()
    ml("LinearRegressor", noise(4, 3), coefficients=coefficients, intercepts=[1.0, -2.0], targets=2)
    ml("LinearRegressor", noise(6), coefficients=coefficients)


@pytest.mark.parametrize(
    ("version", "x", "attributes"),
    [
        (1, WORDS, {"classes_strings": ["a", "b"], "default_int64": 7}),
        (1, np.int64([1, 5, -1]), {"classes_strings": ["a", "b"]}),
        (2, WORDS, {"keys_strings": ["é", "b"], "values_floats": [0.5, 2.0], "default_float": 9.0}),
        (2, np.int64([3, 4]), {"keys_int64s": [4], "values_strings": ["x"], "default_string": "?"}),
        (4, np.float32([np.nan, 1, 2]), {"keys_floats": [1.0, np.nan], "values_int64s": [5, 6]}),
        (
            4,
            WORDS,
            {
                "keys_strings": ["a", "z"],
                "values_tensor": numpy_helper.from_array(np.int16([3, 4])),
                "default_tensor": numpy_helper.from_array(np.int16([-9])),
            },
        ),
    ],
)
def test_label_encoder(version, x, attributes):
    model, feeds = single_node("LabelEncoder", x, domain="ai.onnx.ml", **attributes)
    model.opset_import[1].version = version
    check_model(model, feeds)


ROWS = noise(9, 4)
LABELS = [{"classlabels_ints": [7, 3, 5]}, {"classlabels_strings": ["x", "é", ""]}]


def numbers(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count).tolist()


def test_features_are_prepared():
    ml("Scaler", np.int64([[1, 2], [3, -4]]), offset=[0.5, -1.0], scale=[2.0, 0.25])
    gaps = np.float32([[np.nan, 1], [2, np.nan]])
    ml("Imputer", gaps, imputed_value_floats=[5.0, 6.0], replaced_value_float=float("nan"))
    ml("Imputer", np.int64([[1, 2]]), imputed_value_int64s=[9], replaced_value_int64=2)
    for norm in "MAX", "L1", "L2":
        ml("Normalizer", np.vstack([ROWS, np.zeros((1, 4), np.float32)]), norm=norm)
    ml("FeatureVectorizer", ROWS, ROWS[:, :1].copy(), inputdimensions=[3, 2])
    ml("OneHotEncoder", WORDS, cats_strings=["é", "a", "b"])
    ml("OneHotEncoder", np.float32([2.5, -1]), cats_int64s=[-1, 2], zeros=0)
    ml("CategoryMapper", WORDS, cats_strings=["z", "a"], cats_int64s=[4, 2], default_int64=-7)


def test_an_unknown_category_is_an_error_if_the_model_says_so():
    model, feeds = single_node(
        "OneHotEncoder", WORDS, domain="ai.onnx.ml", cats_strings=["a"], zeros=0
    )
    with pytest.raises(ferrule.InputError, match="3 of its inputs are in none of its categories"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_linear_classifier(transform):
    given = {"coefficients": numbers(12), "intercepts": numbers(3), "post_transform": transform}
    ml("LinearClassifier", ROWS, outputs=2, **given, **LABELS[transform == "NONE"])


@pytest.mark.parametrize(
    ("kernel", "counts", "calibrated"),
    [("RBF", [2, 1, 3], True), ("POLY", [2, 1, 3], False), ("SIGMOID", [4, 2], False)],
)
def test_support_vector_machines(kernel, counts, calibrated):
    classes = len(counts)
    pairs = classes * (classes - 1) // 2
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": numbers(24),
    }
    ml("SVMRegressor", ROWS, coefficients=numbers(6), rho=[0.1], n_supports=6, **shared)
    if calibrated:
        shared |= {"prob_a": numbers(pairs, 1), "prob_b": numbers(pairs, 2)}
    shared |= {"coefficients": numbers(6 * (classes - 1), 3), "rho": numbers(pairs, 4)}
    labels = [7, 3, 5][:classes]
    ml(
        "SVMClassifier",
        ROWS,
        outputs=2,
        vectors_per_class=counts,
        classlabels_ints=labels,
        **shared,
    )


def test_maps_are_matrices_to_a_model_and_maps_to_the_stand_in():
    model = parse_model(
        """g (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a"]>(x)
            maps = ai.onnx.ml.ZipMap<classlabels_int64s = [9, 4]>(row)
            y = Identity(maps)}""",
        13,
        **{"ai.onnx.ml": 1},
    )
    assert ferrule.compile(model)([[1, 2]]).tolist() == [[1, 2]]
    session = ferrule_onnx.InferenceSession(model.SerializeToString())
    assert session.run(None, {"x": {"a": 2.5, "c": 1.0}}) == [[{9: 0, 4: 2.5}]]
    assert session.get_outputs()[0].type == "seq(map(int64,tensor(float)))"


@pytest.mark.parametrize(
    "how", [{"tokenexp": "[a-zé]+"}, {"separators": [" ", "[,.]"]}, {"separators": [""]}]
)
def test_tokenizer(how):
    texts, shortest = np.array(["un café, noir.", "", "a bc"], object), 1 + ("tokenexp" in how)
    check(
        "Tokenizer",
        texts,
        domain="com.microsoft",
        mark=1,
        mincharnum=shortest,
        pad_value="#",
        **how,
    )
