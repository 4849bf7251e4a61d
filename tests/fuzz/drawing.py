"""A graph while it is drawn: the values that steps may read, and how to feed its inputs."""

import contextlib
import math

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError, UnsupportedError
from ferrule.ir import BOOL, FLOAT32, Kind, TensorType, Value, as_dtype, dims, kind
from fuzz.data import Dice

_FLOATS = {"float32": 16, "float64": 1, "float16": 1, "bfloat16": 0.5}
_OTHERS = {"int64": 1, "int32": 1, "int8": 0.7, "uint8": 0.7, "bool": 0.7}
_RARE = dict.fromkeys(["int16", "uint16", "uint32", "uint64", "int4", "uint4"], 0.15)
DTYPES = {as_dtype(name): weight for name, weight in (_FLOATS | _OTHERS | _RARE).items()}

NUMERIC = Kind.REAL | Kind.BOOL
_MAX_ELEMENTS, _MAX_IF_LARGE = 30_000, 120_000
_GUESS = 4  # for a size that data decides


class _TooLargeError(Exception):
    pass


class Draw(Dice):
    """Steps take their operands from it, mostly the latest results, and return new ones.

    Attributes:
        example: A size for each of the inputs' symbols, at which the graph is meant to be valid.
        is_large: Whether sizes may pass those of the kernels' tiles, panels and blocks.
        makers: For each input, a function of dice, shape and style that gives its elements.
    """

    def __init__(self, seed, builder, steps):
        super().__init__(seed)
        self.builder, self._steps = builder, steps
        self.values, self.example, self.makers = [], {}, {}
        self.depth, self.is_large = 0, self.chance(0.12)
        self.max_elements = _MAX_IF_LARGE if self.is_large else _MAX_ELEMENTS
        self._freedom = self.pick(0.15, 0.4, 0.9)

    def step(self):
        """Add one step's results. One that its operands turn out not to allow adds nothing."""
        with contextlib.suppress(ModelError, UnsupportedError, _TooLargeError):
            results = self.weighted(self._steps)(self)
            for value in [results] if isinstance(results, Value) else results:
                if not isinstance(value.type, TensorType) or self.fits(value.shape):
                    self.values.append(value)

    @contextlib.contextmanager
    def region(self, *parameters):
        """What is drawn meanwhile is not visible afterwards."""
        outer, self.values = self.values, [*self.values, *parameters]
        self.depth += 1
        try:
            yield
        finally:
            self.values, self.depth = outer, self.depth - 1

    def estimate(self, dim):
        return dims.substitute(dim, dict.fromkeys(dims.symbols_in([dim]), _GUESS) | self.example)

    def fits(self, shape):
        return len(shape) <= 6 and math.prod(map(self.estimate, shape)) <= self.max_elements

    def afford(self, shape):
        """Give up the step, unless a tensor of this shape fits."""
        if not self.fits(shape):
            raise _TooLargeError

    def size(self, *usual, most):
        """A usual size, or in a large graph often any up to `most`, round or next to round."""
        if not self.is_large or self.chance(0.35):
            return self.pick(*usual)
        size, unit = round(most ** self.generator.uniform(0.55, 1)), self.pick(1, 1, 8, 16)
        return max(size // unit, 1) * unit + self.pick(0, 0, 0, 1, -1)

    def dtype(self, kinds=NUMERIC):
        return self.weighted({each: share for each, share in DTYPES.items() if kind(each) in kinds})

    def free(self, size):
        """`size`, or a symbol that has it in the example."""
        if not self.chance(self._freedom):
            return size
        known = [symbol for symbol, example in self.example.items() if example == size]
        if known and self.chance(0.7):
            return self.pick(*known)
        symbol = self.builder.graph.new_symbol("s")
        self.example[symbol] = size
        return symbol

    def shape(self, rank):
        """Mostly short axes, and one that may be longer than a vector or a tile."""
        sizes = [self.pick(1, 2, 2, 3, 3, 4, 5, 6) for _ in range(rank)]
        if rank and self.chance(0.5):
            longer = self.size(7, 8, 9, 16, 17, 33, 70, most=5000)
            sizes[self.pick(-1, self.between(0, rank - 1))] = longer
        if rank and self.chance(0.03):
            sizes[self.between(0, rank - 1)] = 0
        if 0 < rank < 3 and self.chance(0.06):  # enough work to share among threads
            sizes[self.between(0, rank - 1)] = _MAX_ELEMENTS // 8 // max(*sizes, 1) + 1
        return [self.free(size) for size in sizes]

    def input(self, dtype, shape, maker=None):
        """A new input. It is repeated along the sizes that no input can have."""
        self.afford(shape)
        name, dtype = f"x{len(self.makers)}", as_dtype(dtype)
        own = tuple(size if isinstance(size, int) or size in self.example else 1 for size in shape)
        self.makers[name] = maker or (lambda dice, shape, style: dice.array(dtype, shape, style))
        return ops.broadcast_to(self.builder.input(name, TensorType(dtype, own)), shape)

    def constant(self, dtype, shape, style=None):
        """It is repeated along the sizes that are not fixed."""
        own = [size if isinstance(size, int) else 1 for size in shape]
        style = style or self.weighted({"plain": 12, "ties": 3, "special": 1})
        return ops.broadcast_to(ops.constant(self.array(as_dtype(dtype), own, style)), shape)

    def weights(self, dtype, shape, depth):
        """For sums of `depth` terms that stay near 1. Now and then they are not constant."""
        self.afford(shape)
        if kind(dtype) is not Kind.FLOAT or not all(isinstance(size, int) for size in shape):
            return self.operand(dtype, shape)
        if self.chance(0.1):
            return self.input(dtype, shape) if self.chance(0.5) else self.constant(dtype, shape)
        array = self.generator.standard_normal(shape) / math.sqrt(max(depth, 1))
        return ops.constant(np.rint(array * 3) if self.chance(0.05) else array, dtype)

    def operand(self, dtype, shape):
        """A value of exactly this type: an earlier one, a constant or an input."""
        earlier = [x for x in self.values if x.type == TensorType(dtype, tuple(shape))]
        if earlier and self.chance(0.6):
            return self.pick(*earlier)
        return self.constant(dtype, shape) if self.chance(0.5) else self.input(dtype, shape)

    def partner(self, x, dtype=None):
        """An operand that broadcasts against `x`."""
        dtype, form = dtype or x.dtype, self.pick("same", "same", "axis", "some", "number")
        if form == "number":
            number = self.pick(0, 0, 1, 1, 2, 3, 6, *[-0.0, -1, 0.5] * (kind(dtype) is Kind.FLOAT))
            return ops.full(
                self.usually([], x.shape, [1] * (x.rank + 1)),
                min(number, 1) if dtype == BOOL else number,
                dtype,
            )
        if form == "axis" and x.rank:
            return self.along(x, self.pick(-1, min(1, x.rank - 1), self.axis(x)), dtype)
        if form == "some":
            shape = [size if self.chance(0.6) else 1 for size in x.shape]
            return self.operand(dtype, shape[self.between(0, x.rank) :])
        return self.operand(dtype, x.shape)

    def along(self, x, axis, dtype=None):
        """One number for each index along an axis of `x`, mostly constant."""
        shape = [x.shape[axis], *[1] * (x.rank - 1 - axis % x.rank)]
        return (self.constant if self.chance(0.8) else self.input)(dtype or x.dtype, shape)

    def indices(self, shape, size):
        """Valid ones for an axis of `size`, which count from either end."""
        if not isinstance(size, int):
            return self.input("int64", shape) % dims.maximum(2 * size, 1) - size

        def make(dice, shape, _style):
            return np.asarray(dice.generator.integers(-size, max(size, 1), shape))

        if all(isinstance(each, int) for each in shape) and self.chance(0.4):
            return ops.constant(make(self, shape, None))
        return self.input("int64", shape, make)

    def axis(self, x):
        return self.between(0, x.rank - 1)

    def earlier(self, accepts):
        """The latest tensor that `accepts` takes, or at times an older one; or None."""
        found = [x for x in self.values if isinstance(x.type, TensorType) and accepts(x)]
        if not found or self.chance(0.04):
            return None
        return found[-1] if self.chance(0.75) else self.pick(*found)

    def value(self, kinds=NUMERIC, rank=0, *, filled=False):
        """A tensor of at least this `rank`, which if `filled` has elements in the example."""

        def accepts(x):
            is_filled = not filled or self.estimate(x.size) > 0
            return kind(x.dtype) in kinds and x.rank >= rank and is_filled

        if (found := self.earlier(accepts)) is not None:
            return found
        shape = self.shape(max(rank, self.pick(0, 1, 2, 2, 3, 3, 4, 5)))
        return self.input(
            self.dtype(kinds),
            [1 if filled and self.estimate(size) == 0 else size for size in shape],
        )

    def floats(self, rank=0):
        return self.value(Kind.FLOAT, rank)

    def real_dtype(self):
        """For a product or a convolution."""
        return FLOAT32 if self.chance(0.8) else self.dtype(Kind.REAL)
