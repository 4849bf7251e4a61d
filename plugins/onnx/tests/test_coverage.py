"""Holds the converter map against the installed schemas, and the docs against both."""

import inspect

import onnx_table
from onnx import defs

from ferrule_onnx.converters import families
from ferrule_onnx.opsets import NEWEST_OPSET, known_converters, qualify

LISTED = {qualify(domain, name) for domain, name, _ in onnx_table.not_converted()}


def schemas_in_force():
    """Each operator's key and schema, at every version of its domain at which it is in force."""
    newest = {domain: last for domain, (_, last) in defs.C.schema_version_map().items()}
    newest[""] = min(newest[""], NEWEST_OPSET)
    first = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda item: item.since_version):
        first.setdefault((schema.domain, schema.name), schema.since_version)
    for (domain, name), since in first.items():
        for version in range(since, newest[domain] + 1):
            yield qualify(domain, name), version, defs.get_schema(name, version, domain)


def test_the_page_is_current():
    assert onnx_table.PAGE.read_text(encoding="utf-8") == onnx_table.page(), (
        "run plugins/onnx/tools/onnx_table.py"
    )


def test_every_operator_converts_or_is_listed_with_a_reason():
    missing = [
        (op_type, version)
        for op_type, version, schema in schemas_in_force()
        if (schema.domain or version >= onnx_table.OLDEST_OPSET)
        and op_type not in LISTED
        and known_converters().find(op_type, version) is None
    ]
    assert missing == []


def test_no_operator_is_in_two_families():
    names = [name for family in families() for name in {item.op_type for item in family}]
    assert len(names) == len(set(names))


def test_what_is_listed_does_not_convert():
    assert LISTED.isdisjoint(converter.op_type for converter in known_converters())


def test_every_converter_takes_every_attribute_and_input_of_the_versions_that_it_covers():
    lacking = set()
    for op_type, version, schema in schemas_in_force():
        if converter := known_converters().find(op_type, version):
            parameters = inspect.signature(converter.function).parameters.values()
            kinds = [parameter.kind for parameter in parameters]
            names = {item.name for item in parameters if item.kind is item.KEYWORD_ONLY}
            if inspect.Parameter.VAR_KEYWORD not in kinds:
                unread = schema.attributes.keys() - names - set(converter.ignores)
                lacking |= {(op_type, schema.since_version, name) for name in unread}
            if inspect.Parameter.VAR_POSITIONAL not in kinds:
                untaken = schema.inputs[kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) :]
                lacking |= {(op_type, schema.since_version, item.name) for item in untaken}
    assert sorted(lacking) == []
