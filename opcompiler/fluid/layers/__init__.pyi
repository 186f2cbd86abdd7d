# `make docs` writes this file, for editors and mypy.
from typing import Any

from opcompiler.fluid.layers._cells import GRUCell, LSTMCell, RNNCell, rnn
from opcompiler.fluid.layers._decoders import (
    BasicDecoder,
    BeamSearchDecoder,
    DecodeHelper,
    Decoder,
    GreedyEmbeddingHelper,
    SampleEmbeddingHelper,
    TrainingHelper,
    dynamic_decode,
)
from opcompiler.fluid.layers._decoding import (
    beam_search,
    beam_search_decode,
    chunk_eval,
    ctc_greedy_decoder,
    edit_distance,
    lod_append,
    sequence_enumerate,
)
from opcompiler.fluid.layers._detection import (
    density_prior_box,
    detection_map,
    detection_output,
    matrix_nms,
    multiclass_nms2,
    prior_box,
)
from opcompiler.fluid.layers._features import (
    bilinear_tensor_product,
    fsp_matrix,
    shuffle_batch,
    space_to_depth,
    temporal_shift,
)
from opcompiler.fluid.layers._images import (
    adaptive_pool2d,
    adaptive_pool3d,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    deformable_conv,
    im2sequence,
    pool3d,
    unfold,
)
from opcompiler.fluid.layers._io import (
    Print,
    create_py_reader_by_data,
    double_buffer,
    py_func,
    py_reader,
    read_file,
)
from opcompiler.fluid.layers._many_classes import (
    center_loss,
    hsigmoid,
    nce,
    npair_loss,
    sampled_softmax_with_cross_entropy,
)
from opcompiler.fluid.layers._normalization import (
    batch_norm,
    data_norm,
    group_norm,
    instance_norm,
    layer_norm,
    prelu,
    spectral_norm,
)
from opcompiler.fluid.layers._previews import (
    addcmul,
    arange,
    clamp,
    full,
    full_like,
    kron,
    meshgrid,
    nonzero,
    randn,
    randperm,
    t,
)
from opcompiler.fluid.layers._proposals import (
    collect_fpn_proposals,
    distribute_fpn_proposals,
    generate_proposals,
    retinanet_target_assign,
    rpn_target_assign,
)
from opcompiler.fluid.layers._recurrence import DynamicRNN, StaticRNN
from opcompiler.fluid.layers._reordered import (
    data,
    less_equal,
    less_than,
    matmul,
    reshape,
    scale,
    softmax,
    where,
)
from opcompiler.fluid.layers._resizing import (
    image_resize,
    image_resize_short,
    resize_bilinear,
    resize_nearest,
    resize_trilinear,
)
from opcompiler.fluid.layers._sequences import (
    crf_decoding,
    dynamic_gru,
    dynamic_lstm,
    dynamic_lstmp,
    embedding,
    gru_unit,
    linear_chain_crf,
    lstm_unit,
    row_conv,
    sequence_conv,
    sequence_pool,
)
from opcompiler.fluid.layers._ssd import multi_box_head, ssd_loss
from opcompiler.fluid.layers._stacks import lstm
from opcompiler.fluid.layers._tensors import (
    concat,
    create_tensor,
    dot,
    eye,
    has_inf,
    has_nan,
    increment,
    isfinite,
    linspace,
    ones,
    randint,
    range,
    rank,
    reduce_all,
    reduce_any,
    reduce_prod,
    sampling_id,
    scatter_nd,
    split,
    stack,
    sum,
    sums,
    unstack,
    zeros,
)
from opcompiler.fluid.layers._training import (
    auc,
    autoincreased_step_counter,
    cosine_decay,
    dice_loss,
    exponential_decay,
    inverse_time_decay,
    label_smooth,
    linear_lr_warmup,
    mean_iou,
    mse_loss,
    natural_exp_decay,
    noam_decay,
    piecewise_decay,
    polynomial_decay,
    softmax_with_cross_entropy,
    square_error_cost,
)
from opcompiler.fluid.layers.distributions import (
    Categorical,
    MultivariateNormalDiag,
    Normal,
    Uniform,
)
from opcompiler.layers import (
    abs,
    accuracy,
    acos,
    argsort,
    assign,
    atan,
    bmm,
    cast,
    check_finite_and_unscale,
    clip,
    cond,
    correlation,
    cos,
    create_global_var,
    create_parameter,
    cumsum,
    dropout,
    elementwise_add,
    elementwise_div,
    elementwise_max,
    elementwise_min,
    elementwise_mul,
    elementwise_sub,
    exp,
    farthest_point_sampling,
    fc,
    fill_const,
    fill_constant,
    frobenius_norm,
    fused_matmul_bias,
    histogram,
    huber_loss,
    index_sample,
    inf_norm,
    inplace_add,
    iou_similarity,
    l2_normalize,
    log,
    log1p,
    log_loss,
    log_softmax,
    logsigmoid,
    logsumexp,
    lookup_table,
    mean,
    one_hot,
    ones_like,
    partial_concat,
    partial_sum,
    pool2d,
    prune_gate_by_capacity,
    rank_attention,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
    relu,
    rrpn_box_coder,
    rsqrt,
    scatter,
    scatter_nd_add,
    segment_max,
    segment_mean,
    segment_min,
    segment_pool,
    segment_sum,
    set_value,
    shape,
    sigmoid,
    sin,
    slice_select,
    softplus,
    sqrt,
    square,
    stop_gradient,
    tanh,
    topk,
    transpose,
    while_loop,
    zeros_like,
)
from opcompiler.layers.control_flow import (
    Switch,
    While,
    array_length,
    array_read,
    array_write,
    case,
    create_array,
    switch_case,
    tensor_array_to_tensor,
)

