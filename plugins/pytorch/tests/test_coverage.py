"""Calls the operators that other importers know, and holds the docs against the converter map."""

import pytest
import pytorch_table
import torch

import ferrule
from harness import check, noise
from known_operators import KNOWN

X, Y, SQUARE, ROW = noise(2, 3), noise(2, 3, seed=1), noise(3, 3), noise(3)
UNIT = X.sigmoid()
WHOLE, SMALL = noise(2, 3, dtype=torch.int64), torch.tensor([[2, 0, 1], [1, 1, 2]])
PICKS, MASK = torch.tensor([2, 0]), X > 0
LINE, PLANE, VOLUME = noise(2, 4, 5), noise(1, 4, 5, 6), noise(1, 2, 3, 4, 5)
CHANNELS, STATE = noise(4), noise(1, 4, 2)
CLASSES = noise(1, 5, 6, dtype=torch.int64) % 4


def recurrent(gates, state=STATE):
    weights = [noise(2 * gates, 5), noise(2 * gates, 2), noise(2 * gates), noise(2 * gates, seed=1)]
    return LINE, state, weights, True, 1, 0.0, False, False, False


# For each family, the arguments on which to call each of a group of ATen operators.
CALLS = {
    "elementwise": {
        """abs atan ceil celu cos cosh elu erf exp floor gelu hardsigmoid hardswish hardtanh
        isfinite isinf isnan leaky_relu log_sigmoid neg reciprocal relu relu6 round selu sigmoid
        sign silu sin sinh softplus square tan tanh trunc""": (X * 3,),
        "acos asin log log10 log1p log2 rsqrt sqrt": (UNIT,),
        """add div eq floor_divide fmod ge gt le lt maximum minimum mul ne pow remainder rsub sub
        true_divide""": (UNIT, Y),
        "__and__ __iand__ __ior__ __ixor__ __lshift__ __rshift__": (WHOLE, SMALL),
        "bitwise_and bitwise_xor logical_and logical_or logical_xor type_as": (WHOLE, SMALL),
        "bitwise_not logical_not": (WHOLE,),
        "addcdiv addcmul lerp": (X, Y, UNIT),
        "clamp threshold": (X, -0.5, 0.25),
        "clamp_max clamp_min fill_": (X, 0.25),
        "alpha_dropout dropout feature_dropout": (X, 0.5, False),
        "masked_fill": (X, MASK, 2.0),
        "where": (MASK, X, Y),
        "prelu": (X, ROW),
        "to": (X, torch.float16),
    },
    "layout": {
        """clone contiguous detach flatten nonzero nonzero_numpy numpy_T ones_like
        squeeze t tril triu unbind zero_ zeros_like""": (X,),
        "chunk repeat_interleave split tensor_split unsafe_chunk unsqueeze full_like": (X, 2),
        "new_ones new_zeros repeat reshape tile view": (X, [3, 2]),
        "broadcast_to expand": (X, [4, 2, 3]),
        "copy_ expand_as reshape_as view_as": (X, Y),
        "broadcast_tensors cat concat stack": ([X, Y],),
        "constant_pad_nd pad": (X, [1, 2]),
        "flip permute": (X, [1, 0]),
        "select swapaxes transpose": (X, 1, 0),
        "narrow slice": (X, 1, 1, 2),
        "ones zeros": ([2, 3],),
        "arange scalar_tensor": (3,),
        "full": ([2], 1.5),
        "new_full": (X, [2], 1.5),
        "linspace": (-1, 2, 5),
        "meshgrid": ([ROW, CHANNELS],),
        "roll": (X, [1], [1]),
        "split_with_sizes": (X, [1, 2], 1),
        "unflatten": (LINE, 1, [2, 2]),
        "pixel_shuffle": (PLANE, 2),
        "reflection_pad1d replication_pad1d": (LINE, [1, 2]),
        "reflection_pad2d replication_pad2d": (PLANE, [1, 2, 0, 3]),
        "replication_pad3d": (VOLUME, [1, 2, 0, 3, 1, 1]),
    },
    "indexing": {
        "embedding take": (SQUARE, SMALL),
        "gather": (X, 1, SMALL),
        "index": (X, [None, PICKS]),
        "index_put": (SQUARE, [PICKS], X),
        "index_select": (X, 1, PICKS),
        "scatter scatter_add": (X, 1, SMALL[:, :1], Y),
        "scatter_reduce": (X, 1, SMALL, Y, "amax"),
        "masked_select": (X, MASK),
        "one_hot": (SMALL, 4),
        "bincount": (PICKS,),
        "_unique2": (SMALL, True, True, True),
        "argsort sort": (X,),
        "topk": (X, 2),
        "bucketize": (X, ROW.sort().values),
        "searchsorted": (ROW.sort().values, X),
    },
    "reductions": {
        "all any": (MASK,),
        "linalg_vector_norm mean norm std sum var var_mean": (X,),
        "argmax argmin cumsum log_softmax max min prod softmax": (X, 1),
        "amax amin frobenius_norm logsumexp": (X, [1]),
        "matmul mm": (X, SQUARE),
        "addmm": (Y, X, SQUARE),
        "bmm": (X[None], SQUARE[None]),
        "baddbmm": (Y, X[None], SQUARE[None]),
        "dot": (ROW, ROW),
        "mv": (X, ROW),
        "einsum": ("ij,kj->ki", [X, SQUARE]),
        "l1_loss mse_loss linear": (X, Y),
        "cross_entropy_loss nll_loss nll_loss_nd": (X, PICKS),
        "nll_loss2d": (PLANE, CLASSES),
        "stft": (noise(16), 4, 2, 4, CHANNELS, False, True, False),
    },
    "layers": {
        "adaptive_avg_pool1d adaptive_max_pool1d avg_pool1d max_pool1d": (LINE, [2]),
        """adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d max_pool2d max_pool2d_with_indices
        upsample_nearest2d""": (PLANE, [2, 3]),
        """adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d max_pool3d
        upsample_nearest3d""": (VOLUME, [2, 3, 2]),
        "upsample_bicubic2d upsample_bilinear2d": (PLANE, [7, 4], False),
        "upsample_trilinear3d": (VOLUME, [4, 3, 6], True),
        "grid_sampler": (PLANE, noise(1, 2, 3, 2), 0, 0, False),
        "_convolution": (
            *(PLANE, noise(4, 2, 3, 3), CHANNELS, [1, 2], [1, 0], [1, 1], False, [0, 0], 2),
            *(False, False, True, True),
        ),
        "batch_norm": (LINE, CHANNELS, CHANNELS, CHANNELS, CHANNELS.abs(), False, 0.1, 1e-3, False),
        "instance_norm": (LINE, CHANNELS, CHANNELS, None, None, True, 0.1, 1e-3, False),
        "group_norm": (LINE, 2),
        "layer_norm": (LINE, [5]),
        "_weight_norm": (X, Y[:, :1]),
        "glu": (PLANE,),
        "scaled_dot_product_attention": (PLANE, PLANE.sin(), PLANE.cos()),
        "rnn_relu rnn_tanh": recurrent(1),
        "gru": recurrent(3),
        "lstm": recurrent(4, [STATE, -STATE]),
    },
}
# Only the types of their results can be compared.
ARBITRARY = {"empty randn": ([2, 3],), "empty_like": (X,), "new_empty": (X, [4])}
ARBITRARY["multinomial"] = (UNIT, 2)

