"""Traced functions. What they capture is bound as it is now, so nothing is frozen into a graph."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ferrule import UnsupportedError
from ferrule.frontend import Example, ReadOptions, Rehearsal, Trees, Watch, input_types
from ferrule.ir import Array, Signature, Slot, TensorType
from ferrule_tensorflow.free_sizes import with_free_sizes_watched
from ferrule_tensorflow.operations import Endpoint, Library
from ferrule_tensorflow.programs import Input, Program, declared_input, translate
from ferrule_tensorflow.tensors import Sizes, to_array, to_tensor
from ferrule_tensorflow.tracing import TensorFlow, trace, trace_eager
from ferrule_tensorflow.translation import Loader
from ferrule_tensorflow.variables import Variable

_TABLE_TYPES = (tf.string, tf.int64, tf.int32, tf.float32, tf.float64, tf.bool)


class _Trees(Trees):
    def is_tensor(self, leaf: object) -> bool:
        return isinstance(leaf, (np.ndarray, tf.Tensor, tf.Variable, tf.TensorSpec))

    def marked(self, tree: object) -> Any:
        """The plain tree with `VALUE` for each tensor."""
        return self.plain(tree, self._mark)

    def _mark(self, leaf: object) -> object:
        if isinstance(leaf, (tf.TypeSpec, tf.__internal__.CompositeTensor)) and not self.is_tensor(
            leaf
        ):
            raise UnsupportedError(
                f"inputs and outputs must be dense, but one is a {type(leaf).__name__}"
            )
        return self.VALUE if self.is_tensor(leaf) else leaf


TREES = _Trees()


def function_program(function: Any, options: ReadOptions) -> Program:
    """A concrete function, or anything that `tf.function` can trace."""
    types = tf.types.experimental
    if isinstance(function, types.ConcreteFunction):
        return concrete_program(function)
    if isinstance(function.__call__, types.PolymorphicFunction):
        function = function.__call__
    example, eager = options.example, function
    if isinstance(function, types.PolymorphicFunction):
        restored = getattr(function, "concrete_functions", [])
        if len(restored) == 1 and example is None:
            return concrete_program(restored[0])
        example = example if function.input_signature is None else function.input_signature
        function, eager = function.python_function, None
    return traced_program(function, Example(function, example, TREES), options, eager)


def traced_program(
    function: Callable[..., Any], example: Example, options: ReadOptions, eager: object
) -> Program:
    """A Python function, traced at the example's sizes except where `shapes` gives others.

    `eager` is the model that it runs eagerly, or `None` if its trace is what defines it.
    """
    specs = requested_specs({name: _spec(x) for name, x in example.tensors.items()}, options)
    positional, named = example.call(lambda *given, **by_name: (given, by_name), specs.values())

    def anew() -> Any:
        return trace(tf.function(function), *positional, **named)

    def with_eager_types() -> Any:
        with Watch(function, TensorFlow()).running(is_traced=True):
            return anew()

    if eager is not None:
        concrete = trace_model(function, eager, *positional, **named)
    elif list(specs.values()) == list(map(_spec, example.tensors.values())):
        concrete = anew()
    else:
        concrete = with_free_sizes_watched(with_eager_types)
    parameters, _ = TREES.named_parameters(example.parameters)
    program = bound_program(concrete, parameters, specs, _arguments(concrete, positional, named))
    return traced_anew(program, specs)


def traced_anew(program: Program, specs: Mapping[str, Any]) -> Program:
    """A program that was traced on these specs. A call within it may have fixed their sizes."""
    asked = [declared_input(spec.dtype, _sizes(spec)) for spec in specs.values()]
    is_as_asked = asked == [item.declared for item in program.inputs.values()]
    return dataclasses.replace(program, is_traced_anew=is_as_asked)


def concrete_program(concrete: Any) -> Program:
    """A concrete function, called and answering as it does."""
    if concrete.structured_input_signature is None:
        arguments = {item.op.name: _spec(item) for item in _placeholders(concrete)}
    else:
        arguments = _arguments(concrete, *concrete.structured_input_signature)
    parameters, names = TREES.named_parameters(TREES.marked(arguments))
    specs = dict(zip(names, filter(TREES.is_tensor, TREES.leaves(arguments)), strict=True))
    return bound_program(concrete, parameters, specs, arguments)


def trace_model(
    function: Callable[..., Any], model: object, /, *positional: Any, **named: Any
) -> Any:
    """The concrete function of Python that runs `model` eagerly, unless that keeps state."""
    concrete, has_kept = with_free_sizes_watched(
        lambda: trace_eager(function, model, *positional, **named), lambda result: result[0]
    )
    if has_kept:
        variables = _captured_variables(concrete)
        written = translate(concrete_program(concrete), ReadOptions(state="auto")).written
        rehearsal = Rehearsal(model, TensorFlow())
        _rehearse(rehearsal, function, (positional, named), [variables[x] for x in written])
    return concrete


def _rehearse(
    rehearsal: Rehearsal, function: Callable[..., Any], arguments: Any, written: Sequence[Any]
) -> None:
    """The `written` variables count among each call's inputs and results."""
    autograph, results = tf.__internal__.autograph, list[object]()

    def calls(own: Any, other: Any) -> list[Any]:
        converted = autograph.tf_convert(function, autograph.control_status_ctx())

        def call(positional: Any, named: Any, values: Sequence[Any]) -> object:
            for variable, value in zip(written, values, strict=True):
                variable.assign(value)
            return converted(*positional, **named), [x.read_value() for x in written]

        given = rehearsal.perform(lambda: call(*own), lambda: call(*other))
        results.extend(map(TREES.marked, given))
        return list(filter(TREES.is_tensor, TREES.leaves(given)))

    arguments = *arguments, list(map(_spec, written))
    with rehearsal.undo:
        concrete = trace(tf.function(calls, autograph=False), arguments, arguments)
    rehearsal.judge(translate(concrete_program(concrete), ReadOptions()).graph, results)


