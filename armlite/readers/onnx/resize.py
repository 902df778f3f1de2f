"""Resize and Upsample. What `ops.Resize` cannot do is a weighted gather along each axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from armlite import ops
from armlite.errors import require
from armlite.graph.tensor import Array, Tensor
from armlite.graph.varying import Varying
from armlite.ops.resize import is_rounded, nearest_pixels
from armlite.readers.onnx.node import Node, Translator, distinct_axes
from armlite.readers.onnx.window import as_image, from_image


@dataclass(frozen=True)
class _Axis:
    """`region` is the part of the input that "tf_crop_and_resize" reads, from 0 to 1."""

    size: int
    target: int
    scale: float = 1.0
    region: tuple[float, float] = (0.0, 1.0)

    @property
    def is_kept(self) -> bool:
        return self.size == self.target and self.scale == 1 and self.region == (0, 1)


@dataclass(frozen=True, kw_only=True)
class _Method:
    mode: str
    coordinates: str
    rounding: str | None
    antialias: bool
    exclude_outside: bool
    cubic_a: float


def _cropped(pixel: Array, axis: _Axis) -> Array:
    start, end = axis.region
    if axis.target == 1:
        return (pixel + start + end) / 2 * (axis.size - 1)
    return start * (axis.size - 1) + pixel * (end - start) * (axis.size - 1) / (axis.target - 1)


def _half_pixel(pixel: Array, axis: _Axis) -> Array:
    return (pixel + 0.5) / axis.scale - 0.5


def _symmetric(pixel: Array, axis: _Axis) -> Array:
    """In ONNX Runtime's order, where only the offset has the type of the pixels."""
    real = pixel.dtype.type
    offset = real(axis.size / 2) * (1 - real(axis.target) / (real(axis.scale) * real(axis.size)))
    return np.asarray(offset + _half_pixel(pixel.astype(np.float64), axis), real)


_POSITIONS: dict[str, Callable[[Array, _Axis], Array]] = {
    "align_corners": lambda pixel, axis: pixel * (axis.size - 1) / max(axis.target - 1, 1),
    "asymmetric": lambda pixel, axis: pixel / axis.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda pixel, axis: _half_pixel(pixel, axis) * (axis.target > 1),
    "tf_crop_and_resize": _cropped,
    "tf_half_pixel_for_nn": lambda pixel, axis: (pixel + 0.5) / axis.scale,
}
_OWN_COORDINATES: dict[str, Any] = {
    "align_corners": "align_corners",
    "asymmetric": "asymmetric",
    "half_pixel": "half_pixel",
    "pytorch_half_pixel": "pytorch_half_pixel",
    "tf_half_pixel_for_nn": "tf_half_pixel",
}
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}


def _method(node: Node) -> _Method:
    """Before opset 11 the coordinates are asymmetric, and the rounding goes by the scale."""
    mode = node.choice("mode", ("nearest", "linear", "bilinear", "cubic"))
    return _Method(
        mode="linear" if mode == "bilinear" else mode,
        coordinates=node.choice("coordinate_transformation_mode", _POSITIONS, "asymmetric"),
        rounding=node.choice("nearest_mode", _ROUNDINGS) if node.version >= 11 else None,
        antialias=node.flag("antialias") and mode != "nearest",
        exclude_outside=node.flag("exclude_outside"),
        cubic_a=node.attribute("cubic_coeff_a", -0.75),
    )


def _rounding(method: _Method, axis: _Axis) -> Any:
    return _ROUNDINGS[method.rounding or ("ceil" if axis.scale < 1 else "floor")]


def _listed(node: Node, index: int, name: str) -> Any:
    """Opset 11 has an empty tensor stand for one that is left out."""
    given = node.optional(index)
    return None if given is not None and not given.info.size else node.numbers(index, name)


def _axes(node: Node, shape: Sequence[int], method: _Method) -> list[_Axis]:
    chosen = distinct_axes(node.attribute("axes") or range(len(shape)), len(shape))
    old = [shape[axis] for axis in chosen]
    scales = _listed(node, 2 if node.version >= 11 else 1, "scales")
    sizes = _listed(node, 3, "sizes")
    require((scales is None) != (sizes is None), "it needs either scales or sizes")
    require(len(scales or sizes) == len(chosen), f"it needs {len(chosen)} scales or sizes")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    policy = policies[node.choice("keep_aspect_ratio_policy", policies, "stretch")]
    regions = [(0.0, 1.0)] * len(chosen)
    if method.coordinates == "tf_crop_and_resize":
        roi = _listed(node, 1, "roi") or ()
        require(len(roi) == 2 * len(chosen), f"its roi must have {2 * len(chosen)} numbers")
        regions = list(zip(roi[: len(chosen)], roi[len(chosen) :], strict=True))
    if sizes is None:
        require(all(0 < scale < math.inf for scale in scales), "its scales must be positive")
        # Float32, as in ONNX Runtime: ten times the float nearest to 0.7 is 7 only there.
        sizes = [int(np.float32(n) * np.float32(s)) for n, s in zip(old, scales, strict=True)]
    else:
        ratios = [
            Fraction(new, int(n)) if n else Fraction(1) for new, n in zip(sizes, old, strict=True)
        ]
        if policy is not None:
            ratios = [policy(ratios)] * len(chosen)
            sizes = [math.floor(ratios[0] * int(n) + Fraction(1, 2)) for n in old]
            if any(isinstance(n, Varying) for n in old):  # Each size follows all the axes.
                sizes = list(map(Varying, sizes))
        scales = [float(ratio) for ratio in ratios]
    axes = [_Axis(size, size) for size in shape]
    for axis, size, scale, region in zip(chosen, sizes, scales, regions, strict=True):
        axes[axis] = _Axis(shape[axis], size, scale, region)
    return axes


