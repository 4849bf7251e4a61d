import keras
import numpy as np
import pytest
from keras import layers

import ferrule
from ferrule import testing
from harness import noise
from networks import enliven

X, Y = noise(2, 3), noise(2, 4)


def names(ports):
    return [port.name for port in ports]


@pytest.fixture(scope="module")
def towers():
    left, right = keras.Input([3], name="left"), keras.Input([4], name="aside")
    joined = layers.Dropout(0.5)(layers.BatchNormalization()(layers.concatenate([left, right])))
    outputs = [layers.Dense(2, name=name)(joined) for name in ("score", "margin")]
    return enliven(keras.Model([left, right], outputs), [noise(8, 3), noise(8, 4)])


def eagerly(model, inputs):
    return [result.numpy() for result in keras.tree.flatten(model(inputs))]


def test_inputs_and_outputs_have_their_layers_names_and_one_batch(towers):
    model = ferrule.compile(towers)
    assert (names(model.inputs), names(model.outputs)) == (["left", "aside"], ["score", "margin"])
    assert {str(port.shape[0]) for port in (*model.inputs, *model.outputs)} == {"batch"}
    testing.assert_close(model([X, Y]), eagerly(towers, [X, Y]))
    assert ferrule.verify(towers, {"left": X, "aside": Y}).ok


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_files_and_their_bytes(towers, tmp_path, name):
    towers.save(tmp_path / name)
    for source in (tmp_path / name, (tmp_path / name).read_bytes()):
        testing.assert_close(list(ferrule.compile(source)([X, Y])), eagerly(towers, [X, Y]))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(ferrule.ModelError, match=f"{name} is .*damaged"):
        ferrule.compile(tmp_path / name)


def test_an_exported_recurrent_model(tmp_path):
    source = enliven(keras.Sequential([keras.Input([None, 3], name="steps"), layers.LSTM(2)]))
    source.export(str(tmp_path), verbose=False)
    steps = noise(2, 4, 3)
    results = ferrule.compile(tmp_path).run({"steps": steps})
    testing.assert_close([results["output_0"]], eagerly(source, steps))


def test_dicts_in_and_out():
    inputs = {"z": keras.Input([3], name="z"), "a": keras.Input([3], name="a")}
    source = keras.Model(inputs, {"less": inputs["z"] - inputs["a"], "also": inputs["a"] * 2})
    results = ferrule.compile(source)({"z": X, "a": X[::-1]})
    testing.assert_close([results["less"], results["also"]], [X - X[::-1], X[::-1] * 2])


def test_shapes_frees_a_size_that_the_model_declares():
    source = keras.Sequential([keras.Input([4, 3], 2, name="x"), layers.GlobalAveragePooling1D()])
    model = ferrule.compile(source, shapes={"x": ("batch", "length", 3)})
    testing.assert_close(model(noise(1, 7, 3)), noise(1, 7, 3).mean(1))


def test_a_subclass_is_traced_on_its_example():
    class Gate(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.dropout = layers.Dense(3), layers.Dropout(0.5)

        def call(self, x, context, training=False):
            return self.dropout(x * self.dense(context), training=training)

    source = Gate()
    with pytest.raises(ferrule.ModelError, match="no weights yet"):
        ferrule.compile(source, example=(X, Y))
    expected = source(X, Y).numpy()
    with pytest.raises(ferrule.InputError, match="needs `example`"):
        ferrule.compile(source)
    model = ferrule.compile(
        source, example=(X[:1], Y[:1]), shapes={"x": ("n", 3), "context": ("n", 4)}
    )
    testing.assert_close(model(X, context=Y), expected)


def test_a_layer_by_itself():
    testing.assert_close(ferrule.compile(layers.ReLU(0.5), example=(X,))(X), X.clip(0, 0.5))


def test_lookup_layers():
    words = keras.Input([None], dtype="string")
    ids = layers.StringLookup(vocabulary=["b", "a", "c"])(words)
    source = keras.Model(words, layers.IntegerLookup(vocabulary=[3, 1])(ids))
    text = np.array([["a", "c"], ["other", "b"]], object)
    testing.assert_close([ferrule.compile(source)(text)], eagerly(source, text))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_lambda_needs_trust(tmp_path, name):
    doubled = layers.Lambda(lambda x: x * 2, output_shape=(3,))
    keras.Sequential([keras.Input([3]), doubled]).save(tmp_path / name)
    with pytest.raises(ferrule.ModelError, match=r"Lambda.*trust=True"):
        ferrule.compile(tmp_path / name)
    testing.assert_close(ferrule.compile(tmp_path / name, trust=True)(X), X * 2)


def test_a_file_of_weights_alone(towers, tmp_path):
    towers.save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(ferrule.ModelError, match="holds no model"):
        ferrule.compile(tmp_path / "model.weights.h5")
