"""Which of our Paddle ops each PIR op is, with the meaning that it has in Paddle 3.

A row has the ops, their operands, their results and the changes to their attributes:

    topk=top_k_v2   an op that had another name before Paddle 3
    pd_op.arange    an op that keeps its name, as there is no older one
    X               an operand or a result, by its slot; `-` for one that has no effect
    .dim            an operand that is the attribute `dim`
    K.k             an operand that is the attribute `k` if it is a constant, and else fills slot K
    X!              a result that an op whose name ends in `_` writes over the operand in slot X;
                    if none is marked, the first result goes over the first operand
    perm>axis       an attribute is renamed, or with nothing after `>`, has no effect
    lower=true      an attribute is added
    value?0         an attribute is left out if it has this value, and else the op refuses it

An op that is not here keeps its name too, and lists its variables in order, for a user to define.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from opcompiler.ir.program import Attribute

_ROWS = """
abs acos asin atan ceil cos cosh erf exp expm1 floor log log10 log1p log2 reciprocal rsqrt sign sin
    sinh sqrt square tan tanh trunc acosh asinh atanh | X | Out
relu relu6 sigmoid silu swish logsigmoid softsign tanh_shrink elu celu selu gelu softplus stanh
    soft_relu logit maxout softmax log_softmax hardswish=hard_swish hardsigmoid=hard_sigmoid
    hardtanh=brelu hardshrink=hard_shrink round | X | Out
leaky_relu | X | Out | negative_slope>alpha
mish | X | Out | lambda>threshold
softshrink | X | Out | threshold>lambda
thresholded_relu | X | Out | value?0
prelu | X Alpha | Out

add=elementwise_add subtract=elementwise_sub multiply=elementwise_mul divide=elementwise_div
    floor_divide=elementwise_floordiv remainder=elementwise_mod elementwise_pow
    fmax=elementwise_fmax fmin=elementwise_fmin less_than less_equal greater_than greater_equal
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor equal_all
    equal not_equal maximum=elementwise_max minimum=elementwise_min | X Y | Out
logical_not bitwise_not isnan=isnan_v2 isinf=isinf_v2 isfinite=isfinite_v2 is_empty | X | Out
pow | X | Out | y>factor
atan2 | X1 X2 | Out
lerp | X Y Weight | Out
isclose allclose | Input Other Rtol.rtol Atol.atol | Out
scale | X ScaleTensor.scale | Out
increment | X | Out | value>step
cast | X | Out | dtype>out_dtype
clip | X Min.min Max.max | Out
where | Condition X Y | Out
pd_op.masked_fill | X Mask Value | Out
add_n=sum | X | Out
assign assign_array=assign share_data=oc.stop_gradient | X | Out
memcpy=assign memcpy_d2h=assign memcpy_h2d=assign shadow_feed=assign | X | Out | dst_place_type>
assign_out=assign | X -Output | Out!-Output
print | In | Out

sum=reduce_sum | X .dim | Out | keepdim>keep_dim dtype>out_dtype
mean=reduce_mean max=reduce_max min=reduce_min prod=reduce_prod frobenius_norm
    all=reduce_all any=reduce_any amax=reduce_amax amin=reduce_amin
    | X .dim | Out | axis>dim keepdim>keep_dim
mean_all=mean logsumexp p_norm squared_l2_norm clip_by_norm | X | Out
norm | X | Out Norm
argmax=arg_max argmin=arg_min cumsum | X .axis | Out
cumprod | X | Out | exclusive?false reverse?false
argsort | X | Out Indices | stable>
topk=top_k_v2 | X K.k | Out Indices
kthvalue | X | Out Indices
unique | X | Out Indices Index Counts
searchsorted | SortedSequence Values | Out
histogram | X Weight | Out | density?false
segment_pool | X SegmentIds | Out -

matmul=matmul_v2 | X Y | Out | transpose_x>trans_x transpose_y>trans_y
legacy_matmul=matmul | X Y | Out | transpose_x>transpose_X transpose_y>transpose_Y
matmul_with_flatten=mul bmm dot dist | X Y | Out
pd_op.linear_v2 fc | Input W Bias | Out
fused_gemm_epilogue | X Y Bias | Out -
addmm | Input X Y | Out | alpha>Alpha beta>Beta
einsum | Operands | Out - -
trace diagonal | Input | Out
mv | X Vec | Out
cross | X Y | Out | axis>dim
diag=diag_v2 | X | Out
tril=tril_triu | X | Out | lower=true
triu=tril_triu | X | Out | lower=false

