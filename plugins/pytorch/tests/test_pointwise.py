import math

import pytest
import torch
from torch.nn import functional

import ferrule
from ferrule.testing import assert_close
from ferrule_pytorch.interop.tensors import to_array
from harness import Function, check, noise

EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, -7.25, 30, math.inf, -math.inf, math.nan]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def edges(dtype=torch.float32):
    return torch.tensor(EDGES, dtype=dtype)


def each(names, module=torch):
    return lambda *operands: [getattr(module, name)(*operands) for name in names.split()]


def tolerance(dtype):
    return {"rtol": 4 * torch.finfo(dtype).eps, "atol": torch.finfo(dtype).eps}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
def test_functions_of_one_operand(dtype):
    names = """
        neg abs sign sgn signbit reciprocal floor ceil round trunc square sqrt rsqrt exp exp2 expm1
        log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc
        sigmoid logit isnan isinf isfinite isposinf isneginf nan_to_num logical_not deg2rad angle
    """
    if dtype.is_floating_point:
        check(each(f"{names} frac"), edges(dtype), **tolerance(dtype))
    else:
        check(each(names), torch.arange(-4, 9, dtype=dtype))


def test_functions_of_two_floats_at_every_pair_of_edges():
    names = """
        add sub mul div floor_divide remainder fmod pow atan2 minimum maximum fmin fmax hypot
        copysign logaddexp logaddexp2 xlogy heaviside eq ne lt le gt ge logical_and logical_or
        logical_xor isclose
    """
    check(
        lambda a, b: [each(names)(a, b), a.div(b, rounding_mode="trunc")], edges()[:, None], edges()
    )


def test_integers_of_both_signs():
    names = """
        div floor_divide remainder fmod pow gcd lcm fmin bitwise_and bitwise_or bitwise_xor
        bitwise_left_shift bitwise_right_shift
    """

    def function(a, b):
        rounded = [a.div(b, rounding_mode=mode) for mode in ("trunc", "floor")]
        return [each(names)(a, b), rounded, ~a, a << 2, a >> 1, a & 6, 7 % b, a.gcd(a * 0)]

    check(function, torch.arange(-13, 14)[:, None], torch.tensor([-6, -1, 1, 2, 4, 9]))


def test_booleans_add_and_multiply():
    def function(a, b):
        arithmetic = [a + b, a * b, a + True, a.add(b, alpha=False), a + 1, a * 2.5, a / b]
        return [arithmetic, a < b, a.maximum(b), a.sign(), a.signbit(), a ^ b, ~a, a**2]

    check(function, torch.tensor([[False], [True]]), torch.tensor([False, True]))


def test_promotion_ranks_tensors_above_scalar_tensors_above_numbers():
    def function(byte, whole, half, scalar):
        mixed = [byte + whole, whole * half, half + scalar, whole + scalar, whole * 0.5, 2**whole]
        wrapped = [byte + 200, byte - 7, byte * -3, byte + scalar.long()]
        compared = [whole < 0.5, whole == scalar, half == 0.1, byte > whole, half >= scalar]
        chosen = [torch.where(whole > 0, half, 1), torch.where(byte > 9, 2, 0.5), whole.clamp(0.5)]
        return [mixed, wrapped, compared, chosen]

    check(
        function,
        torch.tensor([0, 100, 255], dtype=torch.uint8),
        torch.tensor([-3, 0, 2], dtype=torch.int8),
        torch.tensor([0.1, -2, 300], dtype=torch.float16),
        torch.tensor(0.1, dtype=torch.float64),
        rtol=1e-3,
    )


def test_a_scalar_beside_float16_keeps_its_range():
    x = torch.tensor([1e-3, -0.25, 6e4], dtype=torch.float16)
    check(lambda x, s: [x / 1e5, x * 1e5, x * 1e-8, x / s], x, torch.tensor(1e5), rtol=0, atol=0)


def test_options_away_from_their_defaults():
    def function(a, b):
        scaled = [a.add(b, alpha=3), a.sub(2, alpha=0.5), torch.rsub(a, b, alpha=-2), 1 - a]
        mixed = [a.addcmul(b, b, value=0.3), a.addcdiv(a, b, value=2), a.lerp(b, 0.8), a.lerp(b, b)]
        bounded = [a.clamp(b, b + 1), a.clamp(max=0.1), a.clamp(1, -1), a.clamp_min(b)]
        rounded = [(a * 100).round(decimals=n) for n in (-1, 0, 2)]
        filled = [a.masked_fill(b > 0, -math.inf), a.masked_fill(a > 0, b.sum())]
        return [scaled, mixed, bounded, rounded, filled, a.log().nan_to_num(1, 2, 3), a.logit(0.2)]

    check(function, noise(4, 5), noise(5), free=True, others=[(noise(0, 1), noise(1))])


