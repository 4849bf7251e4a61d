"""Views, movement, creation and writes through views."""

import pytest
import torch
from torch.nn import functional

import ferrule
from harness import Function, check, noise


def views(x):
    return (
        x.view(x.shape[0], -1),
        x.permute(2, 0, 1).reshape(-1, x.shape[1]),
        x.transpose(-1, 0),
        x[0].t(),
        x[:, None].expand(2, -1, 3, -1, -1),
        x[:, :, :1].squeeze(2),
        x[:, 1:, ::2],
        x[-100:100, -2:, 3:1],
        x[:, -1],
        *x.split([1, 4], -1),
        *x.split(2, -1),
        *x.unbind(2),
        x.diagonal(1, 2, 1),
        x.diagonal(-1, 0, 2),
        x.diagonal(9),
        x.unfold(2, 2, 2),
        torch.cat([x, torch.empty(0), x.long()], 1),
        torch.stack([x, -x], -1),
        x.repeat(2, 1, 2, 1),
        x.flip(0, -1),
        x.roll((-1, 7), (1, 2)),
        x.roll(3),
        x.tril(-1),
        x.triu(2),
    )


def test_views():
    check(views, noise(3, 4, 5), free=True, others=[(noise(3, 5, 5),)])


def test_views_of_a_scalar():
    check(
        lambda x: (x.squeeze(-1), x.transpose(0, -1), x.flip(0), x.unfold(0, 1, 1), x.repeat(2)),
        noise(),
    )


def test_writes_through_views():
    def write(x, y):
        x = x.clone()
        x[1:, 0] = y[1:]
        x[:, 1::2] += 1
        x[-1] *= 2
        x.diagonal(-1, 2, 0).fill_(7)
        x.diagonal(1, 1, 2).neg_()
        x.transpose(0, 2)[2:4].zero_()
        return x

    check(write, noise(3, 4, 5), noise(3, 5), free=True, others=[(noise(4, 4, 5), noise(4, 5))])


def test_pads():
    def pads(x):
        modes = ("reflect", "replicate", "circular")
        return (
            functional.pad(x, (1, -2, 0, 3), value=-1.5),
            functional.pad(x.long(), (2, 1), value=3),
            *(
                functional.pad(x, widths, mode)
                for mode in modes
                for widths in [(3, 1, 0, 2), (-2, 3)]
            ),
        )

    check(pads, noise(2, 4, 5))


def test_pixel_shuffles():
    check(
        lambda x: (functional.pixel_shuffle(x, 2), functional.pixel_unshuffle(x, 2)),
        noise(2, 8, 4, 6),
    )


def test_creation():
    def create(x):
        n = x.shape[0]
        return (
            torch.full((n, 2), n, dtype=torch.float16),
            torch.zeros(n, dtype=torch.bool),
            torch.ones_like(x, dtype=torch.int8),
            x.new_full((2, n), -2.5),
            x.clone().fill_(x.sum()),
            torch.arange(n),
            torch.arange(n, -3, -2, dtype=torch.bfloat16),
            torch.arange(0.5, n, 0.3),
            torch.linspace(-1, 2, 7),
            torch.eye(n, 3),
            torch.triu_indices(4, 5, 1),
        )

    check(create, noise(4), free=True, others=[(noise(1),), (noise(9),)])


def test_strided_views():
    def strided(x):
        return (
            x.as_strided((2, 3), (1, 4), 2),
            x.t().as_strided((5, 2), (2, 3)),
            x[1:].as_strided((2, 2), (3, 1)),
            x[1:].as_strided((3,), (2,), 6),
            torch.as_strided_scatter(x, x[:2, :2] * 2, (2, 2), (1, 5), 1),
        )

    check(strided, noise(3, 5))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, ::2].as_strided((3,), (1,)), "gaps"),
        (lambda x: x[1].as_strided((3,), (1,), 0), "outside its operand"),
    ],
)
def test_a_strided_view_of_hidden_elements_is_refused(function, message):
    program = torch.export.export(Function(function), (noise(3, 5),))
    with pytest.raises(ferrule.UnsupportedError, match=message):
        ferrule.compile(program)


def export_with_free_sizes(function, x):
    shapes = ((dict.fromkeys(range(x.ndim - 1), torch.export.Dim.AUTO),),)
    return torch.export.export(Function(function), (x,), dynamic_shapes=shapes)


def test_free_sizes_stay_plain():
    def heads(x):
        split = x.view(*x.shape[:2], -1, 4)[:, :, :].transpose(1, 2)
        return split[:, :, None].expand(-1, -1, 2, -1, -1).reshape(x.shape[0], -1, x.shape[1], 4)

    model = ferrule.compile(export_with_free_sizes(heads, noise(2, 3, 8)))
    batch, length, _ = model.inputs[0].shape
    assert model.outputs[0].shape == (batch, 4, length, 4)


def test_a_free_size_cannot_change_the_rank():
    model = ferrule.compile(export_with_free_sizes(lambda x: x.squeeze(), noise(3, 1)))
    assert model.run({model.inputs[0].name: noise(2, 1)})[model.outputs[0].name].shape == (2,)
    with pytest.raises(ferrule.InputError):
        model.run({model.inputs[0].name: noise(1, 1)})


def test_free_sizes_may_be_zero():
    def move(x):
        return (
            x[:, 1:],
            x.roll(2, 0),
            x.flip(1).repeat(1, 2, 1),
            x.diagonal(1),
            x.triu(),
            x.slice_scatter(-x[..., ::2], 2, step=2),
            functional.pad(x, (0, 0, 1, 2)),
            x.masked_scatter(x > 0, -x),
            x[x > 0],
            x.sort(1).indices,
            x.unique(),
        )

    half = {"dtype": torch.float16}
    others = [(noise(*sizes, 5, **half),) for sizes in [(2, 0), (0, 4), (1, 1)]]
    check(move, noise(3, 6, 5, **half), free=True, others=others)
