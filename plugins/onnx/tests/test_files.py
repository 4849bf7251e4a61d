"""Sources, damaged files, external data, and how weights are loaded."""

import io
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from ferrule.ir import as_dtype
from ferrule.testing import noise
from ferrule_onnx.plugin import OnnxFrontend
from ferrule_onnx.reader import read_model
from ferrule_onnx.storage import Storage
from ferrule_onnx.wire import without_weights
from harness import check_model, make_model, parse_model

WEIGHT = noise(30, 140)  # large enough to be left out of the parsing
FEEDS = {"x": noise(30, 140, seed=1)}


def adder():
    return make_model([helper.make_node("Add", ["x", "w"], ["y"])], FEEDS, ["y"], {"w": WEIGHT})


def assert_adds(source):
    np.testing.assert_array_equal(ferrule.compile(source).run(FEEDS)["y"], FEEDS["x"] + WEIGHT)


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


@pytest.mark.parametrize("name", ["model.onnx", "MODEL.ONNX", "model.pb", "3f9a0c"])
def test_a_file_of_any_name(tmp_path, name):
    assert_adds(str(write(tmp_path / name, adder().SerializeToString())))


def test_bytes_and_a_proto_that_is_left_as_it_was():
    model = adder()
    serialized = model.SerializeToString()
    assert_adds(serialized)
    assert_adds(model)
    assert model.SerializeToString() == serialized


def test_other_things_are_not_recognized(tmp_path):
    saved_model = b"\x08\x01\x12\x03abc"
    others = [saved_model, b"PK\x03\x04", b"{}", b"\x08", tmp_path, adder().graph, object()]
    assert not any(map(OnnxFrontend().recognizes, others))
    with pytest.raises(ferrule.ModelError, match="not a folder"):
        ferrule.import_model(tmp_path, frontend="onnx")


