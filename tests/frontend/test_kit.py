"""`ferrule.testing`, which must fail whenever a result is wrong."""

import numpy as np
import pytest

from ferrule import InputError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import as_dtype
from ferrule.rewriting import Rewrites, capture, node
from ferrule.testing import assert_close, check, noise
from ferrule.tools.difference import measure
from frontend.toy import Toy, offering, plugin

X = {"x": np.float32([1, -2, 3])}
NAN, INF, MOST = np.nan, np.inf, np.iinfo(np.int64).max


class Runner(Toy):
    def __init__(self, negate=lambda x: -x):
        super().__init__()
        self._converters = ConverterMap()
        self._converters.add("Neg")(negate)

    def converters(self):
        return self._converters

    def run(self, _source, _model, inputs, _options):
        return {"y": -inputs["x"]}


def test_a_right_converter_passes(install):
    install(toy=offering(Runner()))
    check(b"TOY", X, others=[{"x": noise(0)}, {"x": [1, 2]}])
    for expected in ([-X["x"]], {"y": -X["x"]}, lambda inputs: [-inputs["x"]]):
        check(b"TOY", X, expected=expected)


@pytest.mark.parametrize(("is_wrong", "type_"), [(True, r"\[3\]"), (False, r"\[x.0\]")])
def test_a_converter_that_is_wrong_only_for_static_or_for_free_sizes(install, is_wrong, type_):
    install(toy=offering(Runner(lambda x: x if isinstance(x.shape[0], int) == is_wrong else -x)))
    with pytest.raises(AssertionError, match=rf"level=0\n  input 'x': float32{type_}, fed \[3\]"):
        check(b"TOY", X)


def test_a_result_that_is_wrong_only_when_optimised_and_on_other_inputs(install):
    rewrites = Rewrites()
    rewrites.add(node("negative", capture("x")))(lambda x: ops.maximum(x, -x))
    install(toy=offering(Runner()), acme=plugin(ferrule_rewrites=lambda: rewrites))
    message = (
        r"(?s)level=2.*output 'y': 2 of 3 elements differ; at \[2\] it is 3.0, but should be -3"
    )
    with pytest.raises(AssertionError, match=message):
        check(b"TOY", {"x": [-1.0]}, others=[X])


@pytest.mark.parametrize(
    ("expected", "message"), [([], "should have 0"), ({"z": 0}, r"should be \['z'\]")]
)
def test_other_outputs(expected, message):
    with pytest.raises(AssertionError, match=message):
        check(b"TOY", X, expected=expected)


def test_other_inputs_need_their_own_results():
    with pytest.raises(InputError, match="must be a function"):
        check(b"TOY", X, others=[X], expected=[-X["x"]])


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (np.float32([1]), np.float64([1]), r"float32\[1\], but should be float64\[1\]"),
        (np.zeros((0, 2)), np.zeros((2, 0)), r"\[0, 2\], but"),
        (np.array(1.0001), np.array(1.0), r"at \[\] it is 1.0001"),
        (np.array([NAN]), np.array([0.0]), "it is nan"),
        (np.array([0.0]), np.array([NAN]), "should be nan"),
        (np.array([-INF]), np.array([INF]), "it is -inf"),
        (np.array([1e308]), np.array([INF]), "should be inf"),
        (np.array([MOST - 1]), np.array([MOST]), "1 of 1"),
        (np.array([-MOST - 1]), np.array([MOST]), "1 of 1"),
        (np.array([1j]), np.array([-1j]), "1 of 1"),
        (np.array([True]), np.array([False]), "it is True"),
        (np.array(["a\n"], object), np.array(["b"]), r"it is 'a\\n'"),
        ([np.ones(1)], [], "a list of 1, but should be a list of 0"),
        ([None, np.ones(1)], [None, None], "in item 1, it is an array, but should be None"),
    ],
)
def test_what_differs(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint8", "bfloat16", "float16", "complex64"])
def test_every_kind_equals_itself(dtype):
    values = noise(3, 5, dtype=dtype)
    assert (values.dtype, values.shape) == (as_dtype(dtype), (3, 5))
    assert_close(values, values.copy(), 0, 0)
    assert not measure(values, noise(3, 5, dtype=dtype, seed=1), rtol=0, atol=0).ok


def test_the_figures_of_an_error():
    actual, expected = np.array([NAN, INF, 0.25, 3, 101]), np.array([NAN, INF, 0, 2, 100])
    error = measure(actual, expected, rtol=0.02, atol=0.3)
    assert (error.size, error.wrong, error.max_absolute, error.max_relative) == (5, 1, 1, 0.5)
    assert_close(np.array(["é"], object), np.array(["é".encode()], object))
