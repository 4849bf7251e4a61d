"""What a plugin implements: a `Frontend`, and the hooks that hand things to Ferrule.

A plugin is a module named by an entry point in the group `ferrule`. It is imported whenever a
model is, so it should put off importing its framework until it reads one.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pluggy

from ferrule.frontend.converters import ConverterMap
from ferrule.frontend.source import SourceModel
from ferrule.ir import Array

PROJECT = "ferrule"

Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@dataclass(frozen=True)
class ReadOptions:
    """The user's options, for a frontend that needs them to read. `import_model` describes them.

    The driver applies `shapes` and `outputs` itself afterwards. `converters` are those that it will
    use, other plugins' included, for a frontend that can restate what they lack.
    """

    example: Sequence[object] | Mapping[str, object] | None = None
    shapes: Shapes = field(default_factory=dict)
    outputs: Sequence[str] | None = None
    trust: bool = False
    converters: ConverterMap = field(default_factory=ConverterMap)


class Frontend(abc.ABC):
    """One framework's way into Ferrule.

    A source reaches its methods as a `Path` that exists, as `bytes`, or as the user's own object.

    Attributes:
        name: What the `frontend` option calls it.
        reads: The sources that it takes, in a few words for `ferrule frontends`.
    """

    name: str
    reads: str

    @abc.abstractmethod
    def recognizes(self, source: object) -> bool:
        """Whether a source is this frontend's, from its type or first bytes. It must be quick."""

    @abc.abstractmethod
    def read(self, source: object, options: ReadOptions) -> SourceModel:
        """Read a source, or raise `ModelError`."""

    @abc.abstractmethod
    def converters(self) -> ConverterMap:
        """The converters for the operators that `read` can give."""

    def owns(self, value: object) -> bool:  # noqa: ARG002
        """Whether an input is a tensor of this frontend's framework. It must import nothing."""
        return False

    def as_array(self, tensor: Any) -> Array:
        """A tensor that it `owns` as an array, without a copy if that can be."""
        return np.asarray(tensor)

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
