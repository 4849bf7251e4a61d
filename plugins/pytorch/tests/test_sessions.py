"""Models that keep state, compiled with `state` and held against eager PyTorch step by step."""

import collections
import copy
import io
import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule
import test_state
from ferrule.frontend.reading import read_source
from harness import noise
from test_state import Keeper, cases

FREE = {"x": ("n", 4)}
STREAMING = []
streaming = cases(STREAMING)


class Streamer(Keeper):
    def __init__(self, step):
        torch.manual_seed(0)
        super().__init__(step)
        self.lstm, self.norm = nn.LSTM(4, 4), nn.BatchNorm1d(4)
        self.keys, self.values, self.legacy = torch.zeros(0, 4), torch.zeros(0, 4), torch.empty(0)
        self.layers, self.table = [torch.zeros(4)] * 3, {}
        self.window = collections.deque([torch.zeros(4)] * 2, maxlen=2)
        self.gain, self.is_new = 1.0, True
        self.register_buffer("positions", noise(64, 4, seed=9))
        self.eval()


def steps(shapes, count=6):
    rows = (3, 1, 5, 2, 1, 4) if shapes else (3,) * 6
    return [noise(n, 4, seed=seed) for seed, n in enumerate(rows[:count])]


def eagerly(net, inputs):
    with torch.no_grad():
        return [copy.deepcopy(net(x.clone())) for x in inputs]


def names(source, **options):
    return {item.input for item in ferrule.import_model(source, state="auto", **options).state}


def check_sessions(model, inputs, expected, folder):
    session = model.session()
    assert_close([session(x) for x in inputs[:2]], expected[:2])
    twin = session.fork()
    for each in session, twin:
        assert_close([each(x) for x in inputs[2:]], expected[2:])
    session.reset()
    model.save(folder / "model.ferrule")
    for each in session, ferrule.load(folder / "model.ferrule").session():
        assert_close([each(x) for x in inputs], expected)


for step, state in {
    test_state.assigned: {"plain"},
    test_state.buffer_assigned: {"buffer"},
    test_state.in_place: {"plain"},
    test_state.through_data: {"inner.weight"},
    test_state.first_input: {"nothing", "<started>"},
    test_state.made_then_shifted: {"nothing.0", "nothing.1", "<started>"},
    test_state.deep_within: {"nested.table.h.0"},
    test_state.in_a_slot: {"nested.slots"},
}.items():
    streaming(state, None)(step)
streaming({"large"}, FREE)(test_state.left_by_a_longer_call)


@streaming({"keys", "values"}, FREE)
def attention(self, x):
    self.keys, self.values = torch.cat([self.keys, x]), torch.cat([self.values, self.inner(x)])
    return (x @ self.keys.T).softmax(-1) @ self.values


@streaming({"keys"}, FREE)
def asks_whether_it_is_empty(self, x):
    y = x if self.keys.shape[0] == 0 else x + self.keys.mean(0)
    self.keys = torch.cat([self.keys, x])
    return y


@streaming({"keys"}, FREE)
def sliding_window(self, x):
    self.keys = torch.cat([self.keys, x])[-7:]
    return self.keys.sum(0)


@streaming({"keys", "values"}, None)
def windows_of_two_lengths(self, x):
    self.keys, self.values = torch.cat([self.keys, x])[-7:], torch.cat([self.values, x])[-11:]
    return self.keys.sum(0) + self.values.sum(0)


@streaming({"legacy"}, FREE)
def starts_without_a_shape(self, x):
    self.legacy = torch.cat([self.legacy, x])
    return self.legacy.cumsum(0)


@streaming({"nothing", "<started>"}, FREE)
def cache_that_starts_otherwise(self, x):
    self.nothing = x * 2 if self.nothing is None else torch.cat([self.nothing, x])
    return self.nothing.cumsum(0)


@streaming({"nothing"}, FREE)
def cache_that_starts_as_none(self, x):
    self.nothing = x if self.nothing is None else torch.cat([self.nothing, x])
    return self.nothing.cumsum(0)


@streaming({"nothing.0", "nothing.1", "<started>"}, FREE)
def recurrent(self, x):
    y, self.nothing = self.lstm(x, self.nothing)
    return y


@streaming({"count"}, FREE)
def offset(self, x):
    y = x + self.positions[self.count : self.count + x.shape[0]]
    y = y * torch.arange(self.count, self.count + x.shape[0])[:, None]
    self.count += x.shape[0]
    return y


