"""What a language model takes and gives, read from its ports and its metadata."""

from __future__ import annotations

import functools
import json
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ferrule.errors import InputError, ModelError, UnsupportedError, quoted
from ferrule.ir import INT32, INT64, Array, Dim, Graph, Node, TensorType
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.control.flow import If
from ferrule.ops.tensor.reduction import Reduce
from ferrule.runtime.model import Model, parts_of
from ferrule.runtime.runner import Runner
from ferrule.targets.last_positions import SCORES, TOKENS
from ferrule.targets.state import Carried, Update

_CHUNK = 2048
"""The most tokens in a step, which bounds the memory that a long prompt takes."""


class Step(NamedTuple):
    """New tokens, the text's length before and after them, and how many need their scores."""

    tokens: list[int]
    past: int
    total: int
    wanted: int


@functools.lru_cache(8)
def _ones(bits: int) -> Array:
    return np.ones(1 << bits, INT64)


def _positions(step: Step) -> Array:
    return np.arange(step.past, step.total)


_INPUTS: dict[str, Callable[[Step], Any]] = {
    TOKENS: lambda step: step.tokens,
    "attention_mask": lambda step: _ones(step.total.bit_length())[: step.total],
    "position_ids": _positions,
    "cache_position": _positions,
    "use_cache_branch": lambda step: [step.past > 0],
    "past_sequence_length": lambda step: [step.past],
    "total_sequence_length": lambda step: [step.total],
    "logits_to_keep": lambda step: [step.wanted],
    "num_logits_to_keep": lambda step: [step.wanted],
}
"""The last axis of each input that exports are known to take."""


class LanguageModel:
    """The facts that decoding needs about a model.

    Attributes:
        vocabulary, context: How many tokens it knows, and how many a text may have, where it says.
        end_tokens: Those that end a text.
        lasting_state: One that is not a row for each token, and so keeps a text from going back.
        exact_steps: For each number of rows that has been tried, whether a step of so many gave
            the very scores that a step of one did.

    Raises:
        InputError: It is no language model.
        UnsupportedError: It takes an input that cannot be made from the tokens.
    """

    def __init__(self, runner: Runner, graph: Graph) -> None:
        tokens, scores = runner.input_types.get(TOKENS), runner.output_types.get(SCORES)
        if not (isinstance(tokens, TensorType) and _is_text(tokens)):
            raise InputError(f"a language model takes '{TOKENS}', integers of shape (1, n)")
        if not (isinstance(scores, TensorType) and scores.rank == 3):
            raise InputError(f"a language model gives '{SCORES}', of shape (1, n, vocabulary)")
        if runner.place_of_scores is None:
            raise InputError("a decoder needs a model with state: compile it with state='auto'")
        self._inputs = {name: _maker(name, type_) for name, type_ in runner.input_types.items()}
        self.lasting_state = next(
            (item.state.input for item in runner.carried if not _grows_by(item, tokens.shape[1])),
            None,
        )
        self.exact_steps: dict[int, bool] = {}
        self._takes_one_token = tokens.shape[1] == 1
        self._may_split = not _depends_on_length(graph)
        # A merged export that is left with both branches has no causal mask in the later one.
        self._has_branches = "use_cache_branch" in self._inputs and self.lasting_state is not None
        self.vocabulary = size if isinstance(size := scores.shape[2], int) else None
        self.end_tokens = _numbers(graph.metadata, "eos_token_id")
        self.context = min(_numbers(graph.metadata, "context_length"), default=None)

    @property
    def checks_drafts(self) -> bool:
        """Whether several tokens can be tried in a step and taken back, with no trace."""
        can_go_back = self.lasting_state is None and not self._takes_one_token
        return can_go_back and self._may_split and False not in self.exact_steps.values()

    def steps(self, tokens: list[int], past: int, wanted: int) -> list[Step]:
        """Those in which to read some tokens."""
        total, size = past + len(tokens), _CHUNK if self._may_split else len(tokens)
        if self._takes_one_token or (self._has_branches and past > 0):
            size = 1
        if len(tokens) <= size:
            return [Step(tokens, past, total, wanted)]
        return [
            Step(tokens[at - past : at - past + size], at, min(at + size, total), wanted)
            for at in range(past, total, size)
        ]

    def inputs(self, step: Step) -> dict[str, Array]:
        """Every input of a step."""
        return {name: make(step) for name, make in self._inputs.items()}

    def tokens(self, given: Iterable[int], what: str) -> list[int]:
        """What a caller has passed as tokens, checked against the vocabulary."""
        try:
            if isinstance(given, (str, bytes)):
                raise TypeError("it is text, which a tokenizer must split first")
            items = given.tolist() if hasattr(given, "tolist") else given
            tokens = list(map(operator.index, items))
        except TypeError as error:
            raise InputError(f"{what} must be a flat list of integers: {error}") from None
        limit = self.vocabulary or 2**31
        for token in (min(tokens), max(tokens)) if tokens else ():
            if not 0 <= token < limit:
                raise InputError(f"token {token} is outside the vocabulary, 0 to {limit - 1}")
        return tokens

    def require_room(self, length: int) -> None:
        """Raise `InputError` unless a text may be so long."""
        if self.context is not None and length > self.context:
            raise InputError(
                f"a text of {length} tokens is past the model's context of {self.context}"
            )


