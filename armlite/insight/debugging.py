"""A callback for the tensors inside a model."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from armlite.errors import require
from armlite.graph.graph import Layer
from armlite.graph.network import Network
from armlite.graph.tensor import Array
from armlite.insight.subject import layers_of, opened
from armlite.readers import Source


def debug(
    source: Source | Network,
    inputs: Any = None,
    *,
    callback: Callable[[str, Array], object],
    layers: Collection[str] | None = None,
    **keywords: Any,
) -> dict[str, Array]:
    """Run once, call `callback(name, array)` for each layer's result, and return the outputs.

    The arrays have the layout and type that the model gives them. `layers` names the layers to
    show; by default it is all that depend on an input. A layer in a loop is shown for each pass.
    Takes the keywords of `load`.
    """
    require(callable(callback), f"callback must be a function, not {callback!r}")
    require(
        layers is None or (isinstance(layers, Collection) and not isinstance(layers, str)),
        f"layers must be a list of names, not {layers!r}",
    )
    network = layers_of(source, "debug", keywords)
    live = {layer.name for layer in network._graph().pruned().layers}
    shown = exposed(network, [name for name in layers or () if name not in live])
    shown._watcher = watcher = _Watcher({*_computed(network)} if layers is None else None, layers)
    with opened(shown, inputs, keywords) as subject:
        for name in layers or ():
            require(name in watcher.seen, f"network.layers has no layer {name!r}")
        results = subject.model.run(subject.inputs)
    for name, value in watcher.values:
        callback(name, value)
    return {name: results[name] for name in network.outputs if name in results}


@dataclass
class _Watcher:
    computed: Collection[str] | None
    named: Collection[str] | None
    seen: set[str] = field(default_factory=set)
    values: list[tuple[str, Array]] = field(default_factory=list)

    def wants(self, layer: Layer, *, is_inner: bool, is_constant: bool) -> bool:
        self.seen.add(layer.name)
        if self.computed is None:
            return layer.name in (self.named or ())
        return not is_constant if is_inner else layer.name in self.computed

    def show(self, name: str, value: Array) -> None:
        self.values.append((name, value))


def exposed(network: Network, layers: Collection[str]) -> Network:
    """A copy with further outputs: the results of those of `layers` that are in no subgraph."""
    twin, wanted = copy.copy(network), set(layers)
    twin._outputs = dict(network.outputs)
    for tensor in (t for layer in network.layers if layer.name in wanted for t in layer.outputs):
        output = tensor.name
        while output in twin._outputs:
            output += "'"
        twin._outputs[output] = tensor
    return twin


def _computed(network: Network) -> list[str]:
    graph = network._graph().pruned()
    varying, names = set(graph.inputs.values()), []
    for layer in graph.layers:
        if not varying.isdisjoint(layer.inputs):
            varying.update(layer.outputs)
            names.append(layer.name)
    return names
