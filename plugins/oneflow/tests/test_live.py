"""Modules and graphs against OneFlow itself."""

import numpy as np
import pytest

import ferrule
from ferrule import InputError, ModelError, UnsupportedError
from ferrule.testing import assert_close, check, noise

flow = pytest.importorskip("oneflow", reason="live tests need OneFlow: Python 3.10 on x86-64")

import cases  # noqa: E402
from cases import Function, Graph, nn, trained  # noqa: E402

X = noise(2, 3)


@pytest.mark.parametrize("family", cases.OPERATORS)
def test_operators(family):
    make, inputs = cases.OPERATORS[family]
    feeds = {f"inputs.{index}": x for index, x in enumerate(inputs)}
    check(trained(make()), feeds, example=inputs, free={}, opt_levels=[2])


def test_softplus():
    check(nn.Softplus(2, 1.5).eval(), {"x": 2 * X}, example=(X,))


def test_nans_and_infinities():
    def function(x, y):
        return flow.maximum(x, y), flow.minimum(x, y[:1]), nn.functional.hardswish(x)

    x, y = np.float32([[np.nan, 1, np.nan, -np.inf, np.inf], [2, np.nan, np.nan, 0, 0]])
    check(Function(function).eval(), {"inputs.0": x, "inputs.1": y}, example=(x, y), free={})


def test_nested_values_and_awkward_names():
    net = trained(cases.AwkwardNames())
    model = ferrule.compile(net, example=cases.AWKWARD_INPUTS)
    assert [port.name for port in model.inputs] == ["x", "pair.0", "pair.1", "mask"]
    x, pair, mask = cases.AWKWARD_INPUTS.values()
    x, pair, mask = flow.tensor(x), list(map(flow.tensor, pair)), flow.tensor(mask)
    actual, expected = model(x, pair, mask=mask), net(x, pair, mask=mask)
    assert list(actual) == list(expected)
    assert_close([y.numpy() for y in actual.values()], [y.numpy() for y in expected.values()])


def test_free_eager_tensors():
    net = trained(cases.FreeTensors())
    check(net, {"x": X}, example=(X,), free={"x": (None, 3)}, others=[{"x": noise(5, 3)}])


def test_a_trace_leaves_nothing_behind_for_the_next():
    offset = flow.ones(3)
    with pytest.raises(ModelError):
        ferrule.compile(Function(lambda x: (x + offset) @ x).eval(), example=(X,))

    def shifted(x):
        return x + flow.tensor([5.0, 6.0, 7.0]) * 2 + offset

    expected = shifted(flow.tensor(X)).numpy()
    assert_close(Graph(Function(shifted))(flow.tensor(X)).numpy(), expected)
    assert_close(ferrule.compile(Function(shifted).eval(), example=(X,))(X), expected)


def test_other_values_become_constants():
    net = Function(lambda x, factor: (x * factor, None, "done")).eval()
    model = ferrule.compile(net, example=(X, 3))
    assert_close(model(X)[0], X * 3)
    assert model(X, 3)[1:] == (None, "done")
    with pytest.raises(InputError, match="compiled in"):
        model(X, 4)


def test_a_graph_is_left_uncompiled():
    graph = Graph(trained(nn.Linear(3, 2)))
    check(graph, {"inputs.0": X}, example=(X,), free={})
    assert graph(flow.zeros(7, 3)).shape == (7, 2)


def test_a_compiled_graph_needs_no_example_and_takes_other_sizes():
    class Scaled(nn.Graph):
        def __init__(self):
            super().__init__()
            self.layer, self.factor = trained(nn.Linear(3, 2)), 0.25

        def build(self, x, shift):
            return self.layer(x).mean(0) * self.factor + shift

    graph, shift = Scaled(), noise(2)
    before = graph(flow.tensor(X), shift=flow.tensor(shift)).numpy()
    assert_close(ferrule.compile(graph)(X, shift), before)
    others = [{"x": noise(5, 3), "shift": shift}]
    check(graph, {"x": X, "shift": shift}, free={"x": ("batch", 3)}, others=others)
    assert_close(graph(flow.tensor(X), shift=flow.tensor(shift)).numpy(), before)


def test_training_mode_is_set_aside():
    net = trained(nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()))
    expected = net(flow.tensor(X)).numpy()
    with pytest.warns(UserWarning, match="training mode"):
        model = ferrule.compile(net.train(), example=X)
    assert all(module.training for module in net.modules())
    assert_close(model(X), expected)


def test_verify():
    assert ferrule.verify(trained(nn.Linear(3, 2)), {"x": X}, example=(X,)).ok


@pytest.mark.parametrize(
    ("function", "example", "error", "message"),
    [
        (flow.relu, None, InputError, "needs `example`"),
        (lambda x: x @ x, (X,), ModelError, "OneFlow cannot build"),
        (lambda x: x if x.sum() > 0 else -x, (X,), ModelError, "OneFlow cannot build"),
        (flow.erfinv, (X,), UnsupportedError, "erfinv"),
    ],
)
def test_refusals(function, example, error, message):
    with pytest.raises(error, match=message):
        ferrule.compile(Function(function).eval(), example=example)
    assert_close(ferrule.compile(nn.ReLU().eval(), example=(X,))(X), np.maximum(X, 0))
