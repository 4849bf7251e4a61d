"""Making sure that PyTorch can load and retrace a saved program without running code from it.

PyTorch evaluates the text of each symbolic size, pastes names into Python that it generates, and
calls whatever a node names. So each of those must be of a form that is known to be inert.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._export.serde.serialize import _SYM_OPS, GraphModuleDeserializer

from ferrule import ModelError
from ferrule.frontend import ConverterMap, quoted
from ferrule_pytorch.exported.graphs import operator_name

_IDENTIFIER = re.compile(r"\w*", re.ASCII)
_ATTRIBUTE_PATH = re.compile(r"(?!(.*\.)?__\w+__(\.|$))[\w .:/+-]*")
_SYMBOL = re.compile(r"[a-z]{1,3}\d+|-?oo|[Tt]rue|[Ff]alse")
_NUMBER = re.compile(r"-?[\d.]+(e[+-]?\d+)?|-?Infinity|NaN")
_TARGET = re.compile(r"(torch\.ops\.\w+\.\w+(\.\w+)?|(torch|math|_operator)\.\w+)", re.ASCII)

# Fields of the JSON: paths of weights, text that is never run, numbers, and tables by name.
_PATHS = ("parameter_name", "buffer_name", "tensor_constant_name")
_DATA = (
    "as_string",
    "as_strings",
    "fqn",
    "guards_code",
    "in_spec",
    "nn_module_stack",
    "out_spec",
    "stack_trace",
    "torch_version",
    "type",
    "verifiers",
)
_NUMBERS = ("as_int", "as_bool", "min_val", "max_val")
_TABLES = (
    "as_string_to_argument",
    "range_constraints",
    "sym_bool_values",
    "sym_float_values",
    "sym_int_values",
    "tensor_values",
)

_SIZE_FUNCTIONS = frozenset(
    """
    Abs Add And CeilDiv CeilToInt CleanDiv Eq Equality ExprCondPair FloatPow FloatTrueDiv FloorDiv
    FloorToInt GreaterThan Identity IntTrueDiv Integer IsNonOverlappingAndDenseIndicator LShift
    LessThan Max Min Mod ModularIndexing Mul Ne Not OpaqueUnaryFn_sqrt Or Piecewise Pow PowByNatural
    PythonMod RShift Rational RoundDecimal RoundToInt StrictGreaterThan StrictLessThan ToFloat
    TruncToFloat TruncToInt Unequality Where ceiling floor
    """.split()  # noqa: SIM905
)
_CONTROL_FLOW = frozenset(
    {
        "associative_scan",
        "cond",
        "map_impl",
        "scan",
        "while_loop",
        "with_effects",
        "wrap_with_autocast",
        "wrap_with_set_grad_enabled",
    }
)
_TOUCH_THE_SYSTEM = frozenset({"aten::from_file", "aten::save", "aten::_print", "aten::warn"})


def needs_trust(what: str) -> ModelError:
    """The refusal of a file that holds `what`."""
    return ModelError(
        f"the file can be read only by running code in it, for it holds {what}. "
        "If you trust it, pass trust=True"
    )


def vet(program: object, converters: ConverterMap) -> None:
    """Refuse a program, given as its JSON, unless every string in it is known to be inert."""
    is_operator = functools.partial(_is_operator, converters=converters)
    rules: Mapping[str, Callable[[str], object]] = {
        "expr_str": _is_arithmetic,
        "as_float": _NUMBER.fullmatch,
        "as_floats": _NUMBER.fullmatch,
        **dict.fromkeys(("target", "as_operator"), is_operator),
        **dict.fromkeys(("name", "as_name", "user_input_name"), _IDENTIFIER.fullmatch),
        **dict.fromkeys(_PATHS, _ATTRIBUTE_PATH.fullmatch),
        **dict.fromkeys(_DATA, lambda _: True),
    }
    waiting: list[tuple[str, Any]] = [("", program)]
    while waiting:
        key, item = waiting.pop()
        if isinstance(item, str):
            inert = key in rules and rules[key](item)
        else:  # SymPy would evaluate the strings in a container too
            inert = not (isinstance(item, dict) and (key in rules or key in _NUMBERS))
        if not inert:
            raise needs_trust(f"{quoted(str(item))} as {quoted(key)}")
        if isinstance(item, dict):
            waiting += (("" if key in _TABLES else name, part) for name, part in item.items())
        elif isinstance(item, list):
            waiting += ((key, part) for part in item)


def _is_operator(text: str, converters: ConverterMap) -> bool:
    if not _TARGET.fullmatch(text):
        return False
    target = GraphModuleDeserializer().deserialize_operator(text)
    if isinstance(target, str):  # nothing has that name, as loading will say
        return True
    if isinstance(target, torch._ops.HigherOrderOperator):
        return target.name() in _CONTROL_FLOW
    if not isinstance(target, torch._ops.OpOverload):
        return target in _SYM_OPS or text in (
            "_operator.getitem",
            "math.floor",
            "math.ceil",
            "torch.sym_sum",
        )
    if target.namespace not in ("aten", "prims"):
        return converters.find(operator_name(target)) is not None
    return target._schema.name not in _TOUCH_THE_SYSTEM


def _is_arithmetic(text: str) -> bool:
    try:
        return _is_inert(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        return False


def _is_inert(node: ast.expr) -> bool:
    """A string may stand only as a name or a number; elsewhere SymPy would evaluate it."""
    match node:
        case ast.Constant(value):
            return isinstance(value, (int, float))
        case ast.Name(name):
            return bool(_SYMBOL.fullmatch(name))
        case ast.Call(ast.Name("Symbol" | "Float" as kind), [ast.Constant(str(text))], keywords):
            pattern = _SYMBOL if kind == "Symbol" else _NUMBER
            return bool(pattern.fullmatch(text)) and all(_is_inert(word.value) for word in keywords)
        case ast.Call(ast.Name(name), operands, []):
            return name in _SIZE_FUNCTIONS and all(map(_is_inert, operands))
        case ast.BinOp() | ast.UnaryOp() | ast.Compare():
            parts = ast.iter_child_nodes(node)
            return all(_is_inert(part) for part in parts if isinstance(part, ast.expr))
    return False
