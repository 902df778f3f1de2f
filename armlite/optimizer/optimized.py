"""What the optimizer gives to its user."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import BinaryIO

from armlite.graph.network import spell_ports
from armlite.graph.tensor import TensorInfo
from armlite.memory.manager import MemoryReport
from armlite.optimizer.planning import Build
from armlite.optimizer.schedule import Edge
from armlite.optimizer.specialization import Placement

Target = str | os.PathLike[str] | BinaryIO


class OptimizedNetwork:
    """A network that is ready to load, any number of times."""

    def __init__(
        self,
        made: Build,
        write: Callable[[Build, Target], None],
        forecast: Callable[[Build], MemoryReport],
    ) -> None:
        self._build, self._write, self._forecast = made, write, forecast

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """With the shapes that are ready at load, or else open as they were declared."""
        request, ready = self._build.request, self._build.ready or {}
        return {
            name: info.with_shape(ready.get(name, info.shape))
            for name, info in request.rules.declared.items()
            if name not in request.state
        }

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        """For the shapes in `inputs`. None is a size that follows open ones, or the data."""
        request = self._build.request
        return {
            name: replace(info, quantization=request.outputs[name])
            for name, info in self._build.outputs.items()
            if name not in request.state.values()
        }

    @property
    def placement(self) -> list[Placement]:
        """One record for each source layer that runs, in running order."""
        return self._build.placement

    @property
    def edges(self) -> list[Edge]:
        """One record for each tensor that a layer reads. A fused group is named by its first."""
        build = self._build
        compiled = build.specializations if build.survey else build.specializations[:1]
        return [edge for specialization in compiled for edge in specialization.schedule.edges]

    @property
    def memory(self) -> MemoryReport:
        """What `load` takes with its default keywords. Asking takes no memory."""
        return self._forecast(self._build)

    def save(self, target: Target) -> None:
        """Write an engine to a path or a binary stream. `armlite.load` opens it."""
        self._write(self._build, target)

    def __repr__(self) -> str:
        ports = spell_ports(self.inputs, self.outputs)
        return f"<OptimizedNetwork on {spell_backends(self.placement)}, {ports}>"


def spell_backends(records: Sequence[Placement]) -> str:
    return " + ".join(dict.fromkeys(record.backend for record in records)) or "no backend"
