"""What a model keeps between calls: refused by name if results depend on it, and else compiled."""

import collections
import functools
import io
import logging
import random
import types
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule
from harness import noise

FREE = {"x": ("n", 4)}
TOTAL, TALLY = 0, {"calls": 0}


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0


class Keeper(nn.Module):
    """Has something of every kind to keep things in, and `step` for its `forward`."""

    shared = 0

    def __init__(self, step):
        super().__init__()
        self.step, self.nothing, self.count, self.items = step, None, 0, []
        self.plain, self.number, self.array = torch.zeros(3, 4), torch.zeros(()), np.zeros(2)
        self.nested = types.SimpleNamespace(table={"h": (torch.zeros(4),)}, slots=Slotted())
        self.delay, self.ticks = collections.deque([None] * 3), iter(range(10**9))
        self.register_buffer("buffer", torch.zeros(3, 4))
        self.register_buffer("large", torch.zeros(8, 4))
        self.row, self.inner = self.buffer[0], nn.Linear(4, 4)
        self.eval()

    def forward(self, x):
        return self.step(self, x)

    def contents(self):
        tensors = self.plain, self.number, self.buffer, self.large, self.inner.weight
        others = self.nothing, self.count, self.items, self.array, self.delay, Keeper.shared
        nested = self.nested.table, self.nested.slots.count
        return repr([*tensors, *others, *nested, list(vars(self)), TOTAL, TALLY])


def cases(table):
    def add(*details):
        def register(step):
            table.append(pytest.param(step, *details, id=step.__name__))
            return step

        return register

    return add


STATEFUL, HARMLESS = [], []
stateful, harmless = cases(STATEFUL), cases(HARMLESS)


@stateful("plain", None)
def assigned(self, x):
    self.plain = self.plain + x
    return self.plain


@stateful("buffer", None)
def buffer_assigned(self, x):
    self.buffer = self.buffer + x
    return self.buffer


@stateful("plain", None)
def in_place(self, x):
    return self.plain.add_(1) * x


@stateful("inner.weight", None)
def through_data(self, x):
    self.inner.weight.data.mul_(2)
    return self.inner(x)


@stateful("buffer", None)
def read_under_another_name(self, x):
    y = x + self.row
    self.buffer.copy_(x)
    return y


@stateful("nothing", None)
def first_input(self, x):
    if self.nothing is None:
        self.nothing = x.mean()
    return x - self.nothing


@stateful("nothing", None)
def first_draw(self, x):
    if self.nothing is None:
        self.nothing = torch.randn(4)
    return x + self.nothing


@stateful("nothing", None)
def made_then_shifted(self, x):
    if self.nothing is None:
        self.nothing = torch.zeros(3, 4), torch.zeros(3, 4)
    old, new = self.nothing
    y = x + old
    old.copy_(new), new.copy_(x)
    return y


@stateful("nested.table.h", None)
def deep_within(self, x):
    self.nested.table["h"] = (self.nested.table["h"][0] + x[0],)
    return x * self.nested.table["h"][0]


@stateful("count", None)
def late_branch(self, x):
    self.count += 1
    return x * 2 if self.count > 1000 else x


@stateful("count", None)
def late_branch_on_text(self, x):
    self.count += 1
    return x * 2 if f"{self.count}".endswith("000") else x


@stateful("count", None)
def late_branch_on_kept_text(self, x):
    self.count += 1
    text = str(self.count)
    return x * 2 if text == "1000" else x


@stateful("number", None)
def late_branch_on_a_tensor(self, x):
    self.number += 1
    return x * 2 if float(self.number * 1) > 1000 else x


@stateful("plain", None)
def listed(self, x):
    self.plain += 1
    return x * 2 if self.plain.tolist()[0][0] > 1000 else x


