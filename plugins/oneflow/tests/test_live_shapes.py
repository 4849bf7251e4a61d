"""`shapes` on live models: right at every size that is accepted, and otherwise refused."""

import math
import operator

import numpy as np
import pytest

import ferrule
from ferrule import InputError, UnsupportedError
from ferrule.testing import assert_close, check, noise

flow = pytest.importorskip("oneflow", reason="live tests need OneFlow: Python 3.10 on x86-64")

from oneflow.nn import functional  # noqa: E402

from cases import Classifier, Function, nn, norms, trained  # noqa: E402

X = noise(1, 4, 6)
FREE = {"inputs.0": ("batch", "length", 6)}


def freed(function):
    return ferrule.compile(Function(function).eval(), example=(X,), shapes=FREE)


def assigned(x):
    y = x * 2
    y[:, -1] = x[:, 0]
    return y


def attention(x):
    batch, length, width = x.shape
    heads = x.reshape(batch, length, 2, width // 2).transpose(1, 2)
    scores = heads @ heads.transpose(2, 3) * width**-0.5
    future = flow.ones(length, length).triu(1).bool()
    mixed = scores.masked_fill(future, -1e9).softmax(-1) @ heads
    return mixed.transpose(1, 2).reshape(batch, length, -1)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: (x.flatten(1), x.reshape(-1, 3), x.reshape(2, -1)), id="reshapes"),
        pytest.param(lambda x: x / x.shape[0] + x * (x.size(1) - 3) + x.numel(), id="scalars"),
        pytest.param(lambda x: (x.mean(1), x.mean(), x.sum(1) * 0.25, x.var((1, 2))), id="means"),
        pytest.param(lambda x: (x[:, -1], x[:, 1:], x[:, -2:], x[:, :3], x[..., ::2]), id="slices"),
        pytest.param(lambda x: x[:, : (x.shape[1] + 1) // 2].repeat(2, 1, 1), id="halves"),
        pytest.param(lambda x: (flow.ones_like(x), x[:1].expand_as(x)), id="likes"),
        pytest.param(lambda x: x + flow.arange(x.shape[1])[:, None], id="range"),
        pytest.param(lambda x: functional.pad(x, (0, 0, 0, -x.shape[1] % 3)), id="padding"),
        pytest.param(lambda x: x.roll((2, -1), (0, 1)).flip(1).max(1), id="rolls"),
        assigned,
        attention,
    ],
)
def test_free_sizes(function):
    others = [{"inputs.0": noise(*sizes, 6)} for sizes in [(1, 1), (3, 2), (2, 7), (6, 6), (5, 40)]]
    model = Function(function).eval()
    check(model, {"inputs.0": X}, example=(X,), free=FREE, others=others, opt_levels=[2])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.avg_pool2d(x, x.shape[2:]),
        lambda x: x + functional.interpolate(functional.max_pool2d(x, 2), size=x.shape[2:]),
        lambda x: functional.interpolate(x, scale_factor=(1.5, 1.1), mode="bilinear"),
        lambda x: functional.interpolate(x, scale_factor=(1.7, 2)),
        lambda x: functional.adaptive_max_pool2d(x, (x.shape[2], 2)),
    ],
)
def test_free_images(function):
    first, *others = ({"inputs.0": noise(*s)} for s in [(1, 2, 6, 6), (2, 2, 3, 11), (1, 2, 9, 2)])
    free, example = {"inputs.0": (None, 2, None, None)}, tuple(first.values())
    check(Function(function).eval(), first, example=example, free=free, others=others)


def test_height_and_width_are_told_apart_after_a_stride():
    net = Function(lambda x: functional.max_pool2d(x, 1, 32)[:, 1:].transpose(2, 3).flatten(1))
    first, other = ({"inputs.0": noise(1, 2, *image)} for image in [(64, 64), (75, 150)])
    free = {"inputs.0": (None, 2, None, None)}
    check(net.eval(), first, example=tuple(first.values()), free=free, others=[other])


def test_norms_with_a_free_batch():
    first, other = ({"inputs.0": noise(batch, 4, 3, 2)} for batch in (2, 5))
    free = {"inputs.0": (None, 4, 3, 2)}
    check(trained(norms()), first, example=tuple(first.values()), free=free, others=[other])


def test_a_classifier_takes_any_batch_and_image():
    net, images = trained(Classifier()), noise(1, 3, 8, 8)
    others = [{"x": noise(3, 3, 48, 64)}, {"x": noise(2, 3, 1, 5)}]
    free = {"x": ("batch", 3, "height", "width")}
    check(net, {"x": images}, example=(images,), free=free, others=others)
    assert ferrule.compile(net, example=(images,), shapes=free)(images[:0]).shape == (0, 5)


def test_a_pinned_size_is_traced_as_it_is():
    net = Function(lambda x: sum(x[i] for i in range(len(x))) / len(x)).eval()
    x = noise(3, 2, 6)
    model = ferrule.compile(net, example=(X,), shapes={"inputs.0": x.shape})
    assert_close(model(x), x.mean(0))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: sum(x[i] for i in range(x.shape[0])), "operators change"),
        (lambda x: x * x.shape[1] ** -0.5, r"plain Python number at test_live_shapes.py:\d+"),
        (lambda x: -x if len(x) > 100 else x, "plain Python number"),
        (lambda x: x * (1 / x.shape[1]), "plain Python number"),
        (lambda x: x.std(1), "'float_operand'"),
        (lambda x: -x if x.shape[1] == 4 else x, r"branches on a size at test_live_shapes.py:\d+"),
        (lambda x: x @ flow.ones(6, 4) @ flow.ones(4, 4) + x[0, :, 0], "cannot build"),
        (lambda x: x + flow.tensor(np.ones((x.shape[1], 1), np.float32)), "builds the tensor"),
        (lambda x: (x, x.shape[0]), "not a tensor changes"),
    ],
)
def test_sizes_that_cannot_be_freed(function, reason):
    with pytest.raises(UnsupportedError, match=f"cannot free .*{reason}"):
        freed(function)


