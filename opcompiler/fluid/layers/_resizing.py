"""Resizing images and volumes."""

from typing import Any

from opcompiler.building import arguments
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import size_of
from opcompiler.fluid.layers._derived import as_size
from opcompiler.layers._base import op
from opcompiler.layers._windows import per_axis
from opcompiler.layers.tensor import Sizes

__all__ = [
    "image_resize",
    "image_resize_short",
    "resize_bilinear",
    "resize_nearest",
    "resize_trilinear",
]


def image_resize(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Any:
    """Images or volumes resampled to the sides `out_shape`, or by the factor `scale`."""
    method = arguments.choice(resample, "resample", ["BILINEAR", "NEAREST", "TRILINEAR"]).lower()
    sides = ["out_d", "out_h", "out_w"] if method == "trilinear" else ["out_h", "out_w"]
    inputs: dict[str, Any] = {"X": input, "OutSize": actual_shape}
    attrs: dict[str, Any] = {"align_corners": align_corners, "align_mode": align_mode}
    if isinstance(out_shape, Variable):
        inputs["OutSize"] = out_shape if actual_shape is None else actual_shape
    elif out_shape is not None and any(isinstance(size, Variable) for size in out_shape):
        inputs["SizeTensor"] = list(map(as_size, out_shape))
    elif out_shape is not None:
        attrs |= dict(zip(sides, per_axis(list(out_shape), len(sides), "out_shape"), strict=True))
    elif isinstance(scale, Variable):
        inputs["Scale"] = scale
    else:
        attrs["scale"] = arguments.number(scale, "without out_shape, scale", "(0, inf)")
    attrs |= {"interp_method": method, "data_layout": data_format}
    return op(f"{method}_interp", inputs, name, **attrs)


def resize_bilinear(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Any:
    """`image_resize` with bilinear sampling."""
    return image_resize(**locals())


def resize_nearest(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Any:
    """`image_resize` that takes the nearest pixel."""
    return image_resize(**locals(), resample="NEAREST")


def resize_trilinear(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCDHW",
) -> Any:
    """`image_resize` of volumes."""
    return image_resize(**locals(), resample="TRILINEAR")


def image_resize_short(input: Variable, out_short_len: int, resample: str = "BILINEAR") -> Any:
    """Images scaled so that their shorter side is `out_short_len`."""
    sides = size_of(input, 2), size_of(input, 3)
    shape = [int(side * (out_short_len / min(sides)) + 0.5) for side in sides]
    return image_resize(input, shape, resample=resample)
