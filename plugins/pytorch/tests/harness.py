"""Holds what Ferrule makes of a function against eager PyTorch."""

import warnings

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument
from torch.utils import _pytree as pytree

import ferrule
from ferrule import testing
from ferrule_pytorch.interop.tensors import to_array


def noise(*shape, dtype=torch.float32, seed=0):
    """`testing.noise` as a tensor."""
    values = torch.from_numpy(testing.noise(*shape, dtype=np.float64, seed=seed))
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

    def eagerly(feeds):
        with torch.no_grad():
            results = module(*(x.clone() for x in feeds.values()))
        return [
            to_array(x) if torch.is_tensor(x) else np.array(x)
            for x, spec in zip(results, program.graph_signature.output_specs, strict=True)
            if not isinstance(spec.arg, ConstantArgument)
        ]

    first, *more = ({f"inputs_{i}": x for i, x in enumerate(case)} for case in (inputs, *others))
    options = {"free": {}, "opt_levels": (0, 2), "rtol": rtol, "atol": atol}
    testing.check(program, first, others=more, expected=eagerly, **options)


def agrees(function, *cases, tolerance=1e-5, **options):
    """Compile `function` itself for the first of `cases`, compare on all, and return the model."""
    model = ferrule.compile(function, example=tuple(cases[0]), **options)
    for case in cases:
        with torch.no_grad():
            expected = function(*case)
        torch.testing.assert_close(model(*case), expected, rtol=tolerance, atol=tolerance)
    return model
