import io
import zipfile

import pytest

from ferrule import ModelError, UnsupportedError, import_model, load
from frontend.toy import Toy, offering

INSTALL = r"\n  pip install .*onnx"


@pytest.fixture
def file(tmp_path):
    def write(data, name="model.bin"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def test_paths_and_bytes_of_every_kind(file):
    path = file(b"TOY")
    sources = [path, str(path), b"TOY", bytearray(b"TOY"), memoryview(b"TOY")]
    assert [import_model(item).name for item in sources] == ["model.bin"] * 2 + ["the model"] * 3


def test_a_missing_plugin_comes_with_its_install_command(file, install):
    proto = type("ModelProto", (), {"__module__": "onnx.onnx_ml_pb2"})()
    for source in (file(b"\x08\x07", "net.ONNX"), proto):
        with pytest.raises(UnsupportedError, match=rf"(?s)installed: toy\).*{INSTALL}"):
            import_model(source)
    with pytest.raises(UnsupportedError, match=rf"(?s)no frontend called 'onnx'.*{INSTALL}"):
        import_model(b"TOY", frontend="onnx")
    install()
    with pytest.raises(UnsupportedError, match=rf"(?s)installed: none\).*{INSTALL}"):
        import_model(b"\x08\x07")


@pytest.mark.parametrize(
    ("name", "plugin"),
    [
        ("net.keras", "tensorflow"),
        ("frozen.PB", "tensorflow"),
        ("saved/saved_model.pb", "tensorflow"),
        ("saved/model.mlir", "oneflow"),
        ("model.tflite", "tflite"),
        ("net.pt2", "pytorch"),
    ],
)
def test_the_plugin_for_each_kind_of_file(tmp_path, file, install, name, plugin):
    (tmp_path / "saved").mkdir()
    file(b"data", name)
    install()
    with pytest.raises(UnsupportedError, match=f"plugins/{plugin}$") as caught:
        import_model(tmp_path / name.partition("/")[0])
    assert str(caught.value).count("pip install") == 1


def test_a_compiled_model_needs_no_frontend(file):
    with pytest.raises(ModelError, match=r"it is not a \.ferrule file"):
        import_model(file(b"data", "net.ferrule"))


def test_a_source_that_nothing_reads(file):
    with pytest.raises(
        ModelError, match=r"^no installed frontend reads model.bin \(installed: toy\).$"
    ):
        import_model(file(b"junk"))
    with pytest.raises(ModelError, match="reads a float"):
        import_model(1.5)


def test_two_takers_need_a_choice(install):
    install(toy=offering(Toy(), Toy("rival")))
    with pytest.raises(UnsupportedError, match="toy and rival each recognise"):
        import_model(b"TOY")
    assert list(import_model(b"TOY", frontend="rival").outputs) == ["y"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\0\5\x16\7\0\2\0\0Mac OS X", "without its `._`"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "a web page"),
        (b'\xef\xbb\xbf<?xml version="1.0"?>\n<html lang="en">', "a web page"),
        (b'<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>NoSuchKey', "server's error"),
    ],
)
def test_what_is_plainly_no_model(file, data, message):
    for source in (data, file(data, "net.onnx"), file(data, "net.ferrule")):
        for function in (import_model, load):
            with pytest.raises(ModelError, match=message):
                function(source)


def test_a_model_in_xml_is_left_to_the_frontends():
    with pytest.raises(ModelError, match="no installed frontend reads"):
        import_model(b'<?xml version="1.0"?>\n<net name="resnet">')


def test_an_archive_is_judged_by_its_directory(file):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        archive.writestr("weights", b"some")
        archive.getinfo("weights").file_size = 2**40
    with pytest.raises(UnsupportedError, match="unpacks to 1,099,511,627,776 bytes"):
        import_model(whole.getvalue())
    with pytest.raises(ModelError, match=r"net\.pt2 is a zip archive that is cut short"):
        import_model(file(whole.getvalue()[:-30], "net.pt2"))


@pytest.mark.parametrize("name", ["absent.onnx", "nul\0.onnx", "x" * 5000], ids=len)
def test_a_file_that_cannot_be_opened(tmp_path, name):
    with pytest.raises(ModelError, match=r"^cannot read ") as caught:
        import_model(tmp_path / name)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 300
