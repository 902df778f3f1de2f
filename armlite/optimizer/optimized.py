"""What the optimizer gives: the shapes that are ready, and the means to make more."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

from armlite.errors import ArmliteError
from armlite.graph.composite import UnsupportedNetworkError
from armlite.graph.emitter import Evaluator
from armlite.graph.graph import visible
from armlite.graph.network import spell_ports
from armlite.graph.tensor import Shape, TensorInfo
from armlite.optimizer.assign import Assignment, assign
from armlite.optimizer.candidate import Candidate
from armlite.optimizer.open_sizes import known_shapes
from armlite.optimizer.recipe import Recipe
from armlite.optimizer.request import Request
from armlite.optimizer.schedule import Edge
from armlite.optimizer.shapes import TRIALS
from armlite.optimizer.specialization import Placement, Specialization, placement
from armlite.reporting import warn

Target = str | os.PathLike[str] | BinaryIO


class Trial(NamedTuple):
    """What is known of an open network before any shape is ready."""

    state: Assignment
    shapes: Mapping[str, Shape]
    """Those of its outputs, with None where a size follows the inputs."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Build:
    """A request, and what has been made of it for some backends."""

    request: Request
    candidates: Sequence[Candidate]
    ready: Specialization | None = None
    bounds: Sequence[Specialization] = ()
    """Of a range: `max`, and one that is not, which tells weights from a shape's constants."""
    trial: Trial | None = None
    recipe: Callable[[], Recipe] | None = None
    """For further shapes, if there can be any."""

    @property
    def known(self) -> Sequence[Assignment]:
        return [made.state for made in (self.ready, self.trial) if made]

    @property
    def placement(self) -> list[Placement]:
        return [record for state in self.known[:1] for record in placement(state)]

    @property
    def specializations(self) -> list[Specialization]:
        return list(dict.fromkeys(filter(None, [self.ready, *self.bounds])))

    def transfer(self, candidates: Sequence[Candidate], evaluate: Evaluator) -> "Build":
        """The same for the backends of another runtime, or made anew if it does not suit them."""
        for candidate in candidates:
            if reason := self._misfit(candidate):
                warn("engine_recompiled", f"optimizing the network again, because {reason}")
                return build(self.request, candidates, evaluate)
        carried, recipe = {s: s.transfer(candidates) for s in self.specializations}, self.recipe
        return replace(
            self,
            candidates=candidates,
            ready=self.ready and carried[self.ready],
            bounds=[carried[bound] for bound in self.bounds],
            recipe=recipe and (lambda: replace(recipe(), candidates=candidates, evaluate=evaluate)),
        )

    def _misfit(self, candidate: Candidate) -> str | None:
        then = next(old.backend.fingerprint for old in self.candidates if old.id == candidate.id)
        now = candidate.backend.fingerprint
        if then != now:
            return f"backend {candidate.id!r} built it with {then!r}, and now has {now!r}"
        usable = {factory.id for factory in candidate.factories}
        for specialization in self.specializations:
            old = {factory.id for factory in specialization.candidates[candidate.id].factories}
            if lost := (old - usable).intersection(specialization.state.factories.values()):
                return f"the allocator of backend {candidate.id!r} cannot supply {min(lost)!r}"
        return None


def build(request: Request, candidates: Sequence[Candidate], evaluate: Evaluator) -> Build:
    recipe, rules = request.recipe(candidates, evaluate), request.rules
    recipe = recipe.for_range() if rules.ranges else recipe
    further = (lambda: recipe) if rules.is_open else None
    blank = Build(request=request, candidates=candidates, recipe=further)
    if rules.ranges:
        ready = recipe.compile(rules.at("opt"))
        if rules.at("opt") == rules.at("max"):
            return replace(blank, ready=ready, bounds=[ready, recipe.compile(rules.at("min"))])
        return replace(blank, ready=ready, bounds=[recipe.compile(rules.at("max")), ready])
    if rules.ready is None:
        return replace(blank, trial=_try_shapes(recipe))
    try:
        graph = recipe.specialize(rules.ready)
    except ArmliteError:
        # A file stores an open size as 1, which a window may not fit.
        trial = _try_shapes(recipe) if rules.is_open else None
        if trial is None:
            raise
        return replace(blank, trial=trial)
    return replace(blank, ready=recipe.finish(graph))


class OptimizedNetwork:
    """A network that is ready to load, any number of times."""

    def __init__(self, made: Build, write: Callable[[Build, Target], None]) -> None:
        self._build, self._write = made, write

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """With the shapes that are ready at load, or else open as they were declared."""
        declared, ready = self._build.request.rules.declared, self._build.ready
        shapes = ready.shapes if ready else {name: info.shape for name, info in declared.items()}
        return {name: info.with_shape(shapes[name]) for name, info in declared.items()}

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """For the shapes in `inputs`. Where those are open, None is a size that follows them."""
        known, trial = self._build.known, self._build.trial
        return {
            name: TensorInfo(
                trial.shapes[name] if trial else tuple(map(int, tensor.info.shape)),
                tensor.info.dtype,
                quantization=self._build.request.outputs[name],
                data_dependent=tensor.info.data_dependent,
            )
            for name, tensor in visible(known[0].graph.outputs if known else {}).items()
        }

    @property
    def placement(self) -> list[Placement]:
        """One record for each source layer that runs, in running order."""
        return self._build.placement

    @property
    def edges(self) -> list[Edge]:
        """One record for each tensor that a layer reads. A fused group is named by its first."""
        return list(self._build.ready.schedule.edges) if self._build.ready else []

    def save(self, target: Target) -> None:
        """Write an engine to a path or a binary stream. `armlite.load` opens it."""
        self._write(self._build, target)

    def __repr__(self) -> str:
        ports = spell_ports(self.inputs, self.outputs)
        return f"<OptimizedNetwork on {spell_backends(self.placement)}, {ports}>"


def spell_backends(records: Sequence[Placement]) -> str:
    return " + ".join(dict.fromkeys(record.backend for record in records)) or "no backend"


def _try_shapes(recipe: Recipe) -> Trial | None:
    """Place the layers at a shape that works, if there is one, and compile nothing."""
    faults: list[ArmliteError] = []
    for sizes in TRIALS:
        try:
            graph = recipe.specialize(recipe.rules.trial(*sizes))
        except ArmliteError as error:
            faults.append(error)
        else:
            state = assign(recipe.prepare(graph), recipe.candidates)
            return Trial(state, known_shapes(recipe, *sizes))
    for fault in faults:
        if isinstance(fault, UnsupportedNetworkError):
            raise fault
    message = f"the network works at none of the trial shapes: {faults[0]}"
    warn("open_shapes", message, layer=faults[0].layer)
    return None