__all__ = [
    "BasicDecoder",
    "BeamSearchDecoder",
    "Categorical",
    "DecodeHelper",
    "Decoder",
    "DynamicRNN",
    "GRUCell",
    "GreedyEmbeddingHelper",
    "LSTMCell",
    "MultivariateNormalDiag",
    "Normal",
    "Print",
    "RNNCell",
    "SampleEmbeddingHelper",
    "StaticRNN",
    "Switch",
    "TrainingHelper",
    "Uniform",
    "While",
    "abs",
    "accuracy",
    "acos",
    "adaptive_pool2d",
    "adaptive_pool3d",
    "add_position_encoding",
    "addcmul",
    "addmm",
    "affine_channel",
    "affine_grid",
    "allclose",
    "anchor_generator",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "array_length",
    "array_read",
    "array_write",
    "asin",
    "assign",
    "atan",
    "auc",
    "autoincreased_step_counter",
    "batch_norm",
    "beam_search",
    "beam_search_decode",
    "bilinear_tensor_product",
    "bipartite_match",
    "bmm",
    "box_clip",
    "box_coder",
    "box_decoder_and_assign",
    "bpr_loss",
    "brelu",
    "case",
    "cast",
    "ceil",
    "center_loss",
    "check_finite_and_unscale",
    "chunk_eval",
    "clamp",
    "clip",
    "clip_by_norm",
    "collect_fpn_proposals",
    "concat",
    "cond",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "correlation",
    "cos",
    "cos_sim",
    "cosine_decay",
    "create_array",
    "create_global_var",
    "create_parameter",
    "create_py_reader_by_data",
    "create_tensor",
    "crf_decoding",
    "crop",
    "crop_tensor",
    "cross",
    "cross_entropy",
    "ctc_greedy_decoder",
    "cumsum",
    "data",
    "data_norm",
    "deformable_conv",
    "density_prior_box",
    "detection_map",
    "detection_output",
    "diag",
    "dice_loss",
    "dist",
    "distribute_fpn_proposals",
    "dot",
    "double_buffer",
    "dropout",
    "dynamic_decode",
    "dynamic_gru",
    "dynamic_lstm",
    "dynamic_lstmp",
    "edit_distance",
    "elementwise_add",
    "elementwise_div",
    "elementwise_equal",
    "elementwise_floordiv",
    "elementwise_max",
    "elementwise_min",
    "elementwise_mod",
    "elementwise_mul",
    "elementwise_pow",
    "elementwise_sub",
    "elu",
    "embedding",
    "equal",
    "erf",
    "exp",
    "expand",
    "expand_as",
    "exponential_decay",
    "eye",
    "farthest_point_sampling",
    "fc",
    "fill_const",
    "fill_constant",
    "fill_constant_batch_size_like",
    "flatten",
    "flip",
    "floor",
    "frobenius_norm",
    "fsp_matrix",
    "full",
    "full_like",
    "fused_matmul_bias",
    "gather",
    "gather_nd",
    "gather_tree",
    "gaussian_random",
    "gaussian_random_batch_size_like",
    "gelu",
    "generate_mask_labels",
    "generate_proposal_labels",
    "generate_proposals",
    "greater_equal",
    "greater_than",
    "grid_sampler",
    "group_norm",
    "gru_unit",
    "hard_shrink",
    "hard_sigmoid",
    "hard_swish",
    "has_inf",
    "has_nan",
    "histogram",
    "hsigmoid",
    "huber_loss",
    "im2sequence",
    "image_resize",
    "image_resize_short",
    "increment",
    "index_sample",
    "index_select",
    "inf_norm",
    "inplace_add",
    "instance_norm",
    "inverse_time_decay",
    "iou_similarity",
    "is_empty",
    "isfinite",
    "kldiv_loss",
    "kron",
    "l2_normalize",
    "label_smooth",
    "layer_norm",
    "leaky_relu",
    "less_equal",
    "less_than",
    "linear_chain_crf",
    "linear_lr_warmup",
    "linspace",
    "lod_append",
    "lod_reset",
    "log",
    "log1p",
    "log_loss",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsigmoid",
    "logsumexp",
    "lookup_table",
    "lrn",
    "lstm",
    "lstm_unit",
    "margin_rank_loss",
    "matmul",
    "matrix_nms",
    "maxout",
    "mean",
    "mean_iou",
    "meshgrid",
    "mish",
    "mse_loss",
    "mul",
    "multi_box_head",
    "multiclass_nms",
    "multiclass_nms2",
    "multiplex",
    "natural_exp_decay",
    "nce",
    "noam_decay",
    "nonzero",
    "not_equal",
    "npair_loss",
    "one_hot",
    "ones",
    "ones_like",
    "pad",
    "pad2d",
    "pad_constant_like",
    "partial_concat",
    "partial_sum",
    "piecewise_decay",
    "pixel_shuffle",
    "polygon_box_transform",
    "polynomial_decay",
    "pool2d",
    "pool3d",
    "pow",
    "prelu",
    "prior_box",
    "prune_gate_by_capacity",
    "psroi_pool",
    "py_func",
    "py_reader",
    "randint",
    "randn",
    "randperm",
    "range",
    "rank",
    "rank_attention",
    "rank_loss",
    "read_file",
    "reciprocal",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "relu",
    "relu6",
    "reshape",
    "resize_bilinear",
    "resize_nearest",
    "resize_trilinear",
    "retinanet_detection_output",
    "retinanet_target_assign",
    "reverse",
    "rnn",
    "roi_align",
    "roi_pool",
    "roll",
    "round",
    "row_conv",
    "rpn_target_assign",
    "rrpn_box_coder",
    "rsqrt",
    "sampled_softmax_with_cross_entropy",
    "sampling_id",
    "scale",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_pool",
    "segment_sum",
    "selu",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
    "set_value",
    "shape",
    "shard_index",
    "shuffle_batch",
    "shuffle_channel",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "sigmoid_focal_loss",
    "sign",
    "sin",
    "size",
    "slice",
    "slice_select",
    "smooth_l1",
    "soft_relu",
    "softmax",
    "softmax_with_cross_entropy",
    "softplus",
    "softshrink",
    "softsign",
    "space_to_depth",
    "spectral_norm",
    "split",
    "sqrt",
    "square",
    "square_error_cost",
    "squeeze",
    "ssd_loss",
    "stack",
    "stanh",
    "stop_gradient",
    "strided_slice",
    "sum",
    "sums",
    "swish",
    "switch_case",
    "t",
    "tanh",
    "tanh_shrink",
    "target_assign",
    "temporal_shift",
    "tensor_array_to_tensor",
    "thresholded_relu",
    "topk",
    "trace",
    "transpose",
    "tril",
    "triu",
    "unfold",
    "uniform_random",
    "uniform_random_batch_size_like",
    "unique",
    "unique_with_counts",
    "unsqueeze",
    "unstack",
    "warpctc",
    "where",
    "while_loop",
    "yolo_box",
    "yolov3_loss",
    "zeros",
    "zeros_like",
]

