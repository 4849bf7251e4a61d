import shutil

import numpy as np
import pytest
import tensorflow as tf

import ferrule
from ferrule import testing
from ferrule.frontend import ReadOptions
from ferrule_tensorflow.plugin import TensorFlowFrontend
from harness import noise
from opcases import covers

v1 = tf.compat.v1
X = noise(2, 3)
ROWS = tf.TensorSpec([None, 3], tf.float32, "rows")


class Scorer(tf.Module):
    def __init__(self):
        self.weights, self.bias = tf.Variable(noise(3, 4)), tf.Variable(noise(4))
        self.offset = tf.constant(noise(200, 4))
        pairs = tf.lookup.KeyValueTensorInitializer(["cat", "dög"], np.int64([7, 8]))
        self.table = tf.lookup.StaticHashTable(pairs, -1)
        self.learned = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.5)
        self.learned.insert(np.int64([8, -1]), [2.0, 3.0])

    @tf.function(input_signature=[ROWS])
    def __call__(self, rows):
        scores = rows @ self.weights + self.bias + self.offset[5]
        return {"scores": scores, "best": tf.argmax(scores, 1)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(self, words):
        return {"worth": self.learned.lookup(self.table.lookup(words))}


@pytest.fixture(scope="module")
def scorer():
    return Scorer()


@pytest.fixture(scope="module")
def folder(scorer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer")
    signatures = {"serving_default": scorer.__call__, "words": scorer.look_up}
    tf.saved_model.save(scorer, str(folder), signatures)
    return folder


@pytest.mark.parametrize(
    "opened",
    [
        lambda folder: folder,
        lambda folder: folder / "saved_model.pb",
        lambda folder: tf.saved_model.load(str(folder)),
    ],
    ids=["folder", "file", "loaded"],
)
def test_the_signatures_keep_their_names(scorer, folder, opened):
    source = opened(folder)
    results = ferrule.compile(source)(rows=X)
    assert results.keys() == {"scores", "best"}
    for name, expected in scorer(X).items():
        testing.assert_close(results[name], expected.numpy())
    words = ferrule.compile(source, frontend_options={"signature": "words"})
    assert list(words(["dög", "cat", "emu"])["worth"]) == [2, 0.5, 3]


def test_the_functions_of_a_loaded_model(scorer, folder):
    loaded = tf.saved_model.load(str(folder))
    for source in (loaded.__call__, loaded.signatures["serving_default"]):
        testing.assert_close(ferrule.compile(source)(X)["scores"], scorer(X)["scores"].numpy())


def test_it_matches_tensorflows_loader(folder):
    testing.check(folder, {"rows": X}, free={}, others=[{"rows": noise(5, 3)}], opt_levels=[2])


def test_one_output_of_a_signature(folder):
    assert list(ferrule.compile(folder, outputs=["best"]).run({"rows": X})) == ["best"]


def test_an_unknown_signature(folder):
    with pytest.raises(
        ferrule.InputError, match=r"no signature 'other'.*'serving_default', 'words'"
    ):
        ferrule.compile(folder, frontend_options={"signature": "other"})


@pytest.mark.parametrize("pattern", ["*.index", "*.data*"])
@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x")])
def test_missing_or_damaged_variables(folder, tmp_path, pattern, spoil):
    copy = shutil.copytree(folder, tmp_path / "copy")
    spoil(next((copy / "variables").glob(pattern)))
    with pytest.raises(ferrule.ModelError, match="from the folder 'variables'"):
        ferrule.compile(copy)


@pytest.mark.parametrize("pattern", ["saved_model.pb", "variables/*.index", "variables/*.data*"])
def test_a_pointer_in_the_place_of_a_file(folder, tmp_path, pattern):
    path = next(shutil.copytree(folder, tmp_path / "copy").glob(pattern))
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ferrule.ModelError, match=f"{path.name} is a Git LFS pointer"):
        ferrule.compile(tmp_path / "copy")


def save_v1(folder, build, *, as_text=False):
    """`build` returns the signature's inputs and outputs, and the op to run at start-up."""
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, outputs, main_op = build()
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def(inputs, outputs)
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"predict": signature}, main_op=main_op
        )
        builder.save(as_text)
    return folder


@pytest.mark.parametrize(("use_resource", "as_text"), [(False, False), (True, True)])
def test_tensorflow_1_with_a_partitioned_variable_and_a_table(tmp_path, use_resource, as_text):
    def build():
        x = v1.placeholder(tf.int64, [None])
        parts = v1.get_variable(
            "w", [5, 2], partitioner=v1.fixed_size_partitioner(2), use_resource=use_resource
        )
        pairs = tf.lookup.KeyValueTensorInitializer(np.int64([30, 10]), np.int64([4, 1]))
        rows = v1.lookup.StaticHashTable(pairs, 0).lookup(x)
        y = tf.gather(tf.concat(list(parts), 0), rows)
        return {"ids": x}, {"vectors": y}, v1.tables_initializer()

    folder = save_v1(tmp_path / "model", build, as_text=as_text)
    testing.check(folder, {"ids": np.int64([10, 20, 30])}, opt_levels=[2])


@covers("Placeholder")
def test_a_placeholder_that_the_signature_omits(tmp_path):
    def build():
        x, keep = (v1.placeholder(tf.float32, [], name) for name in ("x", "keep"))
        return {"x": x}, {"y": x * keep}, None

    with pytest.raises(ferrule.ModelError, match=r"keep.*not one of the inputs"):
        ferrule.compile(save_v1(tmp_path / "model", build))


def test_the_start_up_is_not_run_to_compile_nor_untrusted_to_verify(tmp_path):
    target = tmp_path / "written"

    def build():
        x = v1.placeholder(tf.float32, [])
        return {"x": x}, {"y": -x}, tf.io.write_file(str(target), "text")

    folder = save_v1(tmp_path / "model", build)
    assert ferrule.compile(folder)(2.0) == {"y": -2}
    with pytest.raises(ferrule.UnsupportedError, match="WriteFile touches files"):
        ferrule.verify(folder, {"x": 2.0})
    assert not target.exists()
    assert ferrule.verify(folder, {"x": 2.0}, trust=True).ok


@pytest.mark.pretrained
def test_variables_over_two_gigabytes(tmp_path):
    module, rows = tf.Module(), 2**20 + 2**16
    module.table = tf.Variable(tf.random.stateless_uniform([rows, 512], [1, 2]))
    module.embed = tf.function(
        lambda ids: tf.gather(module.table, ids), [tf.TensorSpec([None], tf.int32)]
    )
    tf.saved_model.save(module, str(tmp_path), module.embed)
    ids = np.int32([0, rows - 1])
    for source in (module.embed, tmp_path):
        (result,) = ferrule.compile(source).run({"ids": ids}).values()
        testing.assert_close(result, module.embed(ids).numpy())


def test_a_model_that_is_saved_again_while_it_is_read(tmp_path):
    def save(value):
        net = tf.Module()
        net.scale = tf.Variable(tf.fill([300], value))
        net.serve = tf.function(lambda x: x * net.scale, input_signature=[tf.TensorSpec([300])])
        tf.saved_model.save(net, tmp_path, signatures=net.serve)

    save(1.0)
    model = TensorFlowFrontend().read(tmp_path, ReadOptions())
    save(2.0)
    with pytest.raises(ferrule.ModelError, match="changed while the model was being read"):
        dict(model.graph.constants)
