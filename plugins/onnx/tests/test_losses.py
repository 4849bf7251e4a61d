import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import check, single_node

TARGETS = np.int64([[4, 0, 2], [2, 1, 4]])


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("weights", [None, np.abs(noise(5))])
@pytest.mark.parametrize("ignored", [None, 2, -100])
def test_losses(reduction, weights, ignored):
    targets = np.where(TARGETS == 2, ignored or 2, TARGETS)
    operands, attributes = (noise(2, 5, 3), targets, weights), {"ignore_index": ignored}
    check("NegativeLogLikelihoodLoss", *operands, reduction=reduction, **attributes)
    check("SoftmaxCrossEntropyLoss", *operands, reduction=reduction, outputs=2, **attributes)


def test_an_ignored_targets_scores_have_no_effect():
    scores = np.float32([[-np.inf, np.nan], [-1, -3]])
    check(
        "NegativeLogLikelihoodLoss",
        scores,
        np.int32([0, 1]),
        ignore_index=0,
        oracle=[np.float32(3)],
    )


def test_a_target_that_is_no_class_is_an_error():
    model, feeds = single_node("NegativeLogLikelihoodLoss", noise(2, 4, 3), TARGETS)
    with pytest.raises(ferrule.InputError, match="out of range"):
        ferrule.compile(model).run(feeds)
