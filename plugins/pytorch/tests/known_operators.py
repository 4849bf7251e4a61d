"""Operators that other importers know: those in the PyTorch frontend of Apache TVM 0.19."""

_NAMES = {
    "aten": """
        Bool Float Int IntImplicit ScalarImplicit __and__ __getitem__ __iand__ __interpolate __ior__
        __ixor__ __lshift__ __not__ __rshift__ _convolution _shape_as_tensor _unique2 _weight_norm
        abs acos adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
        adaptive_max_pool2d adaptive_max_pool3d add addcdiv addcmul addmm all alpha_dropout amax
        amin any arange argmax argmin argsort asin atan avg_pool1d avg_pool2d avg_pool3d baddbmm
        batch_norm bincount bitwise_and bitwise_not bitwise_xor bmm broadcast_tensors broadcast_to
        bucketize cat ceil celu chunk clamp clamp_max clamp_min clone concat constant_pad_nd
        contiguous copy_ cos cosh cross_entropy_loss cumsum detach device div dot dropout einsum elu
        embedding empty empty_like eq erf exp expand expand_as feature_dropout fill_ flatten flip
        floor floor_divide fmod frobenius_norm full full_like gather ge gelu glu grid_sampler
        group_norm gru gt hardsigmoid hardswish hardtanh index index_put index_select instance_norm
        is_floating_point isfinite isinf isnan l1_loss layer_norm le leaky_relu len lerp
        linalg_vector_norm linear linspace log log10 log1p log2 log_sigmoid log_softmax logical_and
        logical_not logical_or logical_xor logsumexp lstm lt masked_fill masked_select matmul max
        max_pool1d max_pool2d max_pool2d_with_indices max_pool3d maximum mean meshgrid min minimum
        mm mse_loss mul multinomial mv narrow ne neg new_empty new_full new_ones new_zeros nll_loss
        nll_loss2d nll_loss_nd nonzero nonzero_numpy norm numel numpy_T one_hot ones ones_like pad
        permute pixel_shuffle pow prelu prod randn reciprocal reflection_pad1d reflection_pad2d relu
        relu6 remainder repeat repeat_interleave replication_pad1d replication_pad2d
        replication_pad3d reshape reshape_as rnn_relu rnn_tanh roll round rsqrt rsub scalar_tensor
        scaled_dot_product_attention scatter scatter_add scatter_reduce searchsorted select selu
        sigmoid sign silu sin sinh size slice softmax softplus sort split split_with_sizes sqrt
        square squeeze stack std stft sub sum swapaxes t take tan tanh tensor tensor_split threshold
        tile to topk transpose tril triu true_divide trunc type_as unbind unflatten unsafe_chunk
        unsqueeze upsample_bicubic2d upsample_bilinear2d upsample_nearest2d upsample_nearest3d
        upsample_trilinear3d var var_mean view view_as where zero_ zeros zeros_like
    """,
    "prim": "ImplicitTensorToNum NumToTensor device",
    "torchvision": "deform_conv2d nms roi_align",
}

KNOWN = [f"{space}::{name}" for space, names in _NAMES.items() for name in names.split()]
