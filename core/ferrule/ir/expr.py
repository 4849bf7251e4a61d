"""Symbolic integers and their operators. `dims` builds the rest of the algebra on these.

An expression is a `Symbol`, a `Call` of one of six functions, or a `Polynomial` over those.
Expressions are interned: equal ones are one object, so `==` and `hash` cost nothing and a
shared subexpression is stored and visited once. `a == b` therefore means "provably equal", and
`a != b` only "not provably equal".
"""

from __future__ import annotations

import functools
import math
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, cast

from ferrule.errors import ModelError, printable
from ferrule.limits import MAX_BOUND_BITS, MAX_DEGREE, MAX_SIZE, MAX_TERMS

Dim: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Expr, ...]"
Function: TypeAlias = Literal["floordiv", "mod", "min", "max", "broadcast", "select"]

_LONGEST_TEXT = 160
_SPARE_DIVISION_STEPS = 16

_E = TypeVar("_E", bound="Expr")
_F = TypeVar("_F", bound=Callable[..., object])
_interned: weakref.WeakValueDictionary[Hashable, Expr] = weakref.WeakValueDictionary()
_interning = threading.RLock()
if hasattr(os, "fork"):  # a child must not inherit the lock from a thread that it does not have
    os.register_at_fork(
        before=_interning.acquire,
        after_in_parent=_interning.release,
        after_in_child=_interning.release,
    )


class OvergrownError(ModelError):
    """An expression is past a limit. Squaring a sum a few times would fill the memory."""


def _require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise OvergrownError(f"a dim is too large to work with: it has more than {limit:,} {what}")


def remembered(function: _F) -> _F:
    """Keep a function's latest results: layer after layer, a model asks the same of its sizes."""
    return cast("_F", functools.lru_cache(maxsize=4096)(function))


def _intern(key: Hashable, create: Callable[[], _E]) -> _E:
    with _interning:
        found = _interned.get(key)
        if found is None:
            found = _interned[key] = create()
        return cast("_E", found)


class Expr:
    """An integer known only at run time. It supports `+`, `-`, `*`, `//` and `%`.

    Attributes:
        low, high: Inclusive bounds on its value.
        symbols: The symbols that it mentions.
        operands: The expressions directly below it.
        order: A sort key that is the same in every process.
    """

    __slots__ = ("__weakref__", "_text", "high", "low", "operands", "order", "symbols")

    low: int
    high: int
    symbols: frozenset[Symbol]
    operands: tuple[Expr, ...]
    order: tuple[int, str, int]
    _text: str

    def _describe(self, text: str, span: tuple[int, int], parts: Iterable[Dim]) -> None:
        _require_at_most(MAX_BOUND_BITS, max(map(int.bit_length, span)), "bits")
        parts = tuple(parts)
        self.low, self.high = span
        self.operands = tuple(part for part in parts if isinstance(part, Expr))
        self.symbols = frozenset().union(*(operand.symbols for operand in self.operands))
        self._text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
        depth = 1 + max((operand.order[0] for operand in self.operands), default=0)
        digest = tuple(part.order[2] if isinstance(part, Expr) else part for part in parts)
        self.order = (depth, self._text, hash((zlib.crc32(text.encode()), digest)))

    def __repr__(self) -> str:
        return self._text

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self} is known only at run time, so it has no truth value")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, (int, Expr)):
            return NotImplemented
        return _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, (int, Expr)):
            return NotImplemented
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, (int, Expr)) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other) if isinstance(other, (int, Expr)) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self) if isinstance(other, (int, Expr)) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return mod(self, other) if isinstance(other, (int, Expr)) else NotImplemented

    def __rmod__(self, other: Dim) -> Dim:
        return mod(other, self) if isinstance(other, (int, Expr)) else NotImplemented


@remembered
def _add(a: Expr, b: Dim) -> Dim:
    return total((a, b))


