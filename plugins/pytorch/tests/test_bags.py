import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from harness import check, noise


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_may_be_empty_or_all_padding(mode):
    def function(table, indices, offsets):
        weights = table[indices, 0] if mode == "sum" else None
        return (
            F.embedding_bag(indices, table, offsets, mode=mode, per_sample_weights=weights),
            F.embedding_bag(indices, table, offsets, mode=mode, padding_idx=-1),
            F.embedding_bag(indices, table, offsets, mode=mode, include_last_offset=True),
            F.embedding_bag(indices.reshape(2, 4), table, mode=mode, padding_idx=1),
        )

    indices, offsets = torch.tensor([1, 4, 4, 0, 2, 1, 4, 3]), torch.tensor([0, 0, 1, 3, 3, 6, 8])
    check(function, noise(5, 3), indices, offsets)