def add_position_encoding(input: Any, alpha: Any, beta: Any, name: Any = None) -> Any:
    """Appends the op `add_position_encoding`.

    alpha X plus beta times the sines, then the cosines, of each step of [batch, time, width].
    """

def addmm(input: Any, x: Any, y: Any, alpha: Any = 1.0, beta: Any = 1.0, name: Any = None) -> Any:
    """Appends the op `addmm`.

    Beta * Input + Alpha * X @ Y, for matrices. Input broadcasts.
    """

def affine_channel(
    x: Any,
    scale: Any = None,
    bias: Any = None,
    data_layout: Any = "NCHW",
    name: Any = None,
    act: Any = None,
) -> Any:
    """Appends the op `affine_channel`.

    Scales and shifts each channel. The channels come last unless `data_layout` is NCHW.
    """

def affine_grid(theta: Any, out_shape: Any, name: Any = None) -> Any:
    """Appends the op `affine_grid`.

    The grid for `grid_sampler` that maps each pixel of [N, C, H, W] or [N, C, D, H, W].
    """

def allclose(
    input: Any,
    other: Any,
    rtol: Any = 1e-05,
    atol: Any = 1e-08,
    equal_nan: Any = False,
    name: Any = None,
) -> Any:
    """Appends the op `allclose`.

    Whether `isclose` holds throughout, as a scalar.
    """

def anchor_generator(
    input: Any,
    anchor_sizes: Any = None,
    aspect_ratios: Any = None,
    variance: Any = [0.1, 0.1, 0.2, 0.2],
    stride: Any = None,
    offset: Any = 0.5,
    name: Any = None,
) -> Any:
    """Appends the op `anchor_generator`.

    Faster R-CNN's anchors, in pixels, as [H, W, anchors, 4].
    """

def argmax(x: Any, axis: Any = 0) -> Any:
    """Appends the op `arg_max`.

    The position of the first maximum along `axis`, or in X flattened.
    """

def argmin(x: Any, axis: Any = 0) -> Any:
    """Appends the op `arg_min`.

    The position of the first minimum along `axis`, or in X flattened.
    """

def asin(x: Any, name: Any = None) -> Any:
    """Appends the op `asin`.

    The angle whose sine is X.
    """

def bipartite_match(
    dist_matrix: Any, match_type: Any = None, dist_threshold: Any = None, name: Any = None
) -> Any:
    """Appends the op `bipartite_match`.

    Pairs each image's rows with columns, largest entry first. A column with no row gets -1.
    """

def box_clip(input: Any, im_info: Any, name: Any = None) -> Any:
    """Appends the op `box_clip`.

    Keeps boxes inside their images as they were before scaling. ImInfo is (h, w, scale).
    """

def box_coder(
    prior_box: Any,
    prior_box_var: Any,
    target_box: Any,
    code_type: Any = "encode_center_size",
    box_normalized: Any = True,
    name: Any = None,
    axis: Any = 0,
) -> Any:
    """Appends the op `box_coder`.

    Encodes N boxes against each of M priors as [N, M, 4], or decodes such offsets into boxes.
    """

