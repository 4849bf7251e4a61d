import pytest
import torch
import torch.nn.functional as F  # noqa: N812

import ferrule
from ferrule_pytorch.tracing.stand_ins import stand_ins
from harness import Function, check, noise

REDUCTIONS = ["none", "mean", "sum"]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_classification_losses(reduction):
    def function(x, target, weight):
        options = {"weight": weight, "reduction": reduction}
        return (
            F.nll_loss(x, target, ignore_index=2, **options),
            F.cross_entropy(x, target, label_smoothing=0.2, **options),
            F.multi_margin_loss(x[..., 0], target[:, 0], p=2, margin=0.7, **options),
        )

    check(function, noise(3, 5, 4), noise(3, 4, dtype=torch.int64) % 5, noise(5).abs())


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_ctc_loss(reduction):
    steps, lengths = (7, 5, 3, 6), (4, 0, 3, 2)  # the third repeats a label, and cannot be spelt
    targets = torch.tensor([[0, 2, 2, 3], [3, 3, 3, 3], [4, 4, 0, 0], [2, 0, 4, 4]])
    joined = torch.cat([row[:length] for row, length in zip(targets, lengths, strict=True)])

    def function(x, targets, joined):
        return (
            F.ctc_loss(x, targets, steps, lengths, 1, reduction),
            F.ctc_loss(x, joined, steps, lengths, 1, reduction, zero_infinity=True),
            F.ctc_loss(x[:, 0], targets[0], steps[:1], lengths[:1], 1, reduction),
        )

    inputs = noise(7, 4, 5).log_softmax(2), targets, joined
    with stand_ins():
        program = torch.export.export(Function(function), inputs)
    model = ferrule.compile(program)
    results = model.run({port.name: x for port, x in zip(model.inputs, inputs, strict=True)})
    torch.testing.assert_close(tuple(map(torch.as_tensor, results.values())), function(*inputs))


@pytest.mark.filterwarnings("ignore:linear_cross_entropy")
def test_linear_cross_entropy_in_chunks():
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2)

    def function(x, matrix, target, weight):
        shared = {"weight": weight, "ignore_index": 2, "options": options}
        return [
            F.linear_cross_entropy(x, matrix, target, reduction=reduction, **shared)
            for reduction in REDUCTIONS
        ]

    check(function, noise(6, 4), noise(5, 4), torch.tensor([0, 2, 4, 4, 1, 3]), noise(5).abs())
