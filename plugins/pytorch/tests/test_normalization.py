import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from harness import check, noise

TOLERANCES = [(torch.float32, 1e-5), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]


def statistics(dtype=torch.float32):
    return noise(6, seed=1).to(dtype), noise(6, seed=2).abs().to(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
def test_norms(dtype, tolerance):
    weight, bias = noise(6, dtype=dtype), noise(6, dtype=dtype, seed=3)
    mean, variance = statistics(dtype)

    def function(x):
        last = x.movedim(1, -1)
        return (
            F.batch_norm(x, mean, variance, weight, bias, eps=0.1),
            F.batch_norm(x[:, :, 0], mean, variance),
            F.instance_norm(x, weight=weight, bias=bias, eps=0.2),
            F.instance_norm(x, mean, variance, bias=bias, use_input_stats=False),
            F.group_norm(x, 2, weight, bias, eps=0.3),
            F.layer_norm(last, [6], weight, bias, eps=0.4),
            F.layer_norm(x, x.shape[1:]),
            F.rms_norm(last, [6], weight, eps=0.5),
            F.rms_norm(last * 1e-3, [6]),
        )

    check(function, noise(2, 6, 5, dtype=dtype), rtol=tolerance, atol=tolerance)


def test_norms_over_free_sizes():
    def function(x):
        return F.group_norm(x, 2), F.layer_norm(x, x.shape[1:])

    check(function, noise(2, 6, 5), free=True, others=[(noise(1, 4, 9),)])


def test_float32_parameters_for_a_narrow_input():
    def function(x, weight):
        return F.layer_norm(x, [6], weight, weight), F.batch_norm(x, *statistics(), weight)

    check(function, noise(4, 6, dtype=torch.bfloat16), noise(6), rtol=1e-2, atol=1e-2)


def test_statistics_outputs():
    def function(x, weight):
        return (
            torch.native_layer_norm(x, [6, 4], None, None, 0.1),
            torch.native_group_norm(x, weight, weight, 2, 6, 4, 3, 0.1),
            torch.native_batch_norm(x, weight, None, None, None, True, 0.1, 0.2),
            torch.native_batch_norm(x, weight, None, *statistics(), False, 0.1, 0.2),
        )

    check(function, noise(2, 6, 4) + 3, noise(6))


def test_weight_norm():
    check(lambda v, g: torch._weight_norm(v, g, 1), noise(3, 4, 2), noise(1, 4, 1))