def box_decoder_and_assign(
    prior_box: Any,
    prior_box_var: Any,
    target_box: Any,
    box_score: Any,
    box_clip: Any,
    name: Any = None,
) -> Any:
    """Appends the op `box_decoder_and_assign`.

    Each prior's box for each class, and that of its best class other than the background.
    """

def bpr_loss(input: Any, label: Any, name: Any = None) -> Any:
    """Appends the op `bpr_loss`.

    The mean of -log(sigmoid(X[Label] - X[j])) over the other classes j of the last axis.
    """

def brelu(x: Any, t_min: Any = 0.0, t_max: Any = 24.0, name: Any = None) -> Any:
    """Appends the op `brelu`.

    X within [t_min, t_max]. The gradient on a bound is 0.
    """

def ceil(x: Any, name: Any = None) -> Any:
    """Appends the op `ceil`.

    X rounded up.
    """

def clip_by_norm(x: Any, max_norm: Any, name: Any = None) -> Any:
    """Appends the op `clip_by_norm`.

    X, scaled down if need be to an L2 norm of `max_norm`.
    """

def cos_sim(X: Any, Y: Any) -> Any:
    """Appends the op `cos_sim`.

    The cosine between each row of X and that of Y, or the one row of Y, of shape [N, 1].
    """

def crop(x: Any, shape: Any = None, offsets: Any = None, name: Any = None) -> Any:
    """Appends the op `crop`.

    The block of X at `offsets` that has the shape of Y, or else `shape`.
    """

def crop_tensor(x: Any, shape: Any = None, offsets: Any = None, name: Any = None) -> Any:
    """Appends the op `crop_tensor`.

    The block of X at `offsets` that has `shape`, in which -1 runs to the end.
    """

def cross(input: Any, other: Any, dim: Any = None) -> Any:
    """Appends the op `cross`.

    The cross products along `dim`, or if that is 9, along the first axis of size 3.
    """

def cross_entropy(input: Any, label: Any, soft_label: Any = False, ignore_index: Any = -100) -> Any:
    """Appends the op `cross_entropy`.

    -log of the probability that the last axis of X gives to Label. Infinity becomes 1e20.
    """

def diag(diagonal: Any) -> Any:
    """Appends the op `diag`.

    The square matrix with a vector on its diagonal.
    """

def dist(x: Any, y: Any, p: Any = 2) -> Any:
    """Appends the op `dist`.

    The `p_norm` of order `p` of all of X - Y, as a scalar.
    """

def elementwise_equal(x: Any, y: Any, name: Any = None) -> Any:
    """Appends the op `equal`.

    X == Y. Floats less than 1e-8 apart are equal.
    """

def elementwise_floordiv(x: Any, y: Any, axis: Any = -1, act: Any = None, name: Any = None) -> Any:
    """Appends the op `elementwise_floordiv`.

    X / Y, rounded down.
    """

def elementwise_mod(x: Any, y: Any, axis: Any = -1, act: Any = None, name: Any = None) -> Any:
    """Appends the op `elementwise_mod`.

    The remainder of X / Y, with the sign of Y.
    """

def elementwise_pow(x: Any, y: Any, axis: Any = -1, act: Any = None, name: Any = None) -> Any:
    """Appends the op `elementwise_pow`.

    X to the power Y.
    """

def elu(x: Any, alpha: Any = 1.0, name: Any = None) -> Any:
    """Appends the op `elu`.

    X where it is positive, and alpha * (exp(X) - 1) elsewhere.
    """

def equal(x: Any, y: Any, cond: Any = None) -> Any:
    """Appends the op `equal`.

    X == Y. Floats less than 1e-8 apart are equal.
    """

def erf(x: Any) -> Any:
    """Appends the op `erf`.

    The error function of X.
    """

def expand(x: Any, expand_times: Any, name: Any = None) -> Any:
    """Appends the op `expand`.

    `tile`, with a count for every axis.
    """

def expand_as(x: Any, target_tensor: Any, name: Any = None) -> Any:
    """Appends the op `expand_as`.

    X tiled to the shape of the target.
    """

def fill_constant_batch_size_like(
    input: Any,
    shape: Any,
    dtype: Any,
    value: Any,
    input_dim_idx: Any = 0,
    output_dim_idx: Any = 0,
    force_cpu: Any = False,
) -> Any:
    """Appends the op `fill_constant_batch_size_like`.

    `fill_constant`, with the size at `output_dim_idx` taken from an axis of the input.
    """

def flatten(x: Any, axis: Any = 1, name: Any = None) -> Any:
    """Appends the op `flatten2`.

    X as a matrix, whose rows are the axes before `axis`.
    """

def flip(input: Any, dims: Any, name: Any = None) -> Any:
    """Appends the op `flip`.

    X reversed along each of `axis`, which Paddle 1.8 calls `dims`.
    """

def floor(x: Any, name: Any = None) -> Any:
    """Appends the op `floor`.

    X rounded down.
    """

def gather(input: Any, index: Any, overwrite: Any = True) -> Any:
    """Appends the op `gather`.

    The slices of X at Index along `axis`. Index is a vector, a column or a scalar.
    """

