"""Small OneFlow models that use every converter. `write_folders.py` saves them under `saved/`."""

import math

import numpy as np
import oneflow as flow
from oneflow import nn
from oneflow.nn import functional

from ferrule.testing import noise


class Function(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.function(*inputs, **{name: self.layers[name] for name in self.layers.keys()})  # noqa: SIM118


class Graph(nn.Graph):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def build(self, *inputs, **named):
        return self.model(*inputs, **named)


def trained(model):
    """The model in eval mode, with seeded weights and statistics that are far from the defaults."""
    for seed, (name, tensor) in enumerate(model.state_dict().items()):
        if tensor.dtype == flow.float32:
            values = noise(*tensor.shape, seed=seed) / 2
            tensor.copy_(flow.tensor(np.abs(values) + 0.3 if name.endswith("_var") else values))
    return model.eval()


def each(*names):
    return lambda x: {name: getattr(flow, name)(x) for name in names}


def functions(x, inside, positive):
    anywhere = """abs negative square sin cos tan atan sinh cosh tanh asinh exp expm1 erf erfc floor
        ceil round trunc sign sigmoid reciprocal logical_not"""
    special = flow.cat([x, x / 0, x * math.nan])
    return (
        each(*anywhere.split())(x)
        | each("asin", "acos", "atanh", "log1p")(inside)
        | each("log", "log2", "log10", "sqrt", "rsqrt", "acosh")(positive)
        | each("isnan", "isinf", "isfinite")(special)
        | {"identity": flow._C.identity(x)}
    )


def activations():
    layers = {
        "relu": nn.ReLU(),
        "gelu": nn.GELU(),
        "fast_gelu": nn.GELU(approximate="tanh"),
        "quick_gelu": nn.QuickGELU(),
        "selu": nn.SELU(),
        "silu": nn.SiLU(),
        "mish": nn.Mish(),
        "softsign": nn.Softsign(),
        "hardsigmoid": nn.Hardsigmoid(),
        "hardswish": nn.Hardswish(),
        "log_sigmoid": nn.LogSigmoid(),
        "leaky_relu": nn.LeakyReLU(0.3),
        "prelu": nn.PReLU(3),
        "elu": nn.ELU(0.7),
        "celu": nn.CELU(1.7),
        "hardtanh": nn.Hardtanh(-0.4, 1.5),
        "threshold": nn.Threshold(0.5, -3.0),
        "hardshrink": nn.Hardshrink(1.5),
        "softshrink": nn.Softshrink(0.75),
        "softmax": nn.Softmax(1),
        "log_softmax": nn.LogSoftmax(-1),
    }
    return side_by_side(**layers)


def side_by_side(**layers):
    return Function(lambda x, **all_: {name: layer(x) for name, layer in all_.items()}, **layers)


def arithmetic(x, y, row, one, i, j):
    positive, mask = abs(x), x > y
    return {
        "add_n": flow._C.add([x, y, x]),
        "tensors": ((x + y + row) - row) * row / y,
        "by_tensor": x * one + one * y,
        "numbers": (2 - x * 0.3) / 7 + 1e-7,
        "powers": positive**y + positive**row + x**2 + 1.5**x,
        "floordiv": x // y + x // 0.7,
        "fmod": x % row + x % 0.7,
        "integers": (i * 3 + 1) // 2 + i // j * 100 + i % j * 1000 + i % 4 + i**2,
        "wrapping": i.to(flow.uint8) * 77,
        "atan2": flow.atan2(x, y),
        "extremes": flow.maximum(flow.minimum(x, y), row) + flow.minimum(flow.maximum(x, y), row),
        "clips": x.clamp(-0.5, 0.25) + x.clamp(min=0.1) * y.clamp(max=-0.2),
        "integer_clip": i.clamp(-2, 3),
        "casts": (x * 3).long() + x.half().double().int() + x.bool(),
        "where": flow.where(mask, x, row.expand(2, 5)).masked_fill(y > 0.3, -math.inf),
        "where_scalar": flow.where(mask, x, 2.5) + flow.where(mask, -1.5, y),
        "where_scalars": flow.where(mask, 1.5, -2.0),
        "where_integers": flow.where(mask, 3, -4),
    }


def logic(i, j):
    a, b = i > 0, j > 2
    tests = [i == j, i != j, i < j, i <= j, i > j, i >= j, i == 3, i != 3, i < 3, i <= 3, i >= 3]
    joins = [flow.logical_and, flow.logical_or, flow.logical_xor]
    tests += [a * b, a + b]
    return [*tests, *(join(a, b) for join in joins), *(join(i, 2) for join in joins)]


def windows():
    def run(x, line, volume, **layers):
        by_rank = {"1": line, "2": x, "3": volume}
        return {name: layer(by_rank[name[-1]]) for name, layer in layers.items()}

    return Function(
        run,
        conv1=nn.Conv1d(4, 2, 3, stride=2, padding=2, dilation=2),
        conv2=nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2),
        conv3=nn.Conv3d(2, 2, (2, 1, 3), stride=(1, 2, 1), padding=(0, 0, 1), bias=False),
        deconv1=nn.ConvTranspose1d(4, 1, 3, stride=2, padding=1, bias=False),
        deconv2=nn.ConvTranspose2d(4, 2, (2, 3), (2, 1), (0, 1), (1, 0), groups=2, dilation=(1, 2)),
        deconv3=nn.ConvTranspose3d(2, 1, 2, stride=(1, 2, 1), padding=(1, 0, 1), bias=False),
        max1=nn.MaxPool1d(3, 2, 1),
        max2=nn.MaxPool2d((3, 2), (2, 2), (1, 0), (1, 2), ceil_mode=True, return_indices=True),
        last_window2=nn.MaxPool2d(2, 2, 1, ceil_mode=True),
        max3=nn.MaxPool3d((2, 1, 2)),
        average1=nn.AvgPool1d(3, 2, 1, count_include_pad=False),
        average2=nn.AvgPool2d((3, 2), 2, (1, 1), ceil_mode=True),
        divided2=nn.AvgPool2d(2, 3, divisor_override=5),
        average3=nn.AvgPool3d(2, 1),
        adaptive_average1=nn.AdaptiveAvgPool1d(3),
        adaptive_average2=nn.AdaptiveAvgPool2d((2, 4)),
        adaptive_average3=nn.AdaptiveAvgPool3d((1, 2, 3)),
        adaptive_max1=nn.AdaptiveMaxPool1d(2),
        adaptive_max2=nn.AdaptiveMaxPool2d((3, 2), return_indices=True),
        adaptive_max3=nn.AdaptiveMaxPool3d((2, 1, 3)),
        unfold2=nn.Unfold((2, 3), dilation=(2, 1), padding=(0, 1), stride=(2, 4)),
    )


