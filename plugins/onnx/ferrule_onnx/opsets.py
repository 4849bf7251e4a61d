"""Domains and their versions, and what becomes of an opset that is newer than the converters."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import Converter, ConverterMap
from ferrule_onnx.converters import families
from ferrule_onnx.protos import OperatorSetIdProto

NEWEST_OPSET = 29
"""The last version of the default domain that the converters are written for."""

_SEPARATOR = "::"


def normalize_domain(domain: str) -> str:
    """A domain's name; the default domain, which has two, is the empty string."""
    return "" if domain == "ai.onnx" else domain


def qualify(domain: str, name: str) -> str:
    """An operator's key in the converter map."""
    return f"{domain}{_SEPARATOR}{name}" if domain else name


def unqualify(op_type: str) -> tuple[str, str]:
    """The domain and the name in an operator's key."""
    domain, _, name = op_type.rpartition(_SEPARATOR)
    return domain, name


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each imported domain. Of several imports of one, the highest counts."""
    ordered = sorted(imports, key=lambda item: item.version)
    return {normalize_domain(item.domain): item.version for item in ordered}


def version_of(domain: str, name: str, opsets: Mapping[str, int]) -> int | None:
    """The version at which to look up an operator's converter.

    Past `NEWEST_OPSET` there are no converters, so an operator that the installed `onnx` knows to
    be unchanged since then is looked up there.
    """
    version = opsets.get(domain)
    if version is None and not domain:  # any other is taken at its newest, as in ONNX Runtime
        raise ModelError("the model imports no opset for the domain 'ai.onnx'")
    if domain or version is None or version <= NEWEST_OPSET:
        return version
    from onnx import defs  # noqa: PLC0415 (slow; see `protos`)

    if version > defs.onnx_opset_version():
        raise UnsupportedError(
            f"the model has opset {version}, but ferrule-onnx knows those up to {NEWEST_OPSET}; "
            "with a newer onnx package it converts the operators that have not changed since"
        )
    unchanged = defs.has(name) and defs.get_schema(name, version).since_version <= NEWEST_OPSET
    return NEWEST_OPSET if unchanged else version


def known_converters() -> ConverterMap:
    """Every converter, with those of the default domain ending at `NEWEST_OPSET`."""
    return _KnownConverters()


class _KnownConverters(ConverterMap):
    """It imports no more families than it must to find an operator."""

    def find(self, op_type: str, version: int | None = None) -> Converter | None:
        family = next((family for family in families() if family.find(op_type)), ConverterMap())
        if (converter := family.find(op_type, version)) is None:
            return None
        converter = _ending(converter)
        is_outdated = version and converter.until and version >= converter.until
        return None if is_outdated else converter

    def __iter__(self) -> Iterator[Converter]:
        return map(_ending, ConverterMap(*families()))


@functools.cache
def _ending(converter: Converter) -> Converter:
    domain, _ = unqualify(converter.op_type)
    is_open = converter.until is None and not domain
    return dataclasses.replace(converter, until=NEWEST_OPSET + 1) if is_open else converter
