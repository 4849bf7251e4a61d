"""`Decoder`: a language model's session, which takes tokens and gives scores."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ferrule.errors import InputError, UnsupportedError, quoted
from ferrule.generation.language_model import language_model
from ferrule.generation.lookup import Lookup
from ferrule.generation.sampling import Sampler, require_count
from ferrule.ir import FLOAT32, Array
from ferrule.runtime.model import Model
from ferrule.runtime.session import drop_positions, last_scores


class Decoder:
    """A text that a language model reads and continues. It makes the mask and the positions itself.

    The model has state, takes `input_ids` and gives `logits`. Like a session, a decoder is cheap,
    shares the model's weights, and has one caller at a time. A call that fails leaves it as it was.

    Raises:
        InputError: The model is not of that kind.
        UnsupportedError: It takes another input, which cannot be made from the tokens.
    """

    def __init__(self, model: Model) -> None:
        self._model = language_model(model)
        self._session = model.session()
        self._tokens: list[int] = []
        # The session may lack the newest token, or have read drafts beyond it.
        self._read = 0
        self._edits = 0  # by which `generate` knows that the text is still its own
        self._busy = threading.Lock()

    @property
    def tokens(self) -> list[int]:
        """The text so far: all that has been fed, and all that `generate` has yielded."""
        return list(self._tokens)

    def feed(self, tokens: Iterable[int]) -> Array:
        """Add tokens to the text, and return the float32 score of each that could come next.

        Raises:
            InputError: There are none, one is outside the vocabulary, or the text would be longer
                than the model's context.
        """
        new = self._model.tokens(tokens, "the prompt")
        if not new:
            raise InputError("the prompt is empty; a model needs a token to go on from")
        self._claim()
        try:
            scores: Array = self._scores_after(new, 1)[0]
            self._tokens += new
            self._edits += 1
        finally:
            self._busy.release()
        return scores

    def rewind(self, length: int) -> None:
        """Keep the first `length` tokens of the text, and forget the rest.

        Raises:
            InputError: The text is shorter.
            UnsupportedError: The model cannot go back, since its state is not a row for each token.
        """
        require_count("length", length)
        with self._busy:
            if length is None or length > len(self._tokens):
                raise InputError(f"cannot keep {length} tokens of a text of {len(self._tokens)}")
            self._forget_after(length)
            del self._tokens[length:]
            self._edits += 1

    def reset(self) -> None:
        """Go back to an empty text, which every model can."""
        self.rewind(0)

    def fork(self) -> Decoder:
        """A decoder with the same text, which goes on from there on its own."""
        twin = object.__new__(Decoder)
        with self._busy:
            vars(twin).update(vars(self), _session=self._session.fork(), _tokens=self.tokens)
        twin._busy = threading.Lock()
        return twin

    def generate(
        self,
        prompt: Iterable[int],
        max_new_tokens: int | None = None,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
        lookup: bool = True,
    ) -> Iterator[int]:
        """Feed a prompt now, and yield the tokens that follow, adding each to the text.

        Args:
            prompt: As for `feed`.
            max_new_tokens: The most to yield. By default, as many as the context has room for.
            temperature: What scores are divided by before a token is drawn. 0 takes the likeliest.
            top_k: Draws only from so many of the likeliest tokens.
            top_p: Then draws only from the fewest tokens that have this share of the probability.
            seed: Makes the draws repeat.
            stop: The tokens that end the text, once yielded. By default, the source's end tokens.
            lookup: Whether to try several tokens in a step where the text repeats itself, which is
                quicker and gives the same tokens.

        Raises:
            InputError: As `feed` does, or an option is wrong. The iterator raises it if
                `max_new_tokens` leads past the context, or the decoder is changed meanwhile.
        """
        sampler = Sampler(temperature, top_k, top_p, seed)
        require_count("max_new_tokens", max_new_tokens)
        ends = self._model.end_tokens if stop is None else self._model.tokens(stop, "`stop`")
        scores = self.feed(prompt)
        end = self._model.context or sys.maxsize
        if max_new_tokens is not None:
            end = len(self._tokens) + int(max_new_tokens)
        drafter = Lookup(self._tokens) if lookup and self._model.checks_drafts else None
        return _until(set(ends), self._continuation(scores, sampler, drafter, end, self._edits))

    def __copy__(self) -> Decoder:
        return self.fork()

    def __deepcopy__(self, _: object) -> Decoder:
        return self.fork()

    def __reduce__(self) -> tuple[Any, ...]:
        raise UnsupportedError("a decoder cannot be pickled, though its model can")

    def __repr__(self) -> str:
        return f"<Decoder with {len(self._tokens)} tokens>"

    def _continuation(
        self, first: Array, sampler: Sampler, lookup: Lookup | None, end: int, edits: int
    ) -> Iterator[int]:
        """Tokens until the text has `end` of them.

        A drafted token is kept only where the sampler draws it too, so drafts change no token.
        """
        rows, draft = [first], list[int]()
        while len(self._tokens) < end or self._edits != edits:
            self._claim()
            try:
                if self._edits != edits:
                    raise InputError("the decoder was changed while it was generating")
                self._model.require_room(len(self._tokens) + 1)
                if not rows:
                    room = min(end, self._model.context or end) - len(self._tokens) - 1
                    draft = lookup.draft(room) if lookup and self._model.checks_drafts else []
                    rows = self._scores_with(draft)
                token = sampler(rows.pop(0))
                if not rows or token != draft.pop(0):
                    rows = []
                    self._forget_after(len(self._tokens))
                self._tokens.append(token)
            finally:
                self._busy.release()
            if lookup:
                lookup.append(token)
            yield token

    def _scores_with(self, draft: list[int]) -> list[Array]:
        """The scores after the text, and after each token of a draft that changes none of them.

        A step of several rows may round otherwise than a step of one, as on a GPU, or quantise its
        rows together. So a model's first step of each size is held against a plain one.
        """
        count = len(draft) + 1
        if not draft or count in self._model.exact_steps:
            return list(self._scores_after(draft, count))
        alone = self._scores_after([], 1)[0]
        self._forget_after(len(self._tokens) - 1)
        rows = self._scores_after(draft, count)
        self._model.exact_steps[count] = np.array_equal(rows[0], alone)
        if self._model.exact_steps[count]:
            return list(rows)
        self._forget_after(len(self._tokens) - 1)
        return self._scores_with([])

    def _claim(self) -> None:
        if not self._busy.acquire(blocking=False):
            raise InputError(
                "a decoder takes one call at a time; give each thread its own, or a fork"
            )

    def _scores_after(self, extra: list[int], count: int) -> Array:
        """Have the session read the text and `extra`. Gives a row for each of the `count` last."""
        self._model.require_room(len(self._tokens) + len(extra))
        self._forget_after(len(self._tokens))
        steps = self._model.steps(self._tokens[self._read :] + extra, self._read, count)
        session = self._session if len(steps) == 1 else self._session.fork()
        for step in steps:
            scores = last_scores(session, self._model.inputs(step), count)
        self._session, self._read = session, steps[-1].total
        return scores.astype(FLOAT32, copy=False)

    def _forget_after(self, length: int) -> None:
        if length >= self._read:
            return
        if length == 0:
            self._session.reset()
        elif (lasting := self._model.lasting_state) is None:
            drop_positions(self._session, self._read - length)
        else:
            raise UnsupportedError(
                f"this model cannot go back, since its state {quoted(lasting)} is not a row "
                "for each token; fork the decoder beforehand, or reset it and feed the text again"
            )
        self._read = length


def _until(ends: set[int], tokens: Iterator[int]) -> Iterator[int]:
    for token in tokens:
        yield token
        if token in ends:
            return
