"""The reference interpreter with a running error analysis.

Each tensor gets a radius for each element: its operands' radii carried through the op, plus what
the op itself may round. So integers, data movement and correctly rounded arithmetic on exact
operands must match to the bit, a cancellation is allowed just what it amplifies, and a comparison,
a rounding or an argmax is left open only for the elements that lie on its edge.
"""

import math
from collections import Counter

import numpy as np

from ferrule.ir import FLOAT32, INT32, Builder, Kind, TensorType, Value, kind, widened
from ferrule.ir.interpreter import _Interpreter
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.movement import Movement
from fuzz.bounds import combining, elementwise
from fuzz.bounds.ball import ANYTHING, Ball, UndecidedError, is_float, opened, rounding

__all__ = ["Ball", "UndecidedError", "bound", "first_difference", "sharpness"]

_PASS_ON = {"if", "while", "make_sequence", "sequence_at", "sequence_insert", "sequence_erase"}
_AFFINE = {"add", "subtract", "multiply", "divide"}
_MOVE = {"gather", "scatter", "where", "sequence_concat", "cast"}


def bound(graph, feeds, *, foreign=False):
    """A `Ball`, or a list of them, for each output.

    A `foreign` engine may also approximate functions more coarsely, lose a NaN or the sign of a
    zero, and cast in any way what an integer cannot hold.
    """
    analysis = _Analysis(foreign)
    with np.errstate(all="ignore"):
        results = analysis.call(graph.body, *(feeds[name] for name in graph.inputs))
    return dict(zip(graph.output_names, map(analysis.ball, results), strict=True))


def first_difference(actual, expected):
    """What is wrong with one output, if anything."""
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return f"{len(actual)} items, not {len(expected)}"
        return next(filter(None, map(first_difference, actual, expected)), None)
    center = expected.center
    if (actual.dtype, actual.shape) != (center.dtype, center.shape):
        return f"{actual.dtype}{actual.shape}, not {center.dtype}{center.shape}"
    with np.errstate(all="ignore"):
        wrong = np.argwhere(expected.excludes(actual))
    if not len(wrong):
        return None
    at = tuple(map(int, wrong[0]))
    return (
        f"{len(wrong)} of {center.size} elements are wrong; {at} is {actual[at]!s}, "
        f"not {center[at]!s} ± {expected.radius[at]:.2g}"
    )


def sharpness(balls):
    """How many outputs' elements are held exactly, closely, loosely or not at all, in shares."""
    tally = Counter()
    for ball in balls:
        if isinstance(ball, list):
            tally += sharpness(ball)
        elif ball.center.size:
            tally.update(ball.sharpness())
    return tally


class _Analysis(_Interpreter):
    """Balls are found by their centers' identity, so they pass through regions and sequences."""

    def __init__(self, foreign):
        super().__init__()
        self._foreign, self._balls, self._loop_bodies = foreign, {}, set()
        self._terms = {}

    def ball(self, item):
        if isinstance(item, list):
            return list(map(self.ball, item))
        return self._balls.get(id(item)) or self._keep(Ball.exactly(item))

    def _keep(self, ball):
        if self._foreign and is_float(ball.center.dtype):
            ball = Ball(ball.center, opened(ball.radius, np.isnan(ball.center)))
        self._balls[id(ball.center)] = ball
        return ball

    def _read(self, value):
        item = super()._read(value)
        if self._foreign and value.is_constant and is_float(value.dtype):
            # It may have been computed at import, unless it is a round number.
            size = Ball.exactly(item).magnitude
            radius = np.where(size * 256 % 1 == 0, 0, rounding(value.dtype, size, 8))
            return self._keep(Ball(item.view(), radius)).center
        return item

    def _hold(self, array, dtype):
        if array.dtype == dtype:
            return array
        ball, held = self.ball(array), super()._hold(array, dtype)
        radius = elementwise.cast(Cast(dtype), held, ball)
        return self._keep(_settled(held, radius, ball.signs_zeros and ball.is_exact)).center

    def run(self, block, *arguments):
        results = super().run(block, *arguments)
        if block in self._loop_bodies:
            self.ball(results[0]).insist()
        return results

    def _run_node(self, node):
        operands = list(map(self.ball, self._operands(node)))
        for index in _steering(node):
            operands[index].insist()
        if node.op.name == "while":
            self._loop_bodies.update(node.regions)
        super()._run_node(node)
        if node.op.name in _PASS_ON or not node.outputs:
            return
        op = node.op.map_dims(self._size)
        results = [self._values[value].view() for value in node.outputs]
        if op.name == "packed_matmul":
            operands[3] = _as_held(operands[3], op.bits)
        radii = self._radii(op, results, operands)
        if _ends_integer_sums(node):  # the scales and biases that follow may be regrouped
            radii = [radii[0] + rounding(op.dtype, np.abs(results[0].astype(np.float64)), 1)]
        if terms := self._terms_behind(node, operands):
            radii = [radii[0] + combining.accumulation(op, results[0], terms)]
        for value, result, radius in zip(node.outputs, results, radii, strict=True):
            self._values[value] = result
            self._keep(_settled(result, radius, _signs_zeros(op, result, operands)))

    def _terms_behind(self, node, operands):
        """How long a product's sums are, if only scales, shifts and views lie between."""
        op, (value, *_) = node.op, node.outputs
        if op.name in ("matmul", "conv"):
            self._terms[value] = combining.depth(op, *operands)
        elif op.name == "packed_matmul":
            self._terms[value] = operands[0].center.shape[-1]
        elif isinstance(op, Movement) or op.mnemonic in _AFFINE:
            self._terms[value] = max(self._terms.get(x, 0) for x in node.inputs)
        return self._terms.get(value, 0)

    def _radii(self, op, results, operands):
        if (radius := _by_rule(op, results[0], operands, self._foreign)) is not None:
            return radius if isinstance(radius, tuple) else (radius,)
        if (parts := _decomposition(op, operands)) is None:
            return [_by_the_same_code(result, operands) for result in results]
        inner = _Analysis(self._foreign)
        balls = map(inner.ball, inner.run(parts.body, *(inner._keep(x).center for x in operands)))
        # The op's own reference is one correct result, and a kernel's is another.
        return [2 * ball.radius for ball in balls]


