"""The layers that are one op each, with Paddle 1.8's signatures. `_derived` explains the rows."""

from opcompiler.fluid.layers._derived import derive

_ACTIVATIONS = """
asin(x, name=None)
brelu(x, t_min=0.0, t_max=24.0, name=None)
ceil(x, name=None)
elu(x, alpha=1.0, name=None)
erf(x)
floor(x, name=None)
gelu(x, approximate=False)
hard_shrink(x, threshold=None)
hard_sigmoid(x, slope=0.2, offset=0.5, name=None)
hard_swish(x, threshold=6.0, scale=6.0, offset=3.0, name=None)
leaky_relu(x, alpha=0.02, name=None)
maxout(x, groups, name=None, axis=1)
mish(x, threshold=20, name=None)
pow(x, factor=1.0, name=None): FactorTensor=factor
reciprocal(x, name=None)
relu6(x, threshold=6.0, name=None)
round(x, name=None)
selu(x, scale=None, alpha=None, name=None)
sign(x)
soft_relu(x, threshold=40.0, name=None)
softshrink(x, alpha=None): lambda=alpha
softsign(x, name=None)
stanh(x, scale_a=0.67, scale_b=1.7159, name=None)
swish(x, beta=1.0, name=None)
tanh_shrink(x, name=None)
thresholded_relu(x, threshold=None)
"""

_ARITHMETIC = """
addmm(input, x, y, alpha=1.0, beta=1.0, name=None)
allclose(input, other, rtol=1e-05, atol=1e-08, equal_nan=False, name=None)
clip_by_norm(x, max_norm, name=None)
cos_sim(X, Y)
cross(input, other, dim=None): Y=other
dist(x, y, p=2)
elementwise_equal(x, y, name=None): equal
elementwise_floordiv(x, y, axis=-1, act=None, name=None)
elementwise_mod(x, y, axis=-1, act=None, name=None)
elementwise_pow(x, y, axis=-1, act=None, name=None)
equal(x, y, cond=None)
greater_equal(x, y, cond=None)
greater_than(x, y, cond=None)
is_empty(x, cond=None)
logical_and(x, y, out=None, name=None)
logical_not(x, out=None, name=None)
logical_or(x, y, out=None, name=None)
logical_xor(x, y, out=None, name=None)
mul(x, y, x_num_col_dims=1, y_num_col_dims=1, name=None)
not_equal(x, y, cond=None)
trace(input, offset=0, dim1=0, dim2=1, out=None, name=None): axis1=dim1 axis2=dim2
"""

_TENSORS = """
argmax(x, axis=0): arg_max
argmin(x, axis=0): arg_min
crop(x, shape=None, offsets=None, name=None): Y=shape
crop_tensor(x, shape=None, offsets=None, name=None): ShapeTensor=shape OffsetsTensor=offsets
diag(diagonal)
expand(x, expand_times, name=None): expand_times_tensor=expand_times
expand_as(x, target_tensor, name=None)
fill_constant_batch_size_like(input, shape, dtype, value, input_dim_idx=0, output_dim_idx=0,
    force_cpu=False)
flatten(x, axis=1, name=None): flatten2
flip(input, dims, name=None): axis=dims
gather(input, index, overwrite=True)
gather_nd(input, index, name=None)
gather_tree(ids, parents)
gaussian_random(shape, mean=0.0, std=1.0, seed=0, dtype="float32"): ShapeTensor=shape
    ShapeTensorList=shape
gaussian_random_batch_size_like(input, shape, input_dim_idx=0, output_dim_idx=0, mean=0.0,
    std=1.0, seed=0, dtype="float32")
index_select(input, index, dim=0)
multiplex(inputs, index): X=inputs Ids=index
pad(x, paddings, pad_value=0.0, name=None)
pad_constant_like(x, y, pad_value=0.0, name=None)
reverse(x, axis)
roll(input, shifts, dims=None): axis=dims
shard_index(input, index_num, nshards, shard_id, ignore_value=-1)
size(input)
slice(input, axes, starts, ends): StartsTensor=starts StartsTensorList=starts EndsTensor=ends
    EndsTensorList=ends
squeeze(input, axes, name=None): squeeze2
strided_slice(input, axes, starts, ends, strides): StartsTensor=starts StartsTensorList=starts
    EndsTensor=ends EndsTensorList=ends StridesTensor=strides StridesTensorList=strides
tril(input, diagonal=0, name=None): tril_triu lower=True
triu(input, diagonal=0, name=None): tril_triu lower=False
uniform_random(shape, dtype="float32", min=-1.0, max=1.0, seed=0): ShapeTensor=shape
    ShapeTensorList=shape
uniform_random_batch_size_like(input, shape, dtype="float32", input_dim_idx=0, output_dim_idx=0,
    min=-1.0, max=1.0, seed=0)
unique(x, dtype="int32"): -> Out Index
unique_with_counts(x, dtype="int32"): -> Out Index Count
unsqueeze(input, axes, name=None): unsqueeze2 AxesTensor=axes AxesTensorList=axes
"""

