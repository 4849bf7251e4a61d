import functools

import numpy as np
import pytest
from onnx import numpy_helper

from ferrule.testing import noise
from harness import check, check_model, single_node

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