def gather_nd(input: Any, index: Any, name: Any = None) -> Any:
    """Appends the op `gather_nd`.

    The slices of X at the coordinates along the last axis of Index.
    """

def gather_tree(ids: Any, parents: Any) -> Any:
    """Appends the op `gather_tree`.

    The whole sequences of a beam search, traced back through Parents: [time, batch, beam].
    """

def gaussian_random(
    shape: Any, mean: Any = 0.0, std: Any = 1.0, seed: Any = 0, dtype: Any = "float32"
) -> Any:
    """Appends the op `gaussian_random`.

    Normally distributed numbers.
    """

def gaussian_random_batch_size_like(
    input: Any,
    shape: Any,
    input_dim_idx: Any = 0,
    output_dim_idx: Any = 0,
    mean: Any = 0.0,
    std: Any = 1.0,
    seed: Any = 0,
    dtype: Any = "float32",
) -> Any:
    """Appends the op `gaussian_random_batch_size_like`.

    `gaussian_random`, with size `output_dim_idx` taken from axis `input_dim_idx` of Input.
    """

def gelu(x: Any, approximate: Any = False) -> Any:
    """Appends the op `gelu`.

    X times the normal distribution function of X, or with `approximate` its tanh form.
    """

def generate_mask_labels(
    im_info: Any,
    gt_classes: Any,
    is_crowd: Any,
    gt_segms: Any,
    rois: Any,
    labels_int32: Any,
    num_classes: Any,
    resolution: Any,
) -> Any:
    """Appends the op `generate_mask_labels`.

    The regions with a label above 0, their places in their images, and their masks.
    """

def generate_proposal_labels(
    rpn_rois: Any,
    gt_classes: Any,
    is_crowd: Any,
    gt_boxes: Any,
    im_info: Any,
    batch_size_per_im: Any = 256,
    fg_fraction: Any = 0.25,
    fg_thresh: Any = 0.25,
    bg_thresh_hi: Any = 0.5,
    bg_thresh_lo: Any = 0.0,
    bbox_reg_weights: Any = [0.1, 0.1, 0.2, 0.2],
    class_nums: Any = None,
    use_random: Any = True,
    is_cls_agnostic: Any = False,
    is_cascade_rcnn: Any = False,
) -> Any:
    """Appends the op `generate_proposal_labels`.

    Samples objects, and then background, from each image's true boxes and proposals.
    """

def greater_equal(x: Any, y: Any, cond: Any = None) -> Any:
    """Appends the op `greater_equal`.

    X >= Y.
    """

def greater_than(x: Any, y: Any, cond: Any = None) -> Any:
    """Appends the op `greater_than`.

    X > Y.
    """

def grid_sampler(x: Any, grid: Any, name: Any = None) -> Any:
    """Appends the op `grid_sampler`.

    Samples images or volumes at the (x, y) or (x, y, z) in Grid, which span them as [-1, 1].
    """

def hard_shrink(x: Any, threshold: Any = None) -> Any:
    """Appends the op `hard_shrink`.

    X where |X| is above `threshold`, and 0 elsewhere.
    """

def hard_sigmoid(x: Any, slope: Any = 0.2, offset: Any = 0.5, name: Any = None) -> Any:
    """Appends the op `hard_sigmoid`.

    slope * X + offset, clipped to [0, 1].
    """

def hard_swish(
    x: Any, threshold: Any = 6.0, scale: Any = 6.0, offset: Any = 3.0, name: Any = None
) -> Any:
    """Appends the op `hard_swish`.

    X * clip(X + offset, 0, threshold) / scale.
    """

def index_select(input: Any, index: Any, dim: Any = 0) -> Any:
    """Appends the op `index_select`.

    The slices of X at a vector of indices along `dim`.
    """

def is_empty(x: Any, cond: Any = None) -> Any:
    """Appends the op `is_empty`.

    Whether X has no elements, as a scalar.
    """

def kldiv_loss(x: Any, target: Any, reduction: Any = "mean", name: Any = None) -> Any:
    """Appends the op `kldiv_loss`.

    Target * (log(Target) - X), and 0 where Target is not positive.
    """

def leaky_relu(x: Any, alpha: Any = 0.02, name: Any = None) -> Any:
    """Appends the op `leaky_relu`.

    X, times `alpha` where it is negative. The gradient at 0 is 1.
    """

def lod_reset(x: Any, y: Any = None, target_lod: Any = None) -> Any:
    """Appends the op `lod_reset`.

    X with the sequences of Y, or with the offsets that Y or else `target_lod` holds.
    """

def logical_and(x: Any, y: Any, out: Any = None, name: Any = None) -> Any:
    """Appends the op `logical_and`.

    Whether X and Y both hold. A number holds unless it is 0.
    """

def logical_not(x: Any, out: Any = None, name: Any = None) -> Any:
    """Appends the op `logical_not`.

    Whether X is false, or 0.
    """

def logical_or(x: Any, y: Any, out: Any = None, name: Any = None) -> Any:
    """Appends the op `logical_or`.

    Whether X or Y holds.
    """

def logical_xor(x: Any, y: Any, out: Any = None, name: Any = None) -> Any:
    """Appends the op `logical_xor`.

    Whether just one of X and Y holds.
    """

