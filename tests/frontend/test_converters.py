import pytest

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import ConverterMap


def converter(function, **options):
    converters = ConverterMap()
    converters.add("Op", **options)(function)
    return converters.find("Op")


def versioned(*ranges, label=""):
    converters = ConverterMap()
    for since, until in ranges:
        converters.add("Op", since=since, until=until)(lambda since=since: f"{label}{since}")
    return converters


def chosen(converters, version):
    found = converters.find("Op", version)
    return found and found.function()


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (1, None),
        (2, "2"),
        (5, "2"),
        (6, "6"),
        (8, "6"),
        (9, None),
        (13, "13"),
        (99, "13"),
        (None, "13"),
    ],
)
def test_version_ranges(version, expected):
    assert chosen(versioned((13, None), (2, None), (6, 9)), version) == expected


def test_one_converter_per_version():
    with pytest.raises(ValueError, match="Op already has a converter since version 2"):
        versioned((2, None), (2, 5))


def test_maps_combine_without_changing_each_other():
    first = versioned((1, None), (5, None), label="old")
    both = ConverterMap(first, versioned((5, None), label="new"))
    assert [chosen(both, 4), chosen(both, 5), chosen(first, 5)] == ["old1", "new5", "old5"]
    assert [(item.op_type, item.since) for item in both] == [("Op", 1), ("Op", 5)]
    assert both.find("Other") is None


def test_inputs_attributes_and_context_arrive():
    convert = converter(lambda a, b=None, c="c", *, k, j=2, context: (a, b, c, k, j, context))
    assert convert(["a", None, "C"], {"k": 1}, "ctx") == ("a", None, "C", 1, 2, "ctx")
    assert convert(["a", None, None, None], {"k": 1, "j": 0}, "")[:5] == ("a", None, "c", 1, 0)


def test_any_number_of_inputs_and_attributes():
    convert = converter(lambda *parts, **rest: (parts, rest), ignores=["momentum"])
    assert convert([1, 2, 3], {"k": 1, "momentum": 2}, None) == ((1, 2, 3), {"k": 1})


@pytest.mark.parametrize("name", ["dilation", "x", "context"])
def test_an_unread_attribute_is_refused(name):
    convert = converter(lambda x, *, context, k=0: (x, context, k), ignores=["momentum"])
    with pytest.raises(UnsupportedError, match=f"does not read the attribute '{name}'$"):
        convert([1], {"k": 1, "momentum": 2, name: 3}, None)


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([1], {"k": 1}, "lacks its input 'b'"),
        ([None, 2], {"k": 1}, "lacks its input 'a'"),
        ([1, 2, 3], {"k": 1}, "has 3 inputs, but takes at most 2"),
        ([1, 2], {}, "lacks its attribute 'k'"),
    ],
)
def test_a_malformed_node_is_refused(inputs, attributes, message):
    with pytest.raises(ModelError, match=message):
        converter(lambda a, b, *, k: (a, b, k))(inputs, attributes, None)


def test_a_later_map_wins_at_every_version_that_it_covers():
    own, added = ConverterMap(), ConverterMap()
    own.add("Op", since=1)(abs)
    own.add("Op", since=9)(min)
    added.add("Op", since=4, until=12)(max)
    both = ConverterMap(own, added)
    assert [both.find("Op", at).function for at in (3, 4, 9, 11, 12)] == [abs, max, max, max, min]
