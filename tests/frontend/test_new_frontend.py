from pathlib import Path

import pytest

from ferrule import InputError
from ferrule.cli.new_frontend import write_package


def test_a_hyphenated_name_takes_each_of_its_forms(tmp_path):
    folder = write_package("acme-nn2", tmp_path)
    assert folder == tmp_path / "ferrule-acme-nn2"
    assert 'acme-nn2 = "ferrule_acme_nn2.plugin"' in (folder / "pyproject.toml").read_text()
    assert "class AcmeNn2Frontend" in (folder / "ferrule_acme_nn2" / "plugin.py").read_text()
    assert (folder / "example.acme-nn2").is_file()
    for path in folder.rglob("*.py"):
        compile(path.read_text(), path, "exec")


@pytest.mark.parametrize("name", ["", "Acme", "2d", "a b", "../up", "a--b", "a-", "a\n", "a" * 33])
def test_a_bad_name_writes_nothing(tmp_path, name):
    with pytest.raises(InputError, match="cannot name a frontend"):
        write_package(name, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["toy", "onnx", "ferrule"])
def test_a_name_that_is_taken(tmp_path, name):
    with pytest.raises(InputError, match="is taken"):
        write_package(name, tmp_path)


def test_nothing_is_overwritten(tmp_path):
    mine = write_package("zed", tmp_path) / "README.md"
    mine.write_text("mine")
    with pytest.raises(InputError, match="ferrule-zed already exists"):
        write_package("zed", tmp_path)
    assert mine.read_text() == "mine"


def test_a_failure_to_write_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(InputError, match="cannot write ferrule-zed: No space left"):
        write_package("zed", tmp_path)
    assert not list(tmp_path.iterdir())
