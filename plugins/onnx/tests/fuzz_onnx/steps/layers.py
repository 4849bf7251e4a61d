"""Convolutions, pools, resampling, products, norms, recurrent layers and attention."""

import numpy as np

from fuzz_onnx.sketch import FLOATS, SIGNED
from fuzz_onnx.steps.single import activated, finite
from fuzz_onnx.steps.table import step


def window(draw, x, *, dilated=True):
    """The attributes of a window that fits `x`, and never holds padding alone."""
    sizes, draw.may_shrink = x.shape[2:], False
    kernel = [draw.between(1, min(size, 4)) for size in sizes]
    options = {"kernel_shape": kernel, "strides": draw.maybe([draw.pick(1, 2, 3) for _ in sizes])}
    if draw.chance(0.25):
        # ONNX Runtime crops the input where a stride longer than the window leaves some over.
        options["strides"] = [draw.between(1, width) for width in kernel]
        return options | {"auto_pad": draw.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if dilated and draw.chance(0.3):
        pairs = zip(kernel, sizes, strict=True)
        options["dilations"] = [draw.pick(1, 1 + (2 * width <= size)) for width, size in pairs]
    return options | {"pads": draw.maybe([draw.between(0, width - 1) for width in kernel * 2])}


def filters(draw, x):
    """The shape of a convolution's weights, and its attributes."""
    options, channels = window(draw, x), x.shape[1]
    group = draw.pick(1, 1, channels, 2 - channels % 2)
    shape = [group * draw.pick(1, 2, 3, 8), channels // group, *options["kernel_shape"]]
    return shape, options | {"group": group}


def _batch_norm(draw, x):
    scale, bias, mean = (draw.weights(x.shape[1]) for _ in range(3))
    variance = draw.constant(draw.generator.uniform(0.1, 2, x.shape[1]), x.dtype)
    return draw.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=draw.maybe(0.1))


@step(5)
def convolution(draw):
    x = draw.image()
    shape, options = filters(draw, x)
    y = draw.node("Conv", x, draw.weights(*shape), B=draw.maybe(draw.weights(shape[0])), **options)
    y = _batch_norm(draw, y) if draw.chance(0.4) else y
    return activated(draw, y) if draw.chance(0.4) else y


@step(2)
def transposed_convolution(draw):
    x = draw.image()
    (count, _, *kernel), options = filters(draw, x)
    weights = draw.weights(x.shape[1], count // options["group"], *kernel)
    if options["strides"] and "auto_pad" not in options and draw.chance(0.4):
        options["output_padding"] = [draw.between(0, each - 1) for each in options["strides"]]
    return draw.node("ConvTranspose", x, weights, B=draw.maybe(draw.weights(count)), **options)


@step(4)
def pool(draw):
    x, op_type = (
        draw.image(),
        draw.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"),
    )
    if op_type == "MaxPool":  # ONNX Runtime starts from the least finite number
        x = draw.node("Max", x, draw.constant(-(2.0**100), x.dtype))
    if draw.chance(0.15):
        return draw.node(f"Global{op_type}", x, p=draw.maybe(1, 2, 3))
    options = window(draw, x) | {"count_include_pad": draw.maybe(0, 1), "p": draw.maybe(1, 2, 3)}
    if "auto_pad" not in options:
        options["ceil_mode"] = draw.maybe(0, 1)
    if op_type == "MaxPool" and draw.chance(0.3):
        return draw.node(op_type, x, **options, storage_order=draw.maybe(0, 1), outputs=2)
    return draw.node(op_type, x, **options)


@step(3)
def resize(draw):
    x, mode = draw.image(2), draw.pick("nearest", "linear", *["cubic"] * (draw.opset > 10))
    # Engines differ in which neighbours they multiply by a weight of 0.
    x = x if mode == "nearest" else finite(draw, x)
    if draw.opset < 11:
        scales = np.float32([1, 1, draw.pick(1, 2, 3), draw.pick(1, 2)])
        return draw.node("Resize" if draw.opset == 10 else "Upsample", x, scales=scales, mode=mode)
    nothing = draw.constant([], "float32") if draw.opset < 13 else None
    if draw.chance(0.5):
        target = {"sizes": [*x.shape[:2], draw.between(1, 12), draw.between(1, 12)]}
        target["scales"] = nothing
    else:
        target = {"scales": np.float32([1, 1, *(draw.pick(0.5, 0.75, 1.5, 2, 3) for _ in "hw")])}
    places = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    return draw.node(
        "Resize",
        x,
        roi=nothing,
        mode=mode,
        coordinate_transformation_mode=draw.maybe(*places),
        nearest_mode=draw.maybe("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=draw.maybe(-0.5),
        exclude_outside=draw.maybe(0, 1) if mode == "cubic" else None,
        **target,
    )


@step(0.8)
def grid_sample(draw):
    x = finite(draw, draw.image(2))
    points = draw.generator.uniform(-1.4, 1.4, [x.shape[0], 2, 3, 2])
    return draw.node(
        "GridSample",
        x,
        draw.literal(points, "float32"),
        mode=draw.maybe("nearest", "cubic" if draw.opset >= 20 else "bicubic"),
        padding_mode=draw.maybe("zeros", "border", "reflection"),
        align_corners=draw.maybe(0, 1),
    )


@step(2)
def channel_norm(draw):
    x = draw.image()
    channels = x.shape[1]
    match draw.pick("batch", "instance", "group", "local"):
        case "batch":
            return _batch_norm(draw, x)
        case "local":  # ONNX Runtime keeps a running sum
            numbers = {name: draw.maybe(0.5, 1.5) for name in ("alpha", "beta", "bias")}
            return draw.node("LRN", finite(draw, x), size=draw.pick(1, 3, 5), **numbers)
        case name:
            return draw.node(
                f"{name.title()}Normalization",
                x,
                draw.weights(channels),
                draw.weights(channels),
                num_groups=draw.pick(1, 2 - channels % 2) if draw.opset >= 21 else channels,
                epsilon=draw.pick(0.01, 0.5),
            )


@step(2)
def row_norm(draw):
    x = draw.value(FLOATS, 1)
    axis = draw.pick(-1, draw.axis(x))
    scale, bias = (draw.operand(x.dtype, x.shape[axis:]) for _ in range(2))
    if draw.chance(0.2):
        return draw.node("LpNormalization", x, axis=axis, p=draw.maybe(1, 2))
    op_type = draw.pick("LayerNormalization", "LayerNormalization", "RMSNormalization")
    return draw.node(op_type, x, scale, B=draw.maybe(bias), axis=axis, epsilon=draw.pick(0.01, 0.5))


@step(3)
def matmul(draw):
    x = draw.value(SIGNED, 1)
    batch = [draw.pick(size, 1) for size in x.shape[:-2]][draw.between(0, x.rank) :]
    columns = draw.pick(1, 3, 8, 17)
    shape = draw.pick([x.shape[-1]], *[[*batch, x.shape[-1], columns]] * 4)
    return draw.node("MatMul", x, draw.operand(x.dtype, shape))


@step(2)
def gemm(draw):
    x, flips = draw.value(FLOATS, 1), [draw.pick(0, 1) for _ in range(2)]
    x = x if x.rank == 2 else draw.node("Flatten", x)
    (rows, depth), columns = x.shape[:: 1 - 2 * flips[0]], draw.pick(1, 3, 8)
    weights = draw.weights(*[depth, columns][:: 1 - 2 * flips[1]], dtype=x.dtype)
    bias = draw.operand(x.dtype, draw.pick([], [columns], [rows, 1], [rows, columns]))
    factors = {name: draw.maybe(0.5, -2.0) for name in ("alpha", "beta")}
    return draw.node(
        "Gemm", x, weights, C=draw.maybe(bias), transA=flips[0], transB=flips[1], **factors
    )


@step(1.5)
def einsum(draw):
    x = draw.value(FLOATS, 1)
    sizes = dict(zip("abcdef", x.shape, strict=False)) | {"y": 2, "z": 3}
    terms = [list(sizes)[: x.rank]]
    terms += [draw.shuffled(draw.some(list(sizes)))[:4] for _ in range(draw.pick(0, 1, 1, 2))]
    others = [draw.operand(x.dtype, [sizes[label] for label in term]) for term in terms[1:]]
    kept = draw.shuffled(draw.some(sorted({label for term in terms for label in term})))
    equation = ",".join(map("".join, terms)) + draw.pick("", *["->" + "".join(kept)] * 3)
    return draw.node("Einsum", x, *others, equation=equation)


@step(1.2)
def recurrent(draw):
    op_type, gates, states = draw.pick(("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2))
    direction = draw.pick("forward", "reverse", "bidirectional")
    ways, width = 1 + (direction == "bidirectional"), draw.pick(1, 4)
    steps, batch, depth = draw.between(1, 3), draw.between(1, 3), draw.pick(2, 5)
    lengths = draw.generator.integers(1, steps + 1, batch).astype("int32")
    optional = {
        "B": [ways, 2 * gates * width],
        "initial_h": [ways, batch, width],
        "initial_c": [ways, batch, width],
        "P": [ways, 3 * width],
    }
    return draw.node(
        op_type,
        draw.input("float32", [steps, batch, depth]),
        draw.weights(ways, gates * width, depth),
        draw.weights(ways, gates * width, width),
        **{name: draw.maybe(draw.weights(*shape)) for name, shape in optional.items()},
        sequence_lens=draw.maybe(lengths),
        direction=direction,
        hidden_size=width,
        linear_before_reset=draw.maybe(0, 1),
        outputs=1 + states,
    )


@step(3)
def attention(draw):
    batch, shared, width = draw.pick(1, 2), draw.pick(1, 2), draw.pick(2, 4, 8)
    heads, queries, keys = shared * draw.pick(1, 2), draw.between(1, 5), draw.between(1, 5)
    shapes = [[heads, queries, width], [shared, keys, width], [shared, keys, draw.pick(width, 3)]]
    counts = {}
    if draw.chance(0.4):
        shapes = [[length, count * size] for count, length, size in shapes]
        counts = {"q_num_heads": heads, "kv_num_heads": shared}
    return draw.node(
        "Attention",
        *(draw.input("float32", [batch, *shape]) for shape in shapes),
        attn_mask=draw.maybe(draw.weights(queries, keys)),
        is_causal=draw.maybe(0, 1),
        scale=draw.maybe(0.3),
        **counts,
    )
