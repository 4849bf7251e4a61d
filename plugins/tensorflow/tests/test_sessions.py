"""Models that assign their variables, compiled with state="auto" and held against eager mode."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import ferrule
from ferrule.frontend.reading import read_source
from ferrule.targets.state import Update, with_state_in_place
from ferrule.testing import assert_close, noise
from opcases import covers

INPUTS = [noise(2, 3, seed=seed) for seed in range(5)]
SPEC = tf.TensorSpec([2, 3], name="x")


class Keeper(tf.Module):
    def __init__(self, step):
        self.step, self.calls = step, 0
        self.h = tf.Variable(noise(2, 3, seed=9), name="h")
        self.other = tf.Variable(noise(2, 3, seed=8), name="other")
        self.rows = tf.Variable(noise(4, 3, seed=7), name="rows")
        self.position = tf.Variable(0, name="position")
        self.cache = tf.Variable(tf.zeros([0, 3]), shape=[None, 3], name="cache")

    def __call__(self, x):
        return self.step(self, x)


def check(source, inputs, expected, folder, **options):
    """Returns the names of the state."""
    reading = read_source(source, state="auto", **options)
    model = ferrule.compile(reading.convert())
    (name,), (output,) = ([port.name for port in ports] for ports in (model.inputs, model.outputs))

    def results(runner, some):
        return [runner.run({name: x})[output] for x in some]

    for _ in range(2):
        with reading.borrowing():
            assert_close(results(reading, inputs), expected)
    session = model.session()
    assert_close(results(session, inputs[:2]), expected[:2])
    for each in session.fork(), session:
        assert_close(results(each, inputs[2:]), expected[2:])
    session.reset()
    model.save(folder / "model.ferrule")
    for each in session, ferrule.load(folder / "model.ferrule").session():
        assert_close(results(each, inputs), expected)
    return {item.input for item in reading.model.state}


def in_order(self, x):
    before = self.h * 2
    self.h.assign_add(x)
    between = self.h * 3
    self.h.assign_sub(x * x)
    return before + between * self.h


def delayed(self, x):
    y = self.h + x
    self.h.assign(self.other)
    self.other.assign(x)
    return y


def among_harmless_writes(self, x):
    self.calls += 1
    self.position.assign_add(1)
    self.other.assign(x * 2)
    return self.h.assign_add(self.other) * 1


def scattered(self, x):
    at = self.position.assign((self.position + 1) % 3) + tf.range(2)
    self.rows.scatter_update(tf.IndexedSlices(x[:1], at[:1]))
    self.rows.scatter_add(tf.IndexedSlices(x, at * 0))
    self.rows.scatter_sub(tf.IndexedSlices(tf.constant(0.5), at))
    seen = tf.gather(self.rows, at)
    self.rows.scatter_min(tf.IndexedSlices(x + 1, at))
    self.rows.scatter_max(tf.IndexedSlices(x - 1, at))
    return self.rows[:2] + self.rows[2:] * seen


def scattered_by_element(self, x):
    at = [[0, 1], [3, 2], [1, 0]]
    self.rows.scatter_nd_add(at, x[0])
    self.rows.scatter_nd_sub(at, x[1])
    self.rows.scatter_nd_min(at, x[0] + 1)
    self.rows.scatter_nd_max(at, x[0] - 1)
    y = self.rows * 1
    self.rows.scatter_nd_update([[2]], x[:1])
    self.rows[1:3, 1].assign(x[:, 0])
    return y


def growing(self, x):
    self.cache.assign(tf.concat([self.cache, x], 0))
    return tf.cumsum(self.cache)


def in_a_branch(self, x):
    self.other.assign(x)
    if x[0, 0] > 0:
        self.h.assign_add(self.other)
    else:
        self.other.assign(self.h * 2)
    return self.h + self.other


def in_a_loop(self, x):
    self.h.assign(self.h * 0.5)
    total = x
    for _ in tf.range(self.position.assign_add(1)):
        total += self.h
        if total[0, 0] > 0:
            self.h.assign_add(x)
        self.h.assign(tf.tanh(self.h))
    return total + self.h


def in_a_call(self, x):
    advance = tf.function(lambda change: self.h.assign_add(change) * 1)
    return advance(x) * self.h + advance(x * x)


@pytest.mark.parametrize("kind", ["module", "function", "saved"])
@pytest.mark.parametrize(
    ("step", "state"),
    [
        (in_order, {"h"}),
        (delayed, {"h", "other"}),
        (among_harmless_writes, {"h"}),
        (scattered, {"rows", "position"}),
        (scattered_by_element, {"rows"}),
        (growing, {"cache"}),
        (in_a_branch, {"h"}),
        (in_a_loop, {"h", "position"}),
        (in_a_call, {"h"}),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
def test_variables_are_carried(step, state, kind, tmp_path):
    eager, net = Keeper(step), Keeper(step)
    expected = [eager(tf.constant(x)).numpy() for x in INPUTS]
    source, options = net, {"example": (INPUTS[0],)}
    if kind != "module":
        source, options = tf.function(net.__call__, input_signature=[SPEC]), {}
    if kind == "saved":
        tf.saved_model.save(net, tmp_path / "saved", signatures=source)
        source = tmp_path / "saved"
    with pytest.raises(ferrule.UnsupportedError, match='state="auto"'):
        ferrule.compile(source, **options)
    assert check(source, INPUTS, expected, tmp_path, **options) == state


@covers("""
    AssignAddVariableOp AssignSubVariableOp ResourceScatterAdd ResourceScatterMax ResourceScatterMin
    ResourceScatterNdAdd ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdSub
    ResourceScatterNdUpdate ResourceScatterSub ResourceScatterUpdate ResourceStridedSliceAssign
