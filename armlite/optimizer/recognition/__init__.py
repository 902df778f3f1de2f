"""Finding the layers that spell out a whole operator."""

from collections.abc import Callable, Collection, Iterable, Iterator

from armlite import ops
from armlite.backend import SubgraphView
from armlite.graph.emitter import Memo
from armlite.graph.graph import Layer
from armlite.optimizer.recognition import attention, gelu, norms, packed, rotary
from armlite.optimizer.recognition.match import Match, is_sealed

# In the order in which they get the layers. Each may give several matches that share layers.
_FINDERS: dict[tuple[type, ...], Callable[[SubgraphView, Memo], Iterable[Match]]] = {
    (ops.LayerNorm, ops.RmsNorm): norms.find,
    (ops.Gelu,): gelu.find,
    (ops.RotaryEmbedding,): rotary.find,
    (ops.Attention,): attention.find,
    (ops.PackedFullyConnected,): packed.find,
}


def recognize(view: SubgraphView, kinds: Collection[type], memo: Memo) -> Iterator[Match]:
    """Operators of those classes, none sharing a layer with another."""
    taken: set[Layer] = set()
    for found_kinds, find in _FINDERS.items():
        for match in find(view, memo) if any(kind in kinds for kind in found_kinds) else ():
            is_free = taken.isdisjoint(match.layers)
            if type(match.op) in kinds and is_free and is_sealed(view, match):
                taken.update(match.layers)
                yield match
