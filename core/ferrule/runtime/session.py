"""`Session`: a series of calls to a model that keeps state between them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.errors import DeviceError, InputError, quoted
from ferrule.ir import STRING, Array, Symbol, dims
from ferrule.ir.types import shape_text
from ferrule.ops.basic.movement import concrete
from ferrule.runtime.calling import answer, bind
from ferrule.runtime.device_arrays import DeviceInputs
from ferrule.runtime.feeds import Sizes
from ferrule.runtime.first_state import first_sizes
from ferrule.runtime.held_state import Appended, Held
from ferrule.runtime.runner import Runner
from ferrule.targets.program import NoRoomError
from ferrule.targets.state import Carried

_Step = tuple[list[Any], list[Held]]
"""A program's results, and the state that follows."""


class Session:
    """Calls a model and carries its state from each call to the next. `Model.session` makes one.

    It shares the model's weights, and holds nothing but its state. It takes one caller at a time;
    any number of sessions may run at once. A call that fails leaves it as it was.
    """

    __slots__ = ("_busy", "_has_failed", "_held", "_runner")

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._held: list[Held] | None = None  # until the first call has shown its sizes
        self._has_failed = False  # whether a step has started since the last that succeeded
        self._busy = threading.Lock()

    @property
    def state(self) -> dict[str, Array]:
        """A copy of what the next call will start from, by input name; empty before the first."""
        with self._turn():
            pairs = zip(self._runner.carried, self._held or (), strict=False)
            return {item.state.input: np.array(held.value()) for item, held in pairs}

    def run(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Take one step. The arguments, the result and the errors are those of `Model.run`."""
        runner = self._runner
        wanted = None if outputs is None else runner.known_outputs(outputs)
        with self._turn():
            try:
                step = self._first_step if self._held is None else self._next_step
                values, self._held = step(inputs)
                self._has_failed = False
            except MemoryError:
                raise DeviceError("there is not enough memory for the session's state") from None
        return runner.named(values, wanted)

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Take one step, called and answered as the model's source is, but without its state."""
        feeds = bind(self._runner.signature, inputs, named)
        return answer(self._runner.signature, feeds, self.run(feeds))

    def fork(self) -> Session:
        """A session that starts where this one is, and goes on from there on its own."""
        twin = Session(self._runner)
        with self._turn():
            twin._held = None if self._held is None else [held.copy() for held in self._held]
        return twin

    def reset(self) -> None:
        """Go back to the start."""
        with self._turn():
            self._held = None

    def __repr__(self) -> str:
        names = ", ".join(quoted(item.state.input) for item in self._runner.carried)
        return f"<Session with {f'state {names}' if names else 'no state'}>"

    def _turn(self) -> threading.Lock:
        if self._busy.locked():
            raise InputError(
                "a session takes one call at a time; give each thread its own, or a fork"
            )
        return self._busy

    def _next_step(self, inputs: Mapping[str, object]) -> _Step:
        assert self._held is not None
        sizes: Sizes = {
            symbol: (self._held[index].shape[axis], name)
            for symbol, index, axis, name in self._runner.shared_sizes
        }
        return self._step(self._held, *self._runner.prepare(inputs, sizes))

    def _first_step(self, inputs: Mapping[str, object]) -> _Step:
        """If a guessed size fails or does not stay, it is of an axis that grows from empty."""
        runner, given = self._runner, dict(_given_sizes(self._runner.carried))
        prepared = runner.prepare(inputs, given)
        known = {symbol: size for symbol, (size, _) in given.items() if isinstance(symbol, Symbol)}
        sizes, guesses = first_sizes(runner.carried, runner.checks, known)

        def attempt(start: Mapping[Symbol, int]) -> tuple[_Step, list[Symbol]]:
            self._has_failed = False
            held = [Held.of(item, runner.gpu, _first(item, start)) for item in runner.carried]
            step = self._step(held, *prepared)
            shapes = zip(runner.carried, step[1], strict=True)
            now = {
                a: b
                for item, one in shapes
                for a, b in zip(item.type.shape, one.shape, strict=True)
            }
            return step, [symbol for symbol in guesses if now[symbol] != start[symbol]]

        try:
            step, growing = attempt(sizes)
        except InputError:
            with contextlib.suppress(InputError):
                if (
                    guesses
                    and (retried := attempt(sizes | dict.fromkeys(guesses, 0)))[1] == guesses
                ):
                    return retried[0]
            raise
        return attempt(sizes | dict.fromkeys(growing, 0))[0] if growing else step

    def _step(self, held: Sequence[Held], inputs: list[Any], shared: DeviceInputs | None) -> _Step:
        runner = self._runner
        while True:
            for one in held if self._has_failed else ():
                one.recover()
            self._has_failed = True
            try:
                values = runner.execute(inputs + [x for one in held for x in one.arguments], shared)
            except NoRoomError as error:
                _make_room(held, *error.args)
                continue
            results = iter(values[len(runner.output_types) :])
            markers = iter(values[runner.first_marker :])
            return values, [one.after(results, markers) for one in held]


def _make_room(held: Sequence[Held], index: int, length: int) -> None:
    """Buffers of one length grow alike, as those of a model's layers do."""
    short = held[index]
    assert isinstance(short, Appended)
    for one in held:
        if isinstance(one, Appended) and one.length == short.length:
            one.make_room(length)


def _given_sizes(carried: Sequence[Carried]) -> Iterator[tuple[Any, tuple[int, str]]]:
    for item in carried:
        if item.state.first is not None:
            for size, number in zip(item.type.shape, item.state.first.shape, strict=True):
                yield size, (number, item.state.input)


def _first(item: Carried, sizes: Mapping[Symbol, int]) -> Array:
    shape = concrete(dims.substitute(size, sizes) for size in item.type.shape)
    if (first := item.state.first) is None:
        dtype = item.type.dtype
        return np.full(shape, "", dtype) if dtype == STRING else np.zeros(shape, dtype)
    if first.shape != shape:
        raise InputError(
            f"state {quoted(item.state.input)} starts with shape {shape_text(first.shape)}, "
            f"but other state makes it {shape_text(shape)}"
        )
    return np.require(first, None, ["C", "A"])