shape pd_op.shape64 numel=size | Input | Out
reshape=reshape2 | X Shape.shape | Out -
flatten=flatten_contiguous_range | X | Out -
squeeze=squeeze2 | X .axes | Out -
unsqueeze=unsqueeze2 | X AxesTensor.axes | Out -
transpose=transpose2 | X | Out | perm>axis
concat | X AxisTensor.axis | Out
stack | X | Y
split | X .sections AxisTensor.axis | Out
split_with_num=split | X AxisTensor.axis | Out
unbind flip meshgrid broadcast_tensors partial_concat partial_sum | X | Out
unstack | X | Y
tile | X RepeatTimes.repeat_times | Out
expand=expand_v2 | X Shape.shape | Out
expand_as=expand_as_v2 | X Y | Out
reverse | X .axis | Out
roll | X ShiftsTensor.shifts | Out
repeat_interleave | X | Out | repeats>Repeats axis>dim output_size?-1
repeat_interleave_with_tensor_index=repeat_interleave
    | X RepeatsTensor | Out | axis>dim output_size?-1
pad | X .pad_value | Out
pad3d | X Paddings.paddings | Out | pad_value>value
crop=crop_tensor | X Shape.shape Offsets.offsets | Out

slice | Input StartsTensor.starts EndsTensor.ends | Out | infer_flags>
strided_slice | Input StartsTensor.starts EndsTensor.ends StridesTensor.strides | Out
set_value | Input .starts .ends .steps | Out
set_value_with_tensor=set_value | Input ValueTensor .starts .ends .steps | Out
gather | X Index Axis.axis | Out
gather_nd index_sample | X Index | Out
index_select | X Index | Out | axis>dim
index_add | X Index AddValue | Out
index_put | x indices value | out
take_along_axis | Input Index | Result | axis>Axis
put_along_axis | Input Index Value | Result | axis>Axis reduce>Reduce include_self>Include_self
scatter | X Ids Updates | Out
scatter_nd_add | X Index Updates | Out
masked_select | X Mask | Y
nonzero=where_index | Condition | Out
multiplex | X Ids | Out
embedding=lookup_table_v2 | Ids W | Out | sparse>
lookup_table | W Ids | Out
one_hot=one_hot_v2 | X depth_tensor.depth | Out
sequence_mask | X MaxLenTensor.maxlen | Y
shard_index | X | Out
gather_tree | Ids Parents | Out

create_array | | Out | dtype?-1
array_write=write_to_array | Array X I | Out
array_read=read_from_array | X I | Out
array_length=lod_array_length | X | Out
array_to_tensor=tensor_array_to_tensor | X | Out OutIndex
slice_array | Input StartsTensor.starts EndsTensor.ends | Out
slice_array_dense=slice_array | Input StartsTensor.starts | Out | decrease_axis=0
pd_op.array_pop | X | Rest Out

full=fill_constant | | Out
full_with_tensor=fill_constant | ValueTensor.value ShapeTensor.shape | Out
full_batch_size_like=fill_constant_batch_size_like | Input | Out
empty | ShapeTensor.shape | Out
full_like=fill_any_like | X .value | Out
empty_like=fill_any_like | X | Out
fill=fill_any | X .value | Out
full_int_array=assign_value | | Out | value>values
assign_value | -Output | Out
pd_op.arange | Start End Step | Out
linspace | Start Stop Num | Out
eye | .num_rows .num_columns | Out
uniform=uniform_random | ShapeTensor.shape .min .max | Out
gaussian=gaussian_random randint | ShapeTensor.shape | Out
randperm | | Out
truncated_gaussian_random | | Out | a?-2 b?2
bernoulli | X | Out
multinomial | X .num_samples | Out
dropout | X Seed .dropout_prob | Out Mask | mode>dropout_implementation p>dropout_prob

conv2d depthwise_conv2d conv3d | Input Filter | Output
conv2d_transpose depthwise_conv2d_transpose conv3d_transpose | Input Filter .output_size | Output
deformable_conv | Input Offset Filter Mask | Output
pool2d pool3d | X .ksize | Out | kernel_size>ksize
max_pool2d_with_index max_pool3d_with_index | X | Out Mask | kernel_size>ksize
unpool | X Indices .output_size | Out | padding>paddings
unpool3d | X Indices | Out
batch_norm sync_batch_norm=batch_norm | X Mean Variance Scale Bias
    | Y MeanOut!Mean VarianceOut!Variance SavedMean SavedVariance - | data_format>data_layout
layer_norm | X Scale Bias | Y Mean Variance
group_norm | X Scale Bias | Y Mean Variance | data_format>data_layout
instance_norm | X Scale Bias | Y SavedMean SavedVariance
affine_channel | X Scale Bias | Out
lrn | X | Out MidOut
nearest_interp=nearest_interp_v2 linear_interp=linear_interp_v2 bilinear_interp=bilinear_interp_v2
    bicubic_interp=bicubic_interp_v2 trilinear_interp=trilinear_interp_v2
    | X OutSize SizeTensor Scale | Out | data_format>data_layout
