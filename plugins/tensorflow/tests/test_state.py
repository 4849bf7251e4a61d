"""What a model keeps between calls: harmless writes compile, and state is refused by name."""

import logging
import random
import sys
import threading
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import ferrule
from ferrule.testing import assert_close, noise
from opcases import covers

X = noise(2, 3)


class Keeper(tf.Module):
    def __init__(self, step):
        self.step, self.variable = step, tf.Variable(tf.ones([2, 3]))
        self.calls, self.last, self.seen, self.table = 0, None, [], {}

    def __call__(self, x):
        return self.step(self, x)


def counted(self, x):
    self.calls += 1
    self.seen.append(1)
    self.last = x + 1
    return self.last * 2


def memo(self, x):
    if "ramp" not in self.table:
        self.table["ramp"] = tf.range(3.0)
    return x * self.table["ramp"]


def scratch(self, x):
    self.variable.assign(x)
    self.variable.assign_add(x * x)
    return self.variable * 2


def built_late(self, x):
    if self.last is None:
        self.last = tf.Variable(tf.random.normal([3]))
    return x * self.last


@pytest.mark.parametrize("step", [counted, memo, scratch, built_late])
def test_harmless_writes(step):
    net = Keeper(step)
    model = ferrule.compile(net, example=(X,))
    for x in (X, -X, X + 1):
        assert_close(model(x), net(tf.constant(x)).numpy())


def warmed_up(self, x):
    self.calls += 1
    return -x if self.calls > 1000 else x


def delayed(self, x):
    y, self.last = x if self.last is None else self.last, x
    return y


def anchored(self, x):
    return x - self.table.setdefault("first", x)


def listed(self, x):
    self.seen.append(1)
    return x * (len(self.seen) // 1000)


def rarely(_, x):
    return -x if random.random() < 1e-9 else x


def drawn(_, x):
    return x * np.random.rand()  # noqa: NPY002


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (warmed_up, "calls"),
        (delayed, "last"),
        (anchored, "table"),
        (listed, "seen"),
        (rarely, "random.random"),
        (drawn, "np.random.rand"),
    ],
)
def test_state_in_python_is_refused(step, name):
    net = Keeper(step)
    with pytest.raises(ferrule.UnsupportedError, match=f"keeps state in '{name}['.]"):
        ferrule.compile(net, example=(X,))
    assert (net.calls, net.last, net.seen, net.table) == (0, None, [], {})


def test_state_in_a_keras_layer_is_refused():
    class Warming(keras.Layer):
        calls, call = 0, warmed_up

    with pytest.raises(ferrule.UnsupportedError, match=r"keeps state in '.*\.calls'"):
        ferrule.compile(keras.Sequential([keras.Input([3]), Warming()]))


def test_a_write_counts_though_the_chosen_output_does_not_wait_for_it():
    variable = tf.Variable(X)

    @tf.function
    def function(x):
        y = x + variable
        variable.assign(y)
        return {"y": y, "negative": -x}

    assert_close(ferrule.compile(function, example=(X,), outputs=["negative"])(X), -X)
    with pytest.raises(ferrule.UnsupportedError, match="AssignVariableOp changes"):
        ferrule.compile(function, example=(X,), outputs=["y"])


def test_a_swallowed_error_is_refused():
    def normalised(_, x):
        try:
            return x / x.numpy().max()
        except AttributeError:
            return x

    with pytest.raises(ferrule.UnsupportedError, match="catches the AttributeError"):
        ferrule.compile(Keeper(normalised), example=(X,))


@covers("ferrule::taken")
def test_a_tensor_in_a_branch_that_is_not_taken():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [], "x")
        tf.negative(tf.raw_ops.Switch(data=x, pred=x < 0)[0], "inner")
    model = ferrule.compile(graph, outputs=["inner"])
    assert model(2) == -2
    with pytest.raises(ferrule.InputError, match="'inner' is within a branch"):
        model(-2)


def test_other_threads_are_left_alone(capsys, caplog):
    def settings():
        return sys.stdout, sys.stderr, list(warnings.filters), logging.root.manager.disable

    def bystander():
        print("printed", settings() == before)
        logging.getLogger("bystander").warning("logged")

    @tf.autograph.experimental.do_not_convert
    def step(_, x):
        thread = threading.Thread(target=bystander)
        thread.start()
        thread.join()
        return -x

    before, tracer = settings(), sys.gettrace()
    ferrule.compile(Keeper(step), example=(X,))
    assert capsys.readouterr().out == "printed True\n"
    assert caplog.messages == ["logged"]
    assert (settings(), sys.gettrace()) == (before, tracer)