def requested_specs(specs: Mapping[str, Any], options: ReadOptions) -> dict[str, Any]:
    """Specs with the sizes that `shapes` asks for. A trace makes constants of the fixed ones."""
    declared = {name: declared_input(spec.dtype, _sizes(spec)) for name, spec in specs.items()}
    requested = {}
    for name, type_ in input_types(declared, options.shapes, list(specs)).items():
        assert isinstance(type_, TensorType)
        sizes = [size if isinstance(size, int) else None for size in type_.shape]
        requested[name] = tf.TensorSpec(sizes, specs[name].dtype)
    return requested


def bound_program(
    concrete: Any,
    parameters: Mapping[str, object],
    specs: Mapping[str, Any],
    arguments: Mapping[str, object],
    layer_names: Sequence[str] | None = None,
) -> Program:
    """A concrete function with names for its ends.

    Args:
        concrete: The function.
        parameters: Those of the model's `Signature`.
        specs: The inputs by name.
        arguments: What the function was traced on, in its own order. Those specs are among them.
        layer_names: Names for the outputs, if not those of their places in the result.
    """
    graph_def = concrete.graph.as_graph_def()
    library = Library(graph_def.library.function)
    placeholders = _paired(specs, list(arguments.values()), _placeholders(concrete))
    inputs = {
        name: Input(item.op.name, declared_input(item.dtype, _sizes(item)))
        for name, item in placeholders.items()
    }
    results, names = TREES.named_results(TREES.marked(concrete.structured_outputs))
    if layer_names is not None:
        renamed = dict(zip(names, layer_names, strict=True))
        results, names = (
            TREES.plain(results, lambda slot: Slot(renamed[slot.name])),
            list(layer_names),
        )
    # A result may hold one tensor twice, so each place in it is given a stand-in of its own.
    returned = TREES.mapped(
        concrete.structured_outputs, lambda leaf: _spec(leaf) if TREES.is_tensor(leaf) else leaf
    )
    stand_ins = dict(zip(names, filter(TREES.is_tensor, TREES.leaves(returned)), strict=True))
    outputs = _paired(stand_ins, returned, concrete.outputs)
    variables = _captured_variables(concrete)
    return Program(
        library.graph(graph_def.node),
        library,
        inputs,
        {name: Endpoint.parse(tensor.name) for name, tensor in outputs.items()},
        functools.partial(_run, concrete),
        Signature(parameters, results, "tensorflow"),
        dict(_captured_state(concrete)),
        [operation.name for operation in concrete.graph.control_outputs],
        {key: Variable(x.name.removesuffix(":0"), _sizes(x)) for key, x in variables.items()},
        functools.partial(_keeping_values, variables),
    )


