import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from harness import check, noise


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolutions(axes):
    conv, transposed = getattr(F, f"conv{axes}d"), getattr(F, f"conv_transpose{axes}d")
    stride, padding, dilation = (3, 2, 1)[:axes], (1, 2, 0)[:axes], (2, 1, 3)[:axes]
    extra, kernel = (2, 0, 1)[:axes], (2, 3, 2)[:axes]
    weight, bias = noise(4, 2, *kernel), noise(4)

    def function(x):
        return (
            conv(x, weight, bias, stride, padding, dilation, 2),
            conv(x, weight, padding="same", groups=2),
            conv(x[0, :2], weight, bias, padding="valid", dilation=dilation),
            transposed(x, weight, bias, stride, padding, extra, 2, dilation),
            transposed(x[0], weight, stride=2),
            torch.convolution(x, weight, bias, [2], [1], [1], False, [0], 2),
            torch.convolution(x, weight, None, stride, padding, dilation, True, extra, 1),
        )

    check(function, noise(2, 4, *(7, 6, 5)[:axes]))


def test_convolutions_over_free_sizes():
    weight = noise(4, 4, 3)

    def function(x):
        return F.conv1d(x, weight, stride=2), F.conv_transpose1d(x, weight, None, 3, 1, 2)

    check(function, noise(2, 4, 7), free=True, others=[(noise(1, 4, 12),)])


def test_time_first_convolution():
    check(lambda *operands: F.conv_tbc(*operands, 2), noise(6, 2, 3), noise(2, 3, 4), noise(4))


def test_unfolding_and_folding():
    window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (3, 2)}

    def function(x):
        columns = F.unfold(x, **window)
        return (
            columns,
            F.unfold(x[0], 2),
            F.fold(columns, x.shape[2:], **window),
            F.fold(columns[0], x.shape[2:], **window),
        )

    check(function, noise(2, 3, 9, 8))
