"""Lowering for pooling and resizing."""

import numpy as np

from armlite import ops
from armlite.backend import Layer, Tensor
from armlite_backends.opencl.lowering import reduction
from armlite_backends.opencl.lowering.group import Group
from armlite_backends.opencl.lowering.kernel import Kernel
from armlite_backends.opencl.lowering.operands import ceil_div
from armlite_backends.opencl.lowering.products import is_padded
from armlite_backends.opencl.sizes import same


def pooling2d(group: Group, layer: Layer) -> None:
    op = layer.op
    assert isinstance(op, ops.Pooling2d)
    rows, columns = op.windows(layer.inputs[0].info)
    whole = all(
        all(map(same, (w.taps, w.output, w.before, w.after), (w.input, 1, 0, 0)))
        for w in (rows, columns)
    )
    if (
        whole and op.kind != "l2" and not group.setting.rings
    ):  # So few outputs that work-items must share each.
        reduction.reduce_axes(group, layer, "max" if op.kind == "max" else "mean", (1, 2))
        return
    halves = op.kind == "max" and group.in_halves(layer.inputs, layer.outputs[0])
    kernel, axes = _per_vector(group, layer, "pooling", "float16" if halves else "int32")
    kernel.windows(rows, columns)
    has_edges = is_padded(columns) or op.ceil_mode
    group.launch(
        kernel,
        axes,
        work=2 * rows.taps * columns.taps,
        kind=op.kind,
        count_padding=op.count_padding,
        has_edges=has_edges,
        # A maximum does not mind seeing the pixel at an edge twice.
        short_rows=columns.taps <= 4 and (op.kind == "max" or not has_edges),
        epilogue=group.epilogue(kernel, halves=halves),
    )


def resize(group: Group, layer: Layer) -> None:
    op = layer.op
    assert isinstance(op, ops.Resize)
    _, height, width, _ = layer.inputs[0].info.shape
    samples = zip(*(op.samples(layer.inputs[0].info, axis) for axis in (0, 1)), strict=True)
    low, high, shares = map(np.concatenate, samples)
    kernel, axes = _per_vector(group, layer, "resize", "int32" if op.kind == "bilinear" else None)
    kernel.operand("sources", Tensor.constant(np.stack([low, high], axis=1)), width=2)
    if op.kind == "bilinear":
        kernel.operand("shares", Tensor.constant(shares), width=1, channels=1)
    _, rows, columns, _ = layer.outputs[0].info.shape
    kernel.sizes(y_input=height, x_input=width, y_output=rows, x_output=columns)
    group.launch(kernel, axes, work=16, kind=op.kind, epilogue=group.epilogue(kernel))


def _per_vector(
    group: Group, layer: Layer, family: str, read_as: str | None
) -> tuple[Kernel, dict[str, int]]:
    """A kernel with one item for each vector of the output, and its axes."""
    y = layer.outputs[0].info
    kernel = group.kernel(family, group.width_for(y.shape[3]))
    kernel.operand("x", layer.inputs[0], read_as=read_as)
    batch, height, width, channels = y.shape
    kernel.sizes(batch=batch)
    return kernel, group.pixel_axes(ceil_div(channels, kernel.width), width, batch * height)