# These have their own tests, which need torchvision.
VISION = {"torchvision::deform_conv2d", "torchvision::nms", "torchvision::roi_align"}

SCRIPT = """
def function(x: Tensor, count: Tensor):
    total = x.sum()
    sizes = [x.size(0), x.numel(), len(x), int(total), torch.ops.aten.IntImplicit(count)]
    scale = float(total) if not bool(total > 9) and x.is_floating_point() else 0.5
    steps = torch.arange(torch.ops.aten.ScalarImplicit(count), device=x.device)
    image = torch.ops.aten.__interpolate(x[None], size=[5], scale_factor=None, mode="nearest")
    listed = torch.tensor(sizes, device=torch.device(str(x.device)))
    number = torch.ops.prim.NumToTensor(sizes[x.dim()])
    return listed, steps * scale, image, torch._shape_as_tensor(x), number
"""


def calls(table):
    return [(name, arguments) for names, arguments in table.items() for name in names.split()]


def caller(table):
    """A function that makes all the calls, and the tensors that it takes."""
    leaves = torch.utils._pytree.tree_leaves(list(table.values()))
    tensors = list({id(x): x for x in leaves if isinstance(x, torch.Tensor)}.values())

    def function(*inputs):
        given = dict(zip(map(id, tensors), inputs, strict=True))
        results = []
        for name, arguments in calls(table):
            own = torch.utils._pytree.tree_map_only(
                torch.Tensor, lambda x: given[id(x)].clone(), arguments
            )
            results.append(getattr(torch.ops.aten, name)(*own))
        return results

    return function, [tensor.clone() for tensor in tensors]


def scripted():
    return torch.jit.CompilationUnit(SCRIPT).function


@pytest.mark.filterwarnings("ignore::UserWarning")  # of deprecated operators
@pytest.mark.parametrize("family", CALLS)
def test_operators_agree_with_pytorch(family):
    function, inputs = caller(CALLS[family])
    check(function, *inputs, rtol=1e-4)


def test_operators_with_arbitrary_results_have_the_right_types():
    function, inputs = caller(ARBITRARY)
    model = ferrule.compile(lambda inputs: function(*inputs), example=(inputs,))
    for actual, expected in zip(model(inputs), function(*inputs), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)


def test_operators_of_torchscript_agree_with_it():
    function, inputs = scripted(), (X, torch.tensor(4))
    model = ferrule.compile(function, example=inputs)
    torch.testing.assert_close(model(*inputs), function(*inputs))


def test_every_known_operator_is_called_or_listed_with_a_reason():
    called = {f"aten::{name}" for table in (*CALLS.values(), ARBITRARY) for name, _ in calls(table)}
    called |= {name for name in KNOWN if scripted().graph.findNode(name) is not None}
    converted = {converter.op_type for converter in pytorch_table.all_converters()}
    assert set(KNOWN) - called - (VISION & converted) == set(pytorch_table.NOT_CONVERTED)


def test_the_page_is_current():
    assert pytorch_table.PAGE.read_text(encoding="utf-8") == pytorch_table.page(), (
        "run plugins/pytorch/tools/pytorch_table.py"
    )
