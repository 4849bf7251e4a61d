"""Sparing the copy that comes before an update in place.

Values never change, so a rule that updates one asks for a copy (`Lowering.updatable`) and has its
kernel write to that. Whether the copy is needed is known only once all later readers are:

- If the original is a constant, or a later call of the segment reads it, the copy stays.
- If it is a temporary, the two become one storage here, and the copy is dropped.
- If it comes from a register, the executor decides in each run. It skips the copy when nothing else
  holds the tensor: no later step, no sequence, and not the caller.
"""

from __future__ import annotations

import dataclasses
from collections import Counter

from ferrule.targets.schedule import Call, Schedule, Segment
from ferrule.targets.views import Cell, Storage, View


def elide_copies(schedule: Schedule) -> None:
    """Drop the copies that are never needed, and unmark those that always are."""
    segments = [step for step in schedule.walk() if isinstance(step, Segment)]
    segments = [segment for segment in segments if any(call.takes_over for call in segment.calls)]
    # A parameter counts, since a session's state is written to and yet is no temporary.
    mentions = Counter([*schedule.parameters, *schedule.mentions()] if segments else ())
    for segment in segments:
        segment.calls[:] = _without_copies(segment.calls, mentions)


def _without_copies(calls: list[Call], mentions: Counter[Cell]) -> list[Call]:
    """Walks backwards, so that later readers are known, and so is the end of a run of updates."""
    written = {view.storage for call in calls for view in call.results}
    read_later: set[Storage] = set()
    merged: dict[Storage, Storage] = {}
    kept = []
    for call in reversed(calls):
        takes_over = call.takes_over
        if takes_over:
            source, target = call.operands[0].storage, call.results[0].storage
            takes_over = source.constant is None and source not in read_later
            if takes_over and source in written and mentions[source] == 1:
                merged[source] = merged.get(target, target)
                read_later.add(source)
                continue
            takes_over &= source not in written  # else it is a result, which a later step reads
        read_later.update(view.storage for view in call.views)
        kept.append(_rewritten(call, merged, takes_over=takes_over))
    return kept[::-1]


def _rewritten(call: Call, merged: dict[Storage, Storage], *, takes_over: bool) -> Call:
    def moved(view: View) -> View:
        return dataclasses.replace(view, storage=merged.get(view.storage, view.storage))

    return dataclasses.replace(
        call,
        results=list(map(moved, call.results)),
        operands=list(map(moved, call.operands)),
        takes_over=takes_over,
    )
