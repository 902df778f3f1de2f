"""The product with block-quantized weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from armlite import ops

Array = NDArray[Any]

_WEIGHTS_AT_A_TIME = 2**16


def fully_connected(
    op: ops.PackedFullyConnected,
    x: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    bias: Array | None = None,
) -> Array:
    depth, outputs = x.shape[-1], len(weights)
    rows, zero_points = x.reshape(-1, depth), np.broadcast_to(zero_points, scales.shape)
    size, step = min(op.block_size, depth), max(_WEIGHTS_AT_A_TIME // depth, len(rows), 1)
    y = np.empty((len(rows), outputs), x.dtype)
    for part in (slice(start, start + step) for start in range(0, outputs, step)):
        stored = weights[part]
        if op.bits == 4:
            stored = np.stack([stored & 15, stored >> 4], axis=-1).reshape(len(stored), -1)
        floats = stored[:, :depth].astype(x.dtype)
        floats -= zero_points[part].repeat(size, axis=1)[:, :depth]
        floats *= scales[part].repeat(size, axis=1)[:, :depth]
        y[:, part] = rows @ floats.T
    return (y if bias is None else y + bias).reshape(*x.shape[:-1], outputs)