def _ends_integer_sums(node):
    if node.op.name != "cast" or node.op.dtype != FLOAT32:
        return False
    producer = node.inputs[0].producer
    is_product = producer and producer.op.name in ("integer_matmul", "integer_conv", "matmul")
    return is_product and node.inputs[0].dtype == INT32


def _as_held(zeros, bits):
    """A zero point between two codes is rounded as the greatest code is; see docs/limits.md."""
    error = np.where(zeros.wide % 1 == 0, 0, rounding(FLOAT32, 2.0**bits, 0.5))
    return Ball(zeros.center, zeros.radius + error)


def _steering(node):
    """The operands that are indices, sizes or conditions."""
    match node.op.name:
        case "if" | "while" | "read_dims" | "wrap_index":
            return [0]
        case "gather" | "scatter" | "sequence_at" | "sequence_erase":
            return [1]
        case "blend":
            return range(1, len(node.inputs), 2)
        case "sequence_insert":
            return range(2, len(node.inputs))
    return []


def _by_rule(op, result, operands, foreign):
    x = operands[0] if operands else None
    if isinstance(op, Movement):
        return op.reference(*(operand.radius for operand in operands))
    match op.name:
        case "elementwise" if kind(x.center.dtype) is not Kind.COMPLEX:
            return elementwise.elementwise(op, result, *operands, foreign=foreign)
        case "where":
            return elementwise.where(op, result, *operands)
        case "cast":
            return elementwise.cast(op, result, x, foreign=foreign)
        case "bitcast" | "format_numbers" | "parse_numbers":
            return elementwise.representation(op, result, x)
        case "gather":
            return op.reference(x.radius, operands[1].center)
        case "sequence_concat":
            return op.reference([item.radius for item in x]) if x else 0
        case "sequence_length":
            return 0
        case "scatter":
            return _scatter(op, result, *operands)
        case "reduce" | "cumulative" | "pool" | "overlap_add":
            how = getattr(op, "reduction", "sum")
            return combining.combination(how, op.reference, result, operands, _terms(op, x.center))
        case "matmul" | "conv":
            return combining.bilinear(op, result, *operands)
        case "blend" if not foreign:  # another engine computes its weights in its own way
            return combining.blend(op, result, *operands)
        case "softmax":
            return combining.softmax(op, result, x)
        case "arg_reduce":
            return combining.ranks(x, op.axis, 1, largest=op.reduction == "max")
        case "top_k":
            values = combining.monotonic(lambda x: op.reference(x)[0], operands)
            values = opened(values, np.isnan(x.radius).any(op.axis, keepdims=True))
            return values, combining.ranks(x, op.axis, op.k, largest=op.largest)
        case "random":
            return 1 if op.distribution == "uniform" else 16
    return None


def _terms(op, x):
    match op.name:
        case "reduce":
            return math.prod(x.shape[axis] for axis in op.axes)
        case "cumulative":
            return x.shape[op.axis]
        case "pool":
            return math.prod(op.kernel)
    return math.prod(x.shape[2 : 2 + len(op.strides)])


def _scatter(op, result, x, indices, updates):
    def function(base, rows):
        return op.reference(base, indices.center, rows)

    if op.combine == "replace":
        return function(x.radius, updates.radius)
    terms = len(indices.center) + 1
    return combining.combination(op.combine, function, result, [x, updates], terms)


def _decomposition(op, operands):
    with Builder() as builder:
        types = [TensorType(x.center.dtype, x.center.shape) for x in operands]
        results = op.decompose(*builder.inputs({f"x{i}": t for i, t in enumerate(types)}))
        if results is None:
            return None
        builder.block.results = [results] if isinstance(results, Value) else results
    return builder.graph


def _by_the_same_code(result, operands):
    """A host kernel is its reference, though strides may change the order of that one's sums."""
    if not all(x.is_exact for x in operands):
        return ANYTHING
    if kind(result.dtype) not in Kind.FLOAT | Kind.COMPLEX:
        return 0
    sizes = np.abs(result.astype(np.complex128))
    real = np.finfo(widened(result.dtype)).dtype if result.dtype.kind == "c" else result.dtype
    return rounding(real, sizes[np.isfinite(sizes)].max(initial=0), 16)


def _signs_zeros(op, result, operands):
    if kind(result.dtype) is not Kind.FLOAT:
        return True
    keeps = isinstance(op, Movement) or op.mnemonic in _MOVE | elementwise.KEEP_SIGNS_OF_ZEROS
    tensors = operands[0] if op.name == "sequence_concat" else operands
    is_plain = keeps and getattr(op, "combine", "replace") == "replace"
    return is_plain and all(x.signs_zeros and x.is_exact for x in tensors)


def _settled(center, radius, signs_zeros):
    """A NaN or an infinity is either certain or open, and so is anything at an infinite radius."""
    radius = np.broadcast_to(np.asarray(radius, np.float64), center.shape)
    if not radius.any():
        return Ball(center, radius, signs_zeros)
    radius = opened(radius, np.isinf(radius))
    if kind(center.dtype) in Kind.FLOAT | Kind.COMPLEX:
        radius = np.where(np.isfinite(center), radius, radius * 0)
    return Ball(center, radius, False)
