"""float16 models, whose values stay in float32 until an output or a Cast."""

import numpy as np
import pytest

from harness import check_model, parse_model

X = np.array([[900, -2, 1500], [0.5, 40000, -300]], np.float16)


def exactly(function):
    return lambda _, feeds: [function(feeds["x"].astype(float)).astype(np.float16)]


@pytest.mark.parametrize(
    ("body", "function"),
    [
        ("s = ReduceSumSquare(x)", lambda x: np.sum(x * x, keepdims=True)),
        ("p = Mul(x, x) s = ReduceMean(p)", lambda x: np.mean(x * x, keepdims=True)),
        ("s = Gemm<alpha = 0.5, transB = 1>(x, x)", lambda x: np.abs(x @ x.T) / 2),
        ("p = Mul(x, x) s = Sum(p, p)", lambda x: 2 * x * x),
        ("two = Constant<value_float = 2.0>() s = Pow(x, two)", np.square),
        ("p = Mul(x, x) s = Shrink(p)", lambda x: x * x * (x * x > 0.5)),
        ("p = Mul(x, x) s = Cast<to = 10>(p)", np.square),
    ],
)
def test_no_operator_overflows(body, function):
    text = f"g (float16[2,3] x) => (float16[?,?] y) {{{body} a = Abs(s) y = Sqrt(a)}}"
    oracle = exactly(lambda x: np.sqrt(function(x)))
    check_model(parse_model(text), {"x": X}, oracle=oracle, rtol=1e-3)


@pytest.mark.parametrize("cast", ["Cast<to = 10>(w)", "CastLike(w, x)"])
def test_a_cast_rounds(cast):
    text = f"""g (float16[2,3] x) => (float16[2,3] y) {{
        t = Add(x, x) u = Add(t, x) w = Cast<to = 1>(u) h = {cast} y = Sub(h, t)}}"""

    def expected(x):
        with np.errstate(over="ignore"):
            return (3 * x).astype(np.float16) - 2 * x

    feeds = {"x": X + np.float16(1)}
    check_model(parse_model(text), feeds, oracle=exactly(expected), rtol=0, atol=0)
