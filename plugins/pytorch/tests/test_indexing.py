"""Reading and writing by index."""

import pytest
import torch
from torch.nn import functional

import ferrule
from harness import Function, check, noise

ROWS, COLUMNS = torch.tensor([[2], [-3]]), torch.tensor([1, -1, 0])


def test_advanced_indexing():
    def read(x, i, j, mask):
        return (
            x[i],
            x[:, j.int()],
            x[:, i, j],
            x[i, :, j],
            x[:, i, :, j],
            x[:, mask],
            x[i, mask, None, 1:],
            x[x > 0],
            x.take(i),
            x.masked_select(mask[..., None]),
        )

    mask = torch.zeros(4, 5, dtype=torch.bool)
    mask[1, 2] = mask[3, 0] = mask[3, 4] = True
    others = [(noise(5, 4, 5, 2), ROWS, COLUMNS[:1], mask)]
    check(read, noise(3, 4, 5, 2), ROWS, COLUMNS, mask, free=True, others=others)


def test_advanced_assignment():
    def write(x, i, j, mask):
        a, b, c, d = (x.clone() for _ in range(4))
        a[i, :, j] = x[0, :, 0]
        b[:, i, j] = x[:, :2, :1][None]
        c[:, mask] = 2.5
        d[:, mask] = x[:, :1, 0]
        repeated = torch.cat([j, j])
        return (
            (a, b, c, d),
            x.index_put((repeated, repeated), x[0, 0], accumulate=True),
            x.index_put((x > 0,), x[0, 0, 0], accumulate=True),
            x.put(repeated, x.flatten()[:6], accumulate=True),
            x.masked_scatter(mask, -x),
        )

    check(write, noise(3, 4, 5), ROWS, COLUMNS, noise(4, 5, dtype=torch.bool))


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_gathers_and_scatters(dtype):
    def move(x, at, source):
        line, slices = at[0], source[:3, :3]
        modes = [(name, own) for name in ("prod", "mean", "amax", "amin") for own in (True, False)]
        return (
            x.gather(1, at),
            x.index_select(-1, line),
            x[0, 0].index_select(0, line[1:2]),
            functional.embedding(at, x.t()),
            functional.one_hot(at, 7),
            x.scatter(1, at[1:], source),
            x.scatter(-1, at, 3),
            x.scatter(1, at, 2, reduce="multiply"),
            x.scatter_add(1, at, source),
            x.index_add(1, line, slices, alpha=-2),
            x.index_copy(1, at[1], slices),
            x.index_fill(1, -line, 9),
            [x.scatter_reduce(1, at, source, name, include_self=own) for name, own in modes],
            [x.index_reduce(1, line, slices, name, include_self=own) for name, own in modes],
        )

    at = torch.tensor([[3, 0, 3], [1, 4, 2]])
    check(move, noise(3, 5, dtype=dtype), at, noise(4, 4, dtype=dtype))


def test_embedding_with_a_greatest_norm():
    def embed(x, at):
        return [
            functional.embedding(at, x.clone(), max_norm=1.2, norm_type=p)
            for p in (0.5, 2, torch.inf)
        ]

    check(embed, noise(5, 3), torch.tensor([[3, 0, 3], [1, 4, 4]]))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, at: functional.embedding(at, x), -1),
        (lambda x, at: x.scatter(0, at[None], 1.0), -1),
        (lambda x, at: x[at, at], 3),
        (lambda x, at: functional.one_hot(at, 3), 3),
    ],
)
def test_an_index_out_of_range_is_an_error(function, bad):
    x = noise(4, 3)
    model = ferrule.compile(torch.export.export(Function(function), (x, torch.tensor([0, 1]))))
    inputs = dict(zip((port.name for port in model.inputs), (x, [0, bad]), strict=True))
    with pytest.raises(ferrule.InputError, match="out of range"):
        model.run(inputs)
