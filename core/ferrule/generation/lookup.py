"""Prompt lookup: guessing that a text goes on as it did the last time that it ended so."""

from __future__ import annotations

import sys
from collections.abc import Sequence

LONGEST_DRAFT = 7
"""With the token before it, a step then has no more rows than the kernels for decoding take."""

_ROW_COST = 0.25
"""What one more row adds to a step, at most. A guess pays if it is right more often than that."""

_FIRST_RATES = (0.0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8)
"""For each length of match, how often its guess is taken to be right until the text has shown."""
_LEARNING_RATE = 0.1

_LONGEST_MATCH = len(_FIRST_RATES) - 1


class Lookup:
    """Drafts the next tokens of one text.

    It guesses every token, drafted or not, so it learns how often it is right at no cost in steps.
    Nothing depends on the clock.
    """

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens = list(tokens)
        self._text = "".join(map(_character, tokens))  # which Python searches quickly
        self._rates = list(_FIRST_RATES)
        self._matched = self._source = 0  # the length of the match, and the index that follows it
        self._search()

    def append(self, token: int) -> None:
        """Note the token that really came next."""
        is_hit = self._matched > 0 and self._tokens[self._source] == token
        self._rates[self._matched] += _LEARNING_RATE * (is_hit - self._rates[self._matched])
        self._tokens.append(token)
        self._text += _character(token)
        if is_hit and self._matched == _LONGEST_MATCH:
            self._source += 1  # a copy goes on from its own place, though the words may recur
        else:
            self._search()

    def draft(self, most: int) -> list[int]:
        """As many tokens as are likely enough to be worth their rows."""
        period = len(self._tokens) - self._source
        draft: list[int] = []
        chance = 1.0
        for ahead in range(min(most, LONGEST_DRAFT)):
            chance *= self._rates[min(self._matched + ahead, _LONGEST_MATCH)]
            if chance < _ROW_COST:
                break
            draft.append(self._tokens[self._source + ahead % period])
        return draft

    def _search(self) -> None:
        """Find the latest of the longest earlier matches for the end of the text."""
        text, end = self._text, len(self._text) - 1
        self._matched = 0
        for length in range(1, _LONGEST_MATCH + 1):
            if (start := text.rfind(text[-length:], 0, end)) < 0:
                break
            self._matched, self._source, end = length, start + length, start + length


def _character(token: int) -> str:
    return chr(token % sys.maxunicode)
