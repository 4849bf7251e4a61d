import numpy as np
import pytest

from ferrule import ops
from passes.support import weights


def conv(x, filters=4, window=3, **options):
    """A convolution as a frontend spells it for images whose channels come last."""
    kernel = weights(filters, x.shape[-1], *[window] * (x.rank - 2))
    return ops.move_axis(ops.conv(ops.move_axis(x, -1, 1), kernel, **options), 1, -1)


def normalized(x):
    return (x + weights(4, seed=1)) * weights(1, 4, seed=2) - weights(4, seed=3)


@pytest.mark.parametrize("image", [[4, 4], [4, 4, 4], ["m", "n", 4], [3, 4, 5, 4]])
def test_a_residual_block_is_left_with_the_transposes_at_its_ends(optimized, image):
    def model(x):
        y = ops.relu(normalized(conv(x, padding="same_upper")))
        return ops.relu(normalized(conv(y, window=1)) + y)

    assert optimized(model, ["b", *image]) == [
        *["transpose", "conv", "add", "maximum"],
        *["conv", "add", "add", "maximum", "transpose"],
    ]


def test_a_gate_that_reads_the_result_twice(optimized):
    def model(x):
        y = conv(x)
        return ops.where(y > 0, y * ops.sigmoid(y), ops.cast(y < weights(4), np.float32))

    names = optimized(model, ["b", 5, 6, 3])
    assert names.count("transpose") == 2
    assert names[-1] == "transpose"


@pytest.mark.parametrize("factor", [[4, 1], [4, 1, 1], [4, 1, 1, 1], [4, 4, 4]])
def test_a_factor_along_another_axis_stays_along_it(optimized, factor):
    names = optimized(lambda x: conv(x, window=1) * weights(*factor), [4, 4, 4, 4])
    assert names == ["transpose", "conv", "multiply", "transpose"]


@pytest.mark.parametrize(
    "other",
    [
        lambda x: x,
        lambda x: ops.transpose(x, [0, 3, 1, 2]),
        lambda x: ops.move_axis(ops.reduce("sum", x, [0]), 1, -1),
        lambda x: ops.pad(ops.narrow(x, 3, 1, 3), [0] * 4, [0, 0, 0, 1]),
    ],
    ids=["not moved", "moved otherwise", "of a lower rank", "padded"],
)
def test_an_operand_that_is_laid_out_otherwise_is_moved_to_fit(optimized, other):
    names = optimized(lambda x: conv(x, window=1) + other(x), [4, 4, 4, 4])
    assert names[-2:] == ["add", "transpose"]


def test_an_operand_of_a_higher_rank_holds_the_transpose(optimized):
    names = optimized(lambda x: conv(x, window=1) + weights(2, 1, 1, 1, 4), [4, 4, 4, 4])
    assert names[-1] == "add"


@pytest.mark.parametrize(
    ("before", "after", "fill", "joins"),
    [
        ([0, 1, 2, 0], [0, 3, 0, 0], 0, True),
        ([0, 1, 2, 0], [0, 3, 0, 0], 1, False),
        ([0, 1, 0, 1], [0, 0, 2, 0], 0, False),
    ],
)
def test_padding_joins_the_convolution(optimized, before, after, fill, joins):
    names = optimized(lambda x: conv(ops.pad(x, before, after, fill=fill)), ["b", 4, 5, 3])
    assert names == ["transpose", *["pad"] * (not joins), "conv", "transpose"]
