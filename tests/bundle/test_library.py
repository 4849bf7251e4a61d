"""A bundle's library against the same model under Python."""

import ctypes
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from bundle import fuzz, models
from bundle.library import SDK, CError, CModel, Tensor, assert_same_bits, c, loaded, tensor_of
from ferrule import _native, ops
from ferrule.ir import FLOAT32, INT64, Builder, State, TensorType, UnrankedType, dims, require
from ferrule.tools.bundling import PROGRAM
from generation import language_models
from runtime.state_cases import BATCH, CASES, LENGTH, TABLE, graph_of
from samples import SAMPLES
from samples.sample import noise


def test_every_op_that_needs_no_python_gives_the_same_bits(tmp_path):
    names = []
    for sample in SAMPLES:
        graph, feeds = sample.graph(free=True)
        model = ferrule.compile(graph)
        try:
            from_c = loaded(model, tmp_path)
        except ferrule.UnsupportedError:
            continue
        assert_same_bits(from_c.run(feeds), model.run(feeds))
        names.append(sample.name)
    assert len(names) > len(SAMPLES) * 3 // 4


def test_networks_give_the_same_bits(tmp_path):
    for _, model, series in models.networks():
        from_c = loaded(model, tmp_path)
        for feeds in series:
            assert_same_bits(from_c.run(feeds), model.run(feeds))


@pytest.mark.parametrize("precision", [None, "bfloat16"])
@pytest.mark.parametrize("there", _native.instruction_sets())
def test_a_program_runs_as_if_compiled_where_it_is_loaded(precision, there, tmp_path, monkeypatch):
    graph, feeds = models.layers()
    for here in ("baseline", ""):
        monkeypatch.setenv("FERRULE_ISA", here)
        loaded(ferrule.compile(graph, precision=precision), tmp_path)
        monkeypatch.setenv("FERRULE_ISA", there)
        expected = ferrule.compile(graph, precision=precision).run(feeds)
        assert_same_bits(CModel(tmp_path / PROGRAM).run(feeds), expected)


def test_the_programs_for_bfloat16_and_without_share_their_weights(tmp_path):
    sizes = []
    for precision in (None, "bfloat16"):
        loaded(ferrule.compile(models.layers()[0], precision=precision), tmp_path)
        sizes.append((tmp_path / PROGRAM).stat().st_size)
    assert sizes[0] < sizes[1] < 1.2 * sizes[0]


def test_ports_have_their_names_types_and_shapes(tmp_path):
    with Builder() as builder:
        x = builder.input("naïve\n", TensorType(FLOAT32, (BATCH, 3)))
        any_rank = builder.input("any", UnrankedType.of(INT64))
        builder.outputs({"twice": ops.concat([x, x], 0), "same": any_rank})
    from_c = loaded(ferrule.compile(builder.graph), tmp_path)
    assert from_c.inputs == [("naïve\n", "float32", ("batch", 3)), ("any", "int64", None)]
    assert from_c.outputs == [("twice", "float32", ("2*batch", 3)), ("same", "int64", None)]
    assert from_c.run({"naïve\n": noise(0, 3), "any": [[7]]})["same"].tolist() == [[7]]
    assert not any(c.input(from_c.pointer, index) for index in (-1, 2))
    assert not c.has_state(from_c.pointer)


def test_outputs_share_no_memory_and_outlive_their_model(tmp_path):
    graph = graph_of(lambda x: {"a": x, "b": (y := -x), "c": y}, x=(2,))
    from_c, x, outputs = loaded(ferrule.compile(graph), tmp_path), noise(2), (Tensor * 3)()
    assert c.run(from_c.pointer, tensor_of(x), outputs) == 0
    from_c.free()
    assert len({x.ctypes.data, *(output.data for output in outputs)}) == 4
    assert ctypes.string_at(outputs[2].data, 8) == (-x).tobytes()
    for output in [*outputs, *outputs]:
        c.release(output)


def test_random_ops_repeat_as_under_python(tmp_path):
    graph = graph_of(lambda x: {"y": x + ops.random("normal", [5], "float32")}, x=(5,))
    model, feeds = ferrule.compile(graph, seed=3), {"x": noise(5)}
    from_c = loaded(model, tmp_path)
    for _ in range(3):
        assert_same_bits(from_c.run(feeds), model.run(feeds))
    unseeded = ferrule.compile(graph)
    first, second = (loaded(unseeded, tmp_path).run(feeds)["y"] for _ in range(2))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("name", CASES)
