"""Compiled kernels on disk."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import pytest

import ferrule
from cuda.networks import bert
from ferrule.targets.cuda import cache


@pytest.fixture(autouse=True)
def folder(gpu, tmp_path, monkeypatch):  # noqa: ARG001 (this takes the place of its folder)
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path))
    return tmp_path / "cuda"


def test_a_model_compiles_in_one_batch_and_once_for_each_architecture(standin):
    for capability, compilations in [(90, 1), (90, 0), (80, 1)]:
        with standin.changed(capability=capability), standin.counting() as change:
            ferrule.compile(bert()[0], target="cuda")
        assert change["compilations"] == compilations


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda _: b"", bytes.swapcase])
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.fetch("key", lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch("key", lambda: b"second") == b"second"
    assert cache.fetch("key", lambda: b"third") == b"second"


def test_a_folder_that_cannot_be_made_is_passed_over(folder):
    folder.write_text("in the way")
    assert cache.fetch("key", lambda: b"made") == b"made"


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 2500)
    for age, key in enumerate(["new", "old"]):
        cache.fetch(key, lambda: bytes(1000))
        os.utime(folder / f"{key}.kernels", (0, 100 - age))
    assert cache.fetch("old", bytes) == bytes(1000)
    cache.fetch("third", lambda: bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["old", "third"]


def test_processes_that_race_all_get_whole_entries(folder):
    keys, size = [str(number // 4) for number in range(100)], 300_000
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        fetched = pool.map(partial(cache.fetch, make=partial(bytes, size)), keys)
        assert set(fetched) == {bytes(size)}
    assert sorted(path.stem for path in folder.iterdir()) == sorted(set(keys))