@pytest.mark.parametrize(
    ("function", "sizes", "reason"),
    [
        (lambda x: -x if x.shape[1] > 100 else x + 0, (2, 101), "branches on a size"),
        (lambda x: -x if int(x.shape[1]) > 100 else x + 0, (2, 101), "branches on a size"),
        (lambda x: -x if 100.5 < x.size(1) else x + 0, (2, 101), "branches on a size"),  # noqa: SIM300
        (lambda x: -x if x.shape[1] in range(99, 101) else x + 0, (2, 99), "branches on a size"),
        (lambda x: -x if x.shape[1:].numel() > 600 else x + 0, (2, 101), "branches on a size"),
        (lambda x: -x if x.shape == flow.Size([9, 9, 6]) else x + 0, (9, 9), "branches on a size"),
        (lambda x: x.split(100, 1)[-1] + 1, (2, 101), "branches on a size"),
        (lambda x: -x if x.shape[0] == 77 else x + 0, (77, 4), "branches on a size"),
        (lambda x: x + divmod(x.shape[1], 70)[0], (2, 70), "same in every trace"),
        (lambda x: x * min(x.shape[1], 50), (2, 51), "branches on a size"),
        (lambda x: x[:, :100] + 1, (2, 101), "a slice at .* reaches the end"),
        (lambda x: x + x.shape[1] // 64, (2, 64), "same in every trace"),
        (lambda x: x.sum(1, keepdim=True).squeeze(), (1, 4), "squeeze"),
    ],
)
def test_sizes_that_no_trace_stands_for(function, sizes, reason):
    model, x = freed(function), noise(3, 5, 6)
    assert_close(model(x), function(flow.tensor(x)).numpy())
    with pytest.raises(InputError, match=reason):
        model(noise(*sizes, 6))


@pytest.mark.parametrize(
    "escape",
    [
        float,
        math.sqrt,
        operator.index,
        np.log2,
        hash,
        lambda n: len(range(n)),
        lambda n: len("ab" * n),
        lambda n: 0.5 * n,
        lambda n: n / 3,
        lambda n: n.bit_length(),
        lambda n: np.prod([n, 2]),
        np.int64,
        lambda n: len(f"{n}"),
        lambda n: len("%d" % n),  # noqa: UP031
        lambda n: {600: 999}.get(n, 0),
        lambda n: ([0] * 512 + [999] * 512)[n],
    ],
)
def test_a_size_cannot_leave_unseen(escape):
    with pytest.raises(UnsupportedError, match=r"plain Python number at test_live_shapes.py:\d+"):
        freed(lambda x: -x if escape(x.shape[1]) > 512 else x + 0)


def test_a_size_passes_for_an_int():
    def blocks(x, *, reshape=flow.reshape):
        batch, length = map(int, flow.Size(x.shape[:2]))
        assert isinstance(length, int)
        assert isinstance(x.shape, flow.Size)
        assert np.zeros(1, int).dtype == np.int64
        halves = reshape(x, (batch, int(length * 6 / 2), 2))
        return halves[:, : math.ceil(length / 2)] * int("2")

    model, x = freed(blocks), noise(3, 41, 6)
    assert_close(model(x), blocks(flow.tensor(x)).numpy())


@pytest.mark.parametrize(
    "asks",
    [lambda n: type(n) in (int,), lambda n: type(n / 2) is float, lambda n: isinstance(n, int)],
)
def test_a_test_of_a_sizes_type_has_eager_modes_answer(asks):
    model, x = freed(lambda x: x + 0 if asks(x.shape[1]) else -x), noise(3, 41, 6)
    assert_close(model(x), x)


def test_a_model_that_takes_only_multiples():
    def blocks(x):
        assert x.shape[1] % 4 == 0
        return x.reshape(x.shape[0], x.shape[1] // 4, -1).mean(1)

    model, x = freed(blocks), noise(3, 28, 6)
    assert_close(model(x), blocks(flow.tensor(x)).numpy())


def test_tensors_are_as_they_were_afterwards():
    def namespaces():
        return [dict(vars(x)) for x in (flow.Tensor, flow._C, functional)], flow.Size

    before = namespaces()
    with pytest.raises(UnsupportedError):
        freed(lambda x: x.no_such_method())
    assert namespaces() == before
    assert "int" not in globals()


def test_a_module_may_keep_a_size():
    class Remembering(nn.Module):
        seen = []  # noqa: RUF012

        def forward(self, x):
            self.seen.append(x.shape[0])
            return x.flatten(1)

    net = Remembering().eval()
    model = ferrule.compile(net, example=(X,), shapes={"x": (None, 4, 6)})
    assert net.seen == []
    assert_close(model(noise(3, 4, 6)), noise(3, 4, 6).reshape(3, -1))
