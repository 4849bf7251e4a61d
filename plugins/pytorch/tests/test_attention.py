import math

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

from ferrule import UnsupportedError
from harness import check, noise


def operands(batch, queries, keys, depth=4):
    mask = noise(queries, keys, dtype=torch.bool)
    mask[0] = False
    query, key = noise(batch, 6, queries, depth), noise(batch, 6, keys, depth, seed=1)
    return query, key, noise(batch, 6, keys, 3), mask


def test_masks_and_scales():
    def function(query, key, value, mask):
        bias = torch.where(mask, key[0, 0, :, 0], -math.inf)
        return (
            attend(query, key, value),
            attend(query, key, value, mask),
            attend(query, key, value, bias, scale=0.3),
            attend(query, key, value, is_causal=True),
            attend(query[0], key[0, :1], value[0, :1], mask[1:2]),
        )

    check(function, *operands(2, 5, 7))


def test_a_free_length_and_depth():
    check(
        lambda x: attend(x, x, x, is_causal=True), noise(5, 4), free=True, others=[(noise(9, 7),)]
    )


def test_grouped_queries():
    def function(query, key, value, mask):
        by_head = query[..., :1] * key[..., 0].unsqueeze(-2)
        return (
            attend(query, key[:, :2], value[:, :2], mask, enable_gqa=True),
            attend(query, key[:, :3], value[:, :3], by_head, enable_gqa=True),
            attend(query, key[:, :3], value[:, :3], by_head[:, :1], enable_gqa=True),
            attend(query, key[:, :3], value[:, :2], is_causal=True, enable_gqa=True),
        )

    check(function, *operands(2, 5, 7))


def test_a_nan_in_the_data_is_not_taken_for_a_masked_row():
    query, key, value, mask = operands(1, 4, 5)
    query[0, 1, 2, 0] = math.nan
    check(attend, query, key, value, mask)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_narrow_types(dtype, tolerance):
    *tensors, mask = operands(2, 5, 7)
    check(attend, *(x.to(dtype) for x in tensors), mask, rtol=tolerance, atol=tolerance)


def test_the_flash_operator_gives_the_logarithm_of_its_sums():
    def function(query, key, _value, mask):
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        bias = torch.where(mask, 0.0, -math.inf)
        return flash(query, key, key, attn_mask=bias), flash(query, key, key, 0, True, scale=0.2)

    check(function, *operands(2, 5, 7))


def test_dropout_is_refused():
    with pytest.raises(UnsupportedError, match="dropout"):
        check(lambda x: attend(x, x, x, dropout_p=0.5), noise(1, 2, 3, 4))


def encoder_layer(**options):
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **options).eval()
    for seed, parameter in enumerate(layer.parameters()):
        parameter.data = noise(*parameter.shape, seed=seed) / 2
    return layer.requires_grad_(False)


def padding_mask(batch, length):
    return torch.arange(length) > torch.arange(batch).unsqueeze(1) + 1


def test_transformer_modules():
    layer = encoder_layer()

    def function(x, mask):
        return layer(x, src_key_padding_mask=mask), layer.self_attn(x, x, x, mask)

    check(function, noise(2, 5, 8), padding_mask(2, 5))


def test_the_fused_operators_of_transformer_modules():
    layer = encoder_layer()
    attention = 8, 2, *layer.self_attn.parameters()
    parts = layer.norm1, layer.norm2, layer.linear1, layer.linear2
    rest = [parameter for part in parts for parameter in part.parameters()]

    def function(x, padding, future):
        multi_head, encode = (
            torch._native_multi_head_attention,
            torch._transformer_encoder_layer_fwd,
        )
        return (
            multi_head(x, x * 2, x + 1, *attention, padding, True, True, 1),
            multi_head(x, x, x, *attention, future, True, False, 0),
            encode(x, *attention, True, True, 0.1, *rest, padding, 1),
            encode(x, *attention, False, False, 0.2, *rest),
        )

    check(function, noise(5, 5, 8), padding_mask(5, 5).flip(0), padding_mask(5, 5))
