import pytest

from ferrule import ops
from passes.support import weights


def mean(x, axis=-1):
    return ops.mean(x, [axis], keepdims=True)


def normalized(x, scale=None, correction=mean, least=0):
    centered = x - mean(x)
    drift = correction(centered)
    variance = ops.maximum(mean(centered * centered) - drift * drift, least)
    inverse = 1 / ops.sqrt(variance + 0.01)
    return centered * (inverse if scale is None else inverse * scale)


@pytest.mark.parametrize(
    "norm", [normalized, lambda x: normalized(x, weights(6)) + weights(6, seed=1)]
)
def test_it_is_recovered(optimized, norm):
    assert optimized(norm, ["b", "n", 6]) == ["layer_norm"]


def test_a_scale_for_each_row_stays_outside(optimized):
    assert optimized(lambda x: normalized(x, weights(4, 1)), [4, 4]) == ["layer_norm", "multiply"]


@pytest.mark.parametrize(
    "change",
    [
        {"correction": lambda x: mean(x, 0)},
        {"correction": lambda x: ops.reduce("max", x, [-1], keepdims=True) / 4},
        {"correction": lambda x: ops.reduce("sum", x, [-1], keepdims=True) / 1e-9},
        {"correction": lambda x: mean(x + 1)},
        {"least": 4},
    ],
)
def test_another_variance_is_left_alone(optimized, change):
    assert "layer_norm" not in optimized(lambda x: normalized(x, **change), [4, 4])
