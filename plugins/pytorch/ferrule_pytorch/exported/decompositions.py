"""Restating a program, by PyTorch's own decompositions, in operators that have converters."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.export.graph_signature import InputKind

from ferrule.frontend import ConverterMap
from ferrule_pytorch.exported.graphs import copy_of, is_operation, operator_name
from ferrule_pytorch.exported.splicing import spliced
from ferrule_pytorch.interop.diagnostics import tracer_settings, tracing_failure

_Table = dict[Any, Callable[..., Any]]

_DEEPEST_RECURSION = 3
"""A decomposition may call its own operator again with simpler arguments, but not for ever."""


def decomposed(program: ExportedProgram, converters: ConverterMap) -> ExportedProgram:
    """A functional program. An operator that has a converter is kept whole."""
    targets = {
        node.target
        for module in program.graph_module.modules()
        if isinstance(module, fx.GraphModule)
        for node in filter(is_operation, module.graph.nodes)
    }

    def is_ready(target: object) -> bool:
        return bool(converters.find(operator_name(target))) and _is_pure(target)

    if all(map(is_ready, targets)):
        return program
    table = _aten_decompositions()
    if any(isinstance(op, OpOverload) and op.namespace not in ("aten", "prims") for op in targets):
        table = table | _default_decompositions()  # a library may be newer than the table
    lacking = {
        op: _or_kept_whole(function)
        for op, function in table.items()
        if not converters.find(operator_name(op))
    }
    try:
        with tracer_settings():
            if (result := spliced(program, is_ready, lacking)) is not None:
                return result
            if torch.ops.aten.dropout.default in targets:
                program = _with_idle_dropouts_as_views(program)
            result = _with_buffers(program).run_decompositions(
                lacking | {torch.ops.prims.copy_to.default: _refuse}
            )
            # Tokens keep operators with effects in order; here those are only assertions.
            return _remove_effect_tokens(result) if result.graph_signature.input_tokens else result
    except Exception as error:
        raise tracing_failure(error) from error


def _with_idle_dropouts_as_views(program: ExportedProgram) -> ExportedProgram:
    """Such a dropout returns its operand, so a write reaches both. PyTorch 2.13 traces a copy."""

    def rewritten(module: fx.GraphModule) -> fx.GraphModule:
        graph = copy_of(module.graph)
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.dropout.default):
            x, rate, is_training = node.args
            if not (is_training and rate):
                node.target, node.args = torch.ops.aten.alias.default, (x,)
        result = fx.GraphModule(module, graph)
        result.meta = module.meta
        for name, child in result.named_children():
            if isinstance(child, fx.GraphModule):
                setattr(result, name, rewritten(child))
        return result

    result = copy.copy(program)
    result._graph_module = rewritten(program.graph_module)
    return result


def _with_buffers(program: ExportedProgram) -> ExportedProgram:
    """The program with its constants as buffers, since PyTorch follows writes only to those."""
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = [
        dataclasses.replace(spec, kind=InputKind.BUFFER, persistent=False)
        if spec.kind is InputKind.CONSTANT_TENSOR
        and any(user.target is not torch.ops.aten.lift_fresh_copy.default for user in node.users)
        else spec
        for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True)
    ]
    result = copy.copy(program)
    result._graph_signature = dataclasses.replace(program.graph_signature, input_specs=specs)
    return result


def _is_pure(target: object) -> bool:
    return not isinstance(target, OpOverload) or not (
        target._schema.is_mutable or torch.Tag.maybe_aliasing_or_mutating in target.tags
    )


def _default_decompositions() -> _Table:
    return dict(torch.export.default_decompositions().materialize())


@functools.cache
def _aten_decompositions() -> _Table:
    """Every decomposition that PyTorch has, where those to its core operators come first."""
    every = {
        op: function
        for op, function in decomposition_table.items()
        if isinstance(op, OpOverload) and op.namespace == "aten"
    }
    return every | _default_decompositions()


def _or_kept_whole(decompose: Callable[..., Any]) -> Callable[..., Any]:
    """Where a decomposition fails, its operator stays, and is reported with all that do."""
    depth = 0

    def attempt(*arguments: object, **keywords: object) -> Any:
        nonlocal depth
        if depth == _DEEPEST_RECURSION:
            return NotImplemented
        depth += 1
        try:
            return decompose(*arguments, **keywords)
        except Exception:
            return NotImplemented
        finally:
            depth -= 1

    return attempt


def _refuse(*_: object) -> NoReturn:
    """Decompositions run after the program is made functional, so they may not write."""
    raise NotImplementedError("a decomposition writes in place")
