"""`Session`: a series of calls to a model that keeps state between them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ferrule._native import ALL_POSITIONS
from ferrule.errors import DeviceError, InputError, UnsupportedError, quoted
from ferrule.ir import Array
from ferrule.runtime.calling import answer, bind
from ferrule.runtime.runner import AT_START, Held, Runner
from ferrule.targets.program import Timing


class Session:
    """Calls a model and carries its state from each call to the next. `Model.session` makes one.

    It shares the model's weights, and holds nothing but its state. It takes one step at a time;
    any number of sessions may run at once. A call that fails leaves it as it was.
    """

    __slots__ = ("_busy", "_held", "_runner")

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._held = AT_START
        self._busy = threading.Lock()

    @property
    def state(self) -> dict[str, Array]:
        """A copy of what the next call will start from, by input name; empty before the first."""
        with self._busy:
            return self._runner.values(self._held)

    def run(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Take one step. The arguments, the result and the errors are those of `Model.run`."""
        runner = self._runner
        wanted = None if outputs is None else runner.known_outputs(outputs)
        return runner.named(self._advance(inputs, None)[0], wanted)

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Take one step, called and answered as the model's source is, but without its state."""
        feeds = bind(self._runner.signature, inputs, named)
        return answer(self._runner.signature, feeds, self.run(feeds))

    def fork(self) -> Session:
        """A session that starts where this one is, and goes on from there on its own.

        Many threads may fork one session at once.
        """
        twin = Session(self._runner)
        with self._busy:
            state, kept = self._held
            try:
                twin._held = None if state is None else self._runner.native.fork(state), kept
            except MemoryError:
                raise DeviceError("there is not enough memory for the session's state") from None
        return twin

    def reset(self) -> None:
        """Go back to the start."""
        with self._busy:
            self._held = AT_START

    def __copy__(self) -> Session:
        return self.fork()

    def __deepcopy__(self, _: object) -> Session:
        return self.fork()

    def __reduce__(self) -> tuple[Any, ...]:
        raise UnsupportedError("a session cannot be pickled, though its model can")

    def __repr__(self) -> str:
        names = ", ".join(quoted(item.state.input) for item in self._runner.carried)
        return f"<Session with {f'state {names}' if names else 'no state'}>"

    def _advance(
        self,
        inputs: Mapping[str, object],
        timings: list[Timing] | None,
        positions: int = ALL_POSITIONS,
    ) -> tuple[list[Any], Held]:
        """The outputs of a step, and the state that it started from."""
        if not self._busy.acquire(blocking=False):
            raise InputError(
                "a session takes one call at a time; give each thread its own, or a fork"
            )
        try:
            outputs, before, self._held = self._runner.run(inputs, self._held, timings, positions)
        finally:
            self._busy.release()
        return outputs, before


class Watched(NamedTuple):
    """A step's outputs, and the state that it started from, by input name."""

    outputs: dict[str, Any]
    before: dict[str, Array]


def watched_step(
    session: Session, inputs: Mapping[str, object], timings: list[Timing] | None = None
) -> Watched:
    """`Session.run`, for the tools that look inside it. `timings` is as for `Runner.run`."""
    results, before = session._advance(inputs, timings)
    return Watched(session._runner.named(results, None), session._runner.values(before))


def last_scores(session: Session, inputs: Mapping[str, object], count: int) -> Array:
    """Take a step of a language model on one text, for the scores of its `count` last positions."""
    place = session._runner.place_of_scores
    assert place is not None
    scores: Array = session._advance(inputs, None, count)[0][place]
    return scores[0, -count:]


def drop_positions(session: Session, count: int) -> None:
    """Take back the last rows of every state, all of which must be appended to."""
    with session._busy:
        state, kept = session._held
        assert state is not None
        session._held = session._runner.native.shortened(state, count), kept