def test_sessions_fork_and_reset_as_under_python(name, tmp_path):
    model, series = models.stateful(name)
    from_c = loaded(model, tmp_path)
    with pytest.raises(CError, match=r"has state.*ferrule_session_new"):
        from_c.run(series[0])
    ours, theirs = from_c.session(), model.session()
    from_c.free()
    for _ in range(2):
        for feeds in series:
            twin, expected = ours.fork(), theirs.run(feeds)
            assert_same_bits(ours.run(feeds), expected)
            assert_same_bits(twin.run(feeds), expected)
            twin.run(series[0])
        ours.reset(), theirs.reset()


def test_state_starts_from_its_first_value(tmp_path):
    graph = graph_of(lambda x, h: {"y": h, "hn": x + h}, x=(2,), h=(2,))
    graph.state = [State("h", "hn", np.float32([5, 7]))]
    session = loaded(ferrule.compile(graph), tmp_path).session()
    steps = [session.run({"x": np.float32([1, 2])})["y"].tolist() for _ in range(2)]
    assert steps == [[5, 7], [6, 9]]


def test_a_language_model_scores_every_position(tmp_path):
    model = ferrule.compile(language_models.transformer(), state="auto")
    ours, theirs = loaded(model, tmp_path).session(), model.session()
    for start, end in ((0, 20), (20, 21)):
        places = np.arange(start, end)[None]
        mask = np.ones((1, end), INT64)
        feeds = {"input_ids": places % 7, "position_ids": places, "attention_mask": mask}
        assert_same_bits(ours.run(feeds), theirs.run(feeds))


def test_a_step_that_fails_changes_nothing(tmp_path):
    model, series = models.stateful("table")
    ours, theirs = loaded(model, tmp_path).session(), model.session()
    for feeds in series:
        with pytest.raises(CError, match="index 99 is out of range"):
            ours.run({"rows": noise(2, TABLE[1]), "at": [3, 0], "read": np.full(5, 99)})
        assert_same_bits(ours.run(feeds), theirs.run(feeds))


def test_calls_on_one_session_take_turns(tmp_path):
    graph = graph_of(lambda x, h: {"y": h, "hn": x + h}, x=(), h=())
    session = loaded(ferrule.compile(graph, state={"h": "hn"}), tmp_path).session()
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: session.run({"x": np.float32(1)})["y"].item(), range(200))
    assert sorted(counts) == list(range(200))


def altered(array, **fields):
    tensor = tensor_of(array)
    for name, value in fields.items():
        setattr(tensor, name, value)
    return tensor


def sizes(*shape):
    return (ctypes.c_int64 * len(shape))(*shape)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"x": np.zeros(5)}, "'x' has type 11 (float64), but the model takes 1 (float32)"),
        ({"x": altered(noise(5), type=8)}, "'x' has type 8, but"),
        ({"x": altered(noise(5), type=-3)}, "'x' has type -3, but"),
        ({"x": noise(5, 1)}, "'x' has shape (5, 1), but the model takes (length)"),
        ({"x": altered(noise(5), rank=-1)}, "'x' cannot have rank -1"),
        ({"x": altered(noise(5), rank=2**31 - 1)}, "'x' cannot have rank 2147483647"),
        ({"x": altered(noise(5), shape=None)}, "'x' has NULL for its shape"),
        ({"x": altered(noise(5), shape=sizes(-5))}, "'x' cannot have the shape (-5)"),
        ({"x": altered(noise(5), shape=sizes(2**62))}, "'x' cannot have the shape"),
        ({"x": altered(noise(5), data=None)}, "'x' has NULL for its data"),
        ({"x": altered(noise(5), data=2)}, "'x' is not aligned to 4 bytes"),
        ({"keep": altered(np.uint8([2, 0]), type=9)}, "'keep' has a boolean that is neither"),
        ({"keep": altered(np.ones(2, bool), shape=sizes(2**40))}, "but 'at' set batch = 2."),
        ({"x": altered(noise(0), data=None)}, "index 4 is out of range for an axis of size 0"),
    ],
)
def test_a_wrong_input_is_named_and_spoils_nothing(wrong, message, tmp_path):
    graph, feeds = models.lookup()
    from_c = loaded(model := ferrule.compile(graph), tmp_path)
    with pytest.raises(CError, match=re.escape(message)):
        from_c.run(feeds | wrong)
    assert_same_bits(from_c.run(feeds), model.run(feeds))


