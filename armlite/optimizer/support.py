"""Whether every layer has a backend, found without compiling anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from armlite.errors import blame
from armlite.optimizer.obstacles import Unsupported
from armlite.optimizer.planning import survey_of
from armlite.optimizer.recipe import Recipe
from armlite.optimizer.specialization import Placement, placement
from armlite.optimizer.survey import Survey

__all__ = ["SupportReport", "Unsupported", "report_of", "survey_support"]


@dataclass(frozen=True, kw_only=True)
class SupportReport:
    """True when every layer has a backend."""

    placement: Sequence[Placement]
    unsupported: Sequence[Unsupported]
    unchecked: Sequence[str]
    """The layers behind one that cannot even be given shapes."""

    def __bool__(self) -> bool:
        return not self.unsupported

    def __str__(self) -> str:
        lines = [str(record) for record in self.unsupported] or ["every layer has a backend"]
        if self.unchecked:
            lines.append(f"{len(self.unchecked)} layer(s) after those cannot be checked")
        return "\n".join(lines)


def survey_support(recipe: Recipe) -> Survey:
    """Under a range, it is that of `opt` unless only one of its ends has a refusal."""
    rules = recipe.rules
    if not rules.ranges:
        survey = survey_of(recipe, rules.ready)
        if survey.fault and rules.ready is not None and rules.is_open:
            survey = survey_of(recipe, None)
        return _begun(survey)
    surveys = []
    for point in ("opt", "max", "min"):
        with blame(f"the {point} of the ShapeRange"):
            surveys.append(_begun(survey_of(recipe, rules.at(point))))
        if not report_of(surveys[-1]):
            return surveys[-1]
    return surveys[0]


def report_of(survey: Survey) -> SupportReport:
    obstacles, candidates = survey.obstacles, survey.recipe.candidates
    return SupportReport(
        placement=placement(*obstacles.states),
        unsupported=obstacles.unsupported(candidates),
        unchecked=obstacles.unchecked(candidates),
    )


def _begun(survey: Survey) -> Survey:
    if survey.fault and not (survey.obstacles.states or survey.recipe.unreadable):
        raise survey.fault
    return survey