pixel_shuffle pixel_unshuffle channel_shuffle shuffle_channel | X | Out
unfold | X | Y
affine_grid | Theta OutputShape.output_shape | Output
grid_sample=grid_sampler | X Grid | Output
rnn | Input PreState WeightList SequenceLength - | Out - State -
gru | Input H0 Weight Bias | - - - Hidden
gru_unit | Input HiddenPrev Weight Bias | Gate ResetHiddenPrev Hidden
lstm | Input H0 C0 Weight Bias | Hidden Cell - -
crf_decoding | Emission Transition Label Length | ViterbiPath
viterbi_decode | Input Transition Length | Scores Path
sequence_pool | X | Out MaxIndex
sequence_softmax add_position_encoding | X | Out
sequence_expand lod_reset | X Y | Out
sequence_conv | X PaddingData Filter | Out | context_length>contextLength context_start>contextStart
    context_stride>contextStride padding_trainable>paddingTrainable

cross_entropy_with_softmax=softmax_with_cross_entropy | Logits Label | Softmax Loss
sigmoid_cross_entropy_with_logits | X Label pos_weight | Out
bce_loss | X Label | Out
nll_loss | X Label Weight | Out Total_weight
kldiv_loss | X Target | Loss | log_target?false
huber_loss | X Y | Out Residual
hinge_loss | Logits Labels | Loss
log_loss | Predicted Labels | Loss
label_smooth | X PriorDist | Out
accuracy | Out Indices Label | Accuracy Correct Total
auc | Predict Label StatPos StatNeg InsTagWeight | AUC StatPosOut StatNegOut
rank_attention | X RankOffset RankParam | InputHelp Out InsRank | max_rank>MaxRank max_size>MaxSize
prune_gate_by_capacity | GateIdx ExpertCount | NewGateIdx

frame overlap_add fft_c2c fft_r2c fft_c2r real imag conj angle as_real as_complex | X | Out
complex | X Y | Out
stft | X Window | Out
send_u_recv=graph_send_recv | X Src_index Dst_index Out_size.out_size | Out Dst_count
send_ue_recv=graph_send_ue_recv | X Y Src_index Dst_index Out_size.out_size | Out Dst_count
send_uv=graph_send_uv | x y src_index dst_index | out

fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_channel_wise_quantize_abs_max
    fake_channel_wise_quantize_dequantize_abs_max | X | Out OutScale
fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max
    | X InScale InAccum InState | Out OutScale!InScale OutState OutAccum
fake_quantize_range_abs_max | X InScale Iter | Out OutScale!InScale OutScales
moving_average_abs_max_scale | X InAccum InState | Out OutScale OutState OutAccum
fake_dequantize_max_abs dequantize_abs_max | X Scale | Out
fake_channel_wise_dequantize_max_abs | X Scales | Out
quantize_linear dequantize_linear | X Scale ZeroPoint InAccum InState
    | Y OutState!InState OutAccum!InAccum OutScale!Scale

multiclass_nms3 | BBoxes Scores RoisNum | Out Index NmsRoisNum
matrix_nms | BBoxes Scores | Out Index RoisNum
generate_proposals=generate_proposals_v2 | Scores BboxDeltas ImShape Anchors Variances
    | RpnRois RpnRoiProbs RpnRoisNum | pre_nms_top_n>pre_nms_topN post_nms_top_n>post_nms_topN
distribute_fpn_proposals | FpnRois RoisNum | MultiFpnRois MultiLevelRoIsNum RestoreIndex
anchor_generator | Input | Anchors Variances
box_clip | Input ImInfo | Output
nms | Boxes | KeepBoxesIdxs | threshold>iou_threshold
yolo_box | X ImgSize | Boxes Scores
prior_box | Input Image | Boxes Variances
box_coder | PriorBox PriorBoxVar TargetBox | OutputBox
roi_align | X ROIs RoisNum | Out
roi_pool | X ROIs RoisNum | Out Argmax
correlation | Input1 Input2 | Output
"""


class Entry(NamedTuple):
    type: str
    operands: list[tuple[str, str]]  # A slot and an attribute, either of which may be empty.
    results: list[str]
    overwrites: dict[int, int]  # From a result to an operand.
    renamed: dict[str, str]
    added: dict[str, Attribute]
    neutral: dict[str, Attribute]


def _entries(row: str) -> Iterator[tuple[str, Entry]]:
    names, operands, results, changes = (part.split() for part in f"{row}|".split("|")[:4])
    slots = [operand.partition(".")[::2] for operand in operands]
    targets = [result.partition("!")[2] for result in results]
    overwrites = {index: operands.index(slot) for index, slot in enumerate(targets) if slot}

    def changed(sign: str) -> dict[str, str]:
        return dict(change.split(sign) for change in changes if sign in change)

    added, neutral = ({k: json.loads(text) for k, text in changed(sign).items()} for sign in "=?")
    for name, _, old_name in (name.partition("=") for name in names):
        entry = Entry(
            old_name or name,
            slots,
            [result.partition("!")[0] for result in results],
            overwrites or {0: 0},
            changed(">"),
            added,
            neutral,
        )
        yield "pd_op." + name.removeprefix("pd_op."), entry


TABLE = dict(pair for row in re.split(r"\n+(?=\S)", _ROWS.strip()) for pair in _entries(row))
