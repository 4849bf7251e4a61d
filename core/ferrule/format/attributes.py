"""The forms that an op's attributes take in a file."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ferrule.errors import ModelError
from ferrule.format.records import expect, integer, read_float, refuse_unknown, shown, write_float
from ferrule.format.sizes import SizeReader, SizeWriter, read_dtype
from ferrule.ir.dtypes import dtype_name

REQUIRED: Any = object()


class Form(NamedTuple):
    """How an attribute is written and read.

    Attributes:
        name: What `docs/format.md` calls it.
        default: What it is where a file leaves it out, as files do whenever it is that.
        choices: The words that it may be, if it is one of a few.
    """

    name: str
    write: Callable[[Any, SizeWriter], object]
    read: Callable[[object, SizeReader], object]
    default: Any = REQUIRED
    choices: tuple[str, ...] = ()

    def by_default(self, default: object) -> Form:
        """The same form, for an attribute that may be left out."""
        return self._replace(default=default)


def _plain(name: str, write: Callable[[Any], object], read: Callable[[object], object]) -> Form:
    return Form(name, lambda attribute, _: write(attribute), lambda item, _: read(item))


def _listed(name: str, form: Form) -> Form:
    return Form(
        name,
        lambda attribute, sizes: [form.write(part, sizes) for part in attribute],
        lambda item, sizes: tuple(form.read(part, sizes) for part in expect(item, list)),
    )


def choice(*words: str) -> Form:
    """One of some words."""

    def read(item: object) -> object:
        return item if expect(item, str) in words else refuse_unknown("choice", item)

    return _plain("choice", str, read)._replace(choices=words)


FLAG = _plain("flag", bool, lambda item: expect(item, bool))
INTEGER = _plain("integer", operator.index, integer)
COUNT = _plain("count", operator.index, lambda item: integer(item, 0))
AXIS = COUNT._replace(name="axis")
FLOAT = _plain("float", write_float, read_float)
DTYPE = _plain("dtype", dtype_name, read_dtype)
DIM = Form("dim", lambda dim, sizes: sizes.dim(dim), lambda item, sizes: sizes.dim(item))
TYPE = Form("type", lambda type_, sizes: sizes.type(type_), lambda item, sizes: sizes.type(item))
COUNTS = _listed("counts", COUNT)
AXES = _listed("axes", AXIS)
DIMS = _listed("dims", DIM)


def check_axes(form: Form, attribute: Any, rank: int) -> None:
    """Shape functions take an op to have axes, ascending and within its first operand's rank."""
    if form.name in (AXIS.name, AXES.name):
        axes = attribute if isinstance(attribute, tuple) else (attribute,)
        if not axes or not all(map(operator.lt, axes, (*axes[1:], rank))):
            raise ModelError(f"{shown(list(axes))} are not ascending axes of rank {rank}")
