"""The optimized graph as plain records, from which the table, the page and the DOT are made."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from armlite import ops
from armlite.backend.views import PreCompiled
from armlite.errors import blame, require
from armlite.graph.graph import Guard, Layer
from armlite.graph.tensor import Tensor
from armlite.optimizer.schedule import Slot, Step
from armlite.runtime.segments import LoadedSegment


@dataclass(frozen=True, kw_only=True)
class Node:
    """An input, an output, a copy between backends, or layers that run as one."""

    kind: Literal["input", "output", "copy", "layers"]
    step: int | None = None
    """Its turn in a run, from 1. Layers that only share their input's memory have none."""
    backend: str = ""
    layers: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    reads: tuple[int, ...] = ()
    """The positions of the nodes whose results it takes."""
    tensors: tuple[str, ...]
    types: tuple[str, ...]
    """Of the tensors that it gives, with their shapes."""
    kernels: tuple[str, ...] = ()

    def _lines(self) -> list[tuple[str, str]]:
        """What is done, and to what name."""
        return list(zip(self.ops, self.layers, strict=True)) or [(self.kind, self.tensors[0])]

    def _result(self) -> str:
        return self.types[-1] + (f" +{len(self.types) - 1}" if len(self.types) > 1 else "")


def nodes_of(resident: LoadedSegment) -> tuple[tuple[Node, ...], dict[str, str]]:
    """The nodes, each output straight after what gives it, and the source of their kernels."""
    flow = _Flow(resident)
    return tuple(flow.nodes), flow.sources


def operators_of(layer: Layer) -> tuple[str, ...]:
    """What `layer` does of each source layer, which may be only the transpose before a convolution.

    An elementwise family goes by its kind, as "add" or "relu".
    """
    names = []
    for origin in layer._origins:
        parts = [source.op for source in layer.sources if source._origins[0] == origin]
        working = [op for op in parts if not isinstance(op, ops.Reshape | ops.Transpose)] or parts[
            :1
        ]
        op = next((op for op in parts if op.name == origin.op), working[0])
        if op.name != origin.op and len(working) > 1:
            names.append(origin.op)
        else:
            names.append(str(getattr(op, "kind", op.name) if op.elementwise else op.name))
    return tuple(names)


class _Flow:
    def __init__(self, resident: LoadedSegment) -> None:
        self.nodes: list[Node] = []
        self.sources: dict[str, str] = {}
        self._givers: dict[Tensor | Slot, int] = {}
        assert resident.variant.specialization is not None
        state, steps = resident.variant.specialization.state, resident.schedule.steps
        self._outputs = {n: t for n, t in state.graph.outputs.items() if not isinstance(n, Guard)}
        self._turns = {step: turn for turn, step in enumerate(steps, start=1)}
        by_layer = {step.layer: step for step in steps}
        copies = {step.outputs[0]: step for step in steps if step.layer is None}
        for name, tensor in state.graph.inputs.items():
            self._add([tensor], [], kind="input", tensors=(str(name),))
        for layer in state.graph.layers:
            step = by_layer.get(layer)
            for slot in step.inputs if step else ():
                if slot in copies:
                    self._copy(copies.pop(slot))
            self._layer(layer, state.backends[layer], step)
        self._add_outputs(list(self._outputs.values()))  # Those that are constants.

    def _copy(self, step: Step) -> None:
        (slot,) = step.outputs
        self._givers[slot] = len(self.nodes)
        self.nodes.append(
            Node(
                kind="copy",
                step=self._turns[step],
                backend=step.backend,
                reads=self._positions([slot.tensor]),
                tensors=(slot.tensor.name,),
                types=(str(slot.tensor.info),),
            )
        )

    def _layer(self, layer: Layer, backend: str, step: Step | None) -> None:
        reads: Iterable[Tensor | Slot] = layer.inputs
        if step is not None:
            reads = [slot if slot in self._givers else slot.tensor for slot in step.inputs]
        self._add(
            layer.outputs,
            reads,
            kind="layers",
            step=step and self._turns[step],
            backend=backend,
            layers=tuple(origin.name for origin in layer._origins),
            ops=operators_of(layer),
            tensors=tuple(tensor.name for tensor in layer.outputs),
            kernels=self._kernels(layer, backend) if step else (),
        )

    def _add(self, gives: Iterable[Tensor], reads: Iterable[Tensor | Slot], **fields: Any) -> None:
        types = tuple(str(tensor.info) for tensor in gives)
        self.nodes.append(Node(reads=self._positions(reads), types=types, **fields))
        self._givers.update(dict.fromkeys(gives, len(self.nodes) - 1))
        self._add_outputs(gives)

    def _add_outputs(self, tensors: Iterable[Tensor]) -> None:
        for name in [name for name, tensor in self._outputs.items() if tensor in tensors]:
            tensor = self._outputs.pop(name)
            reads, types = self._positions([tensor]), (str(tensor.info),)
            self.nodes.append(Node(kind="output", reads=reads, tensors=(str(name),), types=types))

    def _positions(self, reads: Iterable[Tensor | Slot]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self._givers[read] for read in reads if read in self._givers))

    def _kernels(self, layer: Layer, backend: str) -> tuple[str, ...]:
        if not isinstance(layer.op, PreCompiled):
            return ()
        with blame(f"the kernel_sources of backend {backend!r} for layer {layer}"):
            sources = getattr(layer.op.payload, "kernel_sources", {})
            require(
                isinstance(sources, Mapping)
                and all(re.fullmatch(r"\w[\w.-]*", name) for name in sources)
                and all(isinstance(source, str) for source in sources.values()),
                "they must be a dict from plain file names to text",
            )
        self.sources.update(sources)
        return tuple(sources)
