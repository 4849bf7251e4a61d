"""Decomposing: only where it is needed, and never into a crash."""

import pytest
import torch
from torch.testing import assert_close

import ferrule
from ferrule.frontend import ConverterMap
from ferrule_pytorch import decompositions
from ferrule_pytorch.converters import all_converters
from ferrule_pytorch.graphs import operator_name
from harness import Function, noise

aten = torch.ops.aten


def exported(function):
    return torch.export.export(Function(function), (noise(2, 3),))


def operators(program):
    return {
        operator_name(node.target) for node in program.graph.nodes if node.op == "call_function"
    }


def test_a_program_that_converts_as_it_is_is_not_traced_again():
    program = exported(lambda x: x.relu() + x)
    assert decompositions.decomposed(program, all_converters()) is program


def again(x):
    return aten.relu.default(x)


def writing(x):
    return torch.ops.prims.copy_to(torch.empty_like(x), x)


def failing(x):
    raise RuntimeError(x.shape)


@pytest.mark.parametrize("decomposition", [again, writing, failing])
def test_an_operator_whose_decomposition_fails_stays_whole(monkeypatch, decomposition):
    table = {aten.relu.default: decomposition}
    monkeypatch.setattr(decompositions, "_aten_decompositions", lambda: table)
    assert operators(decompositions.decomposed(exported(torch.relu), ConverterMap())) == {
        "aten::relu"
    }


def test_a_library_that_is_defined_late_is_decomposed_or_named():
    decompositions.decomposed(exported(torch.Tensor.relu_), all_converters())
    library = torch.library.Library("ferrule_test", "FRAGMENT")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: x + x, "CompositeImplicitAutograd")
    library.define("opaque(Tensor x) -> Tensor")
    library.impl("opaque", torch.clone, "CompositeExplicitAutograd")
    x = noise(2, 3)
    assert_close(ferrule.compile(exported(torch.ops.ferrule_test.double))(x), [2 * x])
    with pytest.raises(ferrule.UnsupportedError, match="ferrule_test::opaque"):
        ferrule.compile(exported(torch.ops.ferrule_test.opaque))
