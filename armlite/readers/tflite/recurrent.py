"""The operators that keep state, and the choice of their cell."""

from collections.abc import Sequence

from armlite.graph.tensor import Tensor
from armlite.ops.checks import require_rank
from armlite.readers.tflite.lstm import basic_lstm, float_lstm
from armlite.readers.tflite.node import Node, Translator
from armlite.readers.tflite.quantized_lstm import integer_lstm
from armlite.readers.tflite.svdf import svdf


def _over_time(node: Node, x: Tensor) -> Tensor:
    return (integer_lstm if node.encoding(0).is_quantized else float_lstm)(node, x)


def _one_step(node: Node) -> Tensor | Sequence[Tensor]:
    if node.option("KernelType"):
        return basic_lstm(node)
    require_rank(node.input(0).info, 2, "the input")
    return node.without_axis(_over_time(node, node.with_unit_axis(node.input(0), 0)), 0)


def _sequence(node: Node) -> Tensor:
    x = node.input(0)
    require_rank(x.info, 3, "the input")
    if node.option("TimeMajor"):
        return _over_time(node, x)
    return node.move_axis(_over_time(node, node.move_axis(x, 1, 0)), 0, 1)


BUILTINS: dict[str, Translator] = {
    "LSTM": _one_step,
    "SVDF": svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _sequence,
}
