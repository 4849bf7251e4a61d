"""Reading many weights at once."""

import threading
import weakref

import numpy as np
import pytest

from ferrule import ModelError
from ferrule.format import slabs
from ferrule.frontend import BulkReader, bulk
from ferrule.parallel import allowing_threads

DATA = np.random.default_rng(0).integers(1, 256, 2**23, np.uint8)
BYTE = np.dtype(np.uint8)


def from_data(offset, threads=None):
    def fill(start, target):
        if threads is not None:
            threads.add(threading.get_ident())
        target[:] = DATA[offset + start :][: len(target)].data

    return fill


@pytest.mark.parametrize("threads", [1, 3])
def test_arrays_of_awkward_sizes_are_filled_by_the_threads_allowed(monkeypatch, threads):
    for module in (bulk, slabs):
        monkeypatch.setattr(module, "SLAB", 2**23)
    counts = [0, 1, 2**14 - 1, 2**14, 2**20 + 3, 2**20 - 5, 2**21 - 9, 70_001]
    reader, used, dtype = BulkReader(), set(), np.dtype(np.uint32)
    arrays = [reader.array(n, dtype, from_data(at, used)) for at, n in enumerate(counts)]
    before = threading.active_count()
    with allowing_threads(threads):
        reader.finish()
    assert len(used) <= threads
    assert threading.active_count() == before
    for at, (count, array) in enumerate(zip(counts, arrays, strict=True)):
        assert array.flags.aligned
        assert array.tobytes() == DATA[at : at + 4 * count].tobytes()


def test_memory_goes_back_with_an_arrays_last_view_and_no_sooner(monkeypatch):
    released, release = [], slabs.Slab.release
    monkeypatch.setattr(slabs.Slab, "release", lambda *a: released.append(release(*a)))
    reader, count = BulkReader(), 100_001
    first, second, third = (reader.array(count, BYTE, from_data(at)) for at in range(3))
    reader.finish()
    view = second.view(np.int8)[1:].reshape(100, -1).T
    del second
    assert not released
    assert view.T.tobytes() == DATA[2 : count + 1].tobytes()
    del view
    assert len(released) == 1
    assert first.tobytes() + third.tobytes() == DATA[:count].tobytes() + DATA[2:][:count].tobytes()


def test_an_error_on_any_thread_reaches_the_caller():
    def fill(start, _):
        if start:
            raise ModelError("it changed")

    reader = BulkReader()
    reader.array(2**24, BYTE, fill)
    with allowing_threads(2), pytest.raises(ModelError, match="it changed"):
        reader.finish()


def test_an_array_that_is_larger_than_a_slab_has_pages_of_its_own(monkeypatch):
    for module in (bulk, slabs):
        monkeypatch.setattr(module, "SLAB", 2**21)
    reader, counts = BulkReader(), [70_000, 2**21 + 1, 2**21, 70_000]
    arrays = [reader.array(count, BYTE, from_data(0)) for count in counts]
    reader.finish()
    assert [array.tobytes() for array in arrays] == [DATA[:count].tobytes() for count in counts]


@pytest.mark.parametrize("expected", [0, 2**22, 2**40])
def test_prefaulting_never_writes_over_what_is_read(expected):
    before = threading.active_count()
    for _ in range(5):
        with slabs.prefaulting(expected):
            arrays = []
            for reader in (BulkReader(), BulkReader()):
                arrays += [reader.array(DATA.size, BYTE, from_data(0)) for _ in range(3)]
                reader.finish()
        assert all(np.array_equal(array, DATA) for array in arrays)
    assert threading.active_count() == before


def test_prefaulting_ends_with_its_block_and_leaves_no_slab_behind():
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt), slabs.prefaulting(2**40):
        raise KeyboardInterrupt
    assert threading.active_count() == before
    with slabs.prefaulting(2**22):
        slab = weakref.ref(slabs.next_slab())
    assert slab() is None
