"""Layer norm and RMS norm."""

import math
from collections.abc import Iterator

from armlite import ops
from armlite.backend import SubgraphView
from armlite.graph.emitter import Memo
from armlite.graph.graph import Layer
from armlite.graph.symbols import identical
from armlite.graph.tensor import Tensor
from armlite.optimizer.recognition.match import Match, kind_of, number_in, only_reader, other_input


def find(view: SubgraphView, memo: Memo) -> Iterator[Match]:
    """For each norm, the longest match comes first."""
    for layer in view.layers:
        rms = _around(view, layer) if _is_row_mean(layer) else None
        for bare in filter(None, [rms and _centred(view, rms), rms]):
            yield from reversed(list(_with_parameters(view, bare, memo)))


def _around(view: SubgraphView, variance: Layer) -> Match | None:
    square, tail = view.producer(variance.inputs[0]), [variance]
    while len(tail) < 5 and (reader := only_reader(view, tail[-1])):
        tail.append(reader)
    kinds = [kind_of(layer) for layer in (square, *tail[1:])]
    if square is None or kinds[:2] != ["square", "add"]:
        return None
    if kinds[2:] != ["sqrt", "div", "mul"] or number_in(tail[3].inputs[0]) != 1:
        del tail[4:], kinds[4:]  # PyTorch exports its rsqrt as 1 / sqrt.
        if kinds[2:] not in (["sqrt", "div"], ["rsqrt", "mul"]):
            return None
    x, add, root, last = square.inputs[0], tail[1], tail[-2], tail[-1]
    epsilon, operands = number_in(other_input(add, variance.outputs[0])), (x, root.outputs[0])
    in_order = last.inputs == operands or (kinds[-1] == "mul" and last.inputs == operands[::-1])
    if epsilon is None or not (math.isfinite(epsilon) and in_order and _keeps_shape(last, x)):
        return None
    return Match((square, *tail), ops.RmsNorm(epsilon=epsilon), (x,))


def _centred(view: SubgraphView, rms: Match) -> Match | None:
    subtract = view.producer(rms.inputs[0])
    mean = view.producer(subtract.inputs[1]) if subtract and kind_of(subtract) == "sub" else None
    if not (subtract and mean and _is_row_mean(mean) and mean.inputs == subtract.inputs[:1]):
        return None
    assert isinstance(rms.op, ops.RmsNorm)
    return Match((mean, subtract, *rms.layers), ops.LayerNorm(epsilon=rms.op.epsilon), mean.inputs)


def _with_parameters(view: SubgraphView, match: Match, memo: Memo) -> Iterator[Match]:
    """It alone, then with a scale, and then with a bias too."""
    yield match
    for kind in ("mul", "add"):
        last, x = match.layers[-1], match.inputs[0]
        reader = only_reader(view, last)
        if reader is None or kind_of(reader) != kind or not _keeps_shape(reader, x):
            return
        given, width = other_input(reader, last.outputs[0]), x.info.shape[-1]
        if not (
            given.is_constant and identical((given.info.size, *given.info.shape[-1:]), (width,) * 2)
        ):
            return
        match = Match((*match.layers, reader), match.op, (*match.inputs, _flat(given, memo)))
        yield match


def _flat(constant: Tensor, memo: Memo) -> Tensor:
    if constant.info.rank == 1:
        return constant
    values = constant.lazy.reshape(constant.info.size)
    return memo.get(("flat", constant), lambda: Tensor.constant(values, name=constant.name))


def _keeps_shape(layer: Layer, x: Tensor) -> bool:
    return identical(layer.outputs[0].info.shape, x.info.shape)


def _is_row_mean(layer: Layer) -> bool:
    op = layer.op
    if not (isinstance(op, ops.Reduce) and op.kind == "mean" and op.keep_dims):
        return False
    x = layer.inputs[0].info
    return not identical(x.size, 0) and op.reduced_axes(x.rank) == (x.rank - 1,)
