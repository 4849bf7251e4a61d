"""A compiled graph, ready to run."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ferrule import _native
from ferrule.errors import DeviceError, InputError, ModelError
from ferrule.ir import Origin, Type
from ferrule.ir.nodes import Check
from ferrule.targets.assembly import NativeSegment
from ferrule.targets.host import HostKernel
from ferrule.targets.schedule import Schedule, Segment, Site
from ferrule.targets.strings import StringTable

_MAX_ORIGINS_SHOWN = 3

NO_ROOM = "state {} needs room for a length of {}"
"""The message of a check that raises `NoRoomError`, with its two numbers as the arguments."""


class NoRoomError(Exception):
    """A buffer of state is too short for a step, which may be taken again with a longer one."""


Timing = tuple[int, float, list[int]]
"""A site, the seconds that it took, and the values of its segment's symbols."""


@dataclass(frozen=True)
class Program:
    """The runtime's executor, and what Python must add to a run: errors, strings, host kernels.

    Attributes:
        sites: What each site that the executor reports stands for.
        strings: Those in constants, or `None` if the program has no string and no host kernel.
        draws: Whether it has a random op.
        schedule, segments: What the executor was assembled from, for the tools that describe it.
    """

    executor: _native.Executor
    sites: Sequence[Site | Check]
    result_types: Sequence[Type]
    host_kernels: Sequence[HostKernel]
    strings: StringTable | None
    draws: bool
    schedule: Schedule
    segments: Mapping[Segment, NativeSegment]
    _runs: itertools.count[int] = field(default_factory=itertools.count, init=False)

    def run(
        self,
        inputs: list[Any],
        timings: list[Timing] | None = None,
        *,
        on_device: tuple[int, int] = (0, 0),
    ) -> list[Any]:
        """Run on aligned, row-major arrays of exactly the right types, and lists for sequences.

        `timings` is extended for each kernel launch and host kernel. On a GPU, an input may be a
        tensor that is there already, and the results in the range `on_device` stay there.
        """
        randomness = (0, 0)
        if self.draws:
            randomness = next(self._runs), int.from_bytes(os.urandom(8), "little")
        try:
            if self.strings is None:
                return self.executor.run(inputs, None, *randomness, timings, *on_device)
            strings = StringTable(self.strings)

            def host(index: int, arguments: list[Any]) -> list[Any]:
                return self.host_kernels[index](arguments, strings)

            results = self.executor.run(
                strings.encode(inputs), host, *randomness, timings, *on_device
            )
            return list(map(strings.decode, results, self.result_types))
        except _native.RunError as error:
            raise InputError(self._explain(*error.args)) from None
        except RuntimeError as error:  # a safeguard has found a step that breaks its own types
            raise ModelError(f"the compiled program is inconsistent: {error}") from error
        except MemoryError:
            raise DeviceError(
                "there is not enough memory to run the model on these inputs"
            ) from None

    def _explain(self, message: str, index: int, values: list[int]) -> str:
        if index < 0:
            return message
        site = self.sites[index]
        if isinstance(site, Check) and site.message == NO_ROOM:
            raise NoRoomError(*values)
        return _located(site.explain(values) if isinstance(site, Check) else message, site.origins)


def _located(message: str, origins: Sequence[Origin]) -> str:
    """A fused kernel cannot tell which of its nodes is at fault."""
    where = " or ".join(map(str, origins[:_MAX_ORIGINS_SHOWN]))
    return f"{where}: {message}" if where else message
