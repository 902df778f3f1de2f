"""RNN, GRU and LSTM, unrolled over their sequence."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from armlite.errors import require
from armlite.graph.composite import UnsupportedError
from armlite.graph.tensor import Tensor
from armlite.ops.checks import require_rank
from armlite.readers import idioms
from armlite.readers.onnx.elementwise import ACTIVATIONS
from armlite.readers.onnx.linear import linear
from armlite.readers.onnx.node import Node, Translator

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_NAMES = {name.lower(): name for name in ACTIVATIONS}

Function = Callable[[Tensor], Tensor]
Cell = Callable[[Tensor, Sequence[Tensor]], list[Tensor]]
"""From one time's input product and the states, to the next states."""


@dataclass(frozen=True, kw_only=True)
class _Direction:
    """The parameters of one direction. `biases` are those of the input and of the recurrence."""

    hidden: int
    recurrence: Tensor
    biases: Sequence[Tensor]
    peepholes: Tensor | None
    activations: Sequence[Function]


def _clipped(node: Node, activation: Function) -> Function:
    limit = node.attribute("clip")
    if limit is None:
        return activation
    return lambda x: activation(node.activation("bounded_relu", x, bounds=(-limit, limit)))


def _rnn(node: Node, own: _Direction) -> tuple[Tensor, Cell]:
    """The bias that goes with the input product, and the cell."""
    f = _clipped(node, own.activations[0])

    def cell(x: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        return [f(node.binary("add", linear(node, states[0], own.recurrence), x))]

    return node.binary("add", *own.biases), cell


def _gru(node: Node, own: _Direction) -> tuple[Tensor, Cell]:
    f, g = (_clipped(node, activation) for activation in own.activations)
    sizes, reset_last = (2 * own.hidden, own.hidden), node.flag("linear_before_reset")
    gate_weights, new_weights = node.split(own.recurrence, sizes, 0)
    gate_bias, new_bias = node.split(own.biases[1], sizes, 0)

    def cell(x: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        (h,), (x_gates, x_new) = states, node.split(x, sizes, 1)
        gates = f(node.binary("add", linear(node, h, gate_weights, gate_bias), x_gates))
        update, reset = node.split(gates, (own.hidden, own.hidden), 1)
        if reset_last:
            new = node.binary("mul", linear(node, h, new_weights, new_bias), reset)
        else:
            new = linear(node, node.binary("mul", h, reset), new_weights, new_bias)
        new = node.binary("mul", g(node.binary("add", new, x_new)), node.binary("sub", 1, update))
        return [node.binary("add", new, node.binary("mul", update, h))]

    return own.biases[0], cell


def _lstm(node: Node, own: _Direction) -> tuple[Tensor, Cell]:
    f, g = (_clipped(node, activation) for activation in own.activations[:2])
    coupled = node.flag("input_forget")
    peepholes = own.peepholes and node.split(own.peepholes, [own.hidden] * 3, 0)

    def gate(total: Tensor, index: int, memory: Tensor) -> Tensor:
        if peepholes:
            total = node.binary("add", total, node.binary("mul", memory, peepholes[index]))
        return f(total)

    def cell(x: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        h, memory = states
        total = node.binary("add", linear(node, h, own.recurrence), x)
        admit, emit, forget, new = node.split(total, [own.hidden] * 4, 1)
        admit = gate(admit, 0, memory)
        forget = node.binary("sub", 1, admit) if coupled else gate(forget, 2, memory)
        memory = node.binary(
            "add", node.binary("mul", forget, memory), node.binary("mul", admit, g(new))
        )
        return [node.binary("mul", gate(emit, 1, memory), own.activations[2](memory)), memory]

    return node.binary("add", *own.biases), cell


@dataclass(frozen=True)
class _Kind:
    make_cell: Callable[[Node, _Direction], tuple[Tensor, Cell]]
    gates: int
    states: int
    activations: tuple[str, ...]


def _activations(node: Node, defaults: Sequence[str]) -> list[Function]:
    """Each takes its alpha and beta, if it has such, from what those before it have left."""
    names = node.attribute("activations", defaults)
    # RNN's own default names two, whatever the direction.
    require(
        len(names) in (len(defaults), max(len(defaults), 2)),
        f"it takes {len(defaults)} activations",
    )
    supply = {key: iter(node.attribute(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions: list[Function] = []
    for name in names:
        if name.lower() not in _NAMES:
            raise UnsupportedError(f"it has the activation {name!r}")
        function, parameters = ACTIVATIONS[_NAMES[name.lower()]]
        values = {key: next(supply[key], default) for key, default in parameters.items()}
        functions.append(functools.partial(function, node, **values))
    return functions


def _run(
    node: Node, cell: Cell, x: Tensor, states: Sequence[Tensor], reverse: bool, runs: int
) -> list[Tensor]:
    """All outputs, and the last states. Past its length a sequence keeps its state and gives 0."""
    lengths, count = node.optional(4), x.info.shape[0]
    unroll = functools.partial(idioms.unroll, node, reverse=reverse, runs=runs)
    if lengths is None or (lengths.data is not None and (lengths.data == count).all()):
        y, states = unroll(lambda _, x, old: cell(x, old), x, states)
        return [y, *states]
    require(lengths.info.shape == x.info.shape[1:2], "it needs one length for each sequence")
    faults = node.binary(
        "or", node.compare("less", lengths, 0), node.compare("greater", lengths, count)
    )
    node.guard(faults, f"a sequence length is not from 0 to {count}")
    column = node.along(lengths, 0, 2)

    def step(time: int, x: Tensor, old: Sequence[Tensor]) -> list[Tensor]:
        active = node.compare("greater", column, time)
        return [node.select(active, *pair) for pair in zip(cell(x, old), old, strict=True)]

    y, states = unroll(step, x, states)
    active = node.compare("greater", column, node.positions(count, 0, 3, column.info.dtype))
    begun = node.compare("greater", column, 0)
    return [node.select(active, y, 0), *(node.select(begun, state, 0) for state in states)]


def _recurrent(kind: _Kind, node: Node) -> list[Tensor]:
    x, batch_first = node.input(), node.flag("layout")
    require_rank(x.info, 3, "the input")
    x = node.transpose(x, (1, 0, 2)) if batch_first else x
    directions = _DIRECTIONS[node.choice("direction", _DIRECTIONS)]
    node.moot("output_sequence")  # It only says whether the first output may be left out.
    hidden = node.attribute("hidden_size", node.input(2).info.shape[-1])
    (_, batch, width), count, rows = x.info.shape, len(directions), kind.gates * hidden
    activations, each = _activations(node, kind.activations * count), len(kind.activations)
    names = node.attribute("activations", kind.activations * count)
    alike = names[:each] == names[each:]  # Then both directions take as many layers.

    def part(index: int, direction: int, *shape: int, swapped: bool = False) -> Tensor:
        whole = node.optional(index)
        if whole is None:
            return node.full(shape, 0, x.info.dtype)
        whole = node.transpose(whole, (1, 0, 2)) if swapped else whole
        require(
            whole.info.shape == (count, *shape),
            f"its input {index} must have shape {(count, *shape)}, not {whole.info.shape}",
        )
        return node.without_axis(node.slice(whole, 0, direction, direction + 1), 0)

    results = []
    for index, reverse in enumerate(directions):
        own = _Direction(
            hidden=hidden,
            recurrence=part(2, index, rows, hidden),
            biases=node.split(part(3, index, 2 * rows), (rows, rows), 0),
            peepholes=node.optional(7) and part(7, index, 3 * hidden),
            activations=activations[index * each : (index + 1) * each],
        )
        bias, cell = kind.make_cell(node, own)
        states = [
            part(5 + i, index, batch, hidden, swapped=batch_first) for i in range(kind.states)
        ]
        products = linear(node, x, part(1, index, rows, width), bias)
        results.append(_run(node, cell, products, states, reverse, count - index if alike else 1))
    y, *states = (
        node.concat([node.with_unit_axis(tensor, -3) for tensor in column], -3)
        for column in zip(*results, strict=True)
    )
    if batch_first:
        return [node.move_axis(tensor, -2, 0) for tensor in (y, *states)]
    return [y, *states]


TRANSLATORS: dict[str, Translator] = {
    "GRU": functools.partial(_recurrent, _Kind(_gru, 3, 1, ("Sigmoid", "Tanh"))),
    "LSTM": functools.partial(_recurrent, _Kind(_lstm, 4, 2, ("Sigmoid", "Tanh", "Tanh"))),
    "RNN": functools.partial(_recurrent, _Kind(_rnn, 1, 1, ("Tanh",))),
}
