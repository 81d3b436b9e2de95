"""Layers and losses as plain functions, under PyTorch's names."""

from ranvier.nn.functional.activations import (
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softsign,
    tanh,
)
from ranvier.nn.functional.attention import scaled_dot_product_attention
from ranvier.nn.functional.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d, unfold
from ranvier.nn.functional.dense import cosine_similarity, embedding, linear, normalize, one_hot, pairwise_distance
from ranvier.nn.functional.dropping import dropout, dropout1d, dropout2d
from ranvier.nn.functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
    triplet_margin_loss,
)
from ranvier.nn.functional.norms import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from ranvier.nn.functional.padding import pad
from ranvier.nn.functional.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from ranvier.nn.functional.resizing import interpolate, pixel_shuffle, pixel_unshuffle
