"""Finding the layers that spell out a layer norm or an RMS norm, which then run as one kernel."""

from dataclasses import dataclass

from armlite import ops
from armlite.backend import Layer, SubgraphView, Tensor
from armlite_backends.opencl.sizes import same_shape

_SPELLINGS = (["square", "add", "sqrt", "div"], ["square", "add", "rsqrt", "mul"])


@dataclass(frozen=True, kw_only=True)
class Normalization:
    """The last of `layers` gives x, less its mean if `centred`, over its root mean square."""

    layers: tuple[Layer, ...]
    x: Tensor
    centred: bool
    epsilon: float


def find_normalizations(view: SubgraphView) -> list[Normalization]:
    found = (_around(view, layer) for layer in view.layers if _is_row_mean(layer))
    return [normalization for normalization in found if normalization is not None]


def _around(view: SubgraphView, variance: Layer) -> Normalization | None:
    square = view.producer(variance.inputs[0])
    tail = [variance]
    while len(tail) < 4 and len(readers := view.readers(tail[-1].outputs[0])) == 1:
        tail += readers
    kinds = [_kind(layer) for layer in (square, *tail[1:])]
    if square is None or kinds not in _SPELLINGS:
        return None
    x, (_, add, root, last) = square.inputs[0], tail
    epsilon = next((t.data for t in add.inputs if t.is_constant and t.info.size == 1), None)
    operands = (x, root.outputs[0])
    in_order = last.inputs == operands or (kinds[-1] == "mul" and last.inputs == operands[::-1])
    layers = (square, *tail)
    if (
        epsilon is None
        or not in_order
        or not same_shape(last.outputs[0].info.shape, x.info.shape)
        or not _sealed(view, layers)
    ):
        return None
    subtract = view.producer(x)
    mean = view.producer(subtract.inputs[1]) if subtract and _kind(subtract) == "sub" else None
    if subtract and mean and _is_row_mean(mean) and mean.inputs == subtract.inputs[:1]:
        whole = (mean, subtract, *layers)
        if _sealed(view, whole):
            return Normalization(
                layers=whole, x=mean.inputs[0], centred=True, epsilon=epsilon.item()
            )
    return Normalization(layers=layers, x=x, centred=False, epsilon=epsilon.item())


def _kind(layer: Layer | None) -> str | None:
    if layer is None or not isinstance(layer.op, ops.ElementwiseUnary | ops.ElementwiseBinary):
        return None
    return "square" if layer.op.kind == "mul" and len(set(layer.inputs)) == 1 else layer.op.kind


def _is_row_mean(layer: Layer) -> bool:
    op, x = layer.op, layer.inputs[0].info
    if not (isinstance(op, ops.Reduce) and op.kind == "mean" and op.keep_dims):
        return False
    return x.dtype.kind == "f" and x.size > 0 and op.reduced_axes(x.rank) == (x.rank - 1,)


def _sealed(view: SubgraphView, layers: tuple[Layer, ...]) -> bool:
    return view.subview(layers).outputs == layers[-1].outputs