def resizing(x, line, volume):
    resize = functional.interpolate
    return [
        resize(x, scale_factor=2),
        resize(x, scale_factor=(1.7, 0.6)),
        resize(x, scale_factor=1.1),
        resize(x, size=(7, 9)),
        resize(x, scale_factor=(1.5, 1.3), mode="bilinear"),
        resize(x, scale_factor=1.1, mode="bilinear"),
        resize(x, size=(3, 7), mode="bilinear", align_corners=True),
        resize(x, size=(7, 4), mode="bicubic"),
        resize(x, scale_factor=1.5, mode="bicubic", align_corners=True),
        resize(line, scale_factor=2.3),
        resize(line, scale_factor=1.1),
        resize(line, scale_factor=1.1, mode="linear"),
        resize(line, size=4, mode="linear"),
        resize(volume, scale_factor=(1, 1.5, 2)),
        resize(volume, scale_factor=1.3),
        resize(volume, scale_factor=1.3, mode="trilinear"),
        resize(volume, size=(3, 2, 4), mode="trilinear"),
    ]


def reductions(x, matrix, vector):
    mask = x > -0.5
    return {
        "sums": x.sum((0, 2)) + x.prod(0).sum(-1) + x.mean() + x.mean((0, 2)),
        "extremes": x.amax(1, keepdim=True) - x.amin(2, keepdim=True),
        "logical": [mask.any(1), mask.all(2)],
        "variances": x.var(1) + x.var(1, unbiased=False) * 2,
        "scans": x.cumsum(1) + x.cumprod(2),
        "argmax": x.round().argmax(1),
        "top_k": x.topk(2, dim=2, largest=False),
        "sorted": [x.argsort(), x.argsort(1, descending=True)],
        "normalized": functional.normalize(x, dim=1, eps=1.5),
        "matmul": flow._C.matmul(matrix, matrix, transpose_a=True, alpha=0.5),
        "batch_matmul": flow._C.matmul(x, x, transpose_b=True),
        "broadcast_matmul": x @ matrix,
        "vectors": (vector @ matrix).sum() + matrix.T @ vector + flow.dot(vector, vector),
    }


def norms():
    return side_by_side(
        batch=nn.BatchNorm2d(4, eps=0.1),
        batch_statistics=nn.BatchNorm2d(4, track_running_stats=False),
        layer=nn.LayerNorm((3, 2), eps=0.01),
        group=nn.GroupNorm(2, 4),
    )