def test_the_entry_point_loads_no_framework():
    code = """if True:
        import sys, ferrule_onnx.plugin as plugin
        assert not plugin.ferrule_frontends()[0].recognizes(b"text")
        assert not {"onnx", "google.protobuf", "ferrule_onnx.converters"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_truncation_is_a_model_error(tmp_path):
    whole = adder().SerializeToString()
    for length in [*range(1, 80), *range(80, len(whole), 97), *range(len(whole) - 40, len(whole))]:
        with pytest.raises(ferrule.ModelError, match=r"cut\.onnx is truncated|imports no opset"):
            ferrule.import_model(write(tmp_path / "cut.onnx", whole[:length]))


def test_garbage_in_a_file_that_is_named_as_a_model(tmp_path):
    with pytest.raises(ferrule.ModelError, match=r"bad\.onnx is truncated, corrupt or not ONNX"):
        ferrule.import_model(write(tmp_path / "bad.onnx", b"\xff" * 100))


def test_damaged_bytes_are_read_or_refused_without_a_stray_exception():
    whole, generator, refusals = adder().SerializeToString(), np.random.default_rng(0), []
    for position in [*range(60), *range(-60, 0)] * 3:
        damaged = bytearray(whole)
        damaged[position] = generator.integers(256)
        try:
            ferrule.import_model(damaged, frontend="onnx")
        except ferrule.FerruleError as error:
            refusals.append(str(error))
    assert len(refusals) > 100
    assert not [message for message in refusals if message.startswith("cannot read")]


def test_weights_are_cut_out_wherever_they_are():
    model = parse_model(
        """g (float[30, 140] x, bool flag) => (float[30, 140] y) {
            chosen = If(flag) <
                then_branch = t () => (float[30, 140] a) { a = Add(x, w) },
                else_branch = e () => (float[30, 140] b) { b = Identity(x) }>
            y = local.Shift(chosen)
        }
        <domain: "local", opset_import: ["": 21]>
        Shift (x) => (y) { w = Constant<value = float {0}>()  y = Sub(x, w) }""",
        local=1,
    )
    typed = helper.make_tensor("w", TensorProto.FLOAT, WEIGHT.shape, WEIGHT.reshape(-1))
    model.graph.node[0].attribute[0].g.initializer.append(typed)
    model.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(2 * WEIGHT))
    serialized = model.SerializeToString()
    assert len(without_weights(io.BytesIO(serialized))) < 1000
    expected = FEEDS["x"] + WEIGHT - 2 * WEIGHT
    check_model(serialized, {**FEEDS, "flag": np.array(True)}, oracle=[expected])


def test_only_the_weights_that_are_needed_are_read_and_only_once(tmp_path, monkeypatch):
    weights = {name: np.zeros(2**20, np.float32) for name in "abcd"}
    path = write(
        tmp_path / "m.onnx", make_model([], {}, list(weights), weights).SerializeToString()
    )
    counts, read = [], Storage.read
    monkeypatch.setattr(Storage, "read", lambda *a: counts.append(a[2]) or read(*a))
    ferrule.import_model(path, outputs=["b"])
    assert counts == [2**20]


def test_large_weights_of_each_kind_are_read_together(tmp_path):
    weights = {
        "floats": noise(1031, 1033),
        "bytes": (noise(70_001) * 9).astype(np.int8),
        "flags": noise(70_003) > 0,
        "nibbles": (np.arange(140_001) % 13 - 6).astype(as_dtype("int4")),
    }
    nodes = [helper.make_node("Cast", [x], [f"{x}'"], to=TensorProto.FLOAT) for x in weights]
    model = make_model(nodes, {}, [f"{name}'" for name in weights], weights)
    path = write(tmp_path / "m.onnx", model.SerializeToString())
    results = ferrule.compile(path, threads=2).run({})
    for name, weight in weights.items():
        np.testing.assert_array_equal(results[f"{name}'"], weight.astype(np.float32))


def test_a_file_of_more_than_two_gigabytes(tmp_path):
    def header(tag, length):
        return bytes([tag, *(length >> shift & 0x7F | 0x80 for shift in range(0, 35, 7)), 0])

    size = 5 * 2**30
    tensor = TensorProto(name="huge", data_type=TensorProto.UINT8, dims=[size]).SerializeToString()
    tensor += header(0x4A, size)
    graph = header(0x2A, len(tensor) + size) + tensor
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.write(header(0x3A, len(graph) + size) + graph)
        file.seek(size, io.SEEK_CUR)  # a hole, which takes no room
        file.write(adder().SerializeToString())  # protobuf merges this graph into the first
    assert "huge" in read_model(tmp_path / "huge.onnx").graph.constants
    assert_adds(tmp_path / "huge.onnx")


def test_a_file_that_changes(tmp_path):
    path = write(tmp_path / "model.onnx", adder().SerializeToString())
    compiled, half_read = ferrule.compile(path), read_model(path)
    path.write_bytes(bytes(5000))
    np.testing.assert_array_equal(compiled.run(FEEDS)["y"], FEEDS["x"] + WEIGHT)
    with pytest.raises(ferrule.ModelError, match="changed while"):
        half_read.graph.constants["w"]


def test_external_data_that_is_replaced_is_not_mixed_with_the_old_graph(tmp_path):
    path = write(tmp_path / "model.onnx", with_external_weight(location="w.bin"))
    write(tmp_path / "w.bin", WEIGHT.tobytes())
    imported, half_read = ferrule.import_model(path), read_model(path)
    write(tmp_path / "new.bin", (-WEIGHT).tobytes()).replace(tmp_path / "w.bin")
    assert_adds(imported)
    with pytest.raises(ferrule.ModelError, match=r"w\.bin changed while"):
        half_read.graph.constants["w"]


def with_external_weight(**entries):
    model = adder()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return model.SerializeToString()


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_as_onnx_saves_it(tmp_path, monkeypatch, one_file):
    path = tmp_path / "model.onnx"
    onnx.save(adder(), path, save_as_external_data=True, all_tensors_to_one_file=one_file)
    monkeypatch.chdir(tmp_path)
    assert_adds("model.onnx")


@pytest.mark.parametrize("offset", [3, 2**32 + 1])
def test_external_data_at_any_offset_in_a_subfolder(tmp_path, offset):
    with write(tmp_path / "data" / "w.bin", b"").open("wb") as file:
        file.seek(offset)
        file.write(WEIGHT.tobytes() + b"more")
    model = with_external_weight(location="./data/w.bin", offset=offset)
    assert_adds(write(tmp_path / "model.onnx", model))


def test_the_links_of_the_hugging_face_cache(tmp_path):
    write(tmp_path / "blobs" / "aa", with_external_weight(location="model.onnx_data"))
    write(tmp_path / "blobs" / "bb", WEIGHT.tobytes())
    snapshot = tmp_path / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bb")
    assert_adds(snapshot / "model.onnx")


def test_a_link_to_a_model_whose_data_is_beside_the_real_file(tmp_path):
    real = write(tmp_path / "real" / "model.onnx", with_external_weight(location="w.bin"))
    write(tmp_path / "real" / "w.bin", WEIGHT.tobytes())
    (tmp_path / "link.onnx").symlink_to(real)
    assert_adds(tmp_path / "link.onnx")


@pytest.mark.parametrize(
    "location", ["../w.bin", "a/../../w.bin", "{root}/w.bin", "link", "up/w.bin"]
)
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    write(tmp_path / "w.bin", WEIGHT.tobytes())
    model = with_external_weight(location=location.format(root=tmp_path))
    path = write(tmp_path / "inside" / "model.onnx", model)
    (path.parent / "link").symlink_to(tmp_path / "w.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ferrule.ModelError, match="outside the model's folder"):
        ferrule.import_model(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "'gone.bin' is not a file in"),
        ({"location": ""}, "is not a file"),
        ({"location": "w\0"}, "is not a file"),
        ({"offset": 1}, "ends at byte 16801, but w.bin has 16800"),
        ({"offset": -4}, "'-4' as an offset"),
        ({"length": "all"}, "'all' as an offset or length"),
        ({"length": 2396}, "has 2396 bytes"),
    ],
)
def test_damaged_external_data(tmp_path, entries, message):
    write(tmp_path / "w.bin", WEIGHT.tobytes())
    path = write(tmp_path / "m.onnx", with_external_weight(**{"location": "w.bin", **entries}))
    with pytest.raises(ferrule.ModelError, match=f"initializer 'w'.*{message}"):
        ferrule.import_model(path)


def test_a_pointer_in_the_place_of_external_data_is_not_read_as_weights(tmp_path):
    write(tmp_path / "w.bin", b"version https://git-lfs.github.com/spec/v1".ljust(WEIGHT.nbytes))
    path = write(tmp_path / "m.onnx", with_external_weight(location="w.bin"))
    with pytest.raises(ferrule.ModelError, match=r"initializer 'w': w\.bin is a Git LFS pointer"):
        ferrule.import_model(path)


def test_external_data_needs_a_path():
    serialized = with_external_weight(location="w.bin")
    for source in (serialized, onnx.load_from_string(serialized)):
        with pytest.raises(ferrule.ModelError, match=r"'w\.bin'.*given as a path"):
            ferrule.import_model(source)
