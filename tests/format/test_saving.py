"""What `save` writes, `load` and `compile` give back."""

import concurrent.futures
import dataclasses
import errno
import gc
import os
import pickle
import stat
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.format import Saved, container, opened, read, write
from ferrule.format.pages import is_whole_reading
from ferrule.ir import FLOAT32, Builder, Op, Origin, Signature, Slot, Symbol, TensorType
from ferrule.passes import optimize
from format import layout, models
from samples import SAMPLES
from samples.sample import assert_close, noise

X = noise(5, 4)


def assert_is_linear(model, weights, x=X):
    np.testing.assert_allclose(model(x), x.astype(float) @ weights, 1e-4, 1e-3)


@pytest.mark.parametrize("sample", [*SAMPLES, *models.samples()], ids=str)
def test_a_graph_comes_back_as_it_was(sample, tmp_path):
    graph, _ = sample.graph(free=True)
    optimize(graph, 2)
    write(tmp_path / "file", Saved(graph, 2))
    copy, opt_level = read(tmp_path / "file")
    assert (str(copy), opt_level) == (str(graph), 2)
    for old, new in zip(graph.body.walk(), copy.body.walk(), strict=True):
        assert old.op == new.op
        for a, b in zip(old.inputs, new.inputs, strict=True):
            if a.is_constant and a.dtype != object:
                assert a.constant.tobytes() == b.constant.tobytes()


@pytest.mark.parametrize("kind", [str, Path, bytes, bytearray, memoryview])
def test_a_model_loads_from_a_path_or_bytes(linear, tmp_path, kind):
    model, weights = linear
    model.save(path := tmp_path / "é m.FERRULE")
    source = kind(path if kind in (str, Path) else path.read_bytes())
    for copy in (ferrule.load(source), ferrule.compile(source)):
        assert (copy.inputs, copy.outputs) == (model.inputs, model.outputs)
        assert_is_linear(copy, weights)


def test_the_layout_is_as_specified_and_repeats(saved):
    graph, weights = models.linear()
    data = saved(graph)
    description, stored = layout.take_apart(data)
    assert stored == weights.astype("<f4").tobytes().ljust(64, b"\0")
    assert data.index(stored) % 64 == 0
    assert data == layout.put_together(json_text(data), stored) == saved(graph)
    assert description["opt_level"] == 2


def json_text(data):
    return data[64 : 64 + layout.HEADER.unpack_from(data)[3]]


def test_a_file_moves_between_instruction_sets(saved, monkeypatch):
    graph, weights = models.linear(37, 53)
    data = saved(graph)
    monkeypatch.setenv("FERRULE_ISA", "baseline")
    assert saved(graph) == data
    assert_is_linear(ferrule.load(data), weights, noise(2, 37))


def test_a_loaded_model_does_not_depend_on_its_source(saved, tmp_path):
    halves = noise(4, 3, dtype="float16")
    with Builder() as builder:  # a kernel takes these in another form, and the scalar as a number
        x = builder.input("x", TensorType(halves.dtype, (5, 4)))
        builder.output("y", ops.matmul(x, ops.constant(halves)) * 3)
    data = saved(builder.graph)
    (path := tmp_path / "m.ferrule").write_bytes(data)
    loaded = [ferrule.load(path), ferrule.load(mutable := bytearray(data))]
    path.write_bytes(b"")
    mutable[:] = bytes(len(data))
    for model in loaded:
        model.save(path)
        assert path.read_bytes() == data
        x = X.astype(np.float16)
        assert_close(pickle.loads(pickle.dumps(model))(x), (x @ halves) * np.float16(3), 0.02)


def test_a_model_is_saved_over_the_file_that_it_came_from(linear, tmp_path):
    model, weights = linear
    model.save(path := tmp_path / "m.ferrule")
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    ferrule.load(path).save(link)
    assert_is_linear(ferrule.load(path), weights)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o640)
    assert sorted(tmp_path.iterdir()) == [link, path]


