"""Which ops convert, that each has a test, and that the manual says so."""

import importlib
from pathlib import Path

import tensorflow_table

from ferrule_tensorflow.converters import all_converters
from ferrule_tensorflow.translation import STRUCTURAL_OPS

KNOWN = """
    Abs Acos Acosh Add AddN AddV2 All Any ArgMax ArgMin Asin Asinh Assert Atan Atan2 Atanh AvgPool
    AvgPool3D BatchMatMul BatchMatMulV2 BatchNormWithGlobalNormalization BatchToSpaceND BiasAdd
    Bincount BroadcastArgs BroadcastTo Cast Ceil CheckNumerics ClipByValue
    CombinedNonMaxSuppression Concat ConcatV2 Conv2D Conv2DBackpropInput Conv3D
    Conv3DBackpropInputV2 Cos Cosh CropAndResize DecodeJpeg DenseBincount DepthToSpace
    DepthwiseConv2dNative Dilation2D Einsum Elu Equal Erf EuclideanNorm Exp ExpandDims Expm1 Fill
    Floor FloorDiv FloorMod FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 Gather GatherNd
    GatherV2 Greater GreaterEqual Identity IdentityN InvertPermutation IsFinite IsInf IsNan LRN
    LSTMBlockCell LeakyRelu LeftShift Less LessEqual Log Log1p LogSoftmax LogicalAnd LogicalNot
    LogicalOr MatMul Max MaxPool MaxPool3D Maximum Mean Min Minimum MirrorPad Mod Mul Neg NoOp
    NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 NotEqual OneHot
    Pack Pad PadV2 Pow Prod Range Rank RealDiv Relu Relu6 Reshape ResizeBicubic ResizeBilinear
    ResizeNearestNeighbor ReverseV2 RightShift Rint Round Rsqrt SegmentSum Select SelectV2 Selu
    Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToBatchND SpaceToDepth
    SparseFillEmptyRows SparseReshape SparseSegmentMean SparseSegmentMeanWithNumSegments
    SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments SparseSegmentSum
    SparseSegmentSumWithNumSegments SparseTensorDenseAdd SparseTensorDenseMatMul SparseToDense
    Split SplitV Sqrt Square SquaredDifference Squeeze StopGradient StridedSlice Sub Sum Tan Tanh
    TensorArrayConcatV3 TensorArrayGatherV3 TensorArrayReadV3 TensorArrayScatterV3
    TensorArraySizeV3 TensorArraySplitV3 TensorArrayV3 TensorArrayWriteV3 TensorListFromTensor
    TensorListGetItem TensorListReserve TensorListSetItem TensorListStack Tile TopKV2 Transpose
    TruncateMod Unique UniqueWithCounts Unpack UnravelIndex Where ZerosLike
"""
"""The ops that the importer of Apache TVM 0.19 knows."""


def test_the_ops_that_other_importers_know_convert():
    converted = {converter.op_type for converter in all_converters()} | STRUCTURAL_OPS
    assert len(set(KNOWN.split())) == 183
    assert set(KNOWN.split()) - converted == set(tensorflow_table.NOT_CONVERTED)


def test_every_converter_has_a_test_that_runs_it():
    modules = [
        importlib.import_module(path.stem) for path in Path(__file__).parent.glob("test_*.py")
    ]
    tests = [
        item for module in modules for name, item in vars(module).items() if name[:5] == "test_"
    ]
    covered = {op for test in tests for op in getattr(test, "covered_ops", ())}
    assert {converter.op_type for converter in all_converters()} - covered == set()


def test_the_manual_lists_the_ops():
    assert tensorflow_table.PAGE.read_text(encoding="utf-8") == tensorflow_table.page(), (
        "run plugins/tensorflow/tools/tensorflow_table.py"
    )
