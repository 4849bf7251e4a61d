"""A model's call structure in a file."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ferrule.errors import ModelError, UnsupportedError, quoted
from ferrule.format.records import Record, deeper, expect, read_float, shown, tagged, write_float
from ferrule.ir import Signature, Slot

_TAGS = ("slot", "tuple", "list", "dict", "float", "complex", "bytes")


def write_signature(signature: Signature) -> dict[str, Any]:
    """The JSON form of a signature."""
    return {
        "parameters": [[name, _write_tree(tree)] for name, tree in signature.parameters.items()],
        "results": _write_tree(signature.results),
        "frontend": signature.frontend or "",
    }


def _write_tree(tree: object) -> object:
    match tree.item() if isinstance(tree, np.generic) else tree:
        case Slot(name):
            return {"slot": name}
        case Mapping() as fields:
            return {"dict": [list(map(_write_tree, pair)) for pair in fields.items()]}
        case list() as branches:
            return {"list": list(map(_write_tree, branches))}
        case tuple() as branches:
            return {"tuple": list(map(_write_tree, branches))}
        case float() as number:
            return {"float": write_float(number)}
        case complex() as number:
            return {"complex": [write_float(number.real), write_float(number.imag)]}
        case bytes() as data:
            return {"bytes": data.hex()}
        case (None | int() | str()) as plain:
            return plain
    raise UnsupportedError(
        f"its arguments or results include the constant {shown(tree)}, and a file can hold only "
        "numbers, strings and None there"
    )


def read_signature(item: object, inputs: Collection[str], outputs: Collection[str]) -> Signature:
    """The inverse of `write_signature`, for a graph with these inputs and outputs."""
    record = Record(item, "parameters", "results", "frontend")
    parameters = {
        expect(name, str): _read_tree(tree, inputs, 0)
        for name, tree in _pairs(record["parameters"])
    }
    results = _read_tree(record["results"], outputs, 0)
    return Signature(parameters, results, record.get("frontend", str) or None)


def _pairs(item: object) -> list[Any]:
    return [expect(pair, list) for pair in expect(item, list)]


def _read_tree(item: object, slots: Collection[str], depth: int) -> object:
    def branch(part: object) -> object:
        return _read_tree(part, slots, deeper(depth))

    if item is None or isinstance(item, (int, str)):
        return item
    tag, content = tagged(item, _TAGS)
    if tag == "slot":
        if expect(content, str) not in slots:
            raise ModelError(f"its signature has {quoted(content)}, which its graph lacks")
        return Slot(content)
    if tag == "dict":
        return {branch(key): branch(part) for key, part in _pairs(content)}
    if tag == "float":
        return read_float(content)
    if tag == "complex":
        return complex(*map(read_float, expect(content, list)))
    if tag == "bytes":
        return bytes.fromhex(expect(content, str))
    return (list if tag == "list" else tuple)(map(branch, expect(content, list)))
