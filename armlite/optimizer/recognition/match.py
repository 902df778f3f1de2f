"""What a finder gives, and the steps that all finders take."""

from collections.abc import Sequence
from typing import NamedTuple

from armlite import ops
from armlite.backend import SubgraphView
from armlite.graph.graph import Layer
from armlite.graph.op import Op
from armlite.graph.tensor import Tensor


class Match(NamedTuple):
    """`op` of `inputs` gives what the last of `layers` does."""

    layers: tuple[Layer, ...]
    op: Op
    inputs: tuple[Tensor, ...]


def is_sealed(view: SubgraphView, layers: Sequence[Layer]) -> bool:
    """Whether nothing else needs the tensors between them."""
    return view.subview(layers).outputs == layers[-1].outputs


def kind_of(layer: Layer | None) -> str | None:
    """Of an elementwise layer. A tensor times itself is a "square"."""
    if layer is None or not isinstance(layer.op, ops.ElementwiseUnary | ops.ElementwiseBinary):
        return None
    return "square" if layer.op.kind == "mul" and len(set(layer.inputs)) == 1 else layer.op.kind


def only_reader(view: SubgraphView, layer: Layer) -> Layer | None:
    readers = view.readers(layer.outputs[0])
    return readers[0] if len(readers) == 1 else None


def other_input(layer: Layer, known: Tensor) -> Tensor:
    """Of a layer that has two."""
    return layer.inputs[layer.inputs[0] is known]


def number_in(tensor: Tensor) -> float | None:
    """The value of a constant of one element."""
    return (
        float(tensor.lazy.compute().item())
        if tensor.is_constant and tensor.info.size == 1
        else None
    )
