"""What a server does with a model. Each needs a process: `python -m runtime.scenarios NAME`."""

import builtins
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import ferrule
from ferrule import _native, ops
from samples.sample import Sample, noise, weights

MEGABYTE = 2**20


def compiled(build, *operands, **options):
    return ferrule.compile(Sample("", build, *operands).graph(free=True)[0], **options)


def network(x):
    """Takes `[batch, 8, height, width]` through most kinds of kernel and of step."""
    image = ops.relu(ops.conv(x, weights(16, 8, 3, 3), padding="same_upper"))
    image = ops.conv(image, weights(16, 1, 3, 3), padding="same_upper", groups=16)
    image = ops.pool("max", image, [2, 2], strides=[2, 2], padding="same_upper")
    tokens = ops.reshape(ops.transpose(image, [0, 2, 3, 1]), [x.shape[0], 1, -1, 16])
    tokens = ops.layer_norm(ops.attention(tokens, tokens, tokens, scale=0.25), epsilon=1e-5)
    (hidden,) = ops.for_loop(2, [tokens], lambda _, h: [ops.gelu(ops.matmul(h, weights(16, 16)))])
    return ops.softmax(hidden), ops.flat_nonzero(hidden > 1)


def with_host_kernel(x):
    return *network(x), ops.determinant(ops.slice_axis(ops.slice_axis(x, 2, 0, 1), 3, 0, 1))


def served(build=with_host_kernel):
    return compiled(build, noise(1, 8, 2, 2), threads=2)


def in_background(action, threads=3):
    """Starts daemon threads that repeat `action`, and returns when each has done it once."""
    started = threading.Barrier(threads + 1)

    def repeat():
        action()
        started.wait()
        while True:
            action()

    for _ in range(threads):
        threading.Thread(target=repeat, daemon=True).start()
    started.wait()


def memory():
    """The bytes that the process has resident."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def fork_while_others_run_and_compile():
    model, x = served(), noise(1, 8, 24, 24)
    expected = model(x)
    in_background(lambda: model(x), 2)
    in_background(lambda: compiled(lambda a: ops.pad(a, [1], a.shape, "reflect"), noise(2)), 1)
    sys.setswitchinterval(1e-5)
    for _ in range(12):
        if (child := os.fork()) == 0:
            signal.alarm(100)
            np.testing.assert_equal(model(x), expected)
            assert compiled(lambda a: ops.tile(a, a.shape), noise(2))([1, 2]).tolist() == [1, 2] * 2
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_equal(model(x), expected)


def forked_workers_share_the_weights():
    model, x = (
        compiled(lambda x: ops.matmul(x, weights(2048, 4096)), noise(1, 2048)),
        noise(3, 2048),
    )
    expected = model(x)
    gc.freeze()
    if (child := os.fork()) == 0:
        np.testing.assert_equal(model(x), expected)
        own = Path("/proc/self/smaps_rollup").read_text().split("Private_Dirty:")[1].split()[0]
        os._exit(int(own) * 1024 > 16 * MEGABYTE)  # the weights have 32
    assert os.waitpid(child, 0)[1] == 0


def process_pools():
    model, inputs = served(), [noise(2, 8, 20, width) for width in (3, 30)]
    expected = list(map(model, inputs))
    for method in ("fork", "spawn"):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            np.testing.assert_equal(list(pool.map(model, inputs)), expected)


def workers():
    """The ids of the pool's threads."""
    tasks = sorted(Path("/proc/self/task").iterdir())
    return [int(task.name) for task in tasks if (task / "comm").read_text() == "ferrule\n"]


def worker_states():
    return [Path(f"/proc/self/task/{worker}/status").read_text() for worker in workers()]


def idle_threads_sleep():
    """A thread that sleeps all the while is never switched to, which its status counts."""
    served()(noise(2, 8, 40, 40))

    def counts():
        lines = "".join(worker_states()).splitlines()
        return [line for line in lines if "ctxt_switches" in line or line.startswith("State")]

    assert counts()
    for _ in range(100):
        before = counts()
        time.sleep(0.2)
        if counts() == before and not any("running" in line for line in before):
            return
    raise AssertionError(f"the workers never came to rest: {before}")


