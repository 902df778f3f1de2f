"""Following a stack of matrices back through the layers that scale, arrange and repeat it."""

from dataclasses import dataclass, field, replace

from armlite import ops
from armlite.backend import SubgraphView
from armlite.graph.graph import Layer
from armlite.graph.op import Op
from armlite.graph.symbols import has_sizes, identical
from armlite.graph.tensor import Shape, Tensor
from armlite.optimizer.recognition.match import kind_of, number_in

Move = tuple[Op, Shape]
"""A layer to be made, and the shape of its result."""

_MOST_MOVES = 8


@dataclass
class Walk:
    """It goes back from `tensor`, through layers whose results have no other use."""

    view: SubgraphView
    tensor: Tensor
    layers: tuple[Layer, ...] = ()
    scale: float = 1.0
    uses: int = 1
    """How many times the layers that are already taken read `tensor`."""

    def producer(self) -> Layer | None:
        uses = sum(reader.inputs.count(self.tensor) for reader in self.view.readers(self.tensor))
        is_private = uses == self.uses and self.tensor not in self.view.outputs
        return self.view.producer(self.tensor) if is_private else None

    def enter(self, layer: Layer, slot: int = 0) -> None:
        self.layers, self.tensor, self.uses = (*self.layers, layer), layer.inputs[slot], 1

    def pass_scaling(self) -> bool:
        layer = self.producer()
        kind = kind_of(layer)
        if layer is None or kind not in ("mul", "div"):
            return False
        for slot in (0, 1) if kind == "mul" else (0,):
            number = number_in(layer.inputs[1 - slot])
            if number and identical(layer.inputs[slot].info.shape, self.tensor.info.shape):
                self.scale *= number if kind == "mul" else 1 / number
                self.enter(layer, slot)
                return True
        return False


@dataclass
class Operand:
    """An input of a product. Its matrices are those of `walk.tensor` after `moves`, transposed if
    `is_swapped`, and each serves `group` successive products. A group of 0 means that they do not.
    """

    walk: Walk
    is_swapped: bool
    group: int
    moves: list[Move] = field(default_factory=list)

    @classmethod
    def of(
        cls, view: SubgraphView, product: Layer, role: str, *, repeated: bool = False
    ) -> "Operand":
        """`role` is "q", "k" or "v". A Broadcast is passed only if it may be `repeated`."""
        op, x = product.op, product.inputs[role != "q"]
        assert isinstance(op, ops.BatchMatMul)
        is_swapped = op.transpose_a if role == "q" else op.transpose_b == (role == "v")
        self = cls(Walk(view, x), is_swapped, _group(x.info.shape, product.outputs[0].info.shape))
        while (role != "v" and self.walk.pass_scaling()) or self._pass_whole_matrices(repeated):
            pass
        self._pass_moves(scaled=role != "v")
        return self

    def arranged(self, heads: Shape) -> list[Move]:
        """What turns `walk.tensor` into matrices behind the sizes `heads`."""
        source, moves = self.walk.tensor.info.shape, list(self.moves)
        shape = moves[-1][1] if moves else source
        if self.is_swapped:
            shape = (*shape[:-2], shape[-1], shape[-2])
            moves.append((_swap(len(shape)), shape))
        shape = (*heads, *shape[-2:])
        result: list[Move] = []
        for op, after in [*moves, (ops.Reshape(shape=shape), shape)]:
            earlier = result.pop()[0] if result and type(result[-1][0]) is type(op) else None
            if isinstance(op, ops.Transpose):
                order = getattr(earlier, "permutation", range(len(after)))
                op = ops.Transpose(permutation=tuple(order[axis] for axis in op.permutation))
                is_idle = op.permutation == tuple(range(len(after)))
            else:
                op = ops.Reshape(shape=after)
                is_idle = identical(after, result[-1][1] if result else source)
            result += [] if is_idle else [(op, after)]
        return result

    def _pass_whole_matrices(self, repeated: bool) -> bool:
        layer, shape = self.walk.producer(), self.walk.tensor.info.shape
        if layer is None:
            return False
        source = layer.inputs[0].info.shape
        if isinstance(layer.op, ops.Transpose) and layer.op == _swap(len(shape)):
            self.is_swapped = not self.is_swapped
        elif repeated and isinstance(layer.op, ops.Broadcast) and keeps_matrices(layer):
            self.group *= _group(source, shape)
        elif not (isinstance(layer.op, ops.Reshape) and keeps_matrices(layer)):
            return False
        self.walk.enter(layer)
        return True

    def _pass_moves(self, *, scaled: bool) -> None:
        """Only as far as there is a gain: a scale, or a transpose that can do the swap too."""
        walk, moves = replace(self.walk), list[Move]()
        for _ in range(_MOST_MOVES):
            layer, gains = walk.producer(), True
            if layer and isinstance(layer.op, ops.Transpose | ops.Reshape):
                gains = self.is_swapped and not moves and isinstance(layer.op, ops.Transpose)
                moves.insert(0, (layer.op, walk.tensor.info.shape))
                walk.enter(layer)
            elif not (scaled and walk.pass_scaling()):
                return
            if gains:
                self.walk, self.moves = replace(walk), list(moves)


def keeps_matrices(layer: Layer) -> bool:
    return identical(layer.inputs[0].info.shape[-2:], layer.outputs[0].info.shape[-2:])


def _swap(rank: int) -> ops.Transpose:
    return ops.Transpose(permutation=(*range(rank - 2), rank - 1, rank - 2))


def _group(source: Shape, result: Shape) -> int:
    """How many times in a row a broadcast gives each matrix, or 0 if it does something else."""
    before, after = ((1,) * (len(result) - len(source)) + source)[:-2], result[:-2]
    if identical(before, after):
        return 1
    return after[-1] if identical(before, (*after[:-1], 1)) and not has_sizes(after[-1]) else 0
