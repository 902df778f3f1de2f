"""What the readers' translators write layers with."""

from collections.abc import Sequence
from typing import Any

from armlite.graph.composite import Expansion
from armlite.graph.limits import NUMBER_BYTES
from armlite.graph.tensor import Array, Tensor
from armlite.ops.writer import LayerWriter


class Builder(LayerWriter):
    """A writer that can also ask the host for a tensor's values."""

    emitter: Expansion

    def sizes(self, x: Tensor) -> Array:
        """The values of a tensor that become sizes. Its integers may be `Size`s."""
        self.emitter.budget.expect_folded(NUMBER_BYTES * x.info.size)
        return self.emitter.known(x)

    def known(self, x: Tensor) -> Array:
        """The values of a tensor that become an attribute. Other values take another compile."""
        return self.sizes(x).astype(x.info.dtype, copy=False)

    def full(self, shape: Sequence[int], value: Any, dtype: Any) -> Tensor:
        return self.broadcast(self.constant(value, dtype), shape)

    def guard(self, faults: Tensor, message: str) -> None:
        """Make a run fail with `message` when any of `faults` is true."""
        if faults.info.size:
            self.emitter.guard(self.reduce("max", faults, keep_dims=False), message)
