"""A tracer that makes the results of layers visible, in branches and loops too."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from armlite.graph.graph import Layer, Watched
from armlite.graph.host import TensorSequence
from armlite.graph.tensor import Array, Tensor
from armlite.optimizer.tracer import Tracer


class Watcher(Protocol):
    def wants(self, layer: Layer, *, is_inner: bool, is_constant: bool) -> bool:
        """Asked of each source layer that is traced. An inner one is in a branch or a loop."""

    def show(self, name: str, value: Array) -> None:
        """Called in a run, with the name of the layer's result."""


class WatchingTracer(Tracer):
    def __init__(self, watcher: Watcher, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._watcher = watcher

    def _write(
        self, old: Layer, inputs: Sequence[Tensor], owners: tuple[str, ...] = ()
    ) -> Sequence[Tensor]:
        results = super()._write(old, inputs, owners)
        around = [*owners, *(owner.name for owner in self._site.routine.owners)]
        is_constant = all(tensor.is_constant for tensor in results)
        # A long recurrent layer owns a loop of its own steps, which are no layers of the model.
        if old.name not in around and self._watcher.wants(
            old, is_inner=bool(around), is_constant=is_constant
        ):
            for source, tensor in zip(old.outputs, results, strict=True):
                show: Callable[[Array], None] = partial(self._watcher.show, source.name)
                if not isinstance(tensor, TensorSequence):
                    self._hidden_outputs[Watched(len(self._hidden_outputs), show)] = tensor
        return results