@streaming({"count", "positions"}, FREE)
def preallocated_cache(self, x):
    end = self.count + x.shape[0]
    self.positions[self.count : end] = x
    self.count = end
    return self.positions[:end].sum(0)


@streaming({"count", "large"}, None)
def ring(self, x):
    self.large[self.count] = x[0]
    self.count = (self.count + 3) % 8
    return self.large.cumsum(0)


@streaming({"gain"}, None)
def decay(self, x):
    self.gain *= 0.9
    return x * self.gain


@streaming({"number"}, None)
def tensor_counter(self, x):
    self.number += 1
    return x / self.number


@streaming({"plain"}, None)
def written_through_a_view(self, x):
    self.plain[1].add_(x[0])
    return self.plain * x


@streaming({"layers.0", "layers.1", "layers.2"}, FREE)
def in_a_list(self, x):
    for index, h in enumerate(self.layers):
        x = self.inner(x + h).tanh()
        self.layers[index] = x[-1]
    return x


@streaming({"window.0", "window.1"}, None)
def in_a_deque(self, x):
    y = x + self.window[0]
    self.window.append(x[0])
    return y


@streaming({"table.a", "items.0", "<started>"}, None)
def in_containers_that_start_empty(self, x):
    self.table["a"] = self.table.get("a", 1) + x
    if not self.items:
        self.items.append(torch.ones(4))
    self.items[0] = self.items[0] * x[0]
    return self.table["a"] + self.items[0]


@streaming({"plain", "<started>"}, None)
def flagged(self, x):
    if self.nothing is None:
        self.nothing = self.inner.weight.exp()
    self.plain = x if self.is_new else self.plain + x
    self.is_new = False
    return self.plain @ self.nothing


@streaming({"nothing", "<started>"}, None)
def first_call_sets_something_else(self, x):
    if self.nothing is None:
        self.nothing, self.gain = torch.zeros(3, 4), 3.0
    self.nothing = self.nothing + x
    return self.nothing * self.gain


@streaming({"layers.1", "layers.2"}, FREE)
def among_memos_and_records(self, x):
    n = x.shape[0]
    if n > self.count:
        self.count, self.nothing = n, torch.ones(n, n).tril()
    self.number += 1
    self.items.append(x * 2)
    self.last = x.softmax(-1)
    self.large[:n] = x
    self.layers = [self.layers[1], self.layers[2], x[0]]
    return self.nothing[:n, :n] @ self.large[:n] + self.layers[0]


@pytest.mark.parametrize(("step", "state", "shapes"), STREAMING)
def test_state_is_carried(step, state, shapes, tmp_path):
    net, inputs = Streamer(step), steps(shapes)
    before = net.contents()
    reading = read_source(net, example=inputs[0], shapes=shapes, state="auto")
    assert {item.input for item in reading.model.state} == state
    expected = eagerly(Streamer(step), inputs)
    with reading.borrowing():
        results = [reading.run({"x": x.numpy()})["output"] for x in inputs]
    assert_close(list(map(torch.from_numpy, results)), expected)
    assert net.contents() == before
    check_sessions(ferrule.compile(reading.convert()), inputs, expected, tmp_path)
    assert_close(eagerly(net, inputs), expected)


def shared_after_a_call(self, x):
    y = self.plain.add_(x) + self.buffer2
    self.buffer2 = self.plain
    return y


def shares_a_scratch(self, x):
    self.large[:3] = x
    y = self.large[:3] - self.plain
    self.plain = self.large[:3]
    return y


def shares_a_list(self, x):
    self.items[:] = [x]
    y = x + self.layers[0]
    self.layers = self.items = [x * 2]
    return y


def spelt(self, x):
    self.gain += 1
    return x if f"{self.gain}".startswith("5") else -x


def toggled(self, x):
    self.is_new = not self.is_new
    return x if self.is_new else -x


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (test_state.read_under_another_name, "'buffer'"),
        (test_state.late_branch, "'count'.*depends on the values"),
        (test_state.late_branch_on_a_tensor, "'number'"),
        (test_state.listed, "'plain'"),
        (test_state.long_history, "'items' does not keep one form"),
        (test_state.delayed, "'delay'"),
        (test_state.in_an_array, "'array'"),
        (test_state.iterator, "'ticks'"),
        (spelt, "makes text of a number"),
        (toggled, "'is_new' does not keep one form"),
        (shared_after_a_call, "'plain' is also held under another name"),
        (shares_a_scratch, "'large' is also held under another name"),
        (shares_a_list, "'layers' is also held under another name"),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
