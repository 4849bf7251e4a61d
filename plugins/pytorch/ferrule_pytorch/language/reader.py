"""From a causal language model of transformers to a `SourceModel` whose state is its cache."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ferrule import UnsupportedError
from ferrule.frontend import ReadOptions, needed_state
from ferrule.ir import Array, Signature, Slot, State
from ferrule_pytorch.exported.execution import TorchModel
from ferrule_pytorch.exported.programs import FRONTEND
from ferrule_pytorch.interop.diagnostics import tracer_settings, tracing_failure
from ferrule_pytorch.interop.tensors import to_array, to_tensor
from ferrule_pytorch.language.adapting import Sparing, adapt, general_paths, private_copy
from ferrule_pytorch.language.cases import general_step
from ferrule_pytorch.language.quiet import quietly
from ferrule_pytorch.language.stepping import Layers, recurrent_layers, stepped
from ferrule_pytorch.language.steps import TOKENS, StepRecorder
from ferrule_pytorch.language.text import Place, Text, find_places
from ferrule_pytorch.tracing.eager import differs_grossly

_SCORES = "logits"
_PIECES = (3, 2)
"""The lengths in which a short text is fed, to see what the model keeps and that it is right."""
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclass(frozen=True, kw_only=True)
class LanguageModel(TorchModel):
    """A model that can run its source, on a text that lasts as long as it is `borrowing` that."""

    source: nn.Module
    _texts: list[Text] = field(default_factory=list)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Surrounds the steps of one text."""
        self._texts.append(Text(private_copy(self.source)))
        try:
            yield
        finally:
            self._texts.pop()

    def run(self, inputs: Mapping[str, Array], _wanted: Sequence[str] | None) -> dict[str, Array]:
        """The scores of one step."""
        text = self._texts[-1] if self._texts else Text(private_copy(self.source))
        tokens = to_tensor(np.array(inputs[TOKENS])).to(next(self.source.parameters()).device)
        with torch.no_grad(), Sparing(text.model):
            return {_SCORES: to_array(text.feed(tokens))}


def read_language_model(source: Any, options: ReadOptions) -> LanguageModel:
    """A model of `input_ids`, `[1, tokens]`, that gives float32 `logits` for each of them."""
    model, limit = private_copy(source), _context_length(source.config)
    try:
        with torch.inference_mode(False), tracer_settings(), quietly(), _one_thread():
            tokens, expected = _sample(model)
            adapt(model)
            with general_paths():
                recorder = _prepared(Text(model), tokens, expected, options)
                graph = general_step(recorder, limit)
    except Exception as error:
        raise tracing_failure(error, model) from error
    scores, *following = graph.outputs
    next_of = dict(zip(recorder.state, following, strict=True))
    needed = needed_state(replace(graph, outputs=[scores]), next_of)
    state = [State(name, f"{name}.next") for name in needed]
    return LanguageModel(
        replace(
            graph,
            inputs=[TOKENS, *needed],
            outputs=[scores, *map(next_of.__getitem__, needed)],
            constants=recorder.constants.arrays,
        ),
        recorder.inputs,
        _metadata(source, limit),
        [_SCORES, *(item.output for item in state)],
        Signature({TOKENS: Slot(TOKENS)}, {_SCORES: Slot(_SCORES)}, FRONTEND),
        state,
        source=source,
    )


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """On a few tokens, PyTorch's threads gain little, and lose much if the cores are busy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _sample(model: Any) -> tuple[Tensor, Tensor]:
    """A short text, and the model's scores for the whole of it at once."""
    count = len(model.get_input_embeddings().weight)
    tokens = (count // 3 + torch.arange(sum(_PIECES), device=model.device) * 7)[None] % count
    with Sparing(model):
        return tokens, model(input_ids=tokens, use_cache=False, return_dict=True)[_SCORES].float()


def _prepared(text: Text, tokens: Tensor, expected: Tensor, options: ReadOptions) -> StepRecorder:
    """Find an adapted model's state, and check that it still gives its own scores."""
    pieces = tokens.split(_PIECES, dim=1)
    places = find_places(text, *pieces)
    layers = recurrent_layers(text, places, tokens[:, :1])
    actual = _from_the_start(text, places, layers, pieces)
    if differs_grossly([actual], [expected], {x.dtype for x in text.model.parameters()}):
        raise UnsupportedError(
            "the model gives other scores for a text that is fed in pieces, from an empty cache, "
            "than for the whole of it. It may not be causal"
        )
    return StepRecorder(text, places, layers, options.converters)


def _from_the_start(
    text: Text, places: Sequence[Place], layers: Layers, pieces: Sequence[Tensor]
) -> Tensor:
    """The scores that a session would give: its state starts empty, or as zeros."""
    for place in places:
        place.set(place.blank(0))
    scores = []
    for piece in pieces:
        with stepped(layers, piece.shape[1]):
            scores.append(text.feed(piece))
    return torch.cat(scores, dim=1)


def _context_length(config: Any) -> int | None:
    """The positions that a model is made for, which the scaling of rotary ones may stretch."""
    config = config.get_text_config(decoder=True)
    limit = getattr(config, "max_position_embeddings", None)
    rope = getattr(config, "rope_parameters", None) or {}
    if not isinstance(limit, int) or limit <= 0 or "dynamic" in str(rope):
        return None
    trained_on = rope.get("original_max_position_embeddings") or limit
    return max(limit, int(trained_on * (rope.get("factor") or 1)))


def _metadata(model: Any, limit: int | None) -> dict[str, str]:
    settings = getattr(model, "generation_config", None), model.config.get_text_config(decoder=True)
    given = (getattr(item, "eos_token_id", None) for item in settings)
    ends: Any = next((item for item in given if item is not None), [])
    metadata = {"eos_token_id": json.dumps([ends] if isinstance(ends, int) else list(ends))}
    if limit:
        metadata["context_length"] = str(limit)
    name = str(model.config.name_or_path)
    if _HUB_NAME.fullmatch(name) and not Path(name).exists():
        metadata["tokenizer"] = name
    return metadata
