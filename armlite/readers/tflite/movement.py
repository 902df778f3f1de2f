"""Operators that move data. As in LiteRT, quantized values move as they are stored."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from armlite import ops
from armlite.errors import require
from armlite.graph.composite import UnsupportedError
from armlite.graph.tensor import Shape, Tensor
from armlite.ops.checks import require_axis, require_rank
from armlite.readers import idioms, indexing
from armlite.readers.tflite.node import Node, Translator
from armlite.readers.tflite.quantization import tabulated, through_floats


def _reshape(node: Node) -> Tensor:
    # A second input that is not a vector of integers is a leftover of old converters.
    if node.has(1) and node.input(1).info.rank == 1 and node.input(1).info.dtype.kind == "i":
        shape = node.values(1, "shape")
    else:
        shape = node.option("NewShape", ())
        shape = () if shape == (0,) else shape
    return node.reshape(node.input(0), shape)


def _squeeze(node: Node) -> Tensor:
    shape = node.shape(0)
    axes = {require_axis(axis, len(shape)) for axis in node.option("SqueezeDims", ())}
    axes = axes or {axis for axis, size in enumerate(shape) if size == 1}
    return node.reshape(node.input(0), tuple(n for i, n in enumerate(shape) if i not in axes))


def _concatenation(node: Node) -> Tensor:
    parts = [_like_result(node, slot) for slot in node.operands]
    return node.activated(node.concat(parts, node.option("Axis")))


def _like_result(node: Node, slot: int) -> Tensor:
    """An input in the quantization of the result: the first converters let them differ."""
    if not node.result.is_quantized or node.encoding(slot) == node.result:
        return node.input(slot)
    single = node.reordered(slot)
    convert = functools.partial(through_floats, translate=lambda floats: floats.input(0))
    return single.outputs_of(tabulated(convert)(single) or convert(single))[0]


def _pack(node: Node) -> Tensor:
    axis, parts = node.option("Axis"), [_like_result(node, slot) for slot in node.operands]
    return node.concat([node.with_unit_axis(x, axis) for x in parts], axis)


def _unpack(node: Node) -> list[Tensor]:
    axis = node.option("Axis")
    parts = node.split(node.input(0), [1] * len(node.results), axis)
    return [node.without_axis(part, axis) for part in parts]


def _split(node: Node) -> list[Tensor]:
    axis, x, count = node.scalar(0, "axis"), node.input(1), len(node.results)
    return node.split(x, [x.info.shape[require_axis(axis, x.info.rank)] // count] * count, axis)


def _split_v(node: Node) -> list[Tensor]:
    x, sizes, axis = node.input(0), node.values(1, "list of sizes"), node.scalar(2, "axis")
    rest = x.info.shape[require_axis(axis, x.info.rank)] - sum(max(size, 0) for size in sizes)
    return node.split(x, [rest if size == -1 else size for size in sizes], axis)


def _pad(node: Node) -> Tensor:
    value = node.scalar(2, "value") + 0 if node.has(2) else node.result.zero
    return node.add(ops.Pad(widths=node.values(1, "padding"), value=value), node.input(0))


def _mirror_pad(node: Node) -> Tensor:
    require(node.option("Mode") in (0, 1), "its mode is neither REFLECT nor SYMMETRIC")
    mode: Any = "symmetric" if node.option("Mode") else "reflect"
    return node.add(ops.Pad(widths=node.values(1, "padding"), mode=mode), node.input(0))


def _transpose(node: Node) -> Tensor:
    x = node.input(0)
    axes = tuple(require_axis(axis, x.info.rank) for axis in node.values(1, "permutation"))
    return node.add(ops.Transpose(permutation=axes), x)


def _reverse(node: Node) -> Tensor:
    x = node.input(0)
    axes = {require_axis(axis, x.info.rank) for axis in np.ravel(node.values(1, "list of axes"))}
    ranges = tuple((None, None, -1 if axis in axes else 1) for axis in range(x.info.rank))
    return node.add(ops.Slice(ranges=ranges), x)


def _moving_slice(node: Node, sizes: list[int]) -> Tensor:
    """A slice of a fixed size, whose start is computed at run time."""
    x, starts = node.input(0), node.input(1)
    require(starts.info.shape == (len(sizes),) == (x.info.rank,), "it needs a start for each axis")
    room = [whole - size + 1 for whole, size in zip(x.info.shape, sizes, strict=True)]
    starts = indexing.checked(node, starts, room, wrap=False)
    for axis, size in enumerate(sizes):
        if size < x.info.shape[axis]:
            positions = node.binary("add", node.slice(starts, 0, axis, axis + 1), node.arange(size))
            x = node.add(ops.Gather(axis=axis), x, positions)
    return x


def _slice(node: Node) -> Tensor:
    sizes = node.values(2, "size")
    if not node.input(1).is_constant and min(sizes, default=0) >= 0:
        return _moving_slice(node, sizes)
    starts = node.values(1, "start")
    require(
        all(
            0 <= start <= start + max(size, 0) <= limit and size >= -1
            for start, size, limit in zip(starts, sizes, node.input(0).info.shape, strict=True)
        ),
        "the slice reaches outside its input",
    )
    ranges = tuple((s, None if n == -1 else s + n, 1) for s, n in zip(starts, sizes, strict=True))
    return node.add(ops.Slice(ranges=ranges), node.input(0))


def _strided_slice(node: Node) -> Tensor:
    """The masks spell a NumPy index, and NumPy works out the shape that it gives."""
    index: list[Any] = []
    bounds = zip(*(node.values(slot, "range") for slot in (1, 2, 3)), strict=True)
    for position, (start, stop, step) in enumerate(bounds):
        masks = ("Ellipsis", "NewAxis", "ShrinkAxis", "Begin", "End")
        ellipsis, new, shrink, from_start, to_end = (
            node.option(f"{mask}Mask") >> position & 1 for mask in masks
        )
        if ellipsis or new:
            index.append(... if ellipsis else None)
        elif shrink:
            index.append((0 if step > 0 else -1) if from_start else start)
        else:
            if (
                node.option("Offset")
                and not to_end
                and (start < 0 or from_start or stop + start < 0)
            ):
                raise UnsupportedError("its end is an offset from a start that counts backwards")
            stop += start if node.option("Offset") else 0
            index.append(slice(None if from_start else start, None if to_end else stop, step))
    x = node.input(0)
    shape = np.broadcast_to(0, x.info.shape)[tuple(index)].shape
    taken = [item for item in index if item is not None]
    gap = taken.index(...) if ... in taken else len(taken)
    taken[gap : gap + 1] = [slice(None, None, 1)] * (x.info.rank - len(taken) + (... in taken))
    ranges = tuple(
        (item.start, item.stop, item.step)
        if isinstance(item, slice)
        else (item, item + 1 or None, 1)
        for item in taken
    )
    sliced = node.add(ops.Slice(ranges=ranges), x)
    return sliced if sliced.info.shape == shape else node.reshape(sliced, shape)


def _shuffle(node: Node, x: Tensor, split: Shape, axes: Shape, joined: Shape) -> Tensor:
    x = node.add(ops.Transpose(permutation=axes), node.reshape(x, split))
    return node.reshape(x, joined)


def _block(node: Node) -> int:
    size: int = node.option("BlockSize")
    require(size > 0, "its block size must be positive")
    return size


def _depth_to_space(node: Node) -> Tensor:
    require_rank(node.input(0).info, 4, "the input")
    (n, h, w, c), b = node.shape(0), _block(node)
    split, joined = (n, h, w, b, b, c // b**2), (n, h * b, w * b, c // b**2)
    return _shuffle(node, node.input(0), split, (0, 1, 3, 2, 4, 5), joined)


def _space_to_depth(node: Node) -> Tensor:
    require_rank(node.input(0).info, 4, "the input")
    (n, h, w, c), b = node.shape(0), _block(node)
    split, joined = (n, h // b, b, w // b, b, c), (n, h // b, w // b, c * b**2)
    return _shuffle(node, node.input(0), split, (0, 1, 3, 2, 4, 5), joined)


def _around(node: Node, role: str) -> tuple[Any, ...]:
    """The operator's pairs for its spatial axes, with zeros for the batch and the rest."""
    pairs = node.values(2, role)
    return ((0, 0), *pairs, *[(0, 0)] * (len(node.shape(0)) - 1 - len(pairs)))


