"""The node tests of the `onnx` package, run through the Backend API."""

import re
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from ferrule.testing import assert_close
from ferrule_onnx import backend

KNOWN_GAPS = {
    r"test_(adagrad|adam|momentum|nesterov_momentum)(_multiple)?": "steps of training",
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": (
        "the expected values are those of NumPy's random generator"
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the expected values count ceil_mode's overhang as padding; ONNX Runtime differs too"
    ),
    r"test_dft_inverse(_opset19)?": (
        "the tolerance admits only the rounding errors of the code that made the expected values"
    ),
}
"""Why the cases whose names match each pattern fail. One that passes fails the suite."""

BFLOAT16_RTOL = 2**-6
"""What ONNX's own runner allows this type: two units in the last place."""

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # computing the expected values overflows here and there
    CASES = load_model_tests(kind="node")


def marked(case):
    reasons = [reason for names, reason in KNOWN_GAPS.items() if re.fullmatch(names, case.name)]
    return pytest.param(case, id=case.name, marks=[pytest.mark.xfail(reason=r) for r in reasons])


def as_value(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    if isinstance(data, (list, tuple)):
        return [as_value(item) for item in data]
    return None if data is None else np.asarray(data)


@pytest.mark.parametrize("case", list(map(marked, CASES)))
def test_case(case):
    prepared = backend.prepare(case.model, threads=1)
    for inputs, outputs in case.data_sets:
        actual = prepared.run(as_value(inputs))
        for result, expected in zip(actual, as_value(outputs), strict=True):
            is_bfloat16 = getattr(expected, "dtype", None) == ml_dtypes.bfloat16
            rtol = max(case.rtol, BFLOAT16_RTOL) if is_bfloat16 else case.rtol
            assert_close(result, expected, rtol, case.atol)
