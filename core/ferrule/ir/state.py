"""What a model keeps between calls."""

from __future__ import annotations

from collections.abc import Mapping

from ferrule.errors import InputError, quoted
from ferrule.frozen import frozen_entity
from ferrule.ir.dtypes import Array
from ferrule.ir.nodes import Value
from ferrule.ir.types import TensorType


@frozen_entity
class State:
    """An input that is fed by an output of the call before.

    Attributes:
        first: Its value in the first call, which must not be written to. By default that is zeros,
            and empty along an axis that grows.
    """

    input: str
    output: str
    first: Array | None = None

    def check(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> None:
        """Raise `InputError` unless a graph has both ends, and the one can feed the other."""
        for kind, name, values in (("input", self.input, inputs), ("output", self.output, outputs)):
            if name not in values:
                known = ", ".join(map(quoted, values)) or "none"
                raise InputError(f"`state` has {quoted(name)}, but the model's {kind}s are {known}")
        taken = inputs[self.input].type
        if not isinstance(taken, TensorType):
            raise InputError(
                f"state must be a tensor of one rank, but input {quoted(self.input)} is a {taken}. "
                "If the model declares no rank, give it one with `shapes`."
            )
        given = {f"output {quoted(self.output)}": outputs[self.output].type}
        if self.first is not None:
            given["its first value"] = TensorType(self.first.dtype, self.first.shape)
        for what, type_ in given.items():
            if not (isinstance(type_, TensorType) and _may_fit(type_, taken)):
                raise InputError(
                    f"state {quoted(self.input)} is {taken}, so it cannot take {what}, "
                    f"which is {type_}"
                )


def _may_fit(given: TensorType, taken: TensorType) -> bool:
    pairs = zip(given.shape, taken.shape, strict=False)
    fixed = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
    return (given.dtype, given.rank) == (taken.dtype, taken.rank) and all(a == b for a, b in fixed)
