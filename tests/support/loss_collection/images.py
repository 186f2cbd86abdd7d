"""Losses for segmentation, detection and image reconstruction."""

import jax
import jax.numpy as jnp
import numpy as np

from .common import Loss, in_float64, integers, uniform

BOX_EPSILON = 1e-7
WINDOW = 3
C1 = 0.01**2
C2 = 0.03**2


def dice(probabilities, targets, bug=None):
    """Soft Dice for each image and class. Both arguments are [N, height, width, classes]."""
    if bug == "argmax":
        probabilities = jax.nn.one_hot(probabilities.argmax(axis=-1), probabilities.shape[-1])
    dtype = jnp.float16 if bug == "float16_sums" else jnp.float32
    probabilities, targets = probabilities.astype(dtype), targets.astype(dtype)
    overlap = jnp.sum(probabilities * targets, axis=(1, 2))
    total = jnp.sum(probabilities**2 + targets**2, axis=(1, 2))
    if bug != "no_factor_two":
        overlap = 2 * overlap
    smooth = 0 if bug == "no_smoothing" else 1
    return 1 - jnp.mean((overlap + smooth) / (total + smooth))


@in_float64
def dice_reference(probabilities, targets):
    def energy(x):
        return np.einsum("nhwc,nhwc->nc", x, x)

    return np.mean(energy(probabilities - targets) / (energy(probabilities) + energy(targets) + 1))


def ciou(boxes, targets, bug=None):
    """Complete IoU of (centre x, centre y, width, height), as fractions of the image.

    The weight of the aspect term gets no gradient, on purpose.
    """
    # Corners are measured from the target's centre, so that tiny boxes keep their size.
    offset = boxes[:, :2] - targets[:, :2]
    low, high = offset - boxes[:, 2:] / 2, offset + boxes[:, 2:] / 2
    target_low, target_high = -targets[:, 2:] / 2, targets[:, 2:] / 2

    def area(sides):
        return sides[:, 0] * sides[:, 1]

    def angle(box):
        height = box[:, 3] if bug == "zero_height" else jnp.maximum(box[:, 3], BOX_EPSILON)
        return jnp.arctan(box[:, 2] / height)

    sides = jnp.minimum(high, target_high) - jnp.maximum(low, target_low)
    overlap = area(sides if bug == "negative_overlap" else jnp.maximum(sides, 0))
    union = area(high - low) + area(target_high - target_low) - overlap
    iou = overlap / jnp.maximum(union, BOX_EPSILON)

    hull = jnp.maximum(high, target_high) - jnp.minimum(low, target_low)
    diagonal = jnp.maximum(jnp.sum(hull**2, axis=-1), BOX_EPSILON)
    distance = jnp.sum(offset**2, axis=-1) / diagonal

    v = 4 / jnp.pi**2 * (angle(targets) - angle(boxes)) ** 2
    scale = 1 - iou + v
    alpha = v / (scale if bug == "equal_boxes" else jnp.maximum(scale, BOX_EPSILON))
    return jnp.mean(1 - iou + distance + jax.lax.stop_gradient(alpha) * v)


@in_float64
def ciou_reference(boxes, targets):
    (x, y, w, h), (tx, ty, tw, th) = boxes.T, targets.T
    dx, dy = np.abs(x - tx), np.abs(y - ty)
    overlap_w = np.clip((w + tw) / 2 - dx, 0, np.minimum(w, tw))
    overlap_h = np.clip((h + th) / 2 - dy, 0, np.minimum(h, th))
    overlap = overlap_w * overlap_h
    miss = 1 - overlap / np.maximum(w * h + tw * th - overlap, BOX_EPSILON)
    hull_w = np.max([w, tw, (w + tw) / 2 + dx], axis=0)
    hull_h = np.max([h, th, (h + th) / 2 + dy], axis=0)
    distance = (dx**2 + dy**2) / np.maximum(hull_w**2 + hull_h**2, BOX_EPSILON)
    turn = np.arctan2(tw, np.maximum(th, BOX_EPSILON)) - np.arctan2(w, np.maximum(h, BOX_EPSILON))
    v = (2 * turn / np.pi) ** 2
    return np.mean(miss + distance + v**2 / np.maximum(miss + v, BOX_EPSILON))


