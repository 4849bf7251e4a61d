"""Beside PyTorch on a real GPU: what the stand-in cannot show."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrule
from cuda.conftest import ON_A_GPU

# PyTorch loads NVIDIA's libraries, which must not happen in a process that has the stand-in.
if not ON_A_GPU:
    pytest.skip("it needs a real GPU", allow_module_level=True)
torch = pytest.importorskip("torch")
pytest.importorskip("ferrule_pytorch")

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
    pytest.mark.usefixtures("gpu"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]

WIDTH = 64
DELAY = 200_000_000  # in the GPU's cycles: about a tenth of a second


@pytest.fixture
def net():
    torch.manual_seed(0)
    layers = [(torch.nn.Linear(WIDTH, WIDTH), torch.nn.LayerNorm(WIDTH)) for _ in range(4)]
    return torch.nn.Sequential(*sum(layers, ())).eval().cuda()


def rows(count=8, device="cuda"):
    return torch.randn(count, WIDTH, device=device)


def compiled(net, x, target="cuda"):
    return ferrule.compile(net, example=(x,), target=target)


def assert_close(actual, expected):
    torch.testing.assert_close(actual.detach(), expected.detach(), rtol=1e-4, atol=1e-4)


def test_an_input_may_require_a_gradient(net):
    model, leaf = compiled(net, rows()), rows().requires_grad_()
    for x in (leaf, leaf * 2, torch.nn.Parameter(rows())):
        assert_close(model(x), net(x))


def test_views_are_read_as_pytorch_reads_them(net):
    model = compiled(net, rows())
    negated = torch.complex(rows(), rows()).conj().imag
    for x in (rows(16)[::2], rows(9)[1:], rows(1).expand(8, WIDTH), negated):
        assert_close(model(x), net(x))


def test_an_input_may_be_on_a_gpu_that_is_not_current(net):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    x = rows(device="cuda:1")
    assert_close(compiled(net.to("cuda:1"), x, "cuda:1")(x), net(x))


@pytest.mark.parametrize("count", [8, 1 << 18])
def test_an_output_is_kept_while_a_side_stream_reads_it(net, count):
    x, other, side = rows(count), rows(count), torch.cuda.Stream()
    model = compiled(net, x)
    output = model(x)
    copy = torch.empty_like(output)
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY)
        copy.copy_(output)
    del output
    for _ in range(300 if count == 8 else 3):  # enough to have freed memory used again
        model(other)
    side.synchronize()
    assert_close(copy, net(x))


def test_a_run_waits_for_the_stream_that_makes_its_input(net):
    source, x = rows(), rows()
    model = compiled(net, x)
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream()) * 2:
        x.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY)
            output = model(x.copy_(source))
        assert_close(output, net(source))


def test_inputs_and_outputs_at_fresh_addresses(net):
    model, inputs = compiled(net, rows()), [rows() for _ in range(20)]
    outputs = [model(x) for x in inputs * 2]
    assert len({output.data_ptr() for output in outputs}) == len(outputs)
    assert_close(torch.stack(outputs), net(torch.stack(inputs * 2)))


def test_the_backend_sees_a_weight_written_through_data(net):
    torch.compiler.reset()
    fast, x = torch.compile(net, backend="ferrule", fullgraph=True), rows()
    with torch.no_grad():
        for _ in range(4):  # twice compiled in, and then passed
            assert_close(fast(x), net(x))
            net[0].weight.data[3, 5] += 1


def test_without_graphs_another_thread_may_wait_for_the_device(net, monkeypatch):
    monkeypatch.setenv("FERRULE_CUDA_GRAPHS", "0")
    x, is_done = rows(), threading.Event()
    model = compiled(net, x)

    def keep_waiting():
        while not is_done.is_set():
            torch.cuda.synchronize()

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(keep_waiting)
        try:
            outputs = [model(x) for _ in range(50)]
        finally:
            is_done.set()
        waiting.result()
    assert_close(outputs[-1], net(x))
