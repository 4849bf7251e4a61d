"""What a plugin implements: a `Frontend`, and the hooks that hand things to Ferrule.

A plugin is a module named by an entry point in the group `ferrule`. It is imported whenever a
model is, so it should put off importing its framework until it reads one.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, TypeAlias

import numpy as np
import pluggy

from ferrule.errors import InputError, UnsupportedError
from ferrule.frontend.converters import ConverterMap
from ferrule.frontend.source import SourceModel
from ferrule.frontend.state import StateOption, check_option
from ferrule.frozen import frozen
from ferrule.ir import Array

PROJECT = "ferrule"

API_VERSION = 1
"""It changes only when plugins that were built for the last version would break.

A plugin's module states its own as `FERRULE_API`; without that it counts as version 1.
"""

Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@frozen
class ReadOptions:
    """The user's options, for a frontend that needs them to read. `import_model` describes them.

    The driver applies `shapes`, `outputs` and `state` itself afterwards. With a `state` of "auto",
    a frontend adds what its source keeps between calls. `converters` are those that the driver will
    use, other plugins' included, for a frontend that can restate what they lack.
    """

    example: Sequence[object] | Mapping[str, object] | None = None
    shapes: Shapes = field(default_factory=dict)
    outputs: Sequence[str] | None = None
    trust: bool = False
    converters: ConverterMap = field(default_factory=ConverterMap)
    frontend_options: Mapping[str, str] = field(default_factory=dict)
    state: StateOption = None

    def __post_init__(self) -> None:
        check_option(self.state)
        if self.outputs is not None and (
            isinstance(self.outputs, str)
            or not isinstance(self.outputs, Collection)
            or not all(isinstance(name, str) for name in self.outputs)
        ):
            raise InputError(f"`outputs` must be a list of names, not {self.outputs!r}")
        if self.outputs is not None and len(self.outputs) == 0:
            raise InputError("`outputs` is empty; leave it out for the model's own")


class Frontend(abc.ABC):
    """One framework's way into Ferrule.

    A source reaches its methods as a `Path` that exists, as `bytes`, or as the user's own object.

    Attributes:
        name: What the `frontend` option calls it.
        reads: The sources that it takes, in a few words for `ferrule frontends`.
        option_names: The keys that it takes in `frontend_options`. Any other is refused for it.
        code_error: By how much the 8-bit or 16-bit codes that `run` gives for one node may differ
            from those of exact arithmetic, as they do if it computes in fixed point.
    """

    name: str
    reads: str
    option_names: Sequence[str] = ()
    code_error: int = 0

    @abc.abstractmethod
    def recognizes(self, source: object) -> bool:
        """Whether a source is this frontend's, from its type or first bytes. It must be quick."""

    @abc.abstractmethod
    def read(self, source: object, options: ReadOptions) -> SourceModel:
        """Read a source, or raise `ModelError`."""

    @abc.abstractmethod
    def converters(self) -> ConverterMap:
        """The converters for the operators that `read` can give."""

    def run(
        self,
        source: object,  # noqa: ARG002
        model: SourceModel,  # noqa: ARG002
        inputs: Mapping[str, Any],  # noqa: ARG002
        options: ReadOptions,  # noqa: ARG002
    ) -> Mapping[str, Any]:
        """Run a source in its own framework, as the oracle for `verify` and `ferrule.testing`.

        Args:
            source: What `read` was given.
            model: What `read` returned. A subclass can carry a traced program from there to here.
            inputs: NumPy arrays by name. They are copies, and `verify` looks at them afterwards,
                so a write that the source makes to an input should reach them.
            options: If `options.outputs` is not `None` it names what to return, outputs or other
                tensors of the main graph. Leave out those that the framework cannot show.

        Returns:
            NumPy arrays by name; by default, the model's outputs.
        """
        raise UnsupportedError(f"the {self.name} frontend cannot run a model in its own framework")

    def borrowing(self, model: SourceModel) -> contextlib.AbstractContextManager[object]:  # noqa: ARG002
        """Surrounds one or more calls of `run`, and then puts a live source back as it was.

        Within it, each call should start from what the last has left, so that `verify` sees state.
        """
        return contextlib.nullcontext()

    def owns(self, value: object) -> bool:  # noqa: ARG002
        """Whether an input is a tensor of this frontend's framework. It must import nothing."""
        return False

    def as_array(self, tensor: Any) -> Array:
        """A tensor that it `owns` as an array, without a copy if that can be."""
        return np.asarray(tensor)

    def as_capsule(self, tensor: Any) -> object | None:  # noqa: ARG002
        """A tensor that it `owns` on a GPU as a DLPack capsule, ready for CUDA's default stream.

        With `None` the tensor's own `__dlpack__` is used, which may be slower or refuse more.
        """
        return None

    def from_array(self, array: Array) -> object:
        """An output as a tensor of the framework, for a caller who passed such tensors."""
        return array


class Hooks:
    """The functions that a plugin may define, each marked with `@hookimpl`."""

    @hookspec
    def ferrule_frontends(self) -> Iterable[Frontend]:
        """Offer frontends."""
        raise NotImplementedError

    @hookspec
    def ferrule_converters(self, frontend: str) -> ConverterMap | None:
        """Offer converters for the frontend of this name. They take the place of its own."""
        raise NotImplementedError

    @hookspec
    def ferrule_rewrites(self) -> Iterable[Any]:
        """Offer a `ferrule.rewriting.Rewrites`, which is applied to every graph at level 2."""
        raise NotImplementedError
