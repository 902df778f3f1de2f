"""Operators that look at whole axes of quantized tensors, in integer arithmetic."""

import math

import numpy as np

from armlite import ops
from armlite.errors import require
from armlite.graph.symbols import has_sizes
from armlite.graph.tensor import Array, Tensor
from armlite.graph.varying import samples
from armlite.readers.tflite import reductions
from armlite.readers.tflite.node import Node
from armlite.readers.tflite.quantization import IntegerForm, centred, fixed_point, rescale

_GAPS = np.arange(256)
_SHORT_ROW = 2048
"""Up to this many powers of 19 bits add up in int32."""


def _total(mean: bool) -> IntegerForm:
    def translate(node: Node) -> Tensor | None:
        x, op = node.input(0), reductions.reduction(node, "sum", np.int32)
        count = reductions.reduced_count(op, x)
        if count << 8 * x.info.dtype.itemsize > 2**31:
            return None
        require(not mean or count, "the mean of no elements is undefined")
        factor, divisor = node.encoding(0).scale / node.result.scale, count if mean else 1
        multiplier, shift = (
            node.table((), np.int32, _divided_factor, factor, divisor, part) for part in (0, 1)
        )
        total, zero_point = node.add(op, x), node.encoding(0).zero_point * count
        if has_sizes(zero_point):
            total, zero_point = node.binary("sub", total, zero_point), 0
        zero_points = zero_point, node.result.zero_point if node.result.quantization else 0
        scaling = ops.Rescale(dtype=node.result.dtype, zero_points=zero_points)
        return node.add(scaling, total, multiplier, shift)

    return translate


def _divided_factor(factor: float, count: int, part: int) -> int:
    """The multiplier or the shift. LiteRT divides after it has rounded, and that shows in bits."""
    multiplier, shift = map(int, fixed_point(factor))
    room = min(count.bit_length() - 1, 31 + shift)
    return ((multiplier << room) // int(count), shift - room)[part]


def _longest_row(node: Node) -> int:
    """A run-time size gets a bound that serves many lengths."""
    require(node.shape(0), "its input needs at least one dimension")
    length, bound = node.shape(0)[-1], _SHORT_ROW
    if not has_sizes(length):
        return max(int(length), *samples(length), 1)
    while length > bound:
        bound *= 16
    return bound


def _gaps(node: Node) -> Tensor:
    """How many steps each element lies below the largest of its row."""
    x = node.input(0)
    largest = node.cast(node.reduce("max", x, -1), np.int32)
    return node.cast(node.binary("sub", largest, node.cast(x, np.int32)), np.uint8)


def _looked_up(node: Node, gaps: Tensor, values: Array) -> Tensor:
    return node.add(ops.Lookup(table=np.rint(values).astype(int).tolist(), dtype=np.int32), gaps)


def _powers(node: Node, gaps: Tensor, step: float, wide: bool) -> tuple[Tensor, int]:
    """`exp(-step * gaps)` in a type that holds the sum of a row, and the value that means 1."""
    one = 2**30 if wide else 2**19
    powers = _looked_up(node, gaps, one * np.exp(-step * _GAPS))
    return node.cast(powers, np.int64 if wide else np.int32), one


def _softmax(node: Node) -> Tensor | None:
    if not (node.encoding(0).is_byte and node.result.is_quantized and node.option("Beta") >= 0):
        return None
    wide = _longest_row(node) > _SHORT_ROW or not node.result.is_byte
    powers, _ = _powers(node, _gaps(node), node.option("Beta") * node.encoding(0).scale, wide)
    whole = 2**24 if wide else 2**11
    shares = node.binary("div", node.binary("mul", powers, whole), node.reduce("sum", powers, -1))
    factor = 1 / (whole * node.result.scale)
    return rescale(node, node.cast(shares, np.int32), factor, node.result, rounding="single")


def _log_softmax(node: Node) -> Tensor | None:
    """The logarithm of a row's sum is the number of thresholds that it reaches."""
    if not (node.encoding(0).is_byte and node.result.is_byte):
        return None
    unit, step, length, gaps = 1 / 128, node.encoding(0).scale, _longest_row(node), _gaps(node)
    powers, one = _powers(node, gaps, step, length > _SHORT_ROW)
    thresholds = one * np.exp((np.arange(math.ceil(math.log(length) / unit) + 1) + 0.5) * unit)
    reached = node.compare("greater_equal", node.reduce("sum", powers, -1), np.ceil(thresholds))
    logarithm = node.reduce("sum", node.cast(reached, np.int32), -1)
    shifted = _looked_up(node, gaps, np.maximum(-_GAPS * step / unit, -(2**24)))
    factor = unit / node.result.scale
    difference = node.binary("sub", shifted, logarithm)
    return rescale(node, difference, factor, node.result, rounding="single")


def _l2_normalization(node: Node) -> Tensor | None:
    """Each element's share of the sum of squares picks its root from a table."""
    if not (node.encoding(0).is_byte and node.only_clamps and _longest_row(node) <= 2**15):
        return None
    x, whole = centred(node, 0), 2**16
    squares = node.unary("square", x)
    total = node.cast(node.reduce("sum", squares, -1), np.uint32)
    shares = node.binary("div", node.binary("mul", node.cast(squares, np.uint32), whole), total)
    # Odd roots never lie halfway between two steps.
    roots = node.constant(np.sqrt(np.arange(whole + 1) * 2**12).astype(np.int16) | 1)
    sizes = node.cast(node.add(ops.Gather(), roots, node.cast(shares, np.int32)), np.int32)
    signed, factor = node.binary("mul", sizes, node.unary("sign", x)), 2**-14 / node.result.scale
    return rescale(node, signed, factor, node.result, rounding="single", bounds=node.stored_clamp)


QUANTIZED: dict[str, IntegerForm] = {
    **reductions.ON_STORED_VALUES,
    "L2_NORMALIZATION": _l2_normalization,
    "LOG_SOFTMAX": _log_softmax,
    "MEAN": _total(mean=True),
    "SOFTMAX": _softmax,
    "SUM": _total(mean=False),
}
