"""Keeping transformers' attention from asking about lengths whose answers make no difference."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from torch import Tensor, nn

from ferrule_pytorch.tracing.patching import patched


def masked_attention() -> contextlib.AbstractContextManager[None]:
    """In this thread, attention with a mask is one call at every length, and repeats no heads."""
    interface = getattr(sys.modules.get("transformers.modeling_utils"), "AttentionInterface", None)
    if not hasattr(interface, "get_interface"):
        return contextlib.nullcontext()
    return patched(interface, "get_interface", _attention_function)


def _attention_function(original: Any, interface: Any, name: str, default: Any) -> Any:
    function = original(interface, name, default)

    def attend(
        module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *more: Any, **named: Any
    ) -> Any:
        mask = more[0] if more else named.get("attention_mask")
        is_special = any(named.get(x) is not None for x in ("position_bias", "softcap"))
        if mask is None or is_special or len(more) > 1:
            return function(module, query, key, value, *more, **named)
        result = nn.functional.scaled_dot_product_attention(
            *(query, key, value, mask, named.get("dropout", 0.0)),
            scale=named.get("scaling"),
            enable_gqa=getattr(module, "num_key_value_groups", 1) > 1,
        )
        return result.transpose(1, 2).contiguous(), None

    is_stock = getattr(function, "__module__", "") == "transformers.integrations.sdpa_attention"
    return attend if is_stock else function
