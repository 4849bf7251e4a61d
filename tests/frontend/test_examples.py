"""Nested arguments and results, and the `example` option."""

import types
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from ferrule import InputError, ModelError, UnsupportedError
from ferrule.frontend import Example, Trees
from ferrule.ir import Slot

Pair = namedtuple("Pair", "key value")
A, B, VALUE = np.zeros(1), np.ones(2), Trees.VALUE


@dataclass(frozen=True)
class State:
    past: list
    steps: int


def function(x, scale=2, *rest, state=None, **more):
    return x, scale, rest, state, more


def test_tensors_are_named_and_swapped_within_their_own_containers():
    example = Example(function, {"state": State([Pair(A, B)], 3), "x": A, "mask": B}, Trees())
    assert list(example.tensors) == ["x", "state.past.0.0", "state.past.0.1", "mask"]
    state = {"past": [(VALUE, VALUE)], "steps": 3}
    assert example.parameters == {"x": VALUE, "scale": 2, "state": state, "mask": VALUE}
    results = example.call(function, "abcd")
    assert results == ("a", 2, (), State([Pair("b", "c")], 3), {"mask": "d"})
    assert results[3].past[0].value == "c"


def test_variadic_arguments():
    assert list(Example(function, (A, 5, A, B), Trees()).tensors) == ["x", "rest.0", "rest.1"]


@pytest.mark.parametrize(
    ("example", "error", "message"),
    [
        (None, InputError, "needs `example`"),
        ({"scale": 1}, InputError, "does not fit the model's parameters"),
        ((types.SimpleNamespace(inner=[A]),), UnsupportedError, "Ferrule cannot reach"),
        ({"x": [A], "x.0": B}, ModelError, "flatten to the name 'x.0'"),
    ],
)
def test_a_bad_example(example, error, message):
    with pytest.raises(error, match=message):
        Example(function, example, Trees())


def test_the_names_of_results():
    tree, names = Trees().named_results((VALUE, None, [VALUE]))
    assert (tree, names) == ((Slot("output"), None, [Slot("output.2.0")]), ["output", "output.2.0"])
    assert Trees().named_results({"logits": VALUE})[1] == ["logits"]
