"""The head and the loss of SSD."""

from collections.abc import Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import size_of
from opcompiler.fluid.layers._detection import prior_box
from opcompiler.fluid.layers._images import conv2d
from opcompiler.fluid.layers._table import LAYERS
from opcompiler.layers._base import append, as_list, op

__all__ = ["multi_box_head", "ssd_loss"]


def _spread_sizes(base: int, low: int | None, high: int | None, count: int) -> Any:
    """The least and the greatest size for each of `count` maps, from percentages of `base`."""
    if count < 3 or low is None or high is None or high - low < count - 2:
        arguments.refuse(
            "multi_box_head needs min_sizes and max_sizes, or three or more inputs with a "
            "min_ratio and a max_ratio that are far enough apart"
        )
    step = (high - low) // (count - 2)
    shares = [(10, 20), *((ratio, ratio + step) for ratio in range(low, high + 1, step))]
    return ([base * pair[side] / 100 for pair in shares] for side in range(2))


def multi_box_head(
    inputs: Sequence[Variable],
    image: Variable,
    base_size: int,
    num_classes: int,
    aspect_ratios: Sequence[Any] | None,
    min_ratio: int | None = None,
    max_ratio: int | None = None,
    min_sizes: Sequence[Any] | None = None,
    max_sizes: Sequence[Any] | None = None,
    steps: Sequence[float] | None = None,
    step_w: Sequence[float] | None = None,
    step_h: Sequence[float] | None = None,
    offset: float = 0.5,
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = False,
    kernel_size: int = 1,
    pad: int = 0,
    stride: int = 1,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, ...]:
    """The offsets and scores that convolutions of some maps predict, the priors, and variances.

    With one map, Paddle leaves them as [N, boxes * 4], [N, boxes * classes] and [H, W, boxes, 4].
    """
    maps = LayerHelper("multi_box_head", input=inputs).multiple_input()
    if min_sizes is None and max_sizes is None:
        min_sizes, max_sizes = _spread_sizes(base_size, min_ratio, max_ratio, len(maps))

    def each(values: Sequence[Any] | None, what: str, usual: Any) -> list[Any]:
        entries = as_list(values) if values else [usual] * len(maps)
        if len(entries) < len(maps):
            arguments.refuse(f"{what} has {len(entries)} entries for {len(maps)} inputs")
        return entries

    def predicted(x: Variable, channels: int) -> Any:
        y = conv2d(x, channels, kernel_size, stride, pad)
        return LAYERS["flatten"](layers.transpose(y, [0, 2, 3, 1]))

    heads = []
    for x, least, most, ratios, *step in zip(
        maps,
        each(min_sizes, "min_sizes", ()),
        each(max_sizes, "max_sizes", ()),
        each(aspect_ratios, "aspect_ratios", ()),
        each(steps or step_w, "steps", 0.0),
        each(steps or step_h, "steps", 0.0),
        strict=False,
    ):
        options = variance, flip, clip, step, offset, None, min_max_aspect_ratios_order
        priors = prior_box(x, image, least, most, ratios, *options)
        count = size_of(priors[0], 2)
        heads.append((predicted(x, count * 4), predicted(x, count * num_classes), *priors))
    if len(heads) == 1:
        return heads[0]
    offsets, scores, *tables = zip(*heads, strict=True)
    return (
        layers.reshape(layers.concat(offsets, 1), [0, -1, 4]),
        layers.reshape(layers.concat(scores, 1), [0, -1, num_classes]),
        *(layers.concat([LAYERS["flatten"](x, 3) for x in parts]) for parts in tables),
    )


def ssd_loss(
    location: Variable,
    confidence: Variable,
    gt_box: Variable,
    gt_label: Variable,
    prior_box: Variable,
    prior_box_var: Variable | Sequence[float] | None = None,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    loc_loss_weight: float = 1.0,
    conf_loss_weight: float = 1.0,
    match_type: str = "per_prediction",
    mining_type: str = "max_negative",
    normalize: bool = True,
    sample_size: int | None = None,
) -> Any:
    """Each image's loss, as [N, 1], over its matched priors and the hardest of the others.

    `gt_box` and `gt_label` have a sequence for each image. `normalize` divides by the number of
    matches in the batch.
    """
    arguments.choice(mining_type, "mining_type", ["max_negative"])
    assign = LAYERS["target_assign"]
    overlaps = layers.iou_similarity(gt_box, prior_box)
    matches, overlaps = LAYERS["bipartite_match"](overlaps, match_type, overlap_threshold)

    labels = layers.reshape(gt_label, [0, 1, 1])
    targets, _ = assign(labels, matches, mismatch_value=background_label)
    helper, inputs = LayerHelper("ssd_loss"), {"Logits": confidence, "Label": targets}
    misjudged = append(helper, "softmax_with_cross_entropy", inputs, results=["Loss"])
    inputs = {"ClsLoss": LAYERS["flatten"](misjudged), "MatchIndices": matches}
    attrs = {"neg_pos_ratio": neg_pos_ratio, "neg_dist_threshold": neg_overlap}
    negatives = append(helper, "mine_hard_examples", inputs | {"MatchDist": overlaps}, attrs)
    _, counted = assign(labels, matches, negatives, background_label)

    offsets, matched = assign(LAYERS["box_coder"](prior_box, prior_box_var, gt_box), matches)
    misplaced = op("huber_loss", {"X": location, "Y": offsets}, delta=1.0)
    counted, matched = (x.astype(location.dtype or "float32") for x in (counted, matched))
    misplaced = layers.reduce_sum(misplaced, 2, keep_dim=True) * matched
    loss = layers.reduce_sum(
        conf_loss_weight * misjudged * counted + loc_loss_weight * misplaced, 1
    )
    return loss / layers.reduce_sum(matched) if normalize else loss
