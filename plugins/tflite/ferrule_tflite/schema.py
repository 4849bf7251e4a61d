"""The parts of TFLite's FlatBuffers schema that the frontend reads.

A table is written as its fields in the order of their slots, each as `name:kind` or
`name:kind=default`. A kind is a letter of `struct`, `text`, an enumeration or a table. Brackets
make it a vector. `-` is a slot that has no bearing on a result, or that the tensors' types repeat.
"""

from __future__ import annotations

IDENTIFIER = b"TFL3"
VERSION = 3

TABLES = {
    "Model": """version:I operator_codes:[OperatorCode] subgraphs:[SubGraph] - buffers:[Buffer] - -
        signature_defs:[SignatureDef]""",
    "OperatorCode": "deprecated_builtin_code:b custom_code:text - builtin_code:i",
    "SubGraph": "tensors:[Tensor] inputs:[i] outputs:[i] operators:[Operator] name:text",
    "Buffer": "data:[B] offset:Q size:Q",
    "SignatureDef": "inputs:[TensorMap] - signature_key:text - subgraph_index:I",
    "TensorMap": "name:text tensor_index:I",
    "Operator": """opcode_index:I inputs:[i] outputs:[i] options_type:B options:Union
        custom_options:[B] - - - custom_offset:Q custom_size:Q options_2_type:B options_2:Union""",
    "Tensor": """shape:[i] type:TensorType buffer:I name:text quantization:Quantization
        is_variable:? sparsity:Sparsity shape_signature:[i] has_rank:? - external_buffer:I""",
    "Quantization": "- - scale:[f] zero_point:[q] details_type:B details:Blockwise axis:i",
    "Blockwise": "scales:i zero_points:i block_size:i block_shape:[i]",
    "Sparsity": "traversal_order:[i] block_map:[i] dim_metadata:[Dimension]",
    "Dimension": """is_sparse:? dense_size:i segments_type:B segments:Union indices_type:B
        indices:Union""",
    "Union": "",
}

INDEX_VECTORS = {1: "values:[i]", 2: "values:[H]", 3: "values:[B]"}
BLOCKWISE = 2

ENUMERATIONS = {
    "TensorType": """float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64
        complex128 uint64 resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn
        float8_e5m2""",
    "Activation": "NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT",
    "Padding": "SAME VALID",
    "MirrorPadMode": "REFLECT SYMMETRIC",
    "WeightsFormat": "DEFAULT SHUFFLED4x16INT8",
    "KernelType": "FULL BASIC",
}

SECOND_UNION = 1000
"""Added to the number of a table in `BuiltinOptions2`, to tell it from those of the first union."""

_FUSED = "fused_activation:Activation"
_WINDOW = "padding:Padding stride_w:i stride_h:i"
_DILATION = "dilation_w:i=1 dilation_h:i=1"
_LSTM = "activation:Activation cell_clip:f proj_clip:f"

_OPTIONS = {
    "CONV_2D": (1, f"{_WINDOW} {_FUSED} {_DILATION} -"),
    "DEPTHWISE_CONV_2D": (2, f"{_WINDOW} - {_FUSED} {_DILATION}"),
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": (5, f"{_WINDOW} filter_w:i filter_h:i {_FUSED}"),
    "SVDF": (6, "rank:i activation:Activation -"),
    "RNN": (7, "activation:Activation -"),
    "FULLY_CONNECTED": (8, f"{_FUSED} weights_format:WeightsFormat keep_num_dims:? - -"),
    "SOFTMAX": (9, "beta:f"),
    "CONCATENATION": (10, f"axis:i {_FUSED}"),
    "ADD": (11, f"{_FUSED} -"),
    "L2_NORMALIZATION": (12, _FUSED),
    "LOCAL_RESPONSE_NORMALIZATION": (13, "radius:i bias:f alpha:f beta:f"),
    "LSTM": (14, f"{_LSTM} kernel_type:KernelType -"),
    "RESIZE_BILINEAR": (15, "- - align_corners:? half_pixel_centers:?"),
    "RESHAPE": (17, "new_shape:[i]"),
    "SPACE_TO_DEPTH": (19, "block_size:i"),
    "MUL": (21, _FUSED),
    "GATHER": (23, "axis:i batch_dims:i"),
    "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM": (27, "keep_dims:?"),
    "SUB": (28, f"{_FUSED} -"),
    "DIV": (29, _FUSED),
    "SQUEEZE": (30, "squeeze_dims:[i]"),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (31, "time_major:? activation:Activation -"),
    "STRIDED_SLICE": (32, """begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i
        shrink_axis_mask:i offset:?"""),
    "SPLIT": (35, "num_splits:i"),
    "CAST": (37, "- -"),
    "ARG_MAX": (40, "-"),
    "TRANSPOSE_CONV": (49, f"{_WINDOW} {_FUSED} -"),
    "SPARSE_TO_DENSE": (50, "-"),
    "SHAPE": (55, "-"),
    "ARG_MIN": (57, "-"),
    "FAKE_QUANT": (58, "low:f high:f num_bits:i narrow_range:?"),
    "PACK": (59, "- axis:i"),
    "ONE_HOT": (61, "axis:i"),
    "UNPACK": (64, "- axis:i"),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (69, f"{_LSTM} merge_outputs:? time_major:?=1 -"),
    "BIDIRECTIONAL_SEQUENCE_RNN": (70, "time_major:? activation:Activation merge_outputs:? -"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (71, f"{_LSTM} time_major:? - diagonal_recurrence:?"),
    "RESIZE_NEAREST_NEIGHBOR": (74, "align_corners:? half_pixel_centers:?"),
    "LEAKY_RELU": (75, "alpha:f"),
    "MIRROR_PAD": (77, "mode:MirrorPadMode"),
    "SPLIT_V": (79, "-"),
    "UNIQUE": (80, "-"),
    "REVERSE_SEQUENCE": (87, "seq_dim:i batch_dim:i"),
    "IF": (92, "then_graph:i else_graph:i"),
    "WHILE": (93, "cond_graph:i body_graph:i"),
    "DEPTH_TO_SPACE": (94, "block_size:i"),
    "BATCH_MATMUL": (101, "adj_x:? adj_y:? -"),
    "CUMSUM": (102, "exclusive:? reverse:?"),
    "CALL_ONCE": (103, "init_graph:i"),
    "CONV_3D CONV_3D_TRANSPOSE": (106, f"""padding:Padding stride_d:i stride_w:i stride_h:i
        {_FUSED} dilation_d:i=1 {_DILATION}"""),
    "HASHTABLE": (107, "table_id:i - -"),
    "VAR_HANDLE": (111, "container:text shared_name:text"),
    "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM": (114, "seed:q seed2:q"),
    "BUCKETIZE": (115, "boundaries:[f]"),
    "GELU": (116, "approximate:?"),
    "STABLEHLO_PAD": (SECOND_UNION + 10, "before:[q] after:[q] between:[q]"),
    "STABLEHLO_COMPOSITE": (SECOND_UNION + 21, "- body_graph:i - - -"),
}  # fmt: skip

OPTIONS = {name: options for names, options in _OPTIONS.items() for name in names.split()}
"""For each operator that has options, the number of their table in its union, and its fields."""

OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY
    STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL
    STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER
    STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
    STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
    STABLEHLO_CBRT STABLEHLO_CASE
    """.split()  # noqa: SIM905
"""The built-in operators, by their codes."""
