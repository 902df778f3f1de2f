"""What is compiled before the first run, and what is known of a network by then."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from armlite.errors import ArmliteError, blame, require
from armlite.graph.emitter import Evaluator, Memo
from armlite.graph.graph import State, visible
from armlite.graph.tensor import TensorInfo
from armlite.optimizer.assign import Assignment
from armlite.optimizer.candidate import Candidate
from armlite.optimizer.obstacles import Obstacles
from armlite.optimizer.recipe import Recipe, Variant
from armlite.optimizer.request import Request
from armlite.optimizer.segment import Site
from armlite.optimizer.shapes import ShapeRules, Shapes
from armlite.optimizer.specialization import Placement, Specialization, placement
from armlite.optimizer.survey import Guess, Survey, usual_of
from armlite.optimizer.tracer import Sizing
from armlite.reporting import warn

# The first guesses for an open size: on the first axis of several, and on any other.
_BATCH, _LENGTH = 2, 64


@dataclass(frozen=True, kw_only=True, eq=False)
class Build:
    """A request, and what has been made of it for some backends."""

    request: Request
    candidates: Sequence[Candidate]
    recipe: Callable[[], Recipe]
    """For further variants. An engine reads its network only when one is needed."""
    ready: Shapes | None = None
    """The input shapes that are compiled."""
    variants: Sequence[Variant] = ()
    """The first serves `ready`. Under a range, others may serve its `max` and its `min`."""
    survey: Survey | None = None
    """Of a network that is more than one segment, or has no shapes that are ready."""
    guessed: Shapes = field(default_factory=dict)
    """Input shapes at which it works."""

    @property
    def specializations(self) -> list[Specialization]:
        return [variant.specialization for variant in self.variants if variant.specialization]

    @property
    def known(self) -> Sequence[Assignment]:
        """Its layers, with their backends."""
        if self.survey is not None:
            return self.survey.obstacles.states
        return [specialization.state for specialization in self.specializations[:1]]

    @property
    def placement(self) -> list[Placement]:
        return placement(*self.known)

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        """For the shapes that are ready. None is a size that is not known."""
        if self.survey is not None:
            return {name: guess.reported for name, guess in self.survey.outputs.items()}
        symbols, outputs = self.variants[0].segment.symbols, visible(self.known[0].graph.outputs)
        stored = self.variants[0].segment.stored
        infos = [
            stored[n].plain_info(x.info) if n in stored else x.info for n, x in outputs.items()
        ]
        infos = infos if symbols is None else symbols.traced_values().resolve(infos)
        whole = (replace(info, shape=tuple(map(int, info.shape))) for info in infos)
        return dict(zip(outputs, whole, strict=True))

    @property
    def has_state(self) -> bool:
        """A network of which nothing is known may have."""
        ports = (name for s in self.known for name in (*s.graph.inputs, *s.graph.outputs))
        unknown = self.survey is not None and not self.survey.outputs
        return unknown or bool(self.request.state) or any(isinstance(n, State) for n in ports)

    @property
    def is_portable(self) -> bool:
        """Whether what is compiled is plain data, for an engine or another runtime to take."""
        return self.survey is None and not any(v.segment.symbols for v in self.variants)

    def transfer(self, candidates: Sequence[Candidate], evaluate: Evaluator) -> "Build":
        """The same for the backends of another runtime, or made anew if it does not suit them."""
        for candidate in candidates:
            if reason := self._misfit(candidate):
                warn("engine_recompiled", f"optimizing the network again, because {reason}")
                return build(self.request, candidates, evaluate)
        if self.variants and not self.is_portable:
            return build(self.request, candidates, evaluate)
        recipe = self.recipe
        return replace(
            self,
            candidates=candidates,
            variants=[
                replace(
                    v, specialization=v.specialization and v.specialization.transfer(candidates)
                )
                for v in self.variants
            ],
            recipe=lambda: replace(recipe(), candidates=candidates, evaluate=evaluate),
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
    made = _build(request, candidates, evaluate)
    outputs = made.outputs if request.state else {}
    for source, target in request.state.items():
        taken = request.rules.declared[source]
        given = outputs.get(target, taken)
        sizes = zip(given.shape, taken.shape, strict=False)
        require(
            (given.dtype, given.rank) == (taken.dtype, taken.rank)
            and all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int)),
            f"state: output {target!r} is {given}, which cannot become input {source!r}, {taken}",
        )
    return made


def _build(request: Request, candidates: Sequence[Candidate], evaluate: Evaluator) -> Build:
    recipe, ready = request.recipe(candidates, evaluate), request.rules.ready
    if request.unreadable:
        survey = survey_of(recipe, None if request.rules.is_open else ready)
        survey.obstacles.require_none(candidates)
    if ready is not None:
        try:
            return _compiled(request, recipe, ready)
        except ArmliteError as error:
            # A file stores an open size as 1, which a window may not fit.
            may_mend = request.rules.is_open and not request.rules.ranges
            if not (may_mend or error.code == "unsupported"):
                raise
            survey = survey_of(recipe, None if may_mend else ready)
            survey.obstacles.require_none(candidates)
            if not may_mend or survey.fault or error.code == "unsupported":
                raise
    else:
        survey = _checked(survey_of(recipe, None))
    guessed = {name: value.info.shape for name, value in survey.inputs.items()}
    return Build(
        request=request,
        candidates=candidates,
        recipe=lambda: recipe,
        survey=survey,
        guessed=guessed,
    )


def survey_of(recipe: Recipe, shapes: Shapes | None, batch: int = _BATCH) -> Survey:
    """At those input shapes, or else at any."""
    survey = Survey(recipe.branch(), Obstacles(recipe.unreadable))
    return survey.of(guesses(recipe.rules, shapes or {}, batch))


def guesses(rules: ShapeRules, shapes: Shapes, batch: int = _BATCH) -> dict[str, Guess]:
    """For the inputs. Sizes that `shapes` leaves open get first guesses."""
    named: dict[object, int] = {
        symbol: size
        for name, shape in shapes.items()
        for symbol, size in zip(rules.declared[name].shape, shape, strict=False)
    }
    found = {}
    for name, info in rules.declared.items():
        sizes = list(shapes.get(name, info.shape))
        axes = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
        for axis in axes:
            guess = _LENGTH if axis or info.rank == 1 else batch
            sizes[axis] = named.setdefault(sizes[axis] or (name, axis), guess)
        found[name] = Guess(TensorInfo(tuple(sizes), info.dtype), frozenset(axes))
    return found


def with_marks(recipe: Recipe) -> Recipe:
    """The recipe that marks a range's varying sizes, if a backend takes only whole numbers."""
    if not recipe.rules.ranges or all(candidate.takes_sizes for candidate in recipe.candidates):
        return recipe
    marks = []
    for point in ("min", "opt", "max"):
        scope = guesses(recipe.rules, recipe.rules.at(point))
        tracer = recipe.branch().tracer(Site(recipe.main), scope, Sizing())
        with blame(f"the {point} of the ShapeRange"):
            tracer.trace()
        marks.append(tracer.marks)
    return replace(recipe, marks=marks, memo=Memo())