def signals_are_left_to_the_application():
    served()(noise(2, 8, 40, 40))
    assert worker_states()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    os.kill(os.getpid(), signal.SIGTERM)
    assert signal.sigwait([signal.SIGTERM]) == signal.SIGTERM


def memory_over_many_shapes():
    model, data = served(), noise(8 * 3 * 24 * 24)

    def run(batch, height, width):
        model(data[: batch * 8 * height * width].reshape(batch, 8, height, width))

    shapes = [
        (batch, height, width)
        for batch in range(1, 1729)
        for height in range(1, 1728 // batch + 1)
        for width in range(1, 1728 // batch // height + 1)
    ]
    shapes = sorted(shapes, key=np.prod)[:11_000][::-1]
    for shape in shapes[:1000]:
        run(*shape)
    before = memory()
    for shape in shapes[1000:]:
        run(*shape)
    assert memory() - before < MEGABYTE


def memory_over_many_models():
    def compile_and_drop(count):
        for _ in range(count):
            model = compiled(lambda x: ops.gelu(ops.matmul(x, ops.constant(table))), noise(1, 1))
            model(x)

    table, x = noise(512, 1024), noise(3, 512)
    compile_and_drop(20)
    before = memory()
    compile_and_drop(150)
    assert memory() - before < 3 * MEGABYTE


def memory_after_an_outsized_input():
    model = compiled(lambda n: ops.reduce("max", ops.iota(ops.to_dim(n))), np.int64(0))
    assert model(5) == 4
    before = memory()
    assert model(2**24) == 2**24 - 1
    assert memory() - before > 100 * MEGABYTE
    assert [model(5) for _ in range(20)] == [4] * 20
    assert memory() - before < 8 * MEGABYTE


def exit_during_kernels():
    model, x = served(network), noise(1, 8, 40, 40)
    in_background(lambda: model(x))


def exit_during_host_kernels():
    def build(x):
        return ops.for_loop(50, [x], lambda _, y: [y + ops.determinant(y) * 0])

    model, x = compiled(build, noise(2, 2, dtype="float16")), noise(9, 9, dtype="float16")
    in_background(lambda: model(x), 4)
    sys.setswitchinterval(1e-5)
    sys.modules["slow_to_go"] = Lingering()


def exit_during_assembly():
    in_background(lambda: _native.SizeInstruction(_native.SizeOp.ADD, 0, 0, 0))
    sys.setswitchinterval(1e-5)
    sys.modules["slow_to_go"] = Lingering()


def exit_during_an_endless_loop():
    model = compiled(lambda go: ops.while_loop(go, [go], lambda go: [go, go]), np.True_)
    threading.Thread(target=model, args=[True], daemon=True).start()
    time.sleep(0.05)
    sys.modules["slow_to_go"] = Lingering()


def exit_during_a_first_call():
    """If pybind11 has yet to find NumPy, that is made to outlast the main thread."""
    model, usual_import = compiled(lambda x: x & x, np.True_), builtins.__import__

    def slow_import(name, *arguments, sleep=time.sleep, **options):
        if name == "numpy.lib":
            sleep(0.1)
        return usual_import(name, *arguments, **options)

    builtins.__import__ = slow_import
    threading.Thread(target=model, args=[True], daemon=True).start()
    time.sleep(0.05)
    sys.modules["slow_to_go"] = Lingering()


class Lingering:
    """Holds up the interpreter's exit, so that daemon threads ask for the GIL during it."""

    def __del__(self, sleep=time.sleep):
        sleep(0.15)


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        fork_while_others_run_and_compile,
        forked_workers_share_the_weights,
        process_pools,
        idle_threads_sleep,
        signals_are_left_to_the_application,
        memory_over_many_shapes,
        memory_over_many_models,
        memory_after_an_outsized_input,
        exit_during_kernels,
        exit_during_host_kernels,
        exit_during_assembly,
        exit_during_an_endless_loop,
        exit_during_a_first_call,
    )
}

if __name__ == "__main__":
    _native.schedulable_cores = lambda: 2  # so that there is a worker on any machine
    SCENARIOS[sys.argv[1]]()