@pytest.mark.parametrize(
    ("failure", "reported"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), ferrule.DeviceError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_save_leaves_the_old_file(linear, tmp_path, monkeypatch, failure, reported):
    def fail(_):
        raise failure

    (path := tmp_path / "m.ferrule").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(reported):
        linear[0].save(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize("path", ["absent/m.ferrule", ".", "", "a\0b", "m.ONNX", None, 3])
def test_a_bad_destination_is_an_input_error(linear, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ferrule.InputError):
        linear[0].save(path)
    assert not list(tmp_path.iterdir())


def test_a_model_goes_through_a_pipe(linear, tmp_path):
    model, weights = linear
    os.mkfifo(path := tmp_path / "pipe")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(model.save, path)
        assert_is_linear(ferrule.load(path), weights)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_weights_are_held_once_and_saved_one_by_one(tmp_path, dtype):
    layers, layer_bytes = 8, 4 * 512 * 512
    with Builder() as builder:
        y = builder.input("x", TensorType(np.dtype(dtype), (1, 512)))
        for seed in range(layers):
            y = ops.tanh(ops.matmul(y, ops.constant(noise(512, 512, dtype=dtype, seed=seed))))
        builder.output("y", y)
    model = ferrule.compile(builder.graph)
    model.save(path := tmp_path / "m.ferrule")
    tracemalloc.start()  # it sees NumPy's arrays, and not the runtime's packed copy
    try:
        model = ferrule.load(path)
        gc.collect()
        tracemalloc.reset_peak()
        model.save(path)
        held, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (held < layer_bytes, most < layers // 2 * layer_bytes) == (True, True)
    if (maps := Path("/proc/self/maps")).exists():
        assert str(path) not in maps.read_text()


def test_a_large_table_is_used_where_it_was_read_but_never_in_the_callers_memory(tmp_path):
    table = noise(1024, 512)
    with Builder() as builder:
        places = builder.input("places", TensorType(np.dtype("int64"), (2,)))
        builder.output("y", ops.gather(ops.constant(table), places, 0))
    (compiled := ferrule.compile(builder.graph)).save(path := tmp_path / "m.ferrule")
    data = bytearray(path.read_bytes())
    models, expected = [compiled, ferrule.load(path), ferrule.load(data)], table[[1023, 5]]
    with opened(path) as lent:
        read = next(iter(lent.graph.body)).inputs[0].constant
        assert [is_whole_reading(x) for x in (read, read.T, read[1:], table)] == [1, 0, 0, 0]
    table[:], data[:] = 0, bytes(len(data))
    path.write_bytes(data)
    gc.collect()
    for model in models:
        np.testing.assert_array_equal(model(np.array([1023, 5])), expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_each_chunk_of_the_weights_is_checked(saved, monkeypatch, threads):
    monkeypatch.setattr(container, "CHUNK", 1000)
    graph, weights = models.linear(37, 53)
    data = saved(graph)
    assert_is_linear(ferrule.load(data, threads=threads), weights, noise(2, 37))
    for at in range(data.index(weights.tobytes()), len(data), 997):
        with pytest.raises(ferrule.ModelError, match="weights do not match"):
            ferrule.load(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :], threads=threads)


def test_load_takes_a_seed_and_checks_its_options(saved):
    with Builder() as builder:
        builder.output("y", ops.random("normal", [8], "float32"))
    data = saved(builder.graph)
    first, same, other = (ferrule.load(data, seed=seed)().tolist() for seed in (1, 1, 2))
    assert first == same == ferrule.compile(builder.graph, seed=1)().tolist() != other
    with pytest.raises(ferrule.InputError, match="threads"):
        ferrule.load(data, threads=0)


def test_compile_narrows_a_file_and_optimises_it_further(saved, tmp_path):
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (Symbol("batch"), 4)))
        (inner := ops.exp(x)).name = "inner"
        builder.output("y", inner + ops.exp(x))
    data = saved(builder.graph, opt_level=0)

    def ops_of(model):
        model.save(tmp_path / "again")
        graph = read(tmp_path / "again").graph
        return [node.op.mnemonic for node in graph.body]

    assert ops_of(ferrule.load(data)) == ["exp", "exp", "add"]
    assert ops_of(ferrule.compile(data)) == ["exp", "add"]
    narrowed = ferrule.compile(data, shapes={"x": (5, 4)}, outputs=["inner"])
    assert narrowed.outputs == [ferrule.Port("inner", FLOAT32, (5, 4))]
    assert_close(narrowed(X), np.exp(X))


def test_narrowing_a_file_drops_the_inputs_that_are_not_needed(saved):
    with Builder() as builder:
        x, y, z = (builder.input(name, TensorType(FLOAT32, (Symbol(name), 4))) for name in "xyz")
        builder.outputs({"alone": ops.exp(x), "sized": ops.iota(y.shape[0]), "all": x + y + z})
    data = saved(builder.graph)
    for name, feeds, expected in [("alone", {"x": X}, np.exp(X)), ("sized", {"y": X}, range(5))]:
        model = ferrule.compile(data, outputs=[name])
        assert [port.name for port in model.inputs] == list(feeds)
        assert_close(model.run(feeds)[name], np.asarray(expected))
        assert ferrule.verify(data, {"x": X, "y": X, "z": X}, outputs=[name]).ok


@dataclasses.dataclass(frozen=True)
class Opaque(Op):
    name = "toy.cube"

    def infer(self, x):
        return x

    def reference(self, x):
        return x**3


@dataclasses.dataclass(frozen=True)
class Decomposed(Opaque):
    def decompose(self, x):
        return x * x * x


def with_op(op):
    with Builder() as builder, builder.origins(Origin("cube_1", "Cube")):
        x = builder.input("x", TensorType(FLOAT32, (Symbol("batch"), 4)))
        (y,) = ops.for_loop(1, [x], lambda _, x: [ops.apply(op, x)])
        builder.output("y", y)
    return builder.graph


def test_a_plugins_op_is_saved_as_its_decomposition(saved):
    data = saved(with_op(Decomposed()))
    assert b"toy.cube" not in data
    assert_close(ferrule.load(data)(X), X**3)


def test_a_plugins_op_with_no_decomposition_is_refused_by_name(saved, tmp_path):
    with pytest.raises(ferrule.UnsupportedError, match=r"toy\.cube, from Cube node 'cube_1'"):
        saved(with_op(Opaque()))
    assert not list(tmp_path.iterdir())


def test_a_constant_that_is_an_object_is_refused(saved):
    graph, _ = models.linear()
    graph.signature = Signature({"x": Slot("x"), "function": print}, Slot("y"))
    with pytest.raises(ferrule.UnsupportedError, match="only numbers, strings and None"):
        saved(graph)


def test_what_could_not_be_loaded_is_not_saved(saved):
    graph, _ = models.linear()
    graph.metadata["version"] = 3
    with pytest.raises(ferrule.ModelError, match=r"cannot save .*expected a string"):
        saved(graph)


def test_shapes_cannot_undo_what_a_file_assumes(saved):
    with Builder() as builder:
        a, b = (builder.input(name, TensorType(FLOAT32, (Symbol("n"), 4))) for name in "ab")
        builder.output("mean", ops.reduce("sum", a) / ops.cast(ops.from_dims(b.size), FLOAT32))
    data = saved(builder.graph)
    with pytest.raises(ferrule.UnsupportedError, match="its size 4 is built"):
        ferrule.import_model(data, shapes={"a": ("n", "m")})
    model = ferrule.compile(data, shapes={"a": (5, 4)})
    assert_close(model(X, X), np.asarray(X.mean()))
    with pytest.raises(ferrule.InputError, match="must share a size, but have 5 and 2"):
        model(X, X[:2])