def ssim(images, targets, bug=None):
    """One minus the mean SSIM over uniform windows. Both arguments are [N, height, width]."""
    dtype = jnp.bfloat16 if bug == "bfloat16_moments" else jnp.float32
    x, y = images.astype(dtype), targets.astype(dtype)

    def blur(z):
        window = jnp.full((1, 1, WINDOW, WINDOW), 1 / WINDOW**2, dtype)
        return jax.lax.conv(z[:, None], window, (1, 1), "VALID")

    mean_x, mean_y = blur(x), blur(y)
    variance_x, variance_y = blur(x * x) - mean_x**2, blur(y * y) - mean_y**2
    covariance = blur(x * y) - mean_x * mean_y
    luminance = (2 * mean_x * mean_y + C1) / (mean_x**2 + mean_y**2 + C1)
    structure = (2 * covariance + C2) / (variance_x + variance_y + C2)
    if bug == "sqrt_of_variance":
        deviations = jnp.sqrt(variance_x) * jnp.sqrt(variance_y)
        contrast = (2 * deviations + C2) / (variance_x + variance_y + C2)
        structure = contrast * (covariance + C2 / 2) / (deviations + C2 / 2)
    similarity = jnp.mean(luminance * structure, dtype=jnp.float32)
    return similarity if bug == "similarity_as_loss" else 1 - similarity


@in_float64
def ssim_reference(images, targets):
    x, y = (
        np.lib.stride_tricks.sliding_window_view(z, (WINDOW, WINDOW), axis=(1, 2))
        for z in (images, targets)
    )
    axes = (-2, -1)
    mean_x, mean_y = x.mean(axes), y.mean(axes)
    luminance = 1 - (mean_x - mean_y) ** 2 / (mean_x**2 + mean_y**2 + C1)
    structure = 1 - (x - y).var(axes) / (x.var(axes) + y.var(axes) + C2)
    return 1 - np.mean(luminance * structure)


LOSSES = [
    Loss(
        "dice",
        dice,
        {
            "probabilities": np.random.default_rng(40)
            .dirichlet([2, 2, 2], (2, 4, 5))
            .astype(np.float32),
            "targets": np.eye(3, dtype=np.float32)[integers(41, 3, 2, 4, 5)],
        },
        {"probabilities": ["probabilities", "targets"]},
        {
            "no_smoothing": "A class absent from both prediction and target gives 0 / 0.",
            "argmax": "Dice of the argmax has no gradient: "
            "https://github.com/tensorlayer/TensorLayer/issues/891",
            "float16_sums": "The sums over pixels are float16, which overflows on a real image.",
            "no_factor_two": "The overlap is not doubled, so a perfect prediction has a loss.",
        },
        dice_reference,
    ),
    Loss(
        "ciou",
        ciou,
        {
            "boxes": uniform(42, 5, 4, low=0.3, high=0.6),
            "targets": uniform(43, 5, 4, low=0.3, high=0.6),
        },
        {"probabilities": ["boxes", "targets"]},
        {
            "equal_boxes": "alpha is 0 / 0 where a box equals its target: "
            "https://github.com/ultralytics/yolov5/issues/541",
            "zero_height": "The aspect ratio divides by a height that may be 0: "
            "https://github.com/pythonlessons/TensorFlow-2.x-YOLOv3/issues/144",
            "negative_overlap": "The overlap's sides are not clamped, so disjoint boxes overlap.",
        },
        ciou_reference,
    ),
    Loss(
        "ssim",
        ssim,
        {"images": uniform(44, 2, 6, 6), "targets": uniform(45, 2, 6, 6)},
        {"probabilities": ["images", "targets"]},
        {
            "sqrt_of_variance": "The square root of a flat window's variance, 0 or just below.",
            "similarity_as_loss": "SSIM itself is minimised, instead of 1 - SSIM.",
            "bfloat16_moments": "E[x^2] - E[x]^2 in bfloat16 cancels to noise on smooth images.",
        },
        ssim_reference,
    ),
]
