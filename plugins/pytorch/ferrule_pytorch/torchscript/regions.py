"""What branches and loops that are decided at run time have in common.

PyTorch's `cond` and `while_loop` take pure functions, whose every tensor and size is an argument.
A block is therefore run twice: a rehearsal, which export does not record, finds what the block
takes from outside and what it writes to; then the block is recorded as a function of those.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from ferrule import UnsupportedError
from ferrule_pytorch.torchscript.memory import Memory
from ferrule_pytorch.torchscript.values import SYMBOLS, Rows, as_tensor, tensors_in


class Border:
    """Gives each value that crosses into a block its counterpart there, once."""

    def __init__(self, stand_in: Callable[[Any], Any]) -> None:
        self._stand_in = stand_in
        self._crossed: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self, value))
        if isinstance(value, Rows):
            return Rows(self(value.tensor))
        if not isinstance(value, (torch.Tensor, *SYMBOLS, list, dict)):
            return value
        if id(value) not in self._crossed:
            self._crossed[id(value)] = value, self._counterpart(value)
        return self._crossed[id(value)][1]

    def _counterpart(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self, value))
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        return self._stand_in(value)

    def pairs(self, *kinds: type) -> list[tuple[Any, Any]]:
        """The values of these kinds that have crossed, each with its counterpart."""
        return [pair for pair in self._crossed.values() if isinstance(pair[0], kinds)]

    def origin(self, counterpart: Any) -> Any:
        """The value outside that this one stands for, or `None`."""
        return next(
            (outer for outer, inner in self._crossed.values() if inner is counterpart), None
        )


Block = Callable[[Border, Sequence[Any]], list[Any]]
"""Runs a block on its parameters, taking everything else through a border."""


@contextlib.contextmanager
def rehearsal() -> Iterator[None]:
    """Within this, export records nothing."""
    mode = detect_fake_mode()
    assert mode is not None
    assert mode.shape_env is not None
    with disable_proxy_modes_tracing(), mode.shape_env.ignore_fresh_unbacked_symbols():
        yield


def copy(value: Any) -> Any:
    """A tensor in storage of its own, in the one layout that results can agree on."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.clone(memory_format=torch.contiguous_format)


def blank(value: Any) -> Any:
    """A tensor for a rehearsal: of the same type, but with nothing known of its contents."""
    return torch.empty_like(copy(value)) if isinstance(value, torch.Tensor) else value


class Captures:
    """What rehearsed blocks take from outside.

    Attributes:
        values: The tensors and symbolic numbers.
        written: The tensors among them that are changed in place. Their last values are results.
    """

    def __init__(self, borders: Sequence[Border], memory: Memory) -> None:
        self._memory = memory
        self._pairs = [pair for border in borders for pair in border.pairs(torch.Tensor)]
        self.values = _distinct(
            outer for border in borders for outer, _ in border.pairs(torch.Tensor, *SYMBOLS)
        )
        self._lost = _distinct(outer for outer, inner in self._pairs if memory[inner].stale)
        self.written = _distinct(outer for outer, inner in self._pairs if memory[inner].written)
        for tensor in (*self.written, *self._lost):
            refuse_sharing(memory, tensor, [item for item in self.values if item is not tensor])
        for border in borders:
            for outer, inner in border.pairs(list):
                memory[outer].read |= memory[inner].read

    def operands(self) -> tuple[Any, ...]:
        """`values` for PyTorch's operators, which take no symbolic float and no shared storage."""
        uses = Counter(self._memory[tensor] for tensor in tensors_in(self.values))

        def operand(value: Any) -> Any:
            if isinstance(value, torch.SymFloat):
                return as_tensor(value)
            return copy(value) if uses[self._memory[value]] > 1 else value

        return tuple(map(operand, self.values))

    def border(self, operands: Sequence[Any], current: Sequence[Any] = ()) -> Border:
        """The border of a recorded function. `current` stand for `written`, if they are given."""
        given = dict(zip(map(id, self.values), operands, strict=True))
        given |= zip(map(id, self.written), current, strict=False)
        changed = set(map(id, (*self.written, *self._lost)))
        changed |= {id(outer) for outer, inner in self._pairs if self._memory[inner].twins}

        def stand_in(value: Any) -> Any:
            if isinstance(value, torch.SymFloat):
                return given[id(value)].item()
            return copy(given[id(value)]) if id(value) in changed else given[id(value)]

        border = Border(stand_in)
        border(tuple(self.values))  # now, lest one first crosses in an inner block's rehearsal
        return border

    def write_back(self, finals: Iterable[torch.Tensor]) -> None:
        """Give the tensors outside the values that their counterparts ended with."""
        for tensor, final in zip(self.written, finals, strict=True):
            self._memory.write(tensor.copy_(final))
        for tensor in self._lost:
            self._memory.lose(tensor)

    def pair(self, result: torch.Tensor, rehearsed: Any) -> None:
        """Note which tensors outside a result may be, from what it was in a rehearsal."""
        if isinstance(rehearsed, torch.Tensor):
            for outer, inner in self._pairs:
                if self._memory[inner] in self._memory.aliases(rehearsed):
                    self._memory.pair(result, outer)


def may_share(memory: Memory, a: Any, b: Any) -> bool:
    """Whether two values are tensors that may have one storage."""
    both = isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)
    return both and memory[a] in memory.aliases(b)


def refuse_sharing(memory: Memory, tensor: Any, others: Iterable[Any]) -> None:
    """A block's tensors are copies, so a write to one would not show in another."""
    if any(may_share(memory, tensor, other) for other in others):
        raise UnsupportedError(
            "it is decided at run time, and changes in place a tensor that it also knows by "
            "another name; assign a new tensor instead"
        )


def refuse_changed_containers(border: Border, memory: Memory, but: Iterable[Any] = ()) -> None:
    """A list or dict outside cannot have contents that depend on a decision at run time."""
    excused = set(map(id, but))
    for outer, inner in border.pairs(list, dict):
        if memory[inner].written and id(outer) not in excused:
            raise UnsupportedError("it is decided at run time, and changes a list or dict")


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({id(value): value for value in values}.values())