""")
def test_every_kind_of_write(tmp_path):
    def step(self, x):
        return in_order(self, x) + scattered(self, x) + scattered_by_element(self, x)[2:]

    eager = Keeper(step)
    expected = [eager(tf.constant(x)).numpy() for x in INPUTS]
    check(Keeper(step), INPUTS, expected, tmp_path, example=(INPUTS[0],))


def test_a_cache_is_appended_to_in_place():
    graph = ferrule.import_model(Keeper(growing), example=(INPUTS[0],), state="auto")
    assert [item.update for item in with_state_in_place(graph)[1]] == [Update.APPEND]


@pytest.mark.parametrize("kind", ["live", "file"])
@pytest.mark.parametrize("layer", [keras.layers.SimpleRNN, keras.layers.LSTM, keras.layers.GRU])
def test_stateful_layers(layer, kind, tmp_path):
    layers = [layer(4, stateful=True, return_sequences=True, dropout=0.1), layer(2, stateful=True)]
    net = keras.Sequential([keras.Input((None, 3), batch_size=2), *layers])
    inputs = [noise(2, length, 3, seed=length) for length in (3, 1, 4, 2)]
    net(inputs[0])  # sessions start from what this leaves
    source = net
    if kind == "file":
        net.save(source := tmp_path / "net.keras")
        net = keras.saving.load_model(source)
    twin = keras.models.clone_model(net)
    twin.set_weights(net.get_weights())
    for own, other in zip(twin.layers, net.layers, strict=True):
        for variable, value in zip(own.states, other.states, strict=True):
            variable.assign(value)
    state = check(source, inputs, [twin(x).numpy() for x in inputs], tmp_path)
    assert len(state) == sum(len(each.states) for each in net.layers)


def test_a_chosen_output_still_takes_the_whole_step():
    variable = tf.Variable(INPUTS[0])

    @tf.function(input_signature=[SPEC])
    def function(x):
        y = x + variable
        variable.assign(y)
        return {"y": y, "negative": -x}

    session = ferrule.compile(function, outputs=["y"], state="auto").session()
    assert_close([session(x) for x in INPUTS], [function(x)["y"].numpy() for x in INPUTS])


def remembers_a_read(self, x):
    if not hasattr(self, "first"):
        self.first = self.h * 1
    return self.h.assign_add(x) - self.first


def counts_into_a_variable(self, x):
    self.calls += 1
    y = x + self.h
    self.h.assign(x * self.calls)
    return y


def writes_in_a_condition(self, x):
    return tf.while_loop(lambda _: self.position.assign_add(1) % 3 > 0, lambda y: (y * 2,), (x,))


def multiplies_rows(self, x):
    return self.h.scatter_mul(tf.IndexedSlices(x, [1, 0])) * 1


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (remembers_a_read, "keeps state in"),
        (counts_into_a_variable, "keeps state in 'calls'"),
        (writes_in_a_condition, "AssignAddVariableOp changes"),
        (multiplies_rows, "ResourceScatterMul changes"),
    ],
)
@pytest.mark.parametrize("state", [None, "auto"])
def test_what_cannot_be_carried(step, reason, state):
    with pytest.raises(ferrule.UnsupportedError, match=reason) as caught:
        ferrule.compile(Keeper(step), example=(INPUTS[0],), state=state)
    assert "auto" not in str(caught.value)


def test_a_write_of_another_shape_is_an_error():
    variable = tf.Variable(np.zeros(2, np.float32))
    function = tf.function(lambda x: variable.assign_add(x) * 1, [tf.TensorSpec([None])])
    with pytest.raises(ferrule.InputError):
        ferrule.compile(function, state="auto").session()(np.ones(1, np.float32))
