"""Holds what Ferrule makes of a function against eager PyTorch."""

import warnings

import numpy as np
import torch
from torch.utils import _pytree as pytree

import ferrule
from ferrule_pytorch.tensors import to_tensor


def noise(*shape, dtype=torch.float32, seed=0):
    """Seeded values of both signs; the shape is part of the seed, so operands differ."""
    values = torch.from_numpy(
        np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape))
    )
    if dtype == torch.bool:
        return values > 0
    return (values if dtype.is_floating_point else values * 5).to(dtype)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *inputs):
        return pytree.tree_leaves(self.function(*inputs))


def check(function, *inputs, free=False, others=(), rtol=1e-5, atol=1e-5):
    """Export `function` once, and compare at both ends of `opt_level`.

    Exporting is slow, so let one function return many results. With `free`, every size that
    PyTorch can leave symbolic is, and `others` are more tuples of inputs to compare on.
    """
    module = Function(function)
    shapes = (tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in inputs),)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.export.export(
            module,
            tuple(x.clone() for x in inputs),
            dynamic_shapes=shapes if free and inputs else None,
        )
    graph = ferrule.import_model(program)
    for opt_level in (0, 2):
        model = ferrule.compile(graph, opt_level=opt_level)
        for case in (inputs, *others):
            with torch.no_grad():
                expected = [torch.as_tensor(item) for item in module(*(x.clone() for x in case))]
            results = model(*case)
            actual = [
                to_tensor(item) if isinstance(item, np.ndarray) else torch.as_tensor(item)
                for item in results
            ]
            torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