@stateful("nested.slots", None)
def in_a_slot(self, x):
    self.nested.slots.count += 1
    return x * (self.nested.slots.count // 100)


@stateful("items", None)
def long_history(self, x):
    self.items.append(x)
    return x * 2 if len(self.items) > 1000 else x


@stateful("delay", None)
def delayed(self, x):
    self.delay.append(x)
    old = self.delay.popleft()
    return x if old is None else old


@stateful("array", None)
def in_an_array(self, x):
    self.array[0] += 0.001
    return x * int(self.array[0])


@stateful("ticks", None)
def iterator(self, x):
    return x * (next(self.ticks) // 100)


@stateful("random.random", None)
def pythons_random_numbers(_, x):
    return x * 2 if random.random() < 1e-9 else x


@stateful("Keeper.shared", None)
def in_the_class(self, x):
    type(self).shared += 1
    return x * self.shared


@stateful("TOTAL", None)
def in_a_global(_, x):
    global TOTAL  # noqa: PLW0603
    TOTAL = TOTAL + x
    return TOTAL


def count_a_call():
    TALLY["calls"] += 1
    return TALLY["calls"]


@stateful("TALLY.calls", None)
def in_a_helper_that_hides_errors(_, x):
    try:
        return x * int(count_a_call() > 1000)
    except Exception:
        return x * 0


@stateful("large", FREE)
def left_by_a_longer_call(self, x):
    self.large[: x.shape[0]] = x
    return self.large.sum(0)


@stateful("count", FREE)
def longest_so_far(self, x):
    self.count = max(self.count, x.shape[0])
    return x / self.count


@stateful("count", FREE)
def after_a_long_call(self, x):
    was_long, self.count = self.count > 1000, x.shape[0]
    return x * 2 if was_long else x


@stateful("nothing", FREE)
def table_scaled_by_its_length(self, x):
    n = x.shape[0]
    if self.nothing is None or self.nothing.shape[0] < n:
        self.nothing = torch.arange(n) / n
    return x * self.nothing[:n, None]


@pytest.mark.parametrize(("step", "name", "shapes"), STATEFUL)
def test_state_is_refused_by_name(step, name, shapes):
    net = Keeper(step)
    before = net.contents()
    with pytest.raises(ferrule.UnsupportedError, match=f"keeps state in .*'{name}"):
        ferrule.compile(net, example=noise(3, 4), shapes=shapes)
    assert net.contents() == before
    assert next(net.ticks) == 0


@harmless(FREE)
def growing_tables(self, x):
    n = x.shape[0]
    if n > self.count:
        angles = torch.outer(torch.arange(n).float(), self.inner.bias[:2])
        self.count, self.nothing = n, torch.cat([angles, angles], -1).cos()[None]
        self.mask = torch.ones(n, n).tril()
    return self.mask[:n, :n] @ (x * self.nothing[0, :n])


@harmless(FREE)
def table_for_the_last_size(self, x):
    if self.count != x.shape[0]:
        self.count, self.nothing = x.shape[0], torch.arange(x.shape[0]) / x.shape[0]
    return x * self.nothing[:, None]


@harmless(None)
def memo_by_shape(self, x):
    if x.shape not in self.nested.table:
        self.nested.table[x.shape] = self.inner.weight.exp()
    return x @ self.nested.table[x.shape]


@functools.cache
def ramp(n):
    return torch.arange(n)


@harmless(None)
def reported_count(self, x):
    self.count += 1
    print(f"call {self.count:4d} of {x.ndim} axes", self.count, file=io.StringIO())
    logging.getLogger("model").warning("call %s", self.count)
    return x * 2


@harmless(None)
def cached_function(_, x):
    return x * ramp(4)


@harmless(None)
def scratch(self, x):
    self.buffer.copy_(x)
    self.plain.zero_().add_(x)
    self.large[1:4] = x
    self.large[5] = x[0]
    return self.buffer * self.plain + self.large.sum(0)


@harmless(None)
def scratch_made_on_demand(self, x):
    if self.nothing is None:
        self.nothing = torch.empty_like(x)
    return torch.mul(x, 2, out=self.nothing) + 1


@harmless(FREE)
def part_of_a_scratch(self, x):
    self.large[: x.shape[0]] = x
    return self.large[: x.shape[0]] * 2


@harmless(None)
def evaluated(_, x):
    exec("y = x * 2", names := {"x": x})
    return names["y"]


@harmless(FREE)
def records(self, x):
    self.nothing = x.softmax(-1)
    self.count += x.shape[0]
    self.number += 1
    self.buffer += x.sum()
    self.items.append(self.nothing.detach())
    count_a_call(), next(self.ticks), random.random()
    return self.nothing * 2


@pytest.mark.parametrize(("step", "shapes"), HARMLESS)
def test_what_no_result_depends_on_compiles(step, shapes, monkeypatch):
    monkeypatch.setitem(TALLY, "calls", 0)
    net = Keeper(step)
    before = net.contents()
    model = ferrule.compile(net, example=noise(3, 4), shapes=shapes)
    assert net.contents() == before
    for seed, rows in enumerate((3, 6, 2, 1) if shapes else (3, 3)):
        with torch.no_grad():
            assert_close(model(noise(rows, 4, seed=seed)), net(noise(rows, 4, seed=seed)))


def test_state_of_functions_and_methods():
    total = torch.zeros(4)

    def closure(x):
        nonlocal total
        total = total + x
        return total

    def default(x, seen=[]):  # noqa: B006
        seen.append(x)
        return sum(seen)

    class Filter:
        last = 0

        def step(self, x):
            y, self.last = x - self.last, x
            return y

    for function, name in (closure, "total"), (default, "seen"), (Filter().step, "last"):
        with pytest.raises(ferrule.UnsupportedError, match=f"keeps state in '{name}'"):
            ferrule.compile(function, example=noise(4))
    assert_close(total, torch.zeros(4))


def test_an_exported_program_may_have_scratch_but_no_state():
    x = noise(3, 4)
    net = Keeper(scratch)
    assert_close(ferrule.compile(torch.export.export(net, (x,)))(x), Keeper(scratch)(x))
    with pytest.raises(ferrule.UnsupportedError, match="keeps state in 'plain'"):
        ferrule.compile(torch.export.export(Keeper(in_place), (x,)))


def test_verify_leaves_the_module_as_it_was():
    net = Keeper(records)
    before = net.contents()
    assert ferrule.verify(net, (noise(3, 4),)).finding is None
    assert net.contents() == before


def counts_unless_traced(self, x):
    if not hasattr(x, "fake_mode"):
        self.count += 1
        self.buffer += 1
    return x * max(self.count, 1)


def writes_unless_traced(_, x):
    y = x + 1
    if not hasattr(x, "fake_mode"):
        x.zero_()
    return y


@pytest.mark.parametrize(
    ("step", "kind"), [(counts_unless_traced, "state"), (writes_unless_traced, "write")]
)
def test_verify_sees_what_a_model_hides_from_the_tracer(step, kind):
    net, x = Keeper(step), noise(3, 4)
    before = net.contents()
    assert ferrule.verify(net, (x,)).finding.cause == kind
    assert net.contents() == before
    assert_close(x, noise(3, 4))


class Scripted(nn.Module):
    reads: torch.jit.Final[str]

    def __init__(self, reads):
        super().__init__()
        self.reads, self.calls, self.last = reads, 0, torch.zeros(4)
        self.register_buffer("steps", torch.tensor(0))
        self.eval()

    def forward(self, x):
        y = x * 2
        if self.reads == "calls" and self.calls > 1000:
            y = x
        if self.reads == "last":
            y = y + self.last
        if self.reads == "steps":
            y = y * int(self.steps)
        self.calls += 1
        self.last = x
        self.steps.add_(1)
        return y


def scripted(reads):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        return torch.jit.script(Scripted(reads))


@pytest.mark.parametrize("name", ["calls", "last", "steps"])
@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: nn.Sequential(net).eval()])
def test_state_in_torchscript(name, wrap):
    net = scripted(name)
    with pytest.raises(ferrule.FerruleError, match=f"keeps state in .*{name}|cannot trace"):
        ferrule.compile(wrap(net), example=noise(4))
    assert (net.calls, net.steps, net.last.sum()) == (0, 0, 0)


def test_records_in_torchscript():
    assert_close(ferrule.compile(scripted(""), example=noise(4))(noise(4)), noise(4) * 2)