def movement(x):
    updated = x * 2
    updated[:, 1:, ::2] = x[:, :2, 1:4]
    return {
        "views": x.unsqueeze(1).permute(3, 1, 0, 2).squeeze(1).reshape(-1, 3),
        "expand": x[:, :1, -2:].expand(2, 2, 3, 2),
        "slice": x[1:, ::2, 1:-1].narrow(2, 1, 2),
        "update": updated,
        "joined": flow.stack([flow.cat([x, updated, x[:, :1]], 1)[0]] * 2, 2),
        "flip": x.flip((0, 2)),
        "rolls": [x.roll((-1, 7), (1, 2)), x.roll(4), x.roll(1, -1)],
        "pad": functional.pad(x[0], (1, 2, 0, 1), value=1.5),
        "lines": [functional.pad(x[:1], (2, 1), mode) for mode in ("reflect", "replicate")],
        "images": [
            functional.pad(x[None], (2, 0, 0, 1), mode) for mode in ("reflect", "replicate")
        ],
        "triangles": x.tril(1) + x.triu(-1) * 2,
    }


def indexing(x, index, source, embedding):
    return {
        "gather": x.index_select(1, index[0]),
        "gather_nd": x[index],
        "embedding": embedding(index),
        "dim_gather": flow.gather(x, 1, index),
        "scatter": flow.scatter(x, 1, index, source) + flow.scatter(x, 0, index, 2.5),
        "scatter_add": flow.scatter_add(x, 0, index // 2, source),
        "one_hot": functional.one_hot(index, 5, on_value=3, off_value=-1),
        "constants": [flow.full((2,), 1.5), flow.full((3, 1), -7, dtype=flow.int32)],
        "ranges": [flow.arange(7, 0, -3), flow.arange(0.5, 2.1, 0.4), flow.eye(2, 3)],
    }


class AwkwardNames(nn.Module):
    """Layers named like the parts of OneFlow's own names, with nested and keyword arguments."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Linear(3, 3), nn.Linear(3, 3)
        self._input = nn.Sequential(nn.Linear(3, 3))  # its layer is `_input.0`
        self._output = nn.BatchNorm1d(3)
        self.add_module("a b = %1", nn.PReLU())
        self.tied = nn.Linear(3, 3)
        self.tied.weight = self.weight.weight
        self.register_buffer("steps", flow.tensor([1, 2, 3]), persistent=False)

    def forward(self, x, pair, *, mask):
        y = self._output(self._input(self.bias(self.weight(x)) - pair[0]))
        z = self.tied(getattr(self, "a b = %1")(pair[1]))
        return {"last": y.masked_fill(mask, 0.0), "first": z * self.steps, "same": x}


class FreeTensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.offset = nn.Linear(3, 3), flow.tensor([1.0, -2.0, 0.5])

    def forward(self, x):
        return (self.linear(x) + self.offset) * flow.tensor([[2.0, 3.0, 4.0]])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1)
        )
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.ReLU6())
        self.pool, self.head = nn.AdaptiveAvgPool2d((2, 2)), nn.Linear(16, 5)

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.pool(x + self.block(x)).flatten(1))


_TIES = np.array([-2.5, -1.5, -0.5, 0.0, 0.5, 1.5, 2.5, 4.0], np.float32)
_SPREAD = np.concatenate([_TIES, noise(4)])
_I, _J = np.array([-7, -3, 0, 3, 8]), np.array([2, -3, 5, 3, -3])

# Each has a function that makes the model, and its positional inputs.
OPERATORS = {
    "functions": (lambda: Function(functions), [_SPREAD, np.tanh(noise(6)), abs(noise(6)) + 1]),
    "activations": (activations, [_SPREAD.reshape(2, 3, 2)]),
    "arithmetic": (
        lambda: Function(arithmetic),
        [noise(2, 5), noise(2, 5, seed=1), noise(5), noise(1), _I, _J],
    ),
    "logic": (lambda: Function(logic), [_I, _J]),
    "windows": (windows, [noise(1, 4, 5, 6), noise(2, 4, 7), noise(1, 2, 3, 3, 4)]),
    "resizing": (
        lambda: Function(resizing),
        [noise(1, 1, 4, 5), noise(1, 2, 6), noise(1, 1, 2, 3, 3)],
    ),
    "reductions": (lambda: Function(reductions), [noise(2, 3, 4), noise(4, 2), noise(4)]),
    "norms": (norms, [noise(2, 4, 3, 2)]),
    "movement": (lambda: Function(movement), [noise(2, 3, 5)]),
    "indexing": (
        lambda: Function(indexing, embedding=nn.Embedding(4, 2, padding_idx=1)),
        [noise(4, 5), np.array([[3, 0, 1], [2, 1, 0]]), noise(3, 4)],
    ),
}
AWKWARD_INPUTS = {
    "x": noise(2, 3),
    "pair": [noise(3), noise(4, 3)],
    "mask": noise(2, 3, dtype=bool),
}
