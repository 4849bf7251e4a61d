"""`Session`: a series of calls to a model that keeps state between them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ferrule.errors import DeviceError, InputError, UnsupportedError, quoted
from ferrule.ir import Array, Symbol
from ferrule.runtime.calling import answer, bind
from ferrule.runtime.device_arrays import DeviceInputs
from ferrule.runtime.feeds import Sizes
from ferrule.runtime.first_state import first_sizes, first_values, given_sizes
from ferrule.runtime.held_state import Held
from ferrule.runtime.runner import Runner
from ferrule.targets.last_positions import ALL_POSITIONS
from ferrule.targets.program import NoRoomError, Timing

_Step = tuple[Held, list[Any]]
"""The state that a step started from, and its program's results."""


class Session:
    """Calls a model and carries its state from each call to the next. `Model.session` makes one.

    It shares the model's weights, and holds nothing but its state. It takes one step at a time;
    any number of sessions may run at once. A call that fails leaves it as it was.
    """

    __slots__ = ("_busy", "_has_failed", "_held", "_runner")

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._held: Held | None = None  # until the first call has shown its sizes
        self._has_failed = False  # whether a step has started since the last that succeeded
        self._busy = threading.Lock()

    @property
    def state(self) -> dict[str, Array]:
        """A copy of what the next call will start from, by input name; empty before the first."""
        with self._busy:
            return {} if self._held is None else _copied(self._runner, self._held)

    def run(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Take one step. The arguments, the result and the errors are those of `Model.run`."""
        runner = self._runner
        wanted = None if outputs is None else runner.known_outputs(outputs)
        return runner.named(self._advance(inputs, None)[1], wanted)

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
            try:
                twin._held = None if self._held is None else self._runner.layout.copy(self._held)
            except MemoryError:
                raise _no_memory() from None
        return twin

    def reset(self) -> None:
        """Go back to the start."""
        with self._busy:
            self._held = None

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
    ) -> _Step:
        if not self._busy.acquire(blocking=False):
            raise InputError(
                "a session takes one call at a time; give each thread its own, or a fork"
            )
        try:
            runner, held = self._runner, self._held
            if held is None:
                step = _first_step(runner, inputs, timings, positions)
            else:
                prepared = runner.prepare(inputs, runner.sizes_in(held))
                if self._has_failed:
                    held = runner.layout.recovered(held)
                self._has_failed = True
                step = _step(runner, held, prepared, timings, positions)
            self._held, self._has_failed = runner.layout.after(*step), False
        except MemoryError:
            raise _no_memory() from None
        finally:
            self._busy.release()
        return step


class Watched(NamedTuple):
    """A step's outputs, and the state that it started from, by input name."""

    outputs: dict[str, Any]
    before: dict[str, Array]


def watched_step(
    session: Session, inputs: Mapping[str, object], timings: list[Timing] | None = None
) -> Watched:
    """`Session.run`, for the tools that look inside it. `timings` is as for `Program.run`."""
    before, results = session._advance(inputs, timings)
    return Watched(session._runner.named(results, None), _copied(session._runner, before))


def last_scores(session: Session, inputs: Mapping[str, object], count: int) -> Array:
    """Take a step of a language model on one text, for the scores of its `count` last positions."""
    place = session._runner.place_of_scores
    assert place is not None
    scores: Array = session._advance(inputs, None, count)[1][place]
    return scores[0, -count:]


def drop_positions(session: Session, count: int) -> None:
    """Take back the last rows of every state, all of which must be appended to."""
    with session._busy:
        assert session._held is not None
        session._held = session._runner.layout.shortened(session._held, count)


def _step(
    runner: Runner,
    held: Held,
    prepared: tuple[list[Any], DeviceInputs | None],
    timings: list[Timing] | None,
    positions: int,
) -> _Step:
    (inputs, shared), last = prepared, runner.wanting(positions)
    while True:
        try:
            return held, runner.execute(inputs + held + last, shared, timings)
        except NoRoomError as error:
            held = runner.layout.with_room(runner.layout.recovered(held), *error.args)


def _first_step(
    runner: Runner, inputs: Mapping[str, object], timings: list[Timing] | None, positions: int
) -> _Step:
    """If a guessed size fails or does not stay, it is of an axis that grows from empty."""
    layout = runner.layout
    given: Sizes = dict(given_sizes(runner.carried).items())
    prepared = runner.prepare(inputs, given)
    known = {symbol: size for symbol, (size, _) in given.items() if isinstance(symbol, Symbol)}
    sizes, guesses = first_sizes(runner.carried, runner.checks, known)

    def attempt(empty: Iterable[Symbol]) -> tuple[_Step, list[Symbol]]:
        start = sizes | dict.fromkeys(empty, 0)
        if timings:
            timings.clear()
        held = layout.holding(first_values(runner.carried, start))
        after = layout.after(*(step := _step(runner, held, prepared, timings, positions)))
        now = {
            symbol: size
            for place, item in enumerate(runner.carried)
            for symbol, size in zip(item.type.shape, layout.shape(after, place), strict=True)
        }
        return step, [symbol for symbol in guesses if now[symbol] != start[symbol]]

    try:
        step, growing = attempt(())
    except InputError as error:
        if not guesses:
            raise
        with contextlib.suppress(InputError):
            step, growing = attempt(guesses)
            if growing == guesses:
                return step
        guessed = ", ".join(f"{symbol} = {sizes[symbol]}" for symbol in guesses)
        raise InputError(
            f"{error}\nThe state was guessed to start with {guessed}. "
            "If that is wrong, compile with `shapes` that give it sizes, or the inputs' names."
        ) from None
    return attempt(growing)[0] if growing else step


def _copied(runner: Runner, held: Held) -> dict[str, Array]:
    pairs = zip(runner.carried, runner.layout.values(held), strict=True)
    return {item.state.input: np.array(value) for item, value in pairs}


def _no_memory() -> DeviceError:
    return DeviceError("there is not enough memory for the session's state")
