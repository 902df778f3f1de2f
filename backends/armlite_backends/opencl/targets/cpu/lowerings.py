"""Depthwise convolution, batched matrix products and Winograd's transforms on a CPU."""

import math

from armlite import ops
from armlite.backend import Layer
from armlite_backends.opencl.lowering.depthwise import centred, columns_of, sum_type
from armlite_backends.opencl.lowering.group import Group
from armlite_backends.opencl.lowering.movement import transposed_matrices
from armlite_backends.opencl.lowering.operands import broadcast_steps, ceil_div
from armlite_backends.opencl.lowering.winograd import Transform, transform_kernel
from armlite_backends.opencl.sizes import usual

_DEPTHWISE_PIXELS = 8
_MOST_TAPS_TO_TILE = 32  # Taps times pixels are written out, and compile slowly.


def depthwise(group: Group, layer: Layer) -> None:
    op, (x, weights, *bias) = layer.op, layer.inputs
    assert isinstance(op, ops.DepthwiseConv2d)
    channels, (rows, columns) = weights.info.shape[3], op.windows(x.info, weights.info)
    multiplier, row = channels // x.info.shape[3], usual(columns.output)
    kernel = group.kernel("depthwise", group.width_for(channels))
    vectors, pixels = ceil_div(channels, kernel.width), 1
    if columns.taps <= _MOST_TAPS_TO_TILE:
        even = ceil_div(row, ceil_div(row, _DEPTHWISE_PIXELS))
        pixels = group.choose("pixels", [even, *(n for n in (1, 2, 4, 8) if n <= row)])
    tiles = ceil_div(columns.output, pixels)

    sums, (x_zero, weights_zero) = sum_type(layer), op.zero_points
    kernel.operand("x", x, width=1 if multiplier > 1 else None, read_as=sums, zero_point=x_zero)
    weights = centred(group, weights, sums, weights_zero)
    kernel.operand("weights", weights, read_as=sums, zero_point=weights_zero)
    kernel.windows(rows, columns)
    kernel.sizes(channels=channels, multiplier=multiplier, vectors=vectors)
    group.launch(
        kernel,
        {"tile": tiles, "line": x.info.shape[0] * rows.output},
        work=pixels * vectors * (rows.taps * columns.taps + 4),
        tile_pixels=pixels,
        unroll_rows=rows.taps <= 5,
        taps=columns.taps,
        columns=columns_of(columns, columns.taps, pixels, (tiles - 1) * pixels),
        multiplied=multiplier > 1,
        epilogue=group.epilogue(kernel, bias[0] if bias else None),
    )


def batch_matmul(group: Group, layer: Layer) -> None:
    op, (a, b) = layer.op, layer.inputs
    assert isinstance(op, ops.BatchMatMul)
    *batch, rows, columns = layer.outputs[0].info.shape
    depth = a.info.shape[-2 if op.transpose_a else -1]
    a_steps = [n * rows * depth for n in broadcast_steps(a.info.shape[:-2], batch)]
    b_steps = [n * depth for n in broadcast_steps(b.info.shape[:-2], batch)]
    kernel = group.kernel("matmul", group.width_for(columns))
    kernel.operand("a", a, width=1, read_as="int32", zero_point=op.zero_points[0])
    b = transposed_matrices(group, b, columns, depth) if op.transpose_b else b
    kernel.operand("b", b, read_as="int32", zero_point=op.zero_points[1])
    tile_rows = group.choose("rows", [min(usual(rows), height) for height in (8, 4, 12)])
    row_step, depth_step = (1, rows) if op.transpose_a else (depth, 1)
    kernel.sizes(rows=rows, depth=depth, a_row_step=row_step, a_depth_step=depth_step)
    group.launch(
        kernel,
        {
            "vector": ceil_div(columns, kernel.width),
            "tile": ceil_div(rows, tile_rows),
            "batch": math.prod(batch),
        },
        work=tile_rows * depth,
        tile_rows=tile_rows,
        a_batch=kernel.terms("a_axis", batch, a_steps),
        b_batch=kernel.terms("b_axis", batch, b_steps),
        epilogue=group.epilogue(kernel),
    )


def winograd_transform(group: Group, transform: Transform) -> None:
    kernel, parameters = transform_kernel(group, transform, group.width_for(transform.channels))
    batch, down, across = transform.tiles
    axes = {"vector": ceil_div(transform.channels, kernel.width), "tile": batch * down * across}
    group.launch(kernel, axes, work=8 * transform.side**2, **parameters)
