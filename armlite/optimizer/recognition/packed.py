"""Products of floats with constant weights that were folded from integers of 4 or 8 bits."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from armlite import ops
from armlite.backend import SubgraphView
from armlite.graph import lazy
from armlite.graph.emitter import Memo
from armlite.graph.graph import Layer
from armlite.graph.lazy import LazyArray
from armlite.graph.tensor import Array, Tensor
from armlite.optimizer.recognition.match import Match

_LEAST_BLOCK = 4  # The scales of shorter blocks take more room than the weights.


class Packing(NamedTuple):
    op: ops.PackedFullyConnected
    constants: tuple[Tensor, ...]
    """The weights, the scales and the zero points."""


def find(view: SubgraphView, memo: Memo) -> Iterator[Match]:
    for layer in view.layers:
        op = layer.op
        if isinstance(op, ops.FullyConnected | ops.BatchMatMul) and layer.inputs[1].is_constant:
            x, weights, *bias = layer.inputs
            is_batched = isinstance(op, ops.BatchMatMul)
            if isinstance(op, ops.BatchMatMul) and (op.transpose_a or weights.info.rank != 2):
                continue
            transposed = is_batched and not getattr(op, "transpose_b", False)
            if found := packing_of(weights, memo, transposed=transposed):
                yield Match((layer,), found.op, (x, *found.constants, *bias))


def packing_of(weights: Tensor, memo: Memo, *, transposed: bool = False) -> Packing | None:
    """Of constant floats. Their first axis has the rows, or their last if `transposed`."""
    return memo.get(("packed", weights, transposed), partial(_packed, weights, transposed, memo))


def _packed(weights: Tensor, transposed: bool, memo: Memo) -> Packing | None:
    def source(tensor: Tensor) -> Layer | None:
        return memo.get(("folded from", tensor), lambda: None)

    later, layer = list[Layer](), source(weights)
    while layer and (isinstance(layer.op, ops.Reshape | ops.Transpose) or _only_scales(layer)):
        later.insert(0, layer)
        layer = source(layer.inputs[0])
    if not (layer and isinstance(layer.op, ops.Dequantize) and weights.info.size):
        return None
    if layer.inputs[0].info.dtype.itemsize > 1:
        return None
    shape = layer.outputs[0].info.shape
    moved = (_moved(x.lazy, shape, later, x is layer.inputs[1]) for x in layer.inputs)
    stored, scales, zero_points = (
        x.transpose(1, 0) if transposed else x.reshape(x.shape[0], -1) for x in moved
    )
    depth = stored.shape[1]
    size = math.gcd(*_changes(scales), *_changes(zero_points)) or depth
    if size < min(_LEAST_BLOCK, depth):
        return None
    steps, zeros = (_each(parameter, size) for parameter in (scales, zero_points))
    signed, least = stored.dtype == np.int8, min(int(zeros.min()), 0)
    is_narrow = least >= -8 and _has_4_bits(layer.inputs[0].lazy)
    # Raising the weights and the zero points alike leaves their difference.
    if is_narrow:
        stored = lazy.paired(stored)
    elif signed:
        stored = stored.view(np.uint8) ^ np.uint8(128)
    zeros = zeros.view(np.uint8) + np.uint8(signed * (8 if is_narrow else 128))
    zeros = np.asarray(zeros[0, 0]) if (zeros == zeros[0, 0]).all() else zeros
    constants = (Tensor.constant(values, name=weights.name) for values in (stored, steps, zeros))
    op = ops.PackedFullyConnected(bits=4 if is_narrow else 8, block_size=size)
    return Packing(op, tuple(constants))


def _only_scales(layer: Layer) -> bool:
    is_product = isinstance(layer.op, ops.ElementwiseBinary) and layer.op.kind == "mul"
    return is_product and layer.inputs[0].info.shape == layer.outputs[0].info.shape


def _moved(x: LazyArray, shape: Sequence[int], later: Sequence[Layer], is_scale: bool) -> LazyArray:
    """`x` with a value for each weight, in the weights' arrangement."""
    shape = tuple(map(int, shape))
    x = x if x.shape == shape else lazy.Broadcast(lazy.with_rank(x, len(shape)), shape)
    for layer in later:
        if isinstance(layer.op, ops.Transpose):
            x = x.transpose(*layer.op.permutation)
        elif isinstance(layer.op, ops.Reshape):
            x = x.reshape(*layer.outputs[0].info.shape)
        elif is_scale:
            x = x * layer.inputs[1].lazy
    return x


def _changes(x: LazyArray) -> set[int]:
    """The columns that differ from the one before them."""
    varying = (part for part in x.parts() if part.strides[1])
    found = (np.flatnonzero((part[:, 1:] != part[:, :-1]).any(0)) + 1 for part in varying)
    return {int(column) for columns in found for column in columns}


def _each(x: LazyArray, step: int) -> Array:
    """Every so many columns."""
    return np.concatenate([part[:, ::step].copy() for part in x.parts()])


def _has_4_bits(x: LazyArray) -> bool:
    least = -8 if x.dtype == np.int8 else 0
    return all(least <= part.min() and part.max() < least + 16 for part in x.parts())
