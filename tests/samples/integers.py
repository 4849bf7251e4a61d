import numpy as np

from ferrule import ops
from samples.sample import Fixed, Sample, noise


def codes(*shape, dtype="uint8", seed=0):
    return noise(*shape, dtype=dtype, seed=seed)


def _known(*shape, dtype="int8", seed=1):
    return ops.constant(codes(*shape, dtype=dtype, seed=seed))


def _conv(x, zero):
    window = {"strides": [2, 1], "dilations": [1, 2], "padding": ([1, 2], [0, 1]), "groups": 2}
    return ops.integer_conv(x, _known(6, 3, 3, 2), zero, _known(6), **window)


def _packed(bits, zeros):
    def build(x):
        scales = ops.constant(noise(19, 3) / np.float32(2**bits * 6))
        matrix = _known(19, -(-37 * bits // 8), dtype="uint8")
        given = None if zeros is None else ops.constant(zeros)
        return ops.packed_matmul(x, matrix, scales, given, bits=bits, block=16)

    return build


def _packed_stack(x):
    """Its blocks are too short for any target to round `x`."""
    scales = ops.constant(noise(2, 19, 3) / 100, "bfloat16")
    codes = _known(2, 19, 19, dtype="uint8")
    return ops.packed_matmul(x, codes, scales, bits=4, block=16, rounds=True)


def samples():
    yield Sample("packed-matmul-stack", _packed_stack, noise(2, 3, 37))
    yield Sample(
        "integer-matmul-weights",
        lambda x, zero: ops.integer_matmul(x, _known(21, 19), zero),
        codes(2, 5, 21),
        codes(),
    )
    yield Sample(
        "integer-matmul-fed",
        ops.integer_matmul,
        codes(2, 5, 9, dtype="int8"),
        codes(2, 9, 7),
        codes(2, 5, 1, dtype="int8"),
        codes(7),
    )
    yield Sample("integer-conv", _conv, codes(2, 6, 7, 5), Fixed(codes()))
    yield Sample(
        "integer-conv-plain", lambda x: ops.integer_conv(x, _known(5, 3, 3)), codes(2, 3, 11)
    )
    for bits, zeros in [(2, noise(19, 3)), (4, None), (8, codes(19, 1))]:
        yield Sample(f"packed-matmul-{bits}", _packed(bits, zeros), noise(2, 3, 37))
    yield Sample(
        "dequantize-rows",
        lambda x, scale, zero: ops.dequantize(x, scale, zero, "float32"),
        codes(5, 19),
        noise(5, 1),
        codes(19),
    )
    yield Sample(
        "dequantize-blocks",
        lambda x, scale: ops.dequantize(x, scale, _known(3, 1), "float32", axis=1, block=4),
        codes(2, 11, 5, dtype="int8"),
        noise(2, 3, 5),
    )
