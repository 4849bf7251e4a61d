"""ResNet-50 as an ONNX model with its channels first, to hold the Keras one's kernels against."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def resnet50():
    nodes, weights, generator = [], [], np.random.default_rng(0)

    def apply(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weight(*shape):
        values = generator.uniform(0.5, 1.5, shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"w{len(weights)}"))
        return weights[-1].name

    def unit(x, depth, filters, window, stride=1):
        kernel = weight(filters, depth, window, window)
        y = apply("Conv", x, kernel, pads=[window // 2] * 4, strides=[stride] * 2)
        return apply("BatchNormalization", y, *(weight(filters) for _ in range(4)))

    x, depth = apply("Relu", unit("x", 3, 64, 7, 2)), 64
    x = apply("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = apply("Relu", unit(x, depth, width, 1, stride))
            y = unit(apply("Relu", unit(y, width, width, 3)), width, 4 * width, 1)
            shortcut = x if block else unit(x, depth, 4 * width, 1, stride)
            x, depth = apply("Relu", apply("Add", y, shortcut)), 4 * width
    x = apply("Flatten", apply("GlobalAveragePool", x))
    y = apply("Gemm", x, weight(depth, 1000), weight(1000))
    images = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, 224, 224])
    scores = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "resnet50", [images], [scores], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