def lrn(
    input: Any,
    n: Any = 5,
    k: Any = 1.0,
    alpha: Any = 0.0001,
    beta: Any = 0.75,
    name: Any = None,
    data_format: Any = "NCHW",
) -> Any:
    """Appends the op `lrn`.

    x / MidOut ** beta, where MidOut is k + alpha * the sum of squares over `n` channels.
    """

def margin_rank_loss(label: Any, left: Any, right: Any, margin: Any = 0.1, name: Any = None) -> Any:
    """Appends the op `margin_rank_loss`.

    max(0, margin - Label * (X1 - X2)) for [N, 1] inputs, and 1 where that is positive.
    """

def maxout(x: Any, groups: Any, name: Any = None, axis: Any = 1) -> Any:
    """Appends the op `maxout`.

    The largest of each `groups` neighbouring channels. Of ties, the first gets the gradient.
    """

def mish(x: Any, threshold: Any = 20, name: Any = None) -> Any:
    """Appends the op `mish`.

    X * tanh(softplus(X)). Above `threshold` too, softplus has the slope 1 - exp(-softplus).
    """

def mul(x: Any, y: Any, x_num_col_dims: Any = 1, y_num_col_dims: Any = 1, name: Any = None) -> Any:
    """Appends the op `mul`.

    X @ Y, each flattened to a matrix whose rows span its first `*_num_col_dims` axes.
    """

def multiclass_nms(
    bboxes: Any,
    scores: Any,
    score_threshold: Any,
    nms_top_k: Any,
    keep_top_k: Any,
    nms_threshold: Any = 0.3,
    normalized: Any = True,
    nms_eta: Any = 1.0,
    background_label: Any = 0,
    name: Any = None,
) -> Any:
    """Appends the op `multiclass_nms`.

    Greedy suppression within each class. An image's rows are in order of label.
    """

def multiplex(inputs: Any, index: Any) -> Any:
    """Appends the op `multiplex`.

    Row i of the tensor `Ids[i]`, for each i.
    """

def not_equal(x: Any, y: Any, cond: Any = None) -> Any:
    """Appends the op `not_equal`.

    The opposite of `equal`.
    """

def pad(x: Any, paddings: Any, pad_value: Any = 0.0, name: Any = None) -> Any:
    """Appends the op `pad`.

    X with `pad_value` around it. `paddings` has the amounts before and after each axis.
    """

def pad2d(
    input: Any,
    paddings: Any = [0, 0, 0, 0],
    mode: Any = "constant",
    pad_value: Any = 0.0,
    data_format: Any = "NCHW",
    name: Any = None,
) -> Any:
    """Appends the op `pad2d`.

    Images padded by (top, bottom, left, right).
    """

def pad_constant_like(x: Any, y: Any, pad_value: Any = 0.0, name: Any = None) -> Any:
    """Appends the op `pad_constant_like`.

    Y, padded at the end of each axis to the shape of X.
    """

def pixel_shuffle(x: Any, upscale_factor: Any) -> Any:
    """Appends the op `pixel_shuffle`.

    Spreads each `upscale_factor` squared channels over a square of pixels.
    """

def polygon_box_transform(input: Any, name: Any = None) -> Any:
    """Appends the op `polygon_box_transform`.

    Turns channels of offsets, x and y in turn, into places: 4 times the cell's, less Input.
    """

def pow(x: Any, factor: Any = 1.0, name: Any = None) -> Any:
    """Appends the op `pow`.

    X to the power `factor`, which is truncated first if X is an integer.
    """

def psroi_pool(
    input: Any,
    rois: Any,
    output_channels: Any,
    spatial_scale: Any,
    pooled_height: Any,
    pooled_width: Any,
    name: Any = None,
) -> Any:
    """Appends the op `psroi_pool`.

    Rounds each box to pixels, and takes the mean of each bin from channels of its own.
    """

def rank_loss(label: Any, left: Any, right: Any, name: Any = None) -> Any:
    """Appends the op `rank_loss`.

    RankNet's loss: the cross entropy of sigmoid(Left - Right), for [N] or [N, 1] inputs.
    """

def reciprocal(x: Any, name: Any = None) -> Any:
    """Appends the op `reciprocal`.

    1 / X.
    """

def relu6(x: Any, threshold: Any = 6.0, name: Any = None) -> Any:
    """Appends the op `relu6`.

    X within [0, threshold]. The gradient on a bound is 0.
    """

def retinanet_detection_output(
    bboxes: Any,
    scores: Any,
    anchors: Any,
    im_info: Any,
    score_threshold: Any = 0.05,
    nms_top_k: Any = 1000,
    keep_top_k: Any = 100,
    nms_threshold: Any = 0.3,
    nms_eta: Any = 1.0,
) -> Any:
    """Appends the op `retinanet_detection_output`.

    Decodes the `nms_top_k` best of each level, and suppresses within each class.
    """

def reverse(x: Any, axis: Any) -> Any:
    """Appends the op `reverse`.

    X reversed along each of `axis`.
    """

