"""Converters from TensorFlow's ops, one module per family. Each module has a `converters` map.

A converter is registered under the op's name, as in `tf.raw_ops`, with no version.

Its positional parameters are the op's inputs in the order of its definition. An input that is a
list of tensors arrives as one tuple: `concat(values: Sequence[Value], axis: Value)`. Its results
are the op's outputs in one flat sequence.

Its keyword-only parameters are the op's attributes under their own names. All of them arrive, with
the definition's defaults filled in, except for:

- those that the inputs' types and counts determine (`T`, `N`, `Tidx`, `Tparams`, `SrcT`);
- those that begin with an underscore;
- `use_cudnn_on_gpu`, and the hints `grad_a`, `grad_b`, `grad_x` and `grad_y`.

A string is a `str`, a type a NumPy dtype, a tensor an array and a list a tuple. A shape is a tuple
with `None` for an unknown size, or `None` if even its rank is unknown.

`Const`, `Placeholder`, `Identity`, `IdentityN`, `NoOp` and function calls never reach a converter.
An op without outputs, such as `Assert`, is converted if the outputs have a control dependency on
it, and its converter returns `[]`.
"""

from __future__ import annotations

import functools

from ferrule.frontend import ConverterMap


@functools.cache
def all_converters() -> ConverterMap:
    """The converters of every family."""
    return ConverterMap.from_package(__name__)
