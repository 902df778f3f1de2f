"""Whether every layer has a backend, found without compiling anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from armlite.errors import blame
from armlite.optimizer.obstacles import Unsupported
from armlite.optimizer.planning import survey_of
from armlite.optimizer.recipe import Recipe
from armlite.optimizer.specialization import Placement, placement
from armlite.optimizer.survey import Survey

__all__ = ["SupportReport", "Unsupported", "check_support"]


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


def check_support(recipe: Recipe) -> SupportReport:
    """Under a range, the report is that of `opt` unless only one of its ends has a refusal."""
    rules = recipe.rules
    if not rules.ranges:
        survey = survey_of(recipe, rules.ready)
        if survey.fault and rules.ready is not None and rules.is_open:
            survey = survey_of(recipe, None)
        return _report(survey)
    reports = []
    for point in ("opt", "max", "min"):
        with blame(f"the {point} of the ShapeRange"):
            reports.append(_report(survey_of(recipe, rules.at(point))))
        if not reports[-1]:
            return reports[-1]
    return reports[0]


def _report(survey: Survey) -> SupportReport:
    obstacles = survey.obstacles
    if survey.fault and not obstacles.states:
        raise survey.fault
    return SupportReport(
        placement=placement(*obstacles.states),
        unsupported=obstacles.unsupported(survey.recipe.candidates),
        unchecked=list(obstacles.unchecked),
    )