def roi_align(
    input: Any,
    rois: Any,
    pooled_height: Any = 1,
    pooled_width: Any = 1,
    spatial_scale: Any = 1.0,
    sampling_ratio: Any = -1,
    name: Any = None,
    rois_lod: Any = None,
) -> Any:
    """Appends the op `roi_align`.

    Divides each box into bins, and averages bilinear samples in each.
    """

def roi_pool(
    input: Any,
    rois: Any,
    pooled_height: Any = 1,
    pooled_width: Any = 1,
    spatial_scale: Any = 1.0,
    rois_lod: Any = None,
) -> Any:
    """Appends the op `roi_pool`.

    Rounds each box to pixels, and takes the maximum of each bin: 0, at -1, if it is empty.
    """

def roll(input: Any, shifts: Any, dims: Any = None) -> Any:
    """Appends the op `roll`.

    X rotated along each of `axis`, which Paddle 1.8 calls `dims`, or else as one long row.
    """

def round(x: Any, name: Any = None) -> Any:
    """Appends the op `round`.

    The nearest whole number. Halves round away from zero.
    """

def selu(x: Any, scale: Any = None, alpha: Any = None, name: Any = None) -> Any:
    """Appends the op `selu`.

    `elu`, times `scale`.
    """

def sequence_concat(input: Any, name: Any = None) -> Any:
    """Appends the op `sequence_concat`.

    Joins the first sequences of all inputs, then the second ones, and so on.
    """

def sequence_expand(x: Any, y: Any, ref_level: Any = -1, name: Any = None) -> Any:
    """Appends the op `sequence_expand`.

    Repeats each sequence of X, or each row if it has none, by a length at `ref_level` of Y.
    """

def sequence_expand_as(x: Any, y: Any, name: Any = None) -> Any:
    """Appends the op `sequence_expand_as`.

    Repeats each row of X for the length of a sequence of Y.
    """

def sequence_first_step(input: Any) -> Any:
    """Appends the op `sequence_pool`.

    A row for each sequence, or `pad_value` if it is empty. The first maximum gets the gradient.
    """

def sequence_last_step(input: Any) -> Any:
    """Appends the op `sequence_pool`.

    A row for each sequence, or `pad_value` if it is empty. The first maximum gets the gradient.
    """

def sequence_mask(x: Any, maxlen: Any = None, dtype: Any = "int64", name: Any = None) -> Any:
    """Appends the op `sequence_mask`.

    A new last axis of size `maxlen`, set up to each length. -1 stands for the longest.
    """

def sequence_pad(x: Any, pad_value: Any, maxlen: Any = None, name: Any = None) -> Any:
    """Appends the op `sequence_pad`.

    A dense [sequences, `padded_length`, ...], by default as long as the longest, and lengths.
    """

def sequence_reshape(input: Any, new_dim: Any) -> Any:
    """Appends the op `sequence_reshape`.

    The same elements in each sequence, in rows of `new_dim`.
    """

def sequence_reverse(x: Any, name: Any = None) -> Any:
    """Appends the op `sequence_reverse`.

    Each sequence backwards.
    """

def sequence_slice(input: Any, offset: Any, length: Any, name: Any = None) -> Any:
    """Appends the op `sequence_slice`.

    Length rows of each sequence, from its Offset on.
    """

def sequence_softmax(input: Any, use_cudnn: Any = False, name: Any = None) -> Any:
    """Appends the op `sequence_softmax`.

    The softmax of each sequence of single numbers.
    """

def sequence_unpad(x: Any, length: Any, name: Any = None) -> Any:
    """Appends the op `sequence_unpad`.

    The first Length rows of each entry of X, as sequences.
    """

def shard_index(
    input: Any, index_num: Any, nshards: Any, shard_id: Any, ignore_value: Any = -1
) -> Any:
    """Appends the op `shard_index`.

    Each id's place in shard `shard_id` of `index_num` ids, or `ignore_value` if elsewhere.
    """

def shuffle_channel(x: Any, group: Any, name: Any = None) -> Any:
    """Appends the op `shuffle_channel`.

    The older name of `channel_shuffle`.
    """

def sigmoid_cross_entropy_with_logits(
    x: Any, label: Any, ignore_index: Any = -100, name: Any = None, normalize: Any = False
) -> Any:
    """Appends the op `sigmoid_cross_entropy_with_logits`.

    `bce_loss` of sigmoid(X), for any X. `normalize` divides by how many labels count.
    """

def sigmoid_focal_loss(x: Any, label: Any, fg_num: Any, gamma: Any = 2.0, alpha: Any = 0.25) -> Any:
    """Appends the op `sigmoid_focal_loss`.

    The focal loss of each logit of [N, classes], over FgNum or at least 1.
    """

def sign(x: Any) -> Any:
    """Appends the op `sign`.

    -1, 0 or 1, as X is negative, zero or positive.
    """

def size(input: Any) -> Any:
    """Appends the op `size`.

    The number of elements of the input, as an int64 scalar.
    """

def slice(input: Any, axes: Any, starts: Any, ends: Any) -> Any:
    """Appends the op `slice`.

    A range along each of `axes`, clamped to its size. Those in `decrease_axis` are dropped.
    """

def smooth_l1(
    x: Any, y: Any, inside_weight: Any = None, outside_weight: Any = None, sigma: Any = None
) -> Any:
    """Appends the op `smooth_l1_loss`.

    Huber's loss of Diff = (X - Y) * InsideWeight, times OutsideWeight, summed into [N, 1].
    """

