"""Products of floats with constant weights that were folded from 8-bit integers."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from armlite import ops
from armlite.backend import SubgraphView
from armlite.graph import lazy
from armlite.graph.emitter import Memo
from armlite.graph.graph import Layer
from armlite.graph.lazy import LazyArray
from armlite.graph.tensor import Tensor
from armlite.optimizer.recognition.match import Match

_SIGN = np.uint8(128)
_LEAST_BLOCK = 4  # The scales of shorter blocks take more room than the weights.


def find(view: SubgraphView, memo: Memo) -> Iterator[Match]:
    for layer in view.layers:
        if isinstance(layer.op, ops.FullyConnected) and layer.inputs[1].is_constant:
            x, weights, *bias = layer.inputs
            if found := memo.get(("packed", weights), partial(_packed, weights, memo)):
                yield Match((layer,), found[0], (x, *found[1], *bias))


def _packed(weights: Tensor, memo: Memo) -> tuple[ops.Op, Sequence[Tensor]] | None:
    def source(tensor: Tensor) -> Layer | None:
        return memo.get(("folded from", tensor), lambda: None)

    moves, layer = list[Layer](), source(weights)
    while layer and isinstance(layer.op, ops.Reshape | ops.Transpose):
        moves.insert(0, layer)
        layer = source(layer.inputs[0])
    if not (layer and isinstance(layer.op, ops.Dequantize) and weights.info.size):
        return None
    if layer.inputs[0].info.dtype.itemsize > 1:
        return None
    shape = layer.outputs[0].info.shape
    stored, scales, zero_points = (_moved(tensor.lazy, shape, moves) for tensor in layer.inputs)
    depth = stored.shape[1]
    size = math.gcd(*_changes(scales), *_changes(zero_points)) or depth
    if size < min(_LEAST_BLOCK, depth):
        return None
    steps, zeros = (
        np.concatenate([part[:, ::size].copy() for part in parameter.parts()])
        for parameter in (scales, zero_points)
    )
    if stored.dtype == np.int8:  # Adding 128 to both leaves their difference.
        stored, zeros = stored.view(np.uint8) ^ _SIGN, zeros.view(np.uint8) ^ _SIGN
    zeros = np.asarray(zeros[0, 0]) if (zeros == zeros[0, 0]).all() else zeros
    constants = [Tensor.constant(values, name=weights.name) for values in (stored, steps, zeros)]
    return ops.PackedFullyConnected(bits=8, block_size=size), constants


def _moved(x: LazyArray, shape: Sequence[int], moves: Sequence[Layer]) -> LazyArray:
    """`x` with a value for each weight, in the weights' arrangement."""
    shape = tuple(map(int, shape))
    x = x if x.shape == shape else lazy.Broadcast(lazy.with_rank(x, len(shape)), shape)
    for layer in moves:
        if isinstance(layer.op, ops.Transpose):
            x = x.transpose(*layer.op.permutation)
        else:
            x = x.reshape(*layer.outputs[0].info.shape)
    return x


def _changes(x: LazyArray) -> set[int]:
    """The columns that differ from the one before them."""
    varying = (part for part in x.parts() if part.strides[1])
    found = (np.flatnonzero((part[:, 1:] != part[:, :-1]).any(0)) + 1 for part in varying)
    return {int(column) for columns in found for column in columns}