def test_powers_with_formulas_of_their_own():
    check(lambda x: [x**n for n in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7, 4)], edges())


def test_sizes_are_operands():
    def function(x):
        n = x.shape[0]
        return [x * n, x / n, x < n, x.clamp(max=n), x.add(x, alpha=n), x**n, x * n**-0.5]

    check(function, noise(3) * 4, free=True, others=[(noise(1),), (noise(6) * 4,)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_of_whole_powers_are_whole(dtype):
    twos, tens = 2 ** torch.arange(-60, 60, dtype=dtype), 10 ** torch.arange(11, dtype=dtype)
    check(lambda twos, tens: [twos.log2(), tens.log10()], twos, tens, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_bits_of_floats(dtype):
    limits = torch.finfo(dtype)
    x = torch.cat([edges(dtype), torch.tensor([limits.max, -limits.tiny / 8], dtype=dtype)])

    def function(a, b):
        return [a.nextafter(b), a.frexp(), 1 / a.copysign(b), a.hypot(torch.zeros_like(a))]

    check(function, x[:, None], x, rtol=0, atol=0)


def test_ldexp():
    x, n = torch.tensor([0, 1e-30, -1e30, 0.3, 5]), torch.tensor([200, 130, -200, -3, 2**40])
    check(lambda x, n: [x.ldexp(n), x.ldexp(n % 7 / 2), n.ldexp(n % 3)], x, n, atol=0)


def test_complex_operands_keep_their_imaginary_parts():
    def function(real, imaginary):
        z = torch.complex(real, imaginary)
        infinite = torch.complex(real, imaginary / 0)
        return [z.abs(), z.exp(), z * real + 1j, z / 2, z**2, z.sgn(), infinite.isinf()]

    check(function, noise(6), noise(6, seed=1))
    with pytest.raises(ferrule.UnsupportedError, match="real operands"):
        check(lambda x: torch.complex(x, x).log2(), noise(6))


def test_casts_and_copies():
    def function(x, whole):
        target = torch.zeros(2, 4, 8, dtype=torch.int16)
        casts = [x.to(dtype) for dtype in (*FLOATS, torch.bool, torch.int8, torch.int64)]
        views = [whole.view(dtype) for dtype in (torch.uint8, torch.int16, torch.int64)]
        return [casts, views, x.view(torch.int32), x.detach().clone(), target.copy_(x)]

    check(function, noise(4, 8) * 9, noise(3, 4, dtype=torch.int32) * 1234567, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_activations(dtype):
    names = """
        relu relu6 gelu silu mish hardtanh hardswish hardsigmoid leaky_relu elu selu celu softplus
        softsign logsigmoid hardshrink softshrink rrelu
    """
    x = torch.cat([edges(dtype)[:-3], edges(dtype)[-1:], noise(40, dtype=dtype) * 3])
    eps = torch.finfo(dtype).eps  # PyTorch computes GELU from 1 + erf, which errs by eps * abs(x)
    check(each(names, functional), x, rtol=4 * eps, atol=4 * torch.finfo(torch.float32).eps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tanhshrink_is_rounded_once(dtype):
    """PyTorch rounds the `tanh` before it subtracts it, so float32 is the oracle."""
    x = torch.cat([edges(dtype)[:-3], edges(dtype)[-1:], noise(40, dtype=dtype) * 3])
    actual = ferrule.compile(Function(functional.tanhshrink), example=(x,)).run({"inputs.0": x})
    expected = to_array(functional.tanhshrink(x.float()).to(dtype))
    limits = torch.finfo(dtype).eps, 4 * torch.finfo(torch.float32).eps
    assert_close(*actual.values(), expected, *limits)


def test_activations_with_options():
    def function(x, slopes):
        return [
            functional.gelu(x, approximate="tanh"),
            functional.hardtanh(x, -0.3, 0.9),
            functional.leaky_relu(x, 1.7),
            functional.prelu(x, slopes),
            functional.elu(x, 0.4),
            torch.ops.aten.elu(x, 0.4, 2, 3),
            functional.celu(x, -2),
            functional.softplus(x, 2, 0.5),
            functional.threshold(x, 0.3, -5),
            functional.glu(x, 1),
            functional.dropout(x, 0.4, training=False),
        ]

    check(function, noise(3, 4, 5), noise(4))


def test_softmax():
    def function(x, scalar):
        plain = [x.softmax(0), x.log_softmax(-1), x.half().softmax(1, torch.float32)]
        return [plain, scalar.softmax(0), scalar.log_softmax(-1), torch._safe_softmax(x, 1)]

    x = noise(4, 7) * 20
    x[1], x[2, 3] = -math.inf, -math.inf
    check(function, x, noise())
