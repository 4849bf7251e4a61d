import pytest

from ferrule import ops


def pooled(x, activation=ops.relu, before=(0, 0, 1, 0), fill=0, reduction="max", **options):
    padded = ops.pad(activation(x), before, [0, 0, 1, 1], fill=fill)
    return ops.pool(reduction, padded, [3, 2], strides=[2, 1], **options)


def test_zeros_around_a_relu_join_a_max_pool(optimized):
    assert optimized(pooled, ["b", "h", "m", "n"]) == ["maximum", "pool"]


@pytest.mark.parametrize(
    "change",
    [
        {"activation": ops.tanh},
        {"activation": lambda x: ops.maximum(x, -1)},
        {"before": (0, 0, 1, 2)},
        {"before": (0, 1, 1, 0)},
        {"fill": 1},
        {"reduction": "sum"},
        {"dilations": [1, 3]},
        {"padding": "same_upper"},
    ],
)
def test_padding_that_could_show_stays(optimized, change):
    assert "pad" in optimized(lambda x: pooled(x, **change), ["b", "h", "m", "n"])
