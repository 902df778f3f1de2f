"""An ONNX graph as plain data. Its values are numbered, so no name can shadow another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from armlite.errors import require
from armlite.graph.composite import Composite, Expansion
from armlite.graph.lazy import LazyArray
from armlite.graph.op import Op
from armlite.graph.tensor import Array, Tensor


@dataclass(frozen=True, kw_only=True)
class Step:
    """A node: an operator, and the values that it reads and defines."""

    name: str
    op: Op
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Constant:
    name: str
    value: int
    data: Array | LazyArray


@dataclass(frozen=True, kw_only=True, eq=False)
class Body:
    """A main graph, subgraph or function. `captured` are the values of outer graphs it reads."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    constants: tuple[Constant, ...]
    steps: tuple[Step, ...]
    captured: tuple[int, ...]


def expand_body(
    emitter: Expansion, body: Body, inputs: Sequence[Tensor], outer: Mapping[int, Tensor]
) -> list[Tensor]:
    """Write out the layers of `body`, as part of the layer that is being expanded."""
    values = expand_values(emitter, body, inputs, outer)
    return [values[value] for value in body.outputs]


def expand_values(
    emitter: Expansion, body: Body, inputs: Sequence[Tensor], outer: Mapping[int, Tensor]
) -> dict[int, Tensor]:
    """The same, but it gives the tensor of every value."""
    require(len(inputs) == len(body.inputs), f"its graph must take {len(inputs)} input(s)")
    emitter.budget.add_layers()  # Loops inside loops take time even when they write nothing.
    values = {**outer, **dict(zip(body.inputs, inputs, strict=True))}
    values.update((constant.value, _tensor(emitter, constant)) for constant in body.constants)
    for step in body.steps:
        operands = [values[value] for value in step.inputs]
        if isinstance(step.op, Composite):
            emitter.budget.add_layers()
            results = step.op.expand(emitter, operands)
        else:
            results = emitter.emit(step.op, operands)
        values.update(zip(step.outputs, results, strict=True))
    return values


def _tensor(emitter: Expansion, constant: Constant) -> Tensor:
    if not isinstance(constant.data, LazyArray) and constant.data.size <= 64:
        return emitter.constant(constant.data)
    # Weights are told apart by identity, which spares hashing them for every shape.
    return emitter.memo.get(constant, lambda: Tensor.constant(constant.data, name=constant.name))
