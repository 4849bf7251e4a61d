"""A source that its frontend has read: the step before conversion, where the tools start."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ferrule.errors import DeviceError, FerruleError, InputError, ModelError, quoted
from ferrule.frontend import discovery
from ferrule.frontend.driver import build_graph, state_of
from ferrule.frontend.plugin import Frontend, ReadOptions, Shapes
from ferrule.frontend.schedule import Scheduler, needed_nodes
from ferrule.frontend.screening import describe, normalize_source
from ferrule.frontend.selection import choose_frontend
from ferrule.frontend.source import SourceGraph, SourceModel, SourceNode
from ferrule.frontend.state import StateOption
from ferrule.frontend.survey import chosen_outputs, unsupported_operators
from ferrule.frozen import frozen
from ferrule.ir import Graph, State


@frozen
class Reading:
    """A source, with what its frontend made of it. It can be converted and run many times.

    Attributes:
        distribution: The package that the frontend came from.
    """

    source: object
    frontend: Frontend
    distribution: str
    model: SourceModel
    options: ReadOptions

    @property
    def name(self) -> str:
        """What messages call the source."""
        return describe(self.source)

    @property
    def outputs(self) -> dict[str, str]:
        """The source tensor behind each output."""
        return chosen_outputs(self.model, self.options.outputs)

    @property
    def state(self) -> list[State]:
        """The source's own state, and the pairs that the options name or find."""
        return state_of(self.model, self.options)

    @property
    def fed_back(self) -> dict[str, str]:
        """The source tensor behind each output that feeds the state."""
        return chosen_outputs(self.model, [item.output for item in self.state], option="state")

    def nodes(self) -> list[SourceNode]:
        """The main graph's nodes that the outputs and the state need, producers first."""
        return needed_nodes(self._graph())

    def unsupported(self) -> dict[str, list[SourceNode]]:
        """The needed nodes that have no converter, in subgraphs too, by printable operator name."""
        return unsupported_operators(self._graph(), self.options.converters, Scheduler())

    def convert(self, outputs: Sequence[str] | None = None, shapes: Shapes | None = None) -> Graph:
        """The typed graph. The arguments take the place of the options that it was read with."""
        with _reported(f"cannot read {self.name}"):
            options = self._options(outputs, shapes)
            return build_graph(self.model, options, name=self.name, plugin=self.distribution)

    def borrowing(self) -> contextlib.AbstractContextManager[object]:
        """Surrounds calls of `run`, and then puts the source back as it was."""
        return self.frontend.borrowing(self.model)

    def run(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Run the source in its own framework. A tensor that this cannot show is left out."""
        options = self._options(outputs, None)
        wanted = chosen_outputs(self.model, options.outputs)
        with _reported(f"{self.name} fails in its own framework"):
            results = self.frontend.run(self.source, self.model, inputs, options)
        return {name: results[name] for name in wanted if name in results}

    def _graph(self) -> SourceGraph:
        outputs = list((self.outputs | self.fed_back).values())
        return dataclasses.replace(self.model.graph, outputs=outputs)

    def _options(self, outputs: Sequence[str] | None, shapes: Shapes | None) -> ReadOptions:
        return dataclasses.replace(
            self.options,
            outputs=self.options.outputs if outputs is None else outputs,
            shapes=self.options.shapes if shapes is None else shapes,
        )


def read_source(
    source: object,
    *,
    frontend: str | None = None,
    example: Sequence[object] | Mapping[str, object] | None = None,
    shapes: Shapes | None = None,
    trust: bool = False,
    outputs: Sequence[str] | None = None,
    frontend_options: Mapping[str, str] | None = None,
    state: StateOption = None,
) -> Reading:
    """Choose a frontend and let it read. The arguments are those of `import_model`."""
    source, plugins = normalize_source(source), discovery.installed_plugins()
    with _reported(f"cannot read {describe(source)}"):
        chosen = choose_frontend(plugins, source, frontend)
        options = ReadOptions(
            example,
            {} if shapes is None else shapes,
            outputs,
            trust,
            plugins.converters_for(chosen),
            _known_options(chosen, {} if frontend_options is None else frontend_options),
            state,
        )
        model = chosen.read(source, options)
    return Reading(source, chosen, plugins.distribution_of(chosen), model, options)


def _known_options(frontend: Frontend, given: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(given, Mapping) or not all(isinstance(text, str) for text in given.values()):
        raise InputError(f"`frontend_options` must map names to strings, not {given!r}")
    for name in given:
        if name not in frontend.option_names:
            known = ", ".join(map(quoted, frontend.option_names)) or "none"
            raise InputError(
                f"the {frontend.name} frontend has no option {quoted(str(name))}; it has {known}"
            )
    return dict(given)


@contextlib.contextmanager
def _reported(failure: str) -> Iterator[None]:
    """Turn a plugin's or a framework's own exception into a `ModelError`."""
    try:
        yield
    except FerruleError:
        raise
    except MemoryError:
        raise DeviceError(f"{failure}: there is not enough memory") from None
    except Exception as error:
        raise ModelError(f"{failure}: {error!r}") from error