@remembered
def _multiply(a: Expr, b: Dim) -> Dim:
    lefts, rights = terms(a), terms(b)
    _require_at_most(MAX_TERMS, len(lefts) * len(rights), "terms")
    product: dict[Monomial, int] = {}
    for left, left_factor in lefts.items():
        for right, right_factor in rights.items():
            monomial = tuple(sorted(left + right, key=order))
            product[monomial] = product.get(monomial, 0) + left_factor * right_factor
    return polynomial(product)


class Symbol(Expr):
    """A named integer: the size of an input, or a number that a node reads from data.

    A size lies in `[0, MAX_SIZE]`; a `signed` symbol may be any 64-bit integer.
    """

    __slots__ = ("name", "signed")

    name: str
    signed: bool

    def __new__(cls, name: str, signed: bool = False) -> Symbol:
        """Return the one symbol of this name and kind."""

        def create() -> Symbol:
            self = object.__new__(cls)
            self.name, self.signed = name, signed
            self._describe(printable(name), (-(2**63), 2**63 - 1) if signed else (0, MAX_SIZE), ())
            self.symbols = frozenset([self])
            return self

        return _intern((name, signed), create)

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.signed)


class Call(Expr):
    """A function of dims that could not be simplified further."""

    __slots__ = ("arguments", "function")

    function: Function
    arguments: tuple[Dim, ...]

    def __new__(cls, function: Function, arguments: tuple[Dim, ...], span: tuple[int, int]) -> Call:
        """Return the one such call; `span` bounds its value."""

        def create() -> Call:
            self = object.__new__(cls)
            self.function, self.arguments = function, arguments
            if function in ("floordiv", "mod"):
                sign = " // " if function == "floordiv" else " % "
                text = f"({sign.join(map(_grouped, arguments))})"
            else:
                text = f"{function}({', '.join(map(str, arguments))})"
            self._describe(text, span, arguments)
            return self

        return _intern((function, arguments), create)

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.function, self.arguments, (self.low, self.high))


