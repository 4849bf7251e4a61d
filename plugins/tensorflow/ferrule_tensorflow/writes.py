"""Following the writes to variables, so that each read gets the value that it would find.

A variable's handle is named as the value that the variable has before the call. Operations are
translated in an order in which TensorFlow may run them, so a read is of the last write before it.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence

from ferrule_tensorflow.nodes import Parts
from ferrule_tensorflow.operations import Operation

ASSIGN = "AssignVariableOp"
WRITES = frozenset(
    """
    AssignAddVariableOp AssignSubVariableOp AssignVariableOp ResourceScatterAdd ResourceScatterMax
    ResourceScatterMin ResourceScatterNdAdd ResourceScatterNdMax
    ResourceScatterNdMin ResourceScatterNdSub ResourceScatterNdUpdate ResourceScatterSub
    ResourceScatterUpdate ResourceStridedSliceAssign
    """.split()  # noqa: SIM905
)
"""The ops whose converters take a variable's value, and give its next."""

_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"})

Values = ChainMap[str, str]
"""What each handle that has been written to now holds. A branch or a loop's body adds a map."""


class Writes:
    """The writes of one translation.

    Attributes:
        by_variable: The operations that write to each variable, by its handle.
    """

    def __init__(self) -> None:
        self._variables: dict[str, str] = {}
        self._lost: set[str] = set()
        self.by_variable: dict[str, list[Operation]] = defaultdict(list)

    def add_handle(self, name: str, like: str | None = None) -> None:
        """Let a name be a variable's handle, or another name for what may be one."""
        if like is None or like in self._variables:
            self._variables[name] = name if like is None else self._variables[like]

    def note(self, operation: Operation, inputs: Sequence[Parts]) -> bool:
        """Take note of an ordinary operation, and say whether it is a write that is followed."""
        handle = inputs[0][0] if inputs and operation.op in WRITES | _READS else None
        self.lose(name for parts in inputs for name in parts if name != handle)
        if handle not in self._variables or operation.op not in WRITES:
            return False
        self.by_variable[self._variables[handle]].append(operation)
        return True

    def lose(self, names: Iterable[str]) -> None:
        """Any handle among these goes where its reads cannot be put in order with its writes."""
        self._lost.update(self._variables[name] for name in names if name in self._variables)

    def lose_doubles(self, written: Iterable[str], names: Sequence[str]) -> None:
        """A loop writes to some of these handles, and must not take one variable twice."""
        variables = [self._variables.get(name) for name in names]
        self.lose(name for name in written if variables.count(self._variables[name]) != 1)

    def followed(self) -> list[str]:
        """The handles of the variables that are written to, where every read is in order."""
        return [handle for handle in self.by_variable if handle not in self._lost]


def current(values: Values, parts: Parts) -> Parts:
    """A tensor or, for a handle, what its variable holds."""
    return tuple(values.get(name, name) for name in parts)
