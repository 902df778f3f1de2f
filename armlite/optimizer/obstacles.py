"""All that keeps a network from running, gathered for one error."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from armlite.errors import abridged
from armlite.graph.composite import UnsupportedNetworkError
from armlite.graph.graph import Origin
from armlite.optimizer.assign import Assignment, offer, spell_unsupported
from armlite.optimizer.candidate import Candidate
from armlite.optimizer.tracer import Tracer


@dataclass(frozen=True, kw_only=True)
class Unsupported:
    """A source layer that no backend takes, and the reason of each."""

    layer: str
    op: str
    refusals: Mapping[str, str]

    def __str__(self) -> str:
        reasons = "; ".join(f"{who}: {why}" for who, why in self.refusals.items())
        return f"no backend supports layer {self.layer!r} ({self.op}): {reasons}"


class Obstacles:
    def __init__(self) -> None:
        self.states: list[Assignment] = []
        """For each segment: its layers, with a backend for those that have one."""
        self.unchecked: dict[str, None] = {}
        self._forms: dict[Origin, str] = {}

    def add(
        self, tracer: Tracer, state: Assignment, candidates: Sequence[Candidate]
    ) -> "Obstacles":
        self.states.append(offer(state, candidates))
        self._forms.update((x._origins[0], str(error)) for x, error in tracer.refused.items())
        self.unchecked.update(dict.fromkeys(layer.name for layer in tracer.skipped))
        return self

    def unsupported(self, candidates: Sequence[Candidate]) -> list[Unsupported]:
        refusals: dict[Origin, dict[str, str]] = defaultdict(dict)
        for state in self.states:
            for layer in state.graph.layers:
                for source in () if layer in state.backends else layer.sources:
                    refusals[source._origins[0]].update(state.refusals[source.name])
        for origin, form in self._forms.items():
            refusals[origin] = {c.id: f"it is not supported when {form}" for c in candidates}
        return [Unsupported(layer=o.name, op=o.op, refusals=r) for o, r in refusals.items()]

    def require_none(self, candidates: Sequence[Candidate]) -> None:
        found = self.unsupported(candidates)
        if not found:
            return
        alike: dict[str, list[str]] = defaultdict(list)
        for origin, form in self._forms.items():
            alike[f"{origin.op}, when {form}"].append(repr(origin.name))
        lines = [f"  {what}: {abridged(names, 8)}" for what, names in alike.items()]
        lines[:0] = ["the network needs what is not supported:"] * bool(lines)
        lines += spell_unsupported(self.states, candidates)
        first = next(iter(self._forms)).name if self._forms else found[0].layer
        raise UnsupportedNetworkError("\n".join(lines), layer=first)