def _space_to_batch(node: Node) -> Tensor:
    blocks = node.values(1, "block shape")
    pad = ops.Pad(widths=_around(node, "padding"), value=node.result.zero)
    x, m = node.add(pad, node.input(0)), len(blocks)
    batch, *sizes = x.info.shape
    coarse, rest = [size // block for size, block in zip(sizes, blocks, strict=False)], sizes[m:]
    split = (batch, *itertools.chain(*zip(coarse, blocks, strict=True)), math.prod(rest))
    axes = (*range(2, 2 * m + 1, 2), 0, *range(1, 2 * m + 2, 2))
    return _shuffle(node, x, split, axes, (batch * math.prod(blocks), *coarse, *rest))


def _batch_to_space(node: Node) -> Tensor:
    blocks, (batch, *sizes) = node.values(1, "block shape"), node.shape(0)
    m, batch = len(blocks), batch // math.prod(blocks)
    fine, rest = [size * block for size, block in zip(sizes, blocks, strict=False)], sizes[m:]
    split = (*blocks, batch, *sizes[:m], math.prod(rest))
    axes = (m, *itertools.chain(*((m + 1 + i, i) for i in range(m))), 2 * m + 1)
    x = _shuffle(node, node.input(0), split, axes, (batch, *fine, *rest))
    ranges = tuple((before, -after or None, 1) for before, after in _around(node, "cropping"))
    return node.add(ops.Slice(ranges=ranges), x)


BUILTINS: dict[str, Translator] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "CONCATENATION": _concatenation,
    "DENSIFY": lambda node: node.input(0),  # The file's sparse constants are read dense.
    "DEPTH_TO_SPACE": _depth_to_space,
    "EXPAND_DIMS": lambda node: node.with_unit_axis(node.input(0), node.scalar(1, "axis")),
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda node: idioms.tile(node, node.input(0), node.values(1, "list of counts")),
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
}