_KNOWN: weakref.WeakKeyDictionary[Model, LanguageModel] = weakref.WeakKeyDictionary()


def language_model(model: Model) -> LanguageModel:
    """The one that all of a model's decoders share."""
    if not isinstance(model, Model):
        raise InputError(f"a decoder takes a compiled Model, not a {type(model).__name__}")
    if model not in _KNOWN:
        _KNOWN[model] = LanguageModel(*parts_of(model))
    return _KNOWN[model]


def _grows_by(item: Carried, count: Dim) -> bool:
    if item.update is not Update.APPEND:
        return False
    return item.next_shape[item.axis] == item.type.shape[item.axis] + count


def _depends_on_length(graph: Graph) -> bool:
    """Whether a token's result may depend on how many follow it in its step.

    It does where rotary angles are scaled for the length of the text, or chosen by a branch.
    """
    nodes = list(graph.body.walk())
    length = graph.inputs[TOKENS].shape[1]
    waiting = [node for node in nodes if node.op in (Elementwise("sin"), Elementwise("cos"))]
    angles: set[Node] = set()
    while waiting:
        if (node := waiting.pop()) not in angles:
            angles.add(node)
            waiting += (x.producer for x in node.inputs if x.producer)
    return any(isinstance(node.op, If) for node in nodes) or any(
        isinstance(node.op, Reduce)
        or any(x.is_literal and length in x.symbols() for x in node.inputs)
        for node in angles
    )


def _is_text(type_: TensorType) -> bool:
    is_one = all(size == 1 or not isinstance(size, int) for size in type_.shape)
    return is_one and type_.rank == 2 and type_.dtype in (INT32, INT64)


def _maker(name: str, type_: object) -> Callable[[Step], Array]:
    if name not in _INPUTS or not isinstance(type_, TensorType):
        known = ", ".join(map(quoted, _INPUTS))
        raise UnsupportedError(f"a decoder cannot make input {quoted(name)}; it makes {known}")
    row, dtype = _INPUTS[name], type_.dtype
    shape = (*[1] * (type_.rank - 1), -1) if type_.rank else ()
    return lambda step: np.asarray(row(step), dtype).reshape(shape)


def _numbers(metadata: Mapping[str, str], key: str) -> list[int]:
    """An entry that holds an integer or a list of them, in JSON."""
    try:
        value = json.loads(metadata.get(key, "[]"))
        return list(map(operator.index, value if isinstance(value, list) else [value]))
    except (ValueError, TypeError, RecursionError):
        raise ModelError(
            f"the model's metadata {quoted(key)} must hold integers, not {quoted(metadata[key])}"
        ) from None
