"""The optimizer from end to end, for one set of input shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from armlite.errors import blame
from armlite.graph.emitter import Evaluator, Memo
from armlite.graph.graph import Graph
from armlite.graph.tensor import Tensor, TensorInfo
from armlite.optimizer.assign import Assignment, Held, Pin, resolve_held, resolve_pins
from armlite.optimizer.candidate import Candidate
from armlite.optimizer.layout import sink_transposes
from armlite.optimizer.quantized import keep_quantized
from armlite.optimizer.rewrite import rewrite
from armlite.optimizer.shapes import ShapeRules, Shapes
from armlite.optimizer.specialization import Specialization
from armlite.optimizer.specialize import Specializer, Survey
from armlite.optimizer.substitute import assign_and_substitute


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that goes into a specialization but the shapes."""

    source: Graph
    rules: ShapeRules
    candidates: Sequence[Candidate]
    pin: Pin | None
    keep_float32: Held
    evaluate: Evaluator
    memo: Memo
    surveys: Sequence[Survey] = ()
    held: Callable[[Tensor, str | None], Tensor] | None = None
    """Gives an engine's own constant for one of equal content and factory, to be shared."""

    def specialize(self, shapes: Shapes) -> Graph:
        """The one stage that can find fault with the shapes."""
        return self._specialize(shapes)[0]

    def prepare(self, graph: Graph) -> Assignment:
        """The further stages that compile nothing."""
        pins = resolve_pins(self.pin, graph, self.candidates)
        held = resolve_held(self.keep_float32, graph)
        for stage in (keep_quantized, sink_transposes):
            graph = stage(graph, pins, self.evaluate, self.memo)
        return Assignment(graph=rewrite(graph, pins, self.memo), pins=pins, in_float32=held)

    def compile(self, shapes: Shapes) -> Specialization:
        return self.finish(self.specialize(shapes))

    def finish(self, graph: Graph) -> Specialization:
        state = assign_and_substitute(self.prepare(graph), self.candidates, self.memo)
        if self.held is not None:
            state = self._with_held(state, self.held)
        return Specialization(state, self.candidates)

    def for_range(self) -> "Recipe":
        """The recipe that marks the sizes which vary."""
        surveys = []
        for point in ("min", "opt", "max"):
            with blame(f"the {point} of the ShapeRange"):
                surveys.append(self._specialize(self.rules.at(point))[1])
        # A constant's varying sizes were not marked yet, so the memo starts afresh.
        return replace(self, surveys=surveys, memo=Memo())

    def branch(self) -> "Recipe":
        """The same recipe, but what it computes for further shapes is not kept here."""
        return replace(self, memo=self.memo.branch())

    def infos(self, shapes: Shapes) -> dict[str, TensorInfo]:
        return {name: TensorInfo(shapes[name], i.dtype) for name, i in self.rules.declared.items()}

    def specializer(self) -> Specializer:
        return Specializer(self.candidates, self.evaluate, self.memo, self.surveys)

    def _specialize(self, shapes: Shapes) -> tuple[Graph, Survey]:
        specializer = self.specializer()
        return specializer.specialize(self.source, self.infos(shapes)), specializer.survey

    def _with_held(
        self, state: Assignment, held: Callable[[Tensor, str | None], Tensor]
    ) -> Assignment:
        twins = {
            t: self.memo.get(("held", t), partial(held, t, state.factories.get(t)))
            for layer in state.graph.layers
            for t in layer.inputs
            if t.is_constant
        }
        factories = {twins.get(t, t): factory for t, factory in state.factories.items()}
        return replace(state, factories=factories).with_layers(
            lambda layer: replace(layer, inputs=tuple(twins.get(t, t) for t in layer.inputs))
        )