def test_what_cannot_be_carried_is_refused_by_name(step, reason):
    net = Streamer(step)
    net.buffer2 = torch.zeros(3, 4)
    before = net.contents()
    with pytest.raises(ferrule.UnsupportedError, match=reason) as caught:
        ferrule.compile(net, example=noise(3, 4), state="auto")
    assert 'state="auto"' not in str(caught.value)
    assert net.contents() == before


@pytest.mark.parametrize("view", [lambda array: array, lambda array: torch.from_numpy(array[1:])])
def test_state_that_is_shared_through_numpy_is_refused(view):
    net = Streamer(lambda self, x: self.total.add_(x) + torch.as_tensor(self.other).sum())
    array = noise(3, 4).numpy()
    net.total, net.other = torch.from_numpy(array), view(array)
    with pytest.raises(ferrule.UnsupportedError, match="'total' is also held under another name"):
        ferrule.compile(net, example=noise(3, 4), state="auto")


@pytest.mark.parametrize(
    ("step", "helps"),
    [(test_state.assigned, True), (test_state.in_place, True), (test_state.iterator, False)],
)
def test_a_refusal_names_the_option_where_it_helps(step, helps):
    with pytest.raises(ferrule.UnsupportedError) as caught:
        ferrule.compile(Keeper(step), example=noise(3, 4))
    assert ('state="auto"' in str(caught.value)) == helps


@pytest.mark.parametrize("step", [test_state.scratch, test_state.memo_by_shape])
def test_harmless_writes_are_no_state(step):
    assert names(Keeper(step), example=noise(3, 4)) == set()


class Attention(nn.Module):
    """Causal attention over a cache that is kept in one of the usual ways."""

    def __init__(self, way):
        super().__init__()
        self.way, self.position = way, 0
        length = 0 if way == "empty" else 4096
        self.register_buffer("cache", None if way == "none" else torch.zeros(1, 2, length, 2))
        self.eval()

    def forward(self, x):
        new = x.view(1, x.shape[0], 2, 2).transpose(1, 2)
        start, self.position = self.position, self.position + x.shape[0]
        places = torch.arange(x.shape[0]) + start
        if self.way == "slice":
            self.cache[:, :, start : self.position] = new
            keys = self.cache[:, :, : self.position]
        elif self.way == "index":
            keys = self.cache.index_copy_(2, places, new)
        else:
            keys = self.cache = new if self.cache is None else torch.cat([self.cache, new], 2)
        mask = torch.arange(keys.shape[2]) <= places[:, None]
        return nn.functional.scaled_dot_product_attention(new, keys, keys, mask)


@pytest.mark.parametrize(
    ("way", "update"),
    [("none", "APPEND"), ("empty", "APPEND"), ("slice", "SCATTER"), ("index", "SCATTER")],
)
def test_a_cache_is_written_in_place(way, update, tmp_path):
    inputs = steps(FREE)
    model = ferrule.compile(Attention(way), example=inputs[1], shapes={"*": ("n", 4)}, state="auto")
    updates = {item.state.input: item.update.name for item in model.session()._runner.carried}
    assert updates == {"position": "REPLACE", "cache": update}
    check_sessions(model, inputs, eagerly(Attention(way), inputs), tmp_path)


def test_a_full_cache_is_an_error():
    net = Streamer(preallocated_cache)
    session = ferrule.compile(net, example=noise(3, 4), shapes=FREE, state="auto").session()
    session(noise(60, 4))
    with pytest.raises(ferrule.InputError):
        session(noise(5, 4))
    assert session.state["count"] == 60


def test_a_session_starts_where_the_module_is():
    net, inputs = Streamer(recurrent), steps(None)
    eagerly(net, inputs[:2])
    session = ferrule.compile(net, example=inputs[0], state="auto").session()
    expected = eagerly(net, inputs)
    assert_close([session(x) for x in inputs], expected)


def lazily(self, x):
    if self.nothing is None:
        self.nothing = x.new_zeros(x.shape[0], 4)
    self.nothing = self.inner(self.nothing + x).tanh()
    return self.nothing


def broadcast(self, x):
    self.gains = self.gains * 0.5 + x
    return self.gains