class Polynomial(Expr):
    """A sum of products of symbols and calls, leading term first. Built by `polynomial`."""

    __slots__ = ("terms",)

    terms: tuple[tuple[Monomial, int], ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return polynomial, (dict(self.terms),)


def order(dim: Dim) -> tuple[int, str, int]:
    """The key that puts the operands of a commutative function in canonical order."""
    return dim.order if isinstance(dim, Expr) else (2**62, "", dim)


def bounds(dim: Dim) -> tuple[int, int]:
    """Inclusive bounds on a dim's value."""
    return (dim.low, dim.high) if isinstance(dim, Expr) else (dim, dim)


def terms(dim: Dim) -> dict[Monomial, int]:
    """A dim as a new map from monomials to coefficients; the constant's monomial is `()`."""
    if isinstance(dim, Polynomial):
        return dict(dim.terms)
    if isinstance(dim, Expr):
        return {(dim,): 1}
    return {(): dim} if dim else {}


def polynomial(coefficients: Mapping[Monomial, int]) -> Dim:
    """The inverse of `terms`. Each monomial must be sorted by `order`."""
    items = [(monomial, int(factor)) for monomial, factor in coefficients.items() if factor]
    if not items:
        return 0
    if len(items) == 1:
        monomial, factor = items[0]
        if not monomial:
            return factor
        if len(monomial) == 1 and factor == 1:
            return monomial[0]
    items.sort(key=lambda item: (-len(item[0]), [atom.order for atom in item[0]]))
    _require_at_most(MAX_TERMS, len(items), "terms")
    _require_at_most(MAX_DEGREE, len(items[0][0]), "factors")
    key = tuple(items)

    def create() -> Polynomial:
        self = Polynomial()
        self.terms = key
        text = " + ".join(_term_text(*item) for item in key).replace("+ -", "- ")
        spans = [_term_bounds(*item) for item in key]
        span = (sum(low for low, _ in spans), sum(high for _, high in spans))
        parts: list[Dim] = [atom for atoms, _ in key for atom in atoms]
        self._describe(text, span, parts + [factor for _, factor in key])
        return self

    return _intern(key, create)


def total(dims: Iterable[Dim]) -> Dim:
    """The sum of `dims`. Unlike `sum`, it builds no expression for the partial sums."""
    coefficients: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, factor in terms(dim).items():
            coefficients[monomial] = coefficients.get(monomial, 0) + factor
    return polynomial(coefficients)


@remembered
def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`."""
    if isinstance(b, int):
        return _floordiv_by_constant(a, b) if b else 0
    if (quotient := _exact_quotient(a, b)) is not None:
        return quotient
    low, high = bounds(a)
    reach = max(-low, high)
    return Call("floordiv", (a, b), (0, high) if low >= 0 and b.low >= 0 else (-reach, reach))


def _floordiv_by_constant(a: Dim, b: int) -> Dim:
    if isinstance(a, int):
        return a // b
    if b < 0:
        return _floordiv_by_constant(-a, -b)
    whole, rest = _split_multiples(a, b)
    low, high = bounds(rest)
    if low // b == high // b:
        return whole + low // b
    parts = terms(rest)
    constant = parts.pop((), 0)
    common = math.gcd(b, *parts.values())
    varying = polynomial({monomial: factor // common for monomial, factor in parts.items()})
    constant, divisor = constant // common, b // common
    if isinstance(varying, Call) and varying.function == "floordiv":
        numerator, inner = varying.arguments
        if isinstance(inner, int):
            return whole + _floordiv_by_constant(numerator + constant * inner, inner * divisor)
    return whole + Call("floordiv", (varying + constant, divisor), (low // b, high // b))


def _split_multiples(a: Dim, b: int) -> tuple[Dim, Dim]:
    """Write `a` as `whole * b + rest`, where `rest` has no term that `b` divides."""
    whole = polynomial(
        {m: factor // b for m, factor in terms(a).items() if not m or factor % b == 0}
    )
    return whole, a - whole * b


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """`a / b` by long division of polynomials, if that soon leaves no remainder."""
    divisor_atoms, divisor_factor = next(iter(terms(b).items()))
    quotient: Dim = 0
    for _ in range(len(terms(a)) + _SPARE_DIVISION_STEPS):
        if a == 0:
            return quotient
        atoms, factor = next(iter(terms(a).items()))
        remaining = _without(atoms, divisor_atoms)
        if remaining is None or factor % divisor_factor:
            return None
        step = polynomial({remaining: factor // divisor_factor})
        quotient, a = quotient + step, a - step * b
    return None


def _without(atoms: Monomial, removed: Monomial) -> Monomial | None:
    remaining = list(atoms)
    for atom in removed:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def mod(a: Dim, b: Dim) -> Dim:
    """`a % b`, which has the sign of `b`."""
    if isinstance(b, Expr):
        if _exact_quotient(a, b) is not None:
            return 0
        return Call("mod", (a, b), (min(b.low + 1, 0), max(b.high - 1, 0)))
    if b <= 0:
        return -mod(-a, -b) if b else 0
    _, rest = _split_multiples(a, b)
    low, high = bounds(rest)
    if low // b == high // b:
        return rest - low // b * b
    return Call("mod", (rest, b), (0, b - 1))


def postorder(roots: Iterable[Dim], done: Callable[[Expr], bool]) -> Iterator[Expr]:
    """Yield the expressions under `roots` that are not `done`, operands first, without recursing.

    The caller must make each yielded expression `done` before it asks for the next.
    """
    stack = [root for root in roots if isinstance(root, Expr)]
    while stack:
        if done(stack[-1]):
            stack.pop()
        elif waiting := [operand for operand in stack[-1].operands if not done(operand)]:
            stack.extend(waiting)
        else:
            yield stack.pop()


def _term_bounds(monomial: Monomial, coefficient: int) -> tuple[int, int]:
    low = high = coefficient
    for atom in monomial:
        corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
        low, high = min(corners), max(corners)
    return low, high


def _term_text(monomial: Monomial, coefficient: int) -> str:
    atoms = "*".join(map(str, monomial))
    if not monomial:
        return str(coefficient)
    return {1: atoms, -1: f"-{atoms}"}.get(coefficient, f"{coefficient}*{atoms}")


def _grouped(dim: Dim) -> str:
    return f"({dim})" if isinstance(dim, Polynomial) else str(dim)