@pytest.mark.parametrize("feeds", [{"x": noise(3), "at": [0]}, {"x": noise(4), "at": [9]}])
def test_a_fault_is_told_in_pythons_words(feeds, tmp_path):
    with Builder() as builder, builder.origins(ferrule.ir.Origin("pick", "Gather", "net.py:3")):
        x = builder.input("x", TensorType(FLOAT32, (LENGTH,)))
        require(dims.equal(LENGTH % 2, 0), "{} is odd in {}", LENGTH, (LENGTH, 1))
        builder.output("y", ops.gather(x, builder.input("at", TensorType(INT64, (1,)))))
    model = ferrule.compile(builder.graph)
    with pytest.raises(ferrule.InputError, match="Gather node 'pick'") as expected:
        model.run(feeds)
    with pytest.raises(CError) as actual:
        loaded(model, tmp_path).run(feeds)
    assert str(actual.value) == str(expected.value)


def test_a_lack_of_memory_is_an_error(tmp_path):
    def filled(size):
        return {"y": ops.broadcast_to(ops.cast(size, FLOAT32), [ops.to_dim(size, signed=False)])}

    from_c = loaded(ferrule.compile(graph_of(filled, size=TensorType(INT64, ()))), tmp_path)
    with pytest.raises(CError, match="not enough memory"):
        from_c.run({"size": 2**44})


def test_null_is_refused_or_ignored(tmp_path):
    from_c, outputs = loaded(ferrule.compile(models.lookup()[0]), tmp_path), (Tensor * 1)()
    assert c.run(None, None, None) and c.error() == b"the model is NULL"  # noqa: PT018
    assert c.run(from_c.pointer, None, outputs) and c.error() == b"`inputs` is NULL"  # noqa: PT018
    assert c.run(from_c.pointer, None, None) and c.error() == b"`outputs` is NULL"  # noqa: PT018
    assert c.session_run(None, None, None)
    assert not any([c.load(None, 0), c.session_new(None), c.session_fork(None), c.input(None, 0)])
    for ignores in (c.free, c.release, c.session_free, c.session_reset):
        ignores(None)


def test_each_thread_has_its_own_error():
    assert not c.load(b"absent", 0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(c.error).result() == b""
    assert c.error().startswith(b"cannot load absent: No such file")


def test_what_is_no_program_is_named(tmp_path):
    model = ferrule.compile(models.lookup()[0])
    loaded(model, tmp_path)
    whole = (tmp_path / PROGRAM).read_bytes()
    model.save(tmp_path / "saved")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    (tmp_path / "other").write_bytes(whole[:8] + bytes(8) + whole[16:])
    (tmp_path / "short").write_bytes(whole[:-1])
    for name, message in {
        ".": "not a regular file",
        "pipe": "not a regular file",
        "saved": "not the model.program that `ferrule bundle` writes",
        "empty": "not the model.program",
        "other": "bundled with another build",
        "short": "cut short",
    }.items():
        with pytest.raises(CError, match=message):
            CModel(tmp_path / name)
    with pytest.raises(CError, match="`threads` is negative"):
        CModel(tmp_path / PROGRAM, -1)


def test_damage_to_any_byte_is_found(tmp_path):
    loaded(models.stateful("recurrent")[0], tmp_path)
    with (path := tmp_path / PROGRAM).open("r+b", buffering=0) as file:
        for place, byte in enumerate(path.read_bytes()):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << place % 8]), place)
            assert not c.load(os.fsencode(path), 1)
            os.pwrite(file.fileno(), bytes([byte]), place)
    CModel(path)


def test_the_fuzzers_first_seeds(tmp_path):
    outcomes = fuzz.campaign(range(500), tmp_path, every_nth_sample=40)
    assert 0 < outcomes["loaded"] < outcomes.total() / 2


@pytest.mark.unsanitized
def test_the_library_is_small_and_exports_only_the_header():
    library = SDK / "libferrule.so"
    assert library.stat().st_size < 10e6
    table = subprocess.check_output(["nm", "-D", library], text=True)
    assert not re.search(r" _?Py", table)
    declared = re.findall(r"^FERRULE_API .*?(\w+)\(", (SDK / "ferrule.h").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"^\w+ \w (\S+)", table, re.MULTILINE)) == sorted(declared)
