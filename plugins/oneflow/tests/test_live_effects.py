"""Writes, state and other effects of a module's Python, against eager OneFlow."""

import functools
import itertools
import logging
import random
import sys
import threading
import warnings

import numpy as np
import pytest

import ferrule
from ferrule import InputError, UnsupportedError
from ferrule.testing import assert_close, noise

flow = pytest.importorskip("oneflow", reason="live tests need OneFlow: Python 3.10 on x86-64")

from oneflow.nn import functional  # noqa: E402

from cases import Function, Graph, nn  # noqa: E402

X = noise(2, 3, 4)
FREE = {"*": ("batch", "length", 4)}


class Keeper(nn.Module):
    """Runs lines of Python that leave their result in `y`."""

    def __init__(self, code):
        super().__init__()
        self.code = code
        self.register_buffer("buffer", flow.ones(2, 3, 4))
        self.tensor, self.array = flow.ones(2, 3, 4), np.ones(4, np.float32)
        self.calls, self.last, self.seen, self.table = 0, None, [], {}
        self.ticks, self.act = itertools.count(), functools.partial(functional.relu, inplace=True)

    def forward(self, x):
        names = {"self": self, "x": x, "y": x * 2, "flow": flow, "random": random}
        exec(self.code, names)
        return names["y"]


def keeper(code):
    return Keeper(code).eval()


def agrees(net, *inputs, **options):
    model = ferrule.compile(net, example=(X,), **options)
    for x in inputs or (X, -X, X + 1):
        expected = net(flow.tensor(x))
        many = isinstance(expected, list)
        assert_close(model(x), [y.numpy() for y in expected] if many else expected.numpy())


VIEWS = [
    lambda y: y[0],
    lambda y: y[:, -1],
    lambda y: y[..., 1::2],
    lambda y: y[None][0, :, 1:],
    lambda y: y.view(-1)[2:],
    lambda y: y.flatten(1),
    lambda y: y.transpose(0, 2),
    lambda y: y.permute(1, 2, 0)[0],
    lambda y: y.unsqueeze(1).squeeze(1),
    lambda y: y.chunk(2, 2)[1],
    lambda y: y.unbind(2)[1],
    lambda y: y.narrow(2, 1, 2),
    lambda y: y.detach(),
    lambda y: y.data,
    lambda y: y.contiguous(),
    lambda y: y.clone(),
    lambda y: flow.slice(y, [[0, 1, 1]]),
]
COPIES = [lambda y: y.transpose(0, 1).reshape(-1), lambda y: y.transpose(1, 2).contiguous()]


def through(views, x):
    results = []
    for take in views:
        y = x * 2
        view, other = take(y), y[..., 1:]
        view += 1
        before = y * 1
        y *= 3
        results += [before, y, view * 1, other * 1]
    return results


def test_a_write_reaches_all_that_share_its_memory():
    agrees(Function(functools.partial(through, VIEWS + COPIES)).eval(), X)


def test_so_it_does_at_free_sizes():
    net = Function(functools.partial(through, VIEWS)).eval()
    agrees(net, X, noise(1, 1, 4), noise(3, 20, 4), shapes=FREE)


def test_a_copy_that_a_size_of_one_would_spare():
    net = Function(functools.partial(through, COPIES)).eval()
    agrees(net, noise(3, 20, 4), shapes=FREE)
    with pytest.raises(InputError, match="copies"):
        ferrule.compile(net, example=(X,), shapes=FREE)(noise(1, 1, 4))


