import numpy as np
import tensorflow as tf

from harness import check
from opcases import covers

raw = tf.raw_ops

EDGES = np.array([0, 1, -1, 0.3, -0.7, 2, -2.5, 7, 30, np.nan], np.float32)
BESSEL = [f"Bessel{kind.format(n)}" for kind in "I{} I{}e J{} K{} K{}e Y{}".split() for n in (0, 1)]  # noqa: SIM905


@covers("Lgamma Digamma Erfinv Ndtri")
def test_functions_of_one_operand():
    check(lambda x: [raw.Lgamma(x=x), raw.Digamma(x=x), raw.Erfinv(x=x), raw.Ndtri(x=x)], EDGES)


@covers(" ".join(BESSEL))
def test_bessel():
    check(lambda x: [getattr(raw, op)(x=x) for op in BESSEL], np.float64(EDGES))


@covers("Igamma Igammac Polygamma Zeta")
def test_functions_of_two_operands():
    def function(a, x):
        gammas = [op(a=a, x=x) for op in (raw.Igamma, raw.Igammac, raw.Polygamma)]
        return [*gammas, raw.Zeta(x=a, q=x)]

    check(function, np.array([[0], [1], [2], [3], [-1], [1.5]], np.float64), np.float64(EDGES))