@pytest.mark.parametrize("step", [lazily, broadcast])
def test_the_first_call_sets_the_batch(step):
    net = Streamer(step)
    net.gains = torch.ones(1, 4)
    model = ferrule.compile(net, example=noise(3, 4), shapes=FREE, state="auto")
    for batch in 1, 5:
        session, inputs = model.session(), [noise(batch, 4, seed=seed) for seed in range(3)]
        assert_close([session(x) for x in inputs], eagerly(copy.deepcopy(net), inputs))
    with pytest.raises(ferrule.InputError):
        session(noise(2, 4))


TOTAL = torch.zeros(4)


def test_closures_and_globals():
    inner, last = Streamer(test_state.assigned), torch.zeros(4)

    def step(x):
        global TOTAL
        nonlocal last
        y, last, TOTAL = inner(x) + last * TOTAL, x[0], TOTAL + x[1]
        return y

    model = ferrule.compile(step, example=noise(3, 4), state="auto")
    session, inputs = model.session(), steps(None)
    assert_close([session(x) for x in inputs], eagerly(step, inputs))


def test_a_large_counter_is_exact():
    net = Streamer(lambda self, x: setattr(self, "count", self.count + 1) or x.long() + self.count)
    net.count, inputs = 2**60, steps(None)
    session = ferrule.compile(net, example=inputs[0], state="auto").session()
    assert_close([session(x) for x in inputs], eagerly(net, inputs), rtol=0, atol=0)


@pytest.mark.parametrize(
    "advance",
    [
        lambda n: (n * 6364136223846793005 + 12345) % (2**61 - 1),
        lambda n: n + 2**61,
        lambda n: (n + 7) ** 3,
        lambda n: (n + 1) << 20,
    ],
    ids=["product", "sum", "power", "shift"],
)
def test_a_counter_that_outgrows_64_bits_is_an_error(advance):
    def step(self, x):
        self.count = advance(self.count)
        return x + self.count % 7

    net, x = Streamer(step), noise(3, 4)
    session = ferrule.compile(net, example=x, state="auto").session()

    def agree():
        for _ in range(6):
            assert_close(session(x), net(x))

    with pytest.raises(ferrule.InputError, match="outgrows 64 bits"):
        agree()


class Delay(nn.Module):
    """Its results read `older`, and only `older` reads `newer`."""

    def __init__(self):
        super().__init__()
        for seed, name in enumerate(["older", "newer", "scratch", "record"]):
            self.register_buffer(name, noise(3, 4, seed=seed))
        self.eval()

    def forward(self, x):
        y = self.scratch.copy_(x * 2) + self.older
        self.older.copy_(self.newer)
        self.newer.copy_(x)
        self.record += 1
        return y


@pytest.mark.parametrize("kind", ["module", "program", "functional", "file", "script"])
def test_buffers(kind, tmp_path):
    source, inputs, options = Delay(), steps(None), {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if kind in ("module", "script"):
            options["example"] = inputs[0]
            source = torch.jit.script(source) if kind == "script" else source
        else:
            source = torch.export.export(source, (inputs[0],))
            source = source.run_decompositions() if kind == "functional" else source
    if kind == "file":
        torch.export.save(source, file := io.BytesIO())
        source = file.getvalue()
    with pytest.raises(ferrule.UnsupportedError, match=r'older.*state="auto"'):
        ferrule.compile(source, **options)
    reading, expected = read_source(source, state="auto", **options), eagerly(Delay(), inputs)
    assert len(reading.model.state) == 2
    for _ in range(2):
        with reading.borrowing():
            results = [reading.run({"x": x.numpy()})["output"] for x in inputs]
        assert_close(list(map(torch.from_numpy, results)), expected)
    check_sessions(ferrule.compile(reading.convert()), inputs, expected, tmp_path)


def test_named_pairs_in_nested_arguments(tmp_path):
    lstm, inputs = nn.LSTM(4, 5).eval(), steps(FREE)
    pairs = {"hx.0": "output.1.0", "hx.1": "output.1.1"}
    example = inputs[0], (torch.ones(1, 5), torch.ones(1, 5))
    model = ferrule.compile(lstm, example=example, shapes={"input": ("n", 4)}, state=pairs)
    with torch.no_grad():
        expected = lstm(torch.cat(inputs))[0].split([len(x) for x in inputs])
    check_sessions(model, inputs, list(expected), tmp_path)


def test_named_pairs_do_not_cover_what_a_module_keeps():
    with pytest.raises(ferrule.UnsupportedError, match='state="auto"'):
        ferrule.compile(Keeper(test_state.assigned), example=noise(3, 4), state={"x": "output"})