_LOSSES = """
bpr_loss(input, label, name=None)
cross_entropy(input, label, soft_label=False, ignore_index=-100)
kldiv_loss(x, target, reduction="mean", name=None)
margin_rank_loss(label, left, right, margin=0.1, name=None): X1=left X2=right
rank_loss(label, left, right, name=None)
sigmoid_cross_entropy_with_logits(x, label, ignore_index=-100, name=None, normalize=False)
smooth_l1(x, y, inside_weight=None, outside_weight=None, sigma=None): smooth_l1_loss -> Out
warpctc(input, label, blank=0, norm_by_times=False, input_length=None, label_length=None):
    LogitsLength=input_length
"""

_IMAGES = """
affine_channel(x, scale=None, bias=None, data_layout="NCHW", name=None, act=None)
affine_grid(theta, out_shape, name=None): OutputShape=out_shape output_shape=out_shape
anchor_generator(input, anchor_sizes=None, aspect_ratios=None, variance=[0.1, 0.1, 0.2, 0.2],
    stride=None, offset=0.5, name=None): variances=variance -> Anchors Variances
box_clip(input, im_info, name=None)
box_coder(prior_box, prior_box_var, target_box, code_type="encode_center_size",
    box_normalized=True, name=None, axis=0): variance=prior_box_var
grid_sampler(x, grid, name=None)
lrn(input, n=5, k=1.0, alpha=0.0001, beta=0.75, name=None, data_format="NCHW")
multiclass_nms(bboxes, scores, score_threshold, nms_top_k, keep_top_k, nms_threshold=0.3,
    normalized=True, nms_eta=1.0, background_label=0, name=None)
pad2d(input, paddings=[0, 0, 0, 0], mode="constant", pad_value=0.0, data_format="NCHW", name=None)
pixel_shuffle(x, upscale_factor)
roi_align(input, rois, pooled_height=1, pooled_width=1, spatial_scale=1.0, sampling_ratio=-1,
    name=None, rois_lod=None): RoisLod=rois_lod
roi_pool(input, rois, pooled_height=1, pooled_width=1, spatial_scale=1.0, rois_lod=None):
    RoisLod=rois_lod
shuffle_channel(x, group, name=None)
yolo_box(x, img_size, anchors, class_num, conf_thresh, downsample_ratio, clip_bbox=True,
    name=None, scale_x_y=1.0): -> Boxes Scores
"""

_SEQUENCES = """
add_position_encoding(input, alpha, beta, name=None)
lod_reset(x, y=None, target_lod=None)
sequence_concat(input, name=None)
sequence_expand(x, y, ref_level=-1, name=None)
sequence_expand_as(x, y, name=None)
sequence_first_step(input): sequence_pool pooltype="FIRST"
sequence_last_step(input): sequence_pool pooltype="LAST"
sequence_mask(x, maxlen=None, dtype="int64", name=None): MaxLenTensor=maxlen out_dtype=dtype
sequence_pad(x, pad_value, maxlen=None, name=None): padded_length=maxlen -> Out Length
sequence_reshape(input, new_dim)
sequence_reverse(x, name=None)
sequence_slice(input, offset, length, name=None)
sequence_softmax(input, use_cudnn=False, name=None)
sequence_unpad(x, length, name=None)
"""

_DETECTION = """
bipartite_match(dist_matrix, match_type=None, dist_threshold=None, name=None):
    -> ColToRowMatchIndices ColToRowMatchDist
box_decoder_and_assign(prior_box, prior_box_var, target_box, box_score, box_clip, name=None):
    -> DecodeBox OutputAssignBox
generate_mask_labels(im_info, gt_classes, is_crowd, gt_segms, rois, labels_int32, num_classes,
    resolution): -> MaskRois RoiHasMaskInt32 MaskInt32
generate_proposal_labels(rpn_rois, gt_classes, is_crowd, gt_boxes, im_info, batch_size_per_im=256,
    fg_fraction=0.25, fg_thresh=0.25, bg_thresh_hi=0.5, bg_thresh_lo=0.0,
    bbox_reg_weights=[0.1, 0.1, 0.2, 0.2], class_nums=None, use_random=True, is_cls_agnostic=False,
    is_cascade_rcnn=False): -> Rois LabelsInt32 BboxTargets BboxInsideWeights BboxOutsideWeights
polygon_box_transform(input, name=None)
psroi_pool(input, rois, output_channels, spatial_scale, pooled_height, pooled_width, name=None)
retinanet_detection_output(bboxes, scores, anchors, im_info, score_threshold=0.05, nms_top_k=1000,
    keep_top_k=100, nms_threshold=0.3, nms_eta=1.0)
sigmoid_focal_loss(x, label, fg_num, gamma=2.0, alpha=0.25)
target_assign(input, matched_indices, negative_indices=None, mismatch_value=None, name=None):
    MatchIndices=matched_indices NegIndices=negative_indices -> Out OutWeight
yolov3_loss(x, gt_box, gt_label, anchors, anchor_mask, class_num, ignore_thresh, downsample_ratio,
    gt_score=None, use_label_smooth=True, name=None, scale_x_y=1.0)
"""

_ROWS = _ACTIVATIONS, _ARITHMETIC, _TENSORS, _LOSSES, _IMAGES, _SEQUENCES, _DETECTION
LAYERS = dict(derive("".join(_ROWS)))

# `fluid.one_hot`, which unlike the layer keeps a last axis of size 1.
OTHERS = dict(
    derive("one_hot(input, depth, allow_out_of_range=False): one_hot_v2 depth_tensor=depth")
)