def _own_op(method: _Method, x: Tensor, rows: _Axis, columns: _Axis) -> ops.Resize | None:
    nearest = method.mode == "nearest"
    if method.coordinates not in _OWN_COORDINATES or method.antialias or method.mode == "cubic":
        return None
    if nearest and method.coordinates == "align_corners":
        return None  # Plugins count on being offered Gathers for it.
    if (
        _rounding(method, rows) != _rounding(method, columns)
        if nearest
        else x.info.dtype.kind != "f"
    ):
        return None
    if method.coordinates == "tf_half_pixel_for_nn" and (rows.is_kept or columns.is_kept):
        return None
    return ops.Resize(
        size=(rows.target, columns.target),
        kind="nearest" if nearest else "bilinear",
        coordinates=_OWN_COORDINATES[method.coordinates],
        rounding=_rounding(method, columns) if nearest else None,
        factors=(rows.scale, columns.scale),
    )


def _cubic_weight(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _weights(node: Node, method: _Method, axis: _Axis, positions: Array) -> tuple[Array, Array]:
    """For each output (rows), the inputs that it mixes and their shares."""
    zoom = min(axis.scale, 1) if method.antialias else 1
    reach = math.ceil((2 if method.mode == "cubic" else 1) / zoom)
    node.require_room(len(positions), 2 * reach)
    taps = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(taps - positions[:, None]) * zoom
    if method.mode == "cubic":
        weights = _cubic_weight(distance, method.cubic_a)
    else:
        weights = np.maximum(1 - distance, 0)
    if method.exclude_outside:
        weights = weights * ((taps >= 0) & (taps < axis.size))
    totals = weights.sum(axis=1, keepdims=True)
    return taps, weights / np.where(totals == 0, 1, totals)


def _position_type(method: _Method, axis: _Axis) -> Any:
    """Ratios of sizes are exact. A file's float32 scales and roi pick pixels as in ONNX Runtime."""
    if method.mode != "nearest" or method.coordinates == "align_corners":
        return np.float64
    cropped = method.coordinates == "tf_crop_and_resize"
    return np.float32 if cropped or is_rounded(axis.scale, axis.size, axis.target) else np.float64


def _along(node: Node, x: Tensor, index: int, axis: _Axis, method: _Method) -> tuple[Tensor, Array]:
    """`x` resized along one axis, and which of its new positions lie outside the old."""
    require(axis.size, "an empty axis cannot be resized")
    # A size that varies under a ShapeRange would widen float32 positions.
    axis = replace(axis, size=int(axis.size), target=int(axis.target))
    pixels = node.arange(axis.target, _position_type(method, axis))
    positions = _POSITIONS[method.coordinates](pixels, axis)
    units = (1,) * (x.info.rank - 1 - index)

    def take(taps: Array) -> Tensor:
        held = node.constant(np.clip(taps, 0, axis.size - 1), np.int32)
        return node.add(ops.Gather(axis=index), x, held)

    if method.mode == "nearest":
        y = take(nearest_pixels(positions, _rounding(method, axis), axis.size))
    else:
        taps, weights = _weights(node, method, axis, positions)
        terms = node.binary("mul", take(taps), weights.reshape(weights.shape + units))
        y = node.reduce("sum", terms, index + 1, keep_dims=False)
    return y, ((positions < 0) | (positions > axis.size - 1)).reshape(-1, *units)


def _resize(node: Node) -> Tensor:
    x, method, fill = node.input(), _method(node), node.attribute("extrapolation_value", 0)
    axes, rank, dtype = _axes(node, x.info.shape, method), x.info.rank, x.info.dtype
    if not all(axis.target for axis in axes):
        return node.full([axis.target for axis in axes], 0, dtype)
    if rank in (3, 4) and axes[0].is_kept and axes[1].is_kept:
        op = _own_op(method, x, *(_Axis(1, 1), *axes[2:])[-2:])
        if op is not None:
            y = node.add(op, as_image(node, node.move_axis(x, 1, -1)))
            return node.move_axis(from_image(node, y, rank), -1, 1)
    elif rank == 4 and axes[0].is_kept and axes[3].is_kept:
        op = _own_op(method, x, axes[1], axes[2])
        if op is not None:
            return node.add(op, x)
    y, outside = x if method.mode == "nearest" else node.widened(x), np.array(False)
    for index, axis in enumerate(axes):
        if not axis.is_kept:
            y, beyond = _along(node, y, index, axis, method)
            if method.coordinates == "tf_crop_and_resize":
                outside = outside | beyond
    if method.coordinates == "tf_crop_and_resize":
        y = node.select(node.constant(outside), fill, y)
    return node.cast(
        y if y.info.dtype == dtype or dtype.kind == "f" else node.unary("round", y), dtype
    )


TRANSLATORS: dict[str, Translator] = {"Resize": _resize, "Upsample": _resize}
