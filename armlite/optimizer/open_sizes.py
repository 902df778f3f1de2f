"""Which sizes of a network's outputs are known while its inputs are open.

Two trial shapes can agree by chance, as under a long stride or a slice with a cap. So the open
sizes are also marked, and the marks are followed through shape arithmetic and through constants
that are computed from shapes. Where they cannot be followed, every size is marked.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armlite import ops
from armlite.errors import ArmliteError
from armlite.graph.emitter import Memo
from armlite.graph.graph import Layer, visible
from armlite.graph.limits import NO_LIMITS, Budget
from armlite.graph.op import Op
from armlite.graph.tensor import Array, Shape, Tensor, TensorInfo
from armlite.graph.varying import Varying
from armlite.optimizer.recipe import Recipe
from armlite.optimizer.shapes import Shapes
from armlite.optimizer.specialize import Specializer, Survey

# Given a marked number, these operators of a file put the mark on the sizes that follow it.
_KEEP_MARKS = ("ConstantOfShape", "Expand", "Reshape", "RESHAPE", "Slice", "Tile", "TopK")
_RESIZES = ("Resize", "Upsample")
_MOVES = (ops.Broadcast, ops.Concat, ops.Gather, ops.Reshape, ops.Slice, ops.Split, ops.Transpose)
_LONGEST = 2**62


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
    """A size that differs from the one in `other`, another trial's survey, is marked too."""

    def __init__(self, recipe: Recipe, other: Survey) -> None:
        super().__init__(recipe.candidates, recipe.evaluate, recipe.memo)
        self._recipe, self._other, self._cut = recipe, other, list[int]()
        self._open: dict[Tensor, Array] = {}
        """For a constant that is computed from open sizes: which of its elements are."""
        self._in_doubt, self._shapes = False, list[Shape]()

    def outputs(self, shapes: Shapes) -> dict[str, Shape]:
        infos = {}
        for name, declared in self._recipe.rules.declared.items():
            pairs = zip(shapes[name], declared.shape, strict=True)
            marked = tuple(n if isinstance(given, int) else Varying(n) for n, given in pairs)
            infos[name] = TensorInfo(marked, declared.dtype)
        graph = self.specialize(self._recipe.source, infos)
        return {name: tensor.info.shape for name, tensor in visible(graph.outputs).items()}

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        tensor = super().constant(value, dtype)
        items = value if isinstance(value, tuple | list) else [value]
        marks = [isinstance(item, Varying) for item in items]
        return self._twin(tensor, tensor.info.shape, marks) if any(marks) else tensor

    def as_attribute(self, tensor: Tensor, values: Array) -> Array:
        if tensor not in self._open or self.origin.op in _RESIZES:
            return values
        if self.origin.op not in _KEEP_MARKS or values.dtype.kind != "i":
            self._in_doubt = True
            return values
        marked, where = values.astype(object), self._open[tensor]
        marked[where] = [Varying(n) for n in marked[where]]
        return marked

    def emit(self, op: Op, inputs: Sequence[Tensor], name: str | None = None) -> tuple[Tensor, ...]:
        self._cut = _open_axes(op, inputs[0].info.shape) if isinstance(op, ops.Slice) else []
        self._shapes = []
        outputs = super().emit(op, inputs, name)
        # The memo takes a marked size for a plain one, so a folded result may lack its marks.
        shapes = self._shapes
        varies = any(map(_has_marks, (*shapes, *(tensor.info.shape for tensor in inputs))))
        if not outputs[0].is_constant or not (varies or any(t in self._open for t in inputs)):
            return outputs
        marks = None if varies else self._followed(op, inputs)
        if marks is None and any(i.data_dependent for i in self.budget.infer(op, _infos(inputs))):
            shapes = [tuple(map(Varying, tensor.info.shape)) for tensor in outputs]
        return tuple(map(self._twin, outputs, shapes, marks or [True] * len(outputs)))

    def output(self, name: str, info: TensorInfo) -> Tensor:
        shape = _with_marks(info.shape, [axis in self._cut for axis in range(info.rank)])
        shape = _marked_unlike(shape, self._other.get(name, shape))
        self._shapes.append(shape)
        return super().output(name, info if info.data_dependent else info.with_shape(shape))

    def _write(self, old: Layer, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        self._in_doubt = False
        outputs = super()._write(old, inputs)
        if not (self._in_doubt or self.origin.op in _RESIZES):
            return outputs
        marks = True if self._in_doubt else self._resized_axes(inputs)
        return [self._twin(t, _with_marks(t.info.shape, marks), True) for t in outputs]

    def _resized_axes(self, inputs: Sequence[Tensor]) -> Any:
        x, last = inputs[0], inputs[-1]
        if last in self._open:
            return self._open[last] if last.info.shape == (x.info.rank,) else True
        has_sizes = len(inputs) > 1 and last.info.dtype == np.int64 and last.info.size
        return not has_sizes and [isinstance(n, Varying) for n in x.info.shape]

    def _followed(self, op: Op, inputs: Sequence[Tensor]) -> list[Any] | None:
        """Which elements of each output follow the open sizes, if that can be told."""
        marks = [self._open.get(t, np.broadcast_to(False, t.info.shape)) for t in inputs]
        if op.elementwise:
            return [np.any(np.broadcast_arrays(*marks), axis=0)]
        indices = inputs[1:] if isinstance(op, ops.Gather) else ()
        if not isinstance(op, _MOVES) or any(t in self._open for t in indices):
            return None
        moved = [Tensor.constant(m) for m in marks[: len(marks) - len(indices)]]
        layer = Layer("marks", op, (*moved, *indices), ())
        results = [Tensor("marks", i) for i in self.budget.infer(op, _infos(layer.inputs))]
        values = self._evaluate(replace(layer, outputs=tuple(results)))
        return values and [Tensor.constant(v).data for v in values]  # type: ignore[return-value]

    def _twin(self, tensor: Tensor, shape: Shape, marks: Any) -> Tensor:
        """`tensor` with a marked shape, and if it is a constant, with marks on its elements."""
        if not tensor.is_constant:
            info = tensor.info
            return tensor if info.data_dependent else Tensor(tensor.name, info.with_shape(shape))
        twin = replace(tensor, _info=tensor.info.with_shape(shape))
        if np.any(marks):
            self._open[twin] = np.broadcast_to(np.squeeze(marks) if not shape else marks, shape)
        return twin


def _infos(tensors: Sequence[Tensor]) -> list[TensorInfo]:
    return [tensor.info for tensor in tensors]


def _has_marks(numbers: Sequence[Any]) -> bool:
    return any(isinstance(n, Varying) for n in numbers)


def _with_marks(shape: Shape, marks: Any) -> Shape:
    pairs = zip(shape, np.broadcast_to(marks, len(shape)), strict=True)
    return tuple(Varying(n) if mark else n for n, mark in pairs)


def _open_axes(op: ops.Slice, shape: Shape) -> list[int]:
    """Of an open axis, only a slice such as the first or the last element has a fixed size."""
    axes = []
    for axis, (size, bounds) in enumerate(zip(shape, op.ranges, strict=False)):
        lengths = {len(range(n)[slice(*bounds)]) for n in (1, size, _LONGEST) if bounds[2]}
        if _has_marks(bounds) or (isinstance(size, Varying) and len(lengths) > 1):
            axes.append(axis)
    return axes
