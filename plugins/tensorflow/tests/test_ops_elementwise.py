import numpy as np
import pytest
import tensorflow as tf

from harness import check, noise
from opcases import SPECIAL, covers, int32, ramp, rejects

raw = tf.raw_ops

UNARY = """
    Abs Neg Sign Floor Ceil Round Rint Sqrt Rsqrt Square Reciprocal Inv Exp Expm1 Log Log1p Erf Erfc
    Sigmoid Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh IsNan IsInf IsFinite
"""
ARITHMETIC = """
    Add AddV2 Sub Mul Div FloorDiv TruncateDiv Mod TruncateMod FloorMod Minimum Maximum
    SquaredDifference Less LessEqual Greater GreaterEqual Equal NotEqual
"""
ON_FLOATS = "RealDiv Pow DivNoNan MulNoNan Xdivy Xlogy Xlog1py"
BITS = "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"
ACTIVATIONS = "Relu Relu6 Elu Selu Softplus Softsign"


def each(names, **operands):
    return [getattr(raw, name)(**operands) for name in names.split()]


@covers(UNARY)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unary_functions(dtype):
    # TensorFlow's float64 erf of an infinity is NaN, and not the 1 that it should be.
    numbers = SPECIAL if dtype == np.float32 else SPECIAL[~np.isinf(SPECIAL)]
    check(lambda x: each(UNARY, x=x), numbers.astype(dtype), free=True, atol=1e-7)


def test_unary_functions_of_integers():
    check(lambda x: each("Abs Neg Sign Square Round", x=x), int32(-(2**31), -7, 0, 3, 2**31 - 1))


@covers(f"{ARITHMETIC} {ON_FLOATS} Atan2")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_functions_of_floats(dtype):
    def function(x, y):
        return *each(f"{ARITHMETIC} {ON_FLOATS}", x=x, y=y), raw.Atan2(y=x, x=y)

    numbers = np.append(SPECIAL, 0.1).astype(dtype)
    check(function, numbers[:, None], numbers, free=True, atol=1e-7)


@covers(f"{BITS} Invert")
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_binary_functions_of_integers(dtype):
    def function(x, y):
        return *each(f"{ARITHMETIC} {BITS}", x=x, y=y), raw.Invert(x=x), x ** abs(y % 5)

    check(
        function, np.array([[-9], [-4], [0], [7], [2**30]], dtype), np.array([-4, 1, 3, 70], dtype)
    )


def test_small_integers_wrap_around():
    x = np.array([0, 3, 128, 255], np.uint8)
    check(lambda x, y: each(f"AddV2 Sub Mul {BITS}", x=x, y=y), x[:, None], x)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_narrow_floats(dtype):
    def function(x):
        return tf.math.rsqrt(abs(x)), x * x + x, tf.nn.relu6(x), tf.reduce_mean(x, 0)

    check(function, noise(3, 5).astype(dtype.as_numpy_dtype), rtol=2e-2, atol=1e-2)


@covers("LogicalAnd LogicalOr LogicalNot")
def test_logic():
    x = np.array([False, True])
    check(lambda x, y: [*each("LogicalAnd LogicalOr", x=x, y=y), ~x], x[:, None], x, free=True)


@covers("AddN ClipByValue ApproximateEqual")
def test_sums_and_bounds():
    def function(x, y):
        return (
            tf.add_n([x, y, x]),
            raw.ClipByValue(t=x, clip_value_min=-0.6, clip_value_max=1.2),
            raw.ClipByValue(t=x, clip_value_min=y, clip_value_max=0.25),
            raw.ApproximateEqual(x=x, y=y, tolerance=0.9),
        )

    check(function, SPECIAL, noise(17), free=True)


@covers("AccumulateNV2")
def test_the_sum_that_only_a_graph_can_run():
    def function(x, y):
        return raw.AccumulateNV2(inputs=[x, y, x], shape=[17])

    check(function, SPECIAL, noise(17), oracle=lambda x, y: x + y + x)


def test_shapes_that_do_not_broadcast_are_unequal():
    def function(x, y):
        return each("Equal NotEqual", x=x, y=y, incompatible_shape_error=False)

    check(function, ramp(2, 3), ramp(2))
    check(function, np.array([["a"], ["é"]], object), np.array(["é", ""], object))


@covers("Select SelectV2")
def test_select_takes_rows_and_its_successor_broadcasts():
    def function(rows, x, y):
        conditions = rows[0], rows, x > 0
        return [(raw.Select(condition=c, x=x, y=y), tf.where(c, x, y)) for c in conditions]

    poisoned = np.full((3, 3), np.nan, np.float32)
    check(function, np.array([True, False, False]), noise(3, 3), poisoned, free=True)


@covers(f"{ACTIVATIONS} LeakyRelu")
def test_activations():
    def function(x):
        slopes = [tf.nn.leaky_relu(x, alpha) for alpha in (0.3, -0.5, 2.0)]
        return *each(ACTIVATIONS, features=x), *slopes

    check(function, SPECIAL, free=True, atol=1e-7)


@covers("Softmax LogSoftmax")
def test_softmax():
    x = noise(2, 3, 5) * 40
    x[0, 0, 1] = -np.inf
    check(lambda x: [*each("Softmax LogSoftmax", logits=x), tf.nn.softmax(x, 1)], x, free=True)


@covers("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits L2Loss")
def test_losses():
    def function(x, shares, labels):
        return (
            raw.SoftmaxCrossEntropyWithLogits(features=x, labels=shares),
            raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels),
            tf.nn.l2_loss(x),
        )

    check(function, noise(3, 5) * 9, ramp(3, 5) / 20, int32(4, 0, 2), free=True)


@covers("Cast")
def test_casts():
    def function(x, special, whole):
        floats = tf.float16, tf.bfloat16, tf.float64, tf.bool
        return (
            [tf.cast(x, dtype) for dtype in (tf.int8, tf.int32, tf.int64, tf.complex64)],
            [raw.Cast(x=special, DstT=t, Truncate=cut) for t in floats for cut in (False, True)],
            [tf.cast(whole, dtype) for dtype in (tf.uint8, tf.int16, tf.float32, tf.bool)],
        )

    check(function, noise(9) * 30, SPECIAL, int32(-70000, -1, 0, 300, 2**24 + 1), rtol=0, atol=0)


@covers("Bitcast")
def test_bitcast():
    def function(x):
        return [tf.bitcast(x, dtype) for dtype in (tf.int32, tf.uint8, tf.int16, tf.int64)]

    check(function, noise(3, 2), free=[[None, 2]])


@covers("StopGradient PreventGradient Snapshot DeepCopy GuaranteeConst EnsureShape")
def test_identities():
    def function(x):
        copies = each("StopGradient PreventGradient Snapshot GuaranteeConst", input=x)
        return *copies, raw.DeepCopy(x=x), tf.ensure_shape(x, [None, 3])

    check(function, noise(2, 3), free=True)
    rejects(function, [noise(2, 3)], [noise(3, 2)], r"must have shape \(3, 3\)", free=True)


@covers("CheckNumerics CheckNumericsV2")
def test_check_numerics(op):
    def function(x):
        return getattr(raw, op)(tensor=x, message="the {logits}")

    check(function, noise(17))
    rejects(function, [noise(17)], [SPECIAL], r"the \{logits\}: the tensor has a NaN")


@covers("Assert")
def test_assertions_hold_in_every_run():
    def function(x):
        tf.Assert(tf.reduce_all(x > 0), ["x must be positive", x])
        return x + 1

    check(function, ramp(3))
    rejects(function, [ramp(3)], [ramp(3) - 2], "x must be positive")
