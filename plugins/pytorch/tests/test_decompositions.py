"""Decomposing: only where it is needed, and never into a crash."""

import pytest
import torch
from torch.testing import assert_close

import ferrule
from ferrule.frontend import ConverterMap
from ferrule_pytorch.converters import all_converters
from ferrule_pytorch.exported import decompositions
from ferrule_pytorch.exported.graphs import operator_name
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


def test_an_ordinary_network_is_not_traced_again(monkeypatch):
    nn = torch.nn
    layers = nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.ReLU(True), nn.Dropout(), nn.Flatten()
    net = nn.Sequential(*layers).eval()
    nn.init.normal_(net[1].running_mean)
    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    model = ferrule.compile(net, example=noise(2, 2, 4), shapes={"*": ("n", 2, 4)})
    for rows in (0, 1, 3):
        assert_close(model(noise(rows, 2, 4)), net(noise(rows, 2, 4)))


@pytest.mark.parametrize(
    "alias",
    [
        lambda y: y.reshape(-1),
        lambda y: y.to(torch.float32),
        lambda y: y.flatten(1),
        torch.Tensor.contiguous,
        lambda y: torch.dropout(y, 0.5, False),
        lambda y: torch.dropout(y, 0, True),
        lambda y: torch.alpha_dropout(y, 0.5, False),
        lambda y: torch.feature_dropout(y, 0.5, False),
        lambda y: torch.feature_alpha_dropout(y, 0.5, False),
    ],
)
def test_a_write_that_another_name_can_see_is_not_made_pure(alias):
    def function(x):
        other = alias(y := x * 2)
        other.relu_()
        y.add_(1)
        return y, other

    assert_close(ferrule.compile(function, example=noise(2, 3))(noise(2, 3)), function(noise(2, 3)))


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
