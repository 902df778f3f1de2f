"""Which sizes of a network's outputs are known while its inputs are open.

Two trial shapes can agree by chance, as under a long stride or a slice with a cap. So the open
sizes are also marked, and the marks are followed through every layer's shape arithmetic.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from armlite import ops
from armlite.errors import ArmliteError
from armlite.graph.emitter import Memo
from armlite.graph.graph import visible
from armlite.graph.limits import NO_LIMITS, Budget
from armlite.graph.op import Op
from armlite.graph.tensor import Shape, Tensor, TensorInfo
from armlite.graph.varying import Varying
from armlite.optimizer.recipe import Recipe
from armlite.optimizer.shapes import Shapes
from armlite.optimizer.specialize import Specializer, Survey


def known_shapes(recipe: Recipe, batch: int, other: int) -> dict[str, Shape]:
    """By output, with None for a size that follows the inputs. The network works at these sizes."""
    recipe = replace(recipe, memo=Memo())  # The marks must not reach what is compiled later.
    first = _Marker(recipe, {})
    shapes = first.outputs(recipe.rules.trial(batch, other))
    # The largest step is tried first, unless it would unroll or fold much more.
    layers, folded = 2 * first.budget.layers, first.budget.folded + 2**24
    cheap = replace(NO_LIMITS, layers=layers, folded_bytes=folded)
    for more, longer, limits in (
        (64, 32, cheap),
        *((more, longer, first.budget.limits) for more, longer in ((2, 2), (1, 2), (2, 1))),
    ):
        marker = _Marker(recipe, first.survey)
        marker.budget = Budget(limits)
        try:
            second = marker.outputs(recipe.rules.trial(more * batch, longer * other))
        except ArmliteError:
            continue
        # The larger sizes give the usual rank, since a bare Squeeze drops a size of 1.
        return {name: _known(shape, shapes[name]) for name, shape in second.items()}
    return {name: _known(shape, shape) for name, shape in shapes.items()}


def _known(shape: Shape, other: Shape) -> Any:
    return tuple(None if isinstance(n, Varying) else n for n in _marked_unlike(shape, other))


def _marked_unlike(shape: Shape, other: Shape) -> Shape:
    if len(shape) != len(other):
        return shape
    return tuple(n if n == m else Varying(n) for n, m in zip(shape, other, strict=True))


class _Marker(Specializer):
    """A size that passes through a tensor's values loses its mark, and `other` gives it back."""

    def __init__(self, recipe: Recipe, other: Survey) -> None:
        super().__init__(recipe.candidates, recipe.evaluate, recipe.memo)
        self._recipe, self._other, self._cut = recipe, other, list[int]()

    def outputs(self, shapes: Shapes) -> dict[str, Shape]:
        infos = {}
        for name, declared in self._recipe.rules.declared.items():
            pairs = zip(shapes[name], declared.shape, strict=True)
            marked = tuple(n if isinstance(given, int) else Varying(n) for n, given in pairs)
            infos[name] = TensorInfo(marked, declared.dtype)
        graph = self.specialize(self._recipe.source, infos)
        return {name: tensor.info.shape for name, tensor in visible(graph.outputs).items()}

    def emit(self, op: Op, inputs: Sequence[Tensor], name: str | None = None) -> tuple[Tensor, ...]:
        sliced = inputs[0].info.shape if isinstance(op, ops.Slice) else ()
        self._cut = [axis for axis, size in enumerate(sliced) if isinstance(size, Varying)]
        return super().emit(op, inputs, name)

    def output(self, name: str, info: TensorInfo) -> Tensor:
        # A slice of an open axis is cut short by a small input, unless it takes a single element.
        sizes = enumerate(info.shape)
        shape = tuple(Varying(n) if axis in self._cut and n > 1 else n for axis, n in sizes)
        shape = _marked_unlike(shape, self._other.get(name, shape))
        return super().output(name, info if info.data_dependent else info.with_shape(shape))
