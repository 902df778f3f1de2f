"""Where each layer runs and why, what is fused or copied, and where each tensor lies."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rich.console import RenderableType

from armlite.errors import abridged
from armlite.insight import dot, page, text
from armlite.insight.flow import Node, nodes_of
from armlite.insight.memory_map import Arena, arenas_of
from armlite.insight.report import Report, UsedDevice, backends_of, device_lines
from armlite.insight.subject import Model, opened
from armlite.optimizer.specialization import Placement
from armlite.runtime.arena import MemoryReport


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """The layers of one operator that a backend left to others for one reason."""

    backend: str
    op: str
    reason: str
    layers: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(Report):
    model: str
    devices: tuple[UsedDevice, ...]
    placement: tuple[Placement, ...]
    refusals: tuple[Refusal, ...]
    nodes: tuple[Node, ...]
    """The optimized graph, in running order."""
    memory: MemoryReport
    arenas: tuple[Arena, ...]
    _kernels: Mapping[str, str]

    @property
    def kernels(self) -> dict[str, str]:
        """File name -> generated source, from the backends that generate any."""
        return dict(self._kernels)

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        return page.render(self)

    def to_dot(self) -> str:
        """The graph, for Graphviz."""
        return dot.render(self)

    def _summary(self) -> str:
        layers = len({record.layer for record in self.placement})
        kinds = Counter(node.kind for node in self.nodes)
        steps = sum(node.step is not None for node in self.nodes)
        fused = sum(node.kind == "layers" and len(node.layers) > 1 for node in self.nodes)
        return (
            f"{text.count(layers, 'layer')} in {text.count(steps, 'step')}, with "
            f"{text.count(fused, 'fused group')} and {text.count(kinds['copy'], 'copy', 'copies')}"
        )

    def _gist(self) -> str:
        return f"of {self.model} on {backends_of(self.devices)}: {self._summary()}"

    def _blocks(self) -> Iterator[RenderableType]:
        yield text.table(["step", "backend", "", "op", "~result", "~layer"], self._rows())
        yield text.line()
        for device in self.devices:
            counts = Counter(r.op for r in self.placement if r.backend == device.backend)
            listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
            yield from device_lines([device])
            yield text.line(f"  {counts.total()} of {len(self.placement)} layers: {listed}")
        for refusal in self.refusals:
            names = abridged([repr(name) for name in refusal.layers], 3)
            yield text.line(
                f"{refusal.backend} refused {refusal.op} {names}: {refusal.reason}", "yellow"
            )
        yield text.line(self._summary())
        yield text.line(
            f"{text.size(self.memory.activation_bytes)} of working memory (at most "
            f"{text.size(self.memory.peak_live_bytes)} in use at once), and "
            f"{text.size(self.memory.constant_bytes)} of constants"
        )

    def _rows(self) -> Iterator[list[str]]:
        for node in self.nodes:
            step = {"layers": "-"}.get(node.kind, "") if node.step is None else str(node.step)
            lines = node._lines()
            for index, (op, name) in enumerate(lines):
                first, last = index == 0, index == len(lines) - 1
                brace = "" if first and last else "/" if first else "\\" if last else "|"
                where = [step, node.backend] if first else ["", ""]
                yield [*where, brace, op, node._result() if last else "", name]


def explain(source: Model, **keywords: Any) -> Explanation:
    """Load a model, with the keywords of `load`, and say what became of it. It is not run."""
    with opened(source, None, keywords) as subject:
        resident, placement = subject.resident, tuple(subject.model.placement)
        nodes, kernels = nodes_of(resident)
        return Explanation(
            model=subject.name,
            devices=subject.devices,
            placement=tuple(replace(r, refusals=dict(r.refusals)) for r in placement),
            refusals=_refusals(placement),
            nodes=nodes,
            memory=subject.model.memory,
            arenas=arenas_of(resident),
            _kernels=kernels,
        )


def _refusals(placement: tuple[Placement, ...]) -> tuple[Refusal, ...]:
    alike: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for record in placement:
        for backend, reason in record.refusals.items():
            alike[backend, record.op, reason][record.layer] = None
    return tuple(
        Refusal(backend=backend, op=op, reason=reason, layers=tuple(layers))
        for (backend, op, reason), layers in alike.items()
    )