def soft_relu(x: Any, threshold: Any = 40.0, name: Any = None) -> Any:
    """Appends the op `soft_relu`.

    log(1 + exp(X)), with X clipped to [-threshold, threshold] first.
    """

def softshrink(x: Any, alpha: Any = None) -> Any:
    """Appends the op `softshrink`.

    X moved toward 0 by `lambda`, and 0 where it is no further than that.
    """

def softsign(x: Any, name: Any = None) -> Any:
    """Appends the op `softsign`.

    X / (1 + |X|).
    """

def squeeze(input: Any, axes: Any, name: Any = None) -> Any:
    """Appends the op `squeeze2`.

    X without those of `axes`, or of all axes, whose size is 1.
    """

def stanh(x: Any, scale_a: Any = 0.67, scale_b: Any = 1.7159, name: Any = None) -> Any:
    """Appends the op `stanh`.

    scale_b * tanh(scale_a * X).
    """

def strided_slice(input: Any, axes: Any, starts: Any, ends: Any, strides: Any) -> Any:
    """Appends the op `strided_slice`.

    A range with a step along each of `axes`, as in Python.
    """

def swish(x: Any, beta: Any = 1.0, name: Any = None) -> Any:
    """Appends the op `swish`.

    X * sigmoid(beta * X).
    """

def tanh_shrink(x: Any, name: Any = None) -> Any:
    """Appends the op `tanh_shrink`.

    X - tanh(X).
    """

def target_assign(
    input: Any,
    matched_indices: Any,
    negative_indices: Any = None,
    mismatch_value: Any = None,
    name: Any = None,
) -> Any:
    """Appends the op `target_assign`.

    Out[i, j] is X[row, j], for the row of image i that MatchIndices[i, j] names, with weight 1.
    """

def thresholded_relu(x: Any, threshold: Any = None) -> Any:
    """Appends the op `thresholded_relu`.

    X where it is above `threshold`, and 0 elsewhere.
    """

def trace(
    input: Any, offset: Any = 0, dim1: Any = 0, dim2: Any = 1, out: Any = None, name: Any = None
) -> Any:
    """Appends the op `trace`.

    The sum of the diagonal `offset` above the main one.
    """

def tril(input: Any, diagonal: Any = 0, name: Any = None) -> Any:
    """Appends the op `tril_triu`.

    Each matrix with zeros below its `diagonal`, or if `lower`, above it.
    """

def triu(input: Any, diagonal: Any = 0, name: Any = None) -> Any:
    """Appends the op `tril_triu`.

    Each matrix with zeros below its `diagonal`, or if `lower`, above it.
    """

def uniform_random(
    shape: Any, dtype: Any = "float32", min: Any = -1.0, max: Any = 1.0, seed: Any = 0
) -> Any:
    """Appends the op `uniform_random`.

    Numbers spread evenly over [min, max).
    """

def uniform_random_batch_size_like(
    input: Any,
    shape: Any,
    dtype: Any = "float32",
    input_dim_idx: Any = 0,
    output_dim_idx: Any = 0,
    min: Any = -1.0,
    max: Any = 1.0,
    seed: Any = 0,
) -> Any:
    """Appends the op `uniform_random_batch_size_like`.

    `uniform_random`, with size `output_dim_idx` taken from axis `input_dim_idx` of Input.
    """

def unique(x: Any, dtype: Any = "int32") -> Any:
    """Appends the op `unique`.

    The distinct values, or slices along `axis`; sorted, or else in the order they first appear.
    """

def unique_with_counts(x: Any, dtype: Any = "int32") -> Any:
    """Appends the op `unique_with_counts`.

    The distinct values in the order they first appear, each element's place, and the counts.
    """

def unsqueeze(input: Any, axes: Any, name: Any = None) -> Any:
    """Appends the op `unsqueeze2`.

    X with axes of size 1, inserted one after another.
    """

def warpctc(
    input: Any,
    label: Any,
    blank: Any = 0,
    norm_by_times: Any = False,
    input_length: Any = None,
    label_length: Any = None,
) -> Any:
    """Appends the op `warpctc`.

    The CTC loss of softmax(Logits) as [batch, 1], and 0 for labels that need more steps.
    """

def yolo_box(
    x: Any,
    img_size: Any,
    anchors: Any,
    class_num: Any,
    conf_thresh: Any,
    downsample_ratio: Any,
    clip_bbox: Any = True,
    name: Any = None,
    scale_x_y: Any = 1.0,
) -> Any:
    """Appends the op `yolo_box`.

    Decodes a YOLOv3 head into boxes in pixels and scores. Below `conf_thresh`, both are 0.
    """

def yolov3_loss(
    x: Any,
    gt_box: Any,
    gt_label: Any,
    anchors: Any,
    anchor_mask: Any,
    class_num: Any,
    ignore_thresh: Any,
    downsample_ratio: Any,
    gt_score: Any = None,
    use_label_smooth: Any = True,
    name: Any = None,
    scale_x_y: Any = 1.0,
) -> Any:
    """Appends the op `yolov3_loss`.

    The loss of each image, for place, size, class and objectness. A box of no size is padding.
    """
