"""Choosing the tensors that `precision="float16"` stores as halves.

Values are not known before a run, so a tensor is judged by what computes it. Sums, powers and
quotients can leave float16's range however tame their inputs, and so can what follows from them.
"""

from collections.abc import Collection

import numpy as np

from armlite import ops
from armlite.backend import Layer, SubgraphView, Tensor
from armlite_backends.opencl.elementwise import kind_of
from armlite_backends.opencl.lowering.setting import Remember
from armlite_backends.opencl.passes.normalizations import find_normalizations

_PRODUCTS = (
    ops.Conv2d,
    ops.DepthwiseConv2d,
    ops.TransposeConv2d,
    ops.FullyConnected,
    ops.BatchMatMul,
)
_SHARING = (ops.Reshape, ops.Concat, ops.Split)
# A constant that scales by more than this, either way, uses up half of float16's exponents.
_MOST_GAIN = 2.0**10
_MOST_TERM = 2.0**15


def find_wide(view: SubgraphView, remember: Remember) -> set[Tensor]:
    wide: set[Tensor] = set()
    # No element of a normalized row is above the square root of its length.
    normalizing = {norm.layers[-1] for norm in find_normalizations(view)}
    for layer in view.layers:
        inherits = not wide.isdisjoint(layer.inputs) and not _tames(layer)
        if layer not in normalizing and (inherits or _grows(layer, remember)):
            wide.update(layer.outputs)
    return wide


def choose_halves(
    view: SubgraphView, stored: Collection[Tensor], wide: Collection[Tensor]
) -> set[Tensor]:
    """Of the `stored` tensors, the float32 ones that stay inside the view and are not wide."""
    halves = {t for t in stored if t.info.dtype == np.float32} - {*wide, *view.outputs}
    # These layers move no data where their two sides have one type.
    sharing = [layer for layer in view.layers if isinstance(layer.op, _SHARING)]
    for layer in (*sharing, *reversed(sharing)):
        if not halves.issuperset(t for t in (*layer.inputs, *layer.outputs) if not t.is_constant):
            halves.difference_update(layer.inputs, layer.outputs)
    return halves


def _effect(layer: Layer) -> str:
    return kind_of(layer).effect if layer.op.elementwise else "keeps"


def _tames(layer: Layer) -> bool:
    op = layer.op
    if isinstance(op, ops.Activation) and op.bounds is not None:
        return max(map(abs, op.bounds)) <= _MOST_TERM
    return isinstance(op, (ops.Softmax, *_PRODUCTS)) or _effect(layer) == "tames"


def _grows(layer: Layer, remember: Remember) -> bool:
    op, kind, first = layer.op, getattr(layer.op, "kind", None), layer.inputs[0]
    if kind in ("sum", "prod") or _effect(layer) == "grows":
        return True
    if isinstance(op, ops.Cast):  # Halves count exactly only to 2048.
        return first.info.dtype.kind in "iu" and first.info.dtype.itemsize > 1
    if isinstance(op, ops.Pad):
        return abs(op.value) > _MOST_TERM
    divides = kind in ("div", "floor_div")
    if (divides and not layer.inputs[1].is_constant) or (
        kind == "mul" and first is layer.inputs[1]
    ):
        return True
    for slot, tensor in enumerate(layer.inputs):
        if tensor.data is None or tensor.info.dtype.kind != "f" or not tensor.info.size:
            continue
        least, most = remember(("extremes", tensor), lambda t=tensor: _extremes(t))  # type: ignore[misc]
        scales = kind == "mul" or divides or (isinstance(op, _PRODUCTS) and slot < 2)
        if divides:
            least, most = 1 / max(most, 1e-38), 1 / max(least, 1e-38)
        if not most <= (_MOST_GAIN if scales else _MOST_TERM) or (
            scales and 0 < most < 1 / _MOST_GAIN
        ):
            return True
    return False


def _extremes(tensor: Tensor) -> tuple[float, float]:
    sizes = np.abs(np.asarray(tensor.data))
    return float(sizes.min()), float(sizes.max())