def _compiled(request: Request, recipe: Recipe, ready: Shapes) -> Build:
    rules, start, variants = request.rules, Site(recipe.main), list[Variant]()
    recipe = with_marks(recipe)
    if not rules.ranges:
        variants.append(recipe.compile(start, guesses(rules, ready), {}))
    for point in ("opt", "max", "min") if rules.ranges else ():
        scope = guesses(rules, rules.at(point))
        # Whole numbers take a variant for each shape, and two of them tell which the weights are.
        enough = len(variants) == 2 and variants[0].segment.symbols is None
        if not (enough or any(variant.serves(scope) for variant in variants)):
            with blame(f"the {point} of the ShapeRange"):
                variants.append(recipe.compile(start, scope, rules.usual))
    survey = None
    if variants[0].segment.ending is not None:
        survey = _checked(survey_of(recipe, ready))
        variants += _later_segments(recipe, survey)
    further: Callable[[], Recipe] = lambda: recipe  # noqa: E731
    if survey is None and not rules.is_open:  # Nothing more will be compiled, so the memo can go.
        further = partial(request.recipe, recipe.candidates, recipe.evaluate)
    return Build(
        request=request,
        candidates=recipe.candidates,
        recipe=further,
        ready=ready,
        variants=variants,
        survey=survey,
        guessed=ready,
    )


def _later_segments(recipe: Recipe, survey: Survey) -> list[Variant]:
    """Compiled for the survey's guesses, which as symbols will serve most runs."""
    variants = []
    if all(candidate.takes_sizes for candidate in recipe.candidates) and not recipe.rules.ranges:
        for site, scope in list(survey.visits.items())[1:]:
            with suppress(ArmliteError):  # The run that meets such values will report it.
                variants.append(recipe.compile(site, scope, usual_of(scope)))
    return variants


def _checked(survey: Survey) -> Survey:
    survey.obstacles.require_none(survey.recipe.candidates)
    # In a later segment, the fault may lie with the values that were guessed.
    if survey.fault is not None and not survey.visits:
        message = f"the network works at none of the sizes that were tried: {survey.fault}"
        warn("open_shapes", message, layer=survey.fault.layer)
    return survey
