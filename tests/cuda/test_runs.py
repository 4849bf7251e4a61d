"""What surrounds the kernels: faults, memory, replay, threads and DLPack."""

import functools
import gc
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from cuda.networks import bert
from cuda.standin.dlpack import DeviceArray, consuming, to_numpy
from cuda.standin.driver import CudaError, Driver
from ferrule import _native, ops
from ferrule.frontend import discovery
from ferrule.ir import evaluate
from ferrule.runtime.model import parts_of, program_of
from ferrule.targets.cuda import loader
from runtime import in_place_cases
from samples.sample import Sample, noise, small, weights

pytestmark = pytest.mark.usefixtures("gpu")


def compiled(build, *operands, target="cuda", **options):
    """With every size free."""
    graph, _ = Sample("", build, *operands).graph(free=True)
    return ferrule.compile(graph, target=target, **options)


@pytest.fixture
def encoder():
    """A model, feeds, and the states that they should give."""
    graph, (feeds, _) = bert()
    return ferrule.compile(graph, target="cuda"), feeds, evaluate(graph, feeds)["states"]


def assert_encodes(model, feeds, expected):
    assert_allclose(model.run(feeds)["states"], expected, 0, 3e-5)


@pytest.mark.parametrize(
    ("build", "bad", "message"),
    [
        (ops.gather, 3, "index 3 is out of range for an axis of size 3"),
        (ops.gather, -(2**62), f"index {-(2**62)} is out of range"),
        (lambda x, i: ops.scatter_elements(x, i, i, 0), -4, "index -4 is out of range"),
        (lambda x, i: ops.scatter_elements(x, i, i, 0, "add"), 3, "index 3 is out of range"),
        (lambda x, i: x // i, 0, "an integer is divided by zero"),
        (lambda x, i: ops.nonzero(ops.gather(x, i)), 7, "index 7 is out of range"),
    ],
)
def test_bad_data_is_refused_and_the_model_goes_on(build, bad, message):
    x, good = np.array([5, 0, 7]), np.array([1, -1, 1])
    model, on_cpu = compiled(build, x, good), compiled(build, x, good, target="cpu")
    for _ in range(3):
        with pytest.raises(ferrule.InputError, match=message):
            model(x, np.array([1, bad, 1]))
        assert_array_equal(model(x, good), on_cpu(x, good), strict=True)


@pytest.mark.parametrize("name", in_place_cases.CASES)
def test_updates_in_place(name):
    in_place_cases.check(name, free=True, target="cuda")


def test_a_seed_gives_the_series_that_it_gives_on_the_cpu():
    def build(x):
        return ops.softmax(ops.cumulative("max", x + ops.random("uniform", x.shape, x.dtype), 1))

    x = noise(3, 5)
    series = [
        [model(x) for _ in range(4)]
        for model in (compiled(build, x, target=target, seed=7) for target in ("cuda", "cpu"))
    ]
    assert_allclose(*series, 1e-5)
    assert len({draw.tobytes() for draw in series[0]}) == 4


def test_a_plan_that_recurs_is_one_launch_and_moves_no_weight(standin, encoder):
    model, feeds, _ = encoder
    for _ in range(3):
        assert_encodes(*encoder)
    with standin.counting() as change:
        model.run(feeds)
    assert (change["graph_launches"], change["kernel_launches"], change["matmuls"]) == (1, 0, 0)
    assert change["bytes_uploaded"] == sum(feed.nbytes for feed in feeds.values())


def layers(x, between=lambda x: x):
    """Many calls, of which few name the input or the result."""
    for layer in range(8):
        x = ops.softmax(ops.matmul(between(x) if layer == 4 else x, weights(4, 4)))
    return x


def test_inputs_and_outputs_at_fresh_addresses_are_right():
    model, on_cpu = compiled(layers, noise(3, 4)), compiled(layers, noise(3, 4), target="cpu")
    inputs = [noise(3, 4, seed=seed) for seed in range(12)]
    on_gpu = list(map(DeviceArray, inputs))
    outputs = [model(x) for x in on_gpu * 2]
    assert_allclose(outputs, [on_cpu(x) for x in inputs * 2], 1e-5)


def test_fresh_addresses_take_only_the_calls_that_name_them_out_of_the_graph(standin):
    model = compiled(layers, noise(3, 4))
    inputs = [DeviceArray(noise(3, 4)) for _ in range(5)]
    outputs = [model(x) for x in inputs[:2]]
    with standin.counting() as change:
        outputs += map(model, inputs[2:])
    assert (change["captures"], change["graph_launches"]) == (0, 3)
    assert (change["matmuls"], change["kernel_launches"]) == (3, 3)


def test_a_random_draw_is_launched_between_two_graphs(standin):
    def build(x):
        return layers(x, lambda x: x + ops.random("uniform", x.shape, x.dtype))

    x = noise(3, 4)
    model, on_cpu = (compiled(build, x, target=target, seed=7) for target in ("cuda", "cpu"))
    with standin.counting() as change:
        for _ in range(4):
            assert_allclose(model(x), on_cpu(x), 1e-5)
    assert (change["captures"], change["graph_launches"]) == (2, 6)


def test_addresses_that_recur_now_and_then_make_few_graphs(standin):
    model = compiled(layers, noise(3, 4))
    inputs = [DeviceArray(noise(3, 4)) for _ in range(20)]
    with standin.counting() as change:
        for x in inputs:
            for _ in range(2):
                tensor, *_ = _native.from_dlpack(x.__dlpack__(stream=1), 0)
                parts_of(model)[0].native.run(None, [tensor], None, None, False, 0)
    assert change["captures"] == 8 + 1


def test_graphs_can_be_turned_off(standin, monkeypatch):
    monkeypatch.setenv("FERRULE_CUDA_GRAPHS", "0")
    model = compiled(layers, noise(3, 4))
    monkeypatch.delenv("FERRULE_CUDA_GRAPHS")
    with standin.counting() as change:
        for _ in range(3):
            model(noise(3, 4))
    assert change["captures"] == 0


@pytest.mark.parametrize("place", [np.asarray, DeviceArray])
def test_a_run_waits_once_and_downloads_only_its_outputs(standin, place):
    model = compiled(lambda x: [x + 1, ops.softmax(x), -x], noise(3, 4))
    x = place(noise(3, 4))
    first = model(x)
    with standin.counting() as change:
        second = model(x)
    assert change["synchronizations"] == 1
    assert change["bytes_downloaded"] == (3 * 48 if place is np.asarray else 0)
    assert_array_equal(first, second)


def test_outputs_too_large_to_stage_come_back_beside_the_others():
    model = compiled(lambda x, y: [x + 1, y, y + 1, x + 2], noise(1), noise(1))
    x, y = noise(3), noise(150_000)
    np.testing.assert_equal(model(x, y), (x + 1, y, y + 1, x + 2))


def test_a_failed_capture_costs_only_time(standin, encoder):
    assert_encodes(*encoder)
    with standin.changed(fail_next_capture=True), standin.counting() as change:
        for _ in range(3):
            assert_encodes(*encoder)
    assert change["graph_launches"] >= 2
    with standin.counting() as later:
        assert_encodes(*encoder)
    assert (later["graph_launches"], later["kernel_launches"]) == (1, 0)


def test_memory_is_flat_over_many_shapes_and_all_comes_back(standin):
    def build(x):
        return ops.softmax(ops.matmul(ops.exp(ops.reshape(x, [-1, 4])), weights(4, 4)))

    compiled(build, noise(4))  # the libraries' own handles last
    gc.collect()
    with standin.counting() as whole_life:
        model = compiled(build, noise(4))
        for rows in [200, *range(100)] * 2:
            model(noise(4 * rows))
        with standin.counting() as later:
            for rows in range(100, 200):
                model(noise(4 * rows))
        del model
        gc.collect()
    assert not {key: count for key, count in later.items() if key.startswith("live") and count > 0}
    assert not {key: count for key, count in whole_life.items() if key.startswith("live") and count}


def test_running_out_of_memory_is_an_error_that_passes(standin):
    model = compiled(lambda x: ops.softmax(ops.exp(x)), noise(1, 1))
    with standin.changed(memory_limit=standin.counters()["live_bytes"] + 6_000_000):
        with pytest.raises(ferrule.DeviceError, match="GPU has not enough free memory"):
            model(noise(1000, 1000))
        assert_allclose(model(np.zeros((1, 4), np.float32)), 0.25)


def test_threads_share_a_model():
    graph, sizes = bert()
    model = ferrule.compile(graph, target="cuda")
    inputs = [
        {key: value[:1, :length] for key, value in sizes[1].items()} for length in range(1, 5)
    ]
    alone = [model.run(feeds) for feeds in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(model.run, inputs * 3)), alone * 3)


