"""Having transformers take, among its ways to compute a result, one that suits every length."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AttentionInterface, cache_utils, modeling_rope_utils
from transformers.utils import import_utils

from ferrule_pytorch.recording.tensors import Recorded
from ferrule_pytorch.tracing.patching import patched


def private_copy(model: nn.Module) -> nn.Module:
    """A copy in eval mode, whose parameters share the model's memory. Run it `sparing` them."""
    shared = {id(x): nn.Parameter(x.detach(), requires_grad=False) for x in model.parameters()}
    result = copy.deepcopy(model, shared)
    for module in result.modules():
        module.training = False
    return result


class Sparing(TorchDispatchMode):
    """Gives a parameter memory of its own before it is written to, as RWKV's are at first."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._shared = {id(x) for x in model.parameters()}

    def __torch_dispatch__(
        self,
        func: Any,
        _types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func._schema.is_mutable and id(args[0]) in self._shared:
            self._shared.remove(id(args[0]))
            args[0].data = args[0].clone()
        return func(*args, **(kwargs or {}))


def adapt(model: nn.Module) -> None:
    """Change a private copy, so that no size and no branch depends on the tokens."""
    for module in model.modules():
        config = getattr(module, "config", None)
        if hasattr(config, "_experts_implementation"):
            config._experts_implementation = "batched_mm"  # type: ignore[union-attr]
        if getattr(module, "is_transposed", None) is False:
            _transpose_experts(module)
        if "dynamic" in str(getattr(module, "rope_type", "")):
            _make_rope_branchless(module)


def _transpose_experts(experts: Any) -> None:
    """As `[experts, inputs, outputs]`, the chosen weights are the right operand of a product."""
    for name in ("gate_up_proj", "up_proj", "down_proj"):
        if isinstance(weights := getattr(experts, name, None), nn.Parameter):
            setattr(experts, name, nn.Parameter(weights.mT, requires_grad=False))
    experts.is_transposed = True


def _make_rope_branchless(rope: Any) -> None:
    """Dynamic scaling gives the first frequencies below its threshold, so it can always be done."""
    kinds = rope.rope_type if isinstance(rope.rope_type, dict) else {None: rope.rope_type}
    unscaled = {layer: "default" if "dynamic" in kind else kind for layer, kind in kinds.items()}
    rope.rope_type, forward = unscaled.get(None, unscaled), rope.forward

    def scaled(x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Any:
        layer = {} if layer_type is None else {"layer_type": layer_type}
        if "dynamic" in (kind := kinds[layer_type]):
            compute = modeling_rope_utils.ROPE_INIT_FUNCTIONS[kind]
            frequencies, _ = compute(rope.config, x.device, seq_len=position_ids.max() + 1, **layer)
            setattr(rope, f"{layer_type}_inv_freq" if layer else "inv_freq", frequencies)
        return forward(x, position_ids, **layer)

    rope.forward = scaled


@contextlib.contextmanager
def general_paths() -> Iterator[None]:
    """In this thread, transformers takes no short cut that depends on a length or on values."""
    sliding = cache_utils.DynamicSlidingWindowLayer
    with (
        patched(torch.compiler, "is_exporting", _is_exporting),
        patched(import_utils, "is_fake_tensor", lambda ask, x: isinstance(x, Recorded) or ask(x)),
        patched(AttentionInterface, "get_interface", _attention_function),
        patched(cache_utils.DynamicLayer, "get_seq_length", _length),
        patched(sliding, "update", _update_window),
        patched(sliding, "get_mask_sizes", _window_sizes),
    ):
        yield


def _is_exporting(original: Callable[[], bool]) -> bool:
    caller = sys._getframe(2)  # beyond the patch's own frame
    return str(caller.f_globals.get("__name__")).startswith("transformers.") or original()


def _attention_function(original: Any, interface: Any, name: str, default: Any) -> Any:
    """Attention with a mask is the same call at every length, and repeats no heads."""
    function = original(interface, name, default)

    def attend(
        module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *mask: Any, **named: Any
    ) -> Any:
        given = mask[0] if mask else named.get("attention_mask")
        if given is None or any(named.get(x) is not None for x in ("position_bias", "softcap")):
            return function(module, query, key, value, *mask, **named)
        result = nn.functional.scaled_dot_product_attention(
            query, key, value, given, scale=named.get("scaling"), enable_gqa=True
        )
        return result.transpose(1, 2).contiguous(), None

    return attend if function.__module__ == "transformers.integrations.sdpa_attention" else function


def _length(_: Any, layer: Any) -> Any:
    return layer.keys.shape[-2] if layer.is_initialized and layer.keys.ndim > 1 else 0


def _update_window(_: Any, layer: Any, keys: Tensor, values: Tensor, *__: Any, **___: Any) -> Any:
    """A sliding layer keeps every position, so that it is only appended to, and shows a slice."""
    _, start = layer.get_mask_sizes(keys.shape[-2])
    layer.cumulative_length += keys.shape[-2]
    return tuple(x[:, :, start:] for x in cache_utils.DynamicLayer.update(layer, keys, values))


def _window_sizes(_: Any, layer: Any, queries: Any) -> tuple[Any, Any]:
    start = torch.sym_max(layer.cumulative_length - layer.sliding_window + 1, 0)
    return layer.cumulative_length + queries - start, start