def _paired(specs: Mapping[str, Any], tree: object, tensors: Sequence[Any]) -> dict[str, Any]:
    """The graph's tensor for each spec in a tree. A graph lists a dict's by sorted key."""
    in_order = [leaf for leaf in tf.nest.flatten(tree) if TREES.is_tensor(leaf)]
    if not len(specs) == len(in_order) == len(tensors):
        raise UnsupportedError("a function's inputs and outputs must be plain nests of tensors")
    by_identity = dict(zip(map(id, in_order), tensors, strict=True))
    return {name: by_identity[id(spec)] for name, spec in specs.items()}


def _arguments(
    concrete: Any, positional: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    return dict(concrete.function_type.bind_partial(*positional, **named).arguments)


def _placeholders(concrete: Any) -> Sequence[Any]:
    return list(concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)])


def _spec(tensor: Any) -> Any:
    tensor = to_tensor(tensor) if isinstance(tensor, np.ndarray) else tensor
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def _sizes(tensor: Any) -> Sizes | None:
    return None if tensor.shape.rank is None else tuple(tensor.shape)


def _captures(concrete: Any) -> Iterator[tuple[Any, Any]]:
    """Each captured placeholder, with the tensor that it is given."""
    values = concrete.captured_inputs
    return zip(concrete.inputs[len(concrete.inputs) - len(values) :], values, strict=True)


def _captured_variables(concrete: Any) -> dict[str, Any]:
    """The variables, by the operations that stand for their handles."""
    variables = {id(variable.handle): variable for variable in concrete.variables}
    return {x.op.name: variables[id(y)] for x, y in _captures(concrete) if id(y) in variables}


@contextlib.contextmanager
def _keeping_values(variables: Mapping[str, Any], written: Sequence[str]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name in written:
            undo.callback(variables[name].assign, variables[name].numpy())
        yield


def _captured_state(concrete: Any) -> Iterator[tuple[str, list[Loader]]]:
    variables = _captured_variables(concrete)
    for placeholder, value in _captures(concrete):
        if value.dtype != tf.resource or placeholder.op.name in variables:
            tensor = variables.get(placeholder.op.name, value)
            yield placeholder.op.name, [functools.partial(to_array, tensor)]
        else:
            loaders = [functools.partial(_table_column, value, column) for column in (0, 1)]
            yield placeholder.op.name, list(loaders)


def _table_column(handle: Any, column: int) -> Array:
    """The keys or the values of a table, in the keys' order."""
    for keys, values in itertools.product(_TABLE_TYPES[:3], _TABLE_TYPES):
        if _is_table_of(handle, keys, values):
            pair = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
            return to_array(pair[column])[np.argsort(to_array(pair[0]), axis=0)]
    raise UnsupportedError("the function uses a resource that is neither a variable nor a table")


def _is_table_of(handle: Any, keys: Any, values: Any) -> bool:
    """A handle does not tell its types. A look-up checks them, where an export would abort."""
    try:
        tf.raw_ops.LookupTableFindV2(
            table_handle=handle, keys=tf.zeros([0], keys), default_value=tf.zeros([], values)
        )
    except tf.errors.OpError as error:
        return "for default value" in error.message  # the types fit, but a value is no scalar
    return True


def _run(concrete: Any, feeds: Mapping[str, Any], fetches: Sequence[str]) -> Sequence[Any]:
    """Run a copy of the function's graph on what it captures, since that can show any tensor."""

    def copy() -> Any:
        given = {item.name: tf.convert_to_tensor(value) for item, value in _captures(concrete)}
        for name, array in feeds.items():
            given[name] = tf.constant(array, concrete.graph.get_tensor_by_name(name).dtype)
        given = {name: tf.identity(tensor) for name, tensor in given.items()}
        graph_def = concrete.graph.as_graph_def()
        return tf.graph_util.import_graph_def(graph_def, given, list(fetches))

    return list(tf.function(copy, autograph=False)())
