"""Restating a program, by PyTorch's own decompositions, in operators that have converters."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.export import ExportedProgram

from ferrule.frontend import ConverterMap
from ferrule_pytorch.graphs import operator_name


def decomposed(program: ExportedProgram, converters: ConverterMap) -> ExportedProgram:
    """A functional program. An operator that has a converter is kept whole."""
    table: dict[Any, Callable[..., Any]] = {
        op: function
        for op, function in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"
    }
    table |= torch.export.default_decompositions().materialize()
    lacking = {
        op: function for op, function in table.items() if not converters.find(operator_name(op))
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of PyTorch's insides, about which a user can do nothing
        return program.run_decompositions(lacking)
