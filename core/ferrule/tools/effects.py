"""What a source does besides returning results. A compiled model does none of it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.errors import FerruleError, quoted
from ferrule.frontend.reading import Reading
from ferrule.tools.difference import measure
from ferrule.tools.finding import Finding
from ferrule.tools.tolerance import Tolerance


def run_source(
    reading: Reading, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None
) -> tuple[dict[str, Any], Finding | None]:
    """The source's results on copies of the inputs, and any write that it made to those.

    The results are copies too, since the source may use their memory again.
    """
    with reading.borrowing():
        return call_source(reading, feeds, outputs)


def call_source(
    reading: Reading, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None
) -> tuple[dict[str, Any], Finding | None]:
    """`run_source`, for a source that has been borrowed."""
    copies = {name: copy.deepcopy(feed) for name, feed in feeds.items()}
    results = copy.deepcopy(reading.run(copies, outputs))
    for name, feed in feeds.items():
        if problem := measure(feed, copies[name], rtol=0, atol=0).problem:
            text = f"The source writes to its input {quoted(name)}, and Ferrule does not"
            return results, Finding("write", f"{text}: {problem}.")
    return results, None


def find_effect(
    reading: Reading, feeds: Mapping[str, Any], first: Mapping[str, Any], tolerance: Tolerance
) -> Finding | None:
    """Call a source in a row: twice, and after other inputs. It must give its `first` results."""
    with reading.borrowing():
        return _find_effect(reading, feeds, first, tolerance)


def _find_effect(
    reading: Reading, feeds: Mapping[str, Any], first: Mapping[str, Any], tolerance: Tolerance
) -> Finding | None:
    for between in (None, None, {name: _doubled(feed) for name, feed in feeds.items()}):
        if between is not None:
            with contextlib.suppress(FerruleError):  # the model need not take them
                if write := call_source(reading, between)[1]:
                    return write
        results, write = call_source(reading, feeds)
        if write:
            return write
        for name, result in results.items():
            if problem := tolerance.of_rounding(first[name], result).problem:
                text = (
                    "The source keeps something between calls, and Ferrule does not. In a later "
                    f"call with the same inputs, its output {quoted(name)} changes: {problem}."
                )
                return Finding("state", text)
    return None


def _doubled(feed: Any) -> Any:
    """Other data, to move a state that the same inputs leave alone, such as a running maximum."""
    if isinstance(feed, np.ndarray) and feed.dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return np.asarray(feed + feed)
    return feed
