import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, run_onnx_reference, single_node

SPECIAL = np.float32(
    [np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -0.5, 1, -1, 1.5, -2.5, 0.3, 7, 1e-20, -30]
)
ELEMENTARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Neg Reciprocal "
    "Round Sin Sinh Sqrt Tan Tanh"
)


@pytest.mark.parametrize("op_type", ELEMENTARY.split())
@pytest.mark.parametrize("opset", [11, 22])
def test_elementary_functions_at_special_values(op_type, opset):
    check(op_type, SPECIAL, opset=opset)


@pytest.mark.parametrize(
    ("op_type", "function"), [("Log1p", np.log1p), ("Expm1", np.expm1), ("Sign", np.sign)]
)
def test_functions_that_are_exact_near_zero(op_type, function):
    with np.errstate(all="ignore"):
        check(op_type, SPECIAL, opset=29, oracle=[function(SPECIAL)], atol=0)


def test_erf_of_integers_truncates():
    check("Erf", np.int32([-30, -1, 0, 1, 30]), opset=9, oracle=[np.int32([-1, 0, 0, 0, 1])])


@pytest.mark.parametrize(
    "op_type", ["Add", "Sub", "Mul", "Div", "Equal", "Less", "LessOrEqual", "Greater", "Min", "Max"]
)
def test_binary_operators_at_every_pair_of_special_values(op_type):
    check(op_type, SPECIAL[:, None], SPECIAL, oracle=run_onnx_reference)


@pytest.mark.parametrize(
    "shapes", [((), ()), ((), (3,)), ((0, 3), (1, 3)), ((2, 1, 3, 1, 2), (4, 1, 5, 1))]
)
@pytest.mark.parametrize("op_type", ["Sub", "GreaterOrEqual"])
def test_broadcasting(op_type, shapes):
    check(op_type, noise(*shapes[0]), noise(*shapes[1], seed=1))


@pytest.mark.parametrize(
    ("shape", "attributes", "aligned"),
    [((3, 4), {"axis": 1}, (3, 4, 1)), ((2,), {"axis": 0}, (2, 1, 1, 1)), ((4, 2), {}, (4, 2))],
)
def test_broadcasting_before_opset_7_aligns_at_an_axis(shape, attributes, aligned):
    a, b = noise(2, 3, 4, 2), noise(*shape)
    check("Sub", a, b, opset=6, broadcast=1, oracle=[a - b.reshape(aligned)], **attributes)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64])
@pytest.mark.parametrize(
    ("op_type", "function"), [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply)]
)
def test_integers_wrap_around(op_type, function, dtype):
    x = np.array([np.iinfo(dtype).min, 1, 3, np.iinfo(dtype).max], dtype)
    check(op_type, x[:, None], x, oracle=[function(x[:, None], x)])


@pytest.mark.parametrize("wrap", [np.asarray, Const])
@pytest.mark.parametrize(
    ("op_type", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})]
)
def test_integer_division_with_both_signs(op_type, attributes, wrap):
    a, b = np.int64([[-7], [-6], [0], [7]]), np.int64([-3, -1, 2, 9])
    check(op_type, wrap(a), wrap(b), **attributes)


@pytest.mark.parametrize(("fmod", "function"), [(0, np.mod), (1, np.fmod)])
def test_remainders_of_floats(fmod, function):
    with np.errstate(all="ignore"):
        expected = function(SPECIAL[:, None], SPECIAL)
    check("Mod", SPECIAL[:, None], SPECIAL, fmod=fmod, opset=28, oracle=[expected], atol=0)


@pytest.mark.parametrize("base", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("exponent", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("wrap", [np.asarray, Const])
def test_power_of_mixed_types(base, exponent, wrap):
    check(
        "Pow",
        np.array([[1], [2], [7.5]]).astype(base),
        wrap(np.array([0, 1.5, 3]).astype(exponent)),
    )


@pytest.mark.parametrize("wrap", [np.asarray, Const])
def test_a_large_exponent_keeps_its_parity(wrap):
    exponents = np.int64([2**24 + 1, 2**24 + 2])
    check("Pow", np.float32([-1, -1]), wrap(exponents), oracle=[np.float32([-1, 1])])


@pytest.mark.parametrize("op_type", ["And", "Or", "Xor"])
def test_logic(op_type):
    check(op_type, np.array([[False], [True]]), np.array([False, True]))


@pytest.mark.parametrize("op_type", ["BitwiseAnd", "BitwiseOr", "BitwiseXor"])
def test_bitwise_operators(op_type):
    check(op_type, noise(4, 1, dtype=np.int16), noise(5, dtype=np.int16))


def test_complements():
    check("Not", np.array([False, True]))
    check("BitwiseNot", noise(7, dtype=np.int8))


@pytest.mark.parametrize(
    ("direction", "expected"),
    [("LEFT", [-10, -128, 0, 0, 0]), ("RIGHT", [-3, 0, -1, 0, -1])],
)
def test_shifts_of_signed_numbers_and_by_too_much(direction, expected):
    x, amounts = np.int8([-5, 1, -5, 5, -5]), np.int8([1, 7, 8, 100, -1])
    check("BitShift", x, amounts, direction=direction, opset=28, oracle=[np.int8(expected)])


@pytest.mark.parametrize("op_type", ["Min", "Max", "Sum", "Mean"])
@pytest.mark.parametrize("count", [1, 3])
def test_variadic_operators(op_type, count):
    check(op_type, *[noise(2, 3), noise(3), noise(4, 1, 1)][:count])


def test_a_mean_of_halves_does_not_overflow():
    x = np.float16([60000, -60000])
    check("Mean", x, x, x, oracle=[x])


@pytest.mark.parametrize("bounds", [{"min": -0.4}, {"max": 0.7}, {"min": -1.0, "max": 0.1}])
def test_clip_to_attributes(bounds):
    check("Clip", SPECIAL, opset=7, **bounds)


@pytest.mark.parametrize("wrap", [np.asarray, Const])
@pytest.mark.parametrize(("low", "high"), [(-0.4, 0.7), (None, 0.7), (-0.4, None), (2, 1)])
def test_clip_to_operands(low, high, wrap):
    bounds = [None if bound is None else wrap(np.float32(bound)) for bound in (low, high)]
    check("Clip", SPECIAL, *bounds)


def test_where_ignores_the_other_side():
    check("Where", np.array([[True], [False]]), SPECIAL, np.float32(2))


def test_strings_compare():
    check("Equal", np.array(["a", "", "é"], object), np.array(["é"], object))


@pytest.mark.parametrize("negative", [0, 1])
@pytest.mark.parametrize("positive", [0, 1])
def test_is_inf(negative, positive):
    check("IsInf", SPECIAL, detect_negative=negative, detect_positive=positive)


def test_the_largest_value_of_a_type_without_infinity_is_finite():
    x = np.float32([448, -448, np.nan]).astype(ml_dtypes.float8_e4m3fn)
    check("IsInf", x, oracle=[np.zeros(3, bool)])


@pytest.mark.parametrize(
    ("op_type", "attributes"), [("Mod", {"fmod": 2}), ("BitShift", {"direction": "UP"})]
)
def test_unknown_modes_are_refused(op_type, attributes):
    model, _ = single_node(op_type, np.uint8([1]), np.uint8([1]), **attributes)
    with pytest.raises(ferrule.UnsupportedError, match=next(iter(attributes))):
        ferrule.import_model(model)