def test_weights_come_back_from_the_gpu(encoder, tmp_path):
    model, *case = encoder
    assert_encodes(pickle.loads(pickle.dumps(model)), *case)
    model.save(path := tmp_path / "m.ferrule")
    for target in ("cpu", "cuda"):
        assert_encodes(ferrule.load(path, target=target), *case)


def test_a_lower_precision_leaves_a_saved_model_exact(tmp_path):
    graph, (feeds, _) = bert()
    ferrule.compile(graph, target="cuda", precision="float16").save(path := tmp_path / "m.ferrule")
    assert_encodes(ferrule.load(path), feeds, evaluate(graph, feeds)["states"])


def test_an_op_that_crosses_to_the_cpu_is_marked():
    program = program_of(compiled(lambda x: ops.determinant(x * 2) + 1, noise(2, 2)))
    assert [site.label for site in program.sites if getattr(site, "on_host", 0)] == ["determinant"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_to_spawn(encoder):
    def child():
        with pytest.raises(ferrule.DeviceError, match="after fork"):
            assert_encodes(*encoder)

    assert_encodes(*encoder)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


LAYOUTS = {
    "dense": lambda x: x,
    "transposed": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::2],
    "float64": lambda x: x.astype(np.float64),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("max_version", [None, (1, 0)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_on_the_gpu_give_outputs_there(layout, max_version):
    x = LAYOUTS[layout](noise(5, 6))
    model = compiled(lambda x, y: [x * y, x, x, y], noise(1, 1), np.float32(0))
    outputs = model(DeviceArray(x), 3)
    assert {output.__dlpack_device__() for output in outputs} == {(2, 0)}
    x = x.astype(np.float32)
    for output, expected in zip(outputs, [x * 3, x, x, np.float32(3)], strict=True):
        assert (output.shape, output.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(to_numpy(output, max_version=max_version), expected, strict=True)
        assert_array_equal(np.asarray(output), expected, strict=True)


def test_an_output_outlives_its_model_and_feeds_another_without_a_copy(standin):
    first = compiled(lambda x: x + 1, small(1))(DeviceArray(np.arange(1000)))
    gc.collect()
    model = compiled(lambda x: x * x, small(1))
    with standin.counting() as change:
        second = model(first)
    assert change["bytes_uploaded"] < 100
    assert change["bytes_downloaded"] == 0
    assert_array_equal(second, np.arange(1, 1001) ** 2)


LARGE = 9 << 20  # so many floats are taken back as soon as they are let go


def test_an_output_is_not_freed_under_a_stream_that_was_never_named():
    model, driver = compiled(lambda x: x, noise(1)), Driver()
    x = np.arange(LARGE, dtype=np.float32)
    with driver.context(), driver.stream() as side:
        copy = driver.make("cuMemAlloc_v2", 16)
        with consuming(model(DeviceArray(x)).__dlpack__(stream=1)) as tensor:
            driver("cuMemcpyDtoDAsync_v2", copy, tensor.data, 16, side)
        model(DeviceArray(-x))
        assert_array_equal(driver.download(copy, 4, np.float32, side), x[:4])
        driver("cuMemFree_v2", copy)


def test_an_output_let_go_during_a_capture_is_freed_later(standin):
    model, driver = compiled(lambda x: x, noise(1)), Driver()
    x = DeviceArray(np.zeros(LARGE, np.float32))
    outputs = [model(x), model(x)]
    with driver.context(), driver.stream() as side, ThreadPoolExecutor(1) as other_thread:
        driver("cuStreamBeginCapture_v2", side, 1)
        with standin.counting() as during:
            other_thread.submit(outputs.__delitem__, 0).result()
        with pytest.raises(CudaError):
            driver("cuStreamEndCapture", side, np.zeros(1, np.uint64))
    with standin.counting() as after:
        outputs.clear()
    assert during["live_bytes"] == 0
    assert after["live_bytes"] <= -2 * 4 * LARGE


def test_small_outputs_share_a_wait_and_do_not_pile_up(standin):
    model, x = compiled(lambda x: x, noise(1)), DeviceArray(noise(4))
    model(x)
    with standin.counting() as change:
        for _ in range(1024):
            model(x)
    assert change["synchronizations"] <= 1024 + 8
    assert change["live_allocations"] < 256


def test_outputs_that_were_let_go_make_room(standin):
    model, x = compiled(lambda x: x, noise(1)), DeviceArray(noise(1000))
    model(x)
    with standin.changed(memory_limit=standin.counters()["live_bytes"] + 10_000):
        for _ in range(10):
            model(x)


def test_a_gpu_needs_no_memory_pools(standin, monkeypatch):
    x = noise(3, 4)
    inputs = [x, DeviceArray(x)]
    monkeypatch.setattr(loader, "gpu", functools.cache(loader.gpu.__wrapped__))  # as at first
    with standin.changed(memory_pools=False), standin.counting() as change:
        model = compiled(lambda x: x + 1, x)
        for given in inputs * 100:
            assert_array_equal(model(given), x + 1)
    assert change["live_allocations"] < change["allocations"] / 2


def test_a_frontend_exports_its_own_tensors(monkeypatch):
    class Guarded(DeviceArray):
        def __dlpack__(self, **_):
            raise BufferError("it requires a gradient")

    frontend = SimpleNamespace(
        owns=lambda value: isinstance(value, Guarded),
        as_capsule=lambda tensor: DeviceArray.__dlpack__(tensor, stream=1),
    )
    model, x = compiled(lambda x: -x, noise(4)), noise(4)
    with pytest.raises(ferrule.InputError, match="requires a gradient"):
        model(Guarded(x))
    plugins = SimpleNamespace(frontends={"guarded": frontend})
    monkeypatch.setattr(discovery, "installed_plugins", lambda: plugins)
    assert_array_equal(model(Guarded(x)), -x)


def test_a_misaligned_input_is_not_given_to_a_library():
    x, y = noise(8, 8), noise(8, 8, seed=1)
    model = compiled(ops.matmul, x, y)
    assert_allclose(model(DeviceArray(x, offset=4), y), x @ y, 0, 1e-5)


@pytest.mark.usefixtures("standin")
def test_a_second_gpu_runs_its_own_inputs_and_refuses_others():
    x = noise(4, 4)
    model = compiled(lambda x: ops.matmul(x, x), x, target="cuda:1")
    assert_allclose(to_numpy(model(DeviceArray(x, device=1))), x @ x, 0, 1e-5)
    with pytest.raises(ferrule.InputError, match="it is on cuda:0, but the model on cuda:1"):
        model(DeviceArray(x))
    with pytest.raises(ferrule.InputError, match="is int64, but the model takes float32"):
        model(DeviceArray(small(4, 4), device=1))
    with pytest.raises(ferrule.DeviceError, match="no GPU cuda:2; the NVIDIA driver sees 2"):
        compiled(ops.exp, x, target="cuda:2")