@pytest.mark.parametrize(
    "code",
    [
        "y[0].mul_(x[1]).clamp_(-1, 1); y[1][1:] = 5; y[:, 0] += 1",
        "y[0].copy_(x[1]); y[1, 0].zero_(); y[1, 1].fill_(2)",
        "self.act(y[0]); flow.nn.ReLU(True)(y[1, 1]); v = y[1, 0]; v[v > 0] = 7",
        "t = flow.tensor([1.0, 2, 3, 4]); t[1:].add_(1); y = y * t",
        "y = x.transpose(0, 1).contiguous().relu_()",
        "self.buffer.copy_(x); y = y + self.buffer",
        "self.buffer.zero_(); self.buffer += x; y = y + self.buffer",
        "self.tensor[:, :2] = x[:, 1:]; y = y + self.tensor",
        "self.buffer += x",
        "self.calls += 1; self.seen.append(y); self.last = y",
        "self.last = x + 1; y = y * self.last",
        "if self.last is None: self.last = flow.arange(4) * 2.0\ny = y * self.last",
        "y = y * self.table.setdefault('ramp', flow.arange(4) * 1.0)",
    ],
)
def test_harmless_writes(code):
    agrees(keeper(code))


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("self.buffer.add_(x); y = y + self.buffer", "buffer"),
        ("y = y + self.buffer; self.buffer.copy_(x)", "buffer"),
        ("self.buffer[0].add_(1); y = y + self.buffer", "buffer"),
        ("self.buffer[0] = x[0]; y = y + self.buffer; self.buffer[1] = x[1]", "buffer"),
        ("self.buffer = self.buffer + x; y = self.buffer", "buffer"),
        ("y = y + self.buffer; self.buffer.data = x", "buffer"),
        ("self.tensor.mul_(2); y = y + self.tensor", "the tensor that is written at <string>:1"),
        ("self.calls += 1; y = -y if self.calls > 1000 else y", "calls"),
        ("y = y if self.last is None else y + self.last; self.last = x", "last"),
        ("self.last = x if self.last is None else self.last; y = y - self.last", "last"),
        ("y = y if self.calls else -y; self.calls = 1", "calls"),
        ("self.seen.append(1); y = -y if len(self.seen) > 1000 else y", "seen"),
        ("self.table['n'] = self.table.get('n', 0) + 1; y = y * (self.table['n'] // 99)", "table"),
        ("self.array += 1; y = y * flow.tensor(self.array // 99)", "array"),
        ("y = y * (next(self.ticks) // 99)", "ticks"),
        ("y = y * random.random()", "random.random"),
    ],
)
def test_state_is_refused(code, name):
    net = keeper(code)
    with pytest.raises(UnsupportedError, match=rf"keeps state in '(model\.)?{name}['.]"):
        ferrule.compile(net, example=(X,))
    assert (net.calls, net.last, net.seen, net.table) == (0, None, [], {})
    assert net.array.sum() == 4


def test_a_size_of_the_first_call_is_state():
    net = keeper("self.calls = self.calls or x.shape[1]; y = y * self.calls")
    with pytest.raises(UnsupportedError, match="keeps state"):
        ferrule.compile(net, example=(X,), shapes=FREE)


@pytest.mark.parametrize("code", ["x += 1", "x[0].relu_()", "x.view(-1)[0] = 1", "self.act(x)"])
def test_a_write_to_an_input_is_refused(code):
    with pytest.raises(UnsupportedError, match="writes to one of its inputs"):
        ferrule.compile(keeper(code), example=(X,))


@pytest.mark.parametrize("read", ["float(x.max())", "x.numpy().max()", "x.max().item()"])
def test_a_swallowed_error_is_refused(read):
    net = keeper(f"try: y = y / float({read})\nexcept Exception: pass")
    with pytest.raises(UnsupportedError, match=r"catches the \w+ at <string>:1"):
        ferrule.compile(net, example=(X,))


def test_a_model_may_catch_its_own_errors():
    agrees(keeper("try: y = y * self.missing\nexcept AttributeError: y = y + 1"))


@pytest.mark.parametrize(
    ("code", "kind"),
    [("self.calls += 1; y = y * self.calls; self.buffer += 1", "state"), ("x += 1", "write")],
)
def test_verify_sees_what_a_module_hides_from_the_tracer(code, kind):
    net, x = keeper(f"if not x.is_lazy: {code}"), X.copy()
    assert ferrule.verify(net, (x,)).finding.cause == kind
    assert (net.calls, net.buffer.numpy().max()) == (0, 1)
    assert_close(x, X)


def test_hooks_run():
    net = nn.Sequential(nn.Linear(4, 2), nn.ReLU()).eval()
    net[0].register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    net.register_forward_hook(lambda _, __, y: y * 3 - 1)
    agrees(net)


def test_a_graph_is_compiled_as_it_runs():
    graph = Graph(keeper("y[0].add_(1)"))
    assert_close(ferrule.compile(graph, example=(X,))(X), graph(flow.tensor(X)).numpy())


def test_other_threads_are_left_alone(capsys, caplog):
    def settings():
        return sys.stdout, sys.stderr, logging.root.manager.disable

    def bystander():
        print("printed", settings() == before, flow.ones(2).add_(1).numpy().sum())
        logging.getLogger("bystander").warning("logged")
        warnings.warn("not registered into a nn.Graph", stacklevel=1)

    def function(x):
        thread = threading.Thread(target=bystander)
        thread.start()
        thread.join()
        return -x

    before = settings()
    with pytest.warns(UserWarning, match="not registered"):
        ferrule.compile(Function(function).eval(), example=(X,))
    assert capsys.readouterr().out == "printed True 4.0\n"
    assert caplog.messages == ["logged"]
