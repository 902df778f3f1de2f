"""Operators that stand for others, as those of a model file do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from armlite.errors import ArmliteError
from armlite.graph.emitter import Emitter
from armlite.graph.graph import Graph
from armlite.graph.host import Effect
from armlite.graph.op import Op
from armlite.graph.tensor import Array, Tensor, TensorInfo

_T = TypeVar("_T")


class Expansion(Emitter, ABC):
    """What a composite writes its layers into. Any size in a shape may be a `Size`."""

    source: tuple[Op, Sequence[Tensor]]
    """The operator that is being expanded, and its inputs."""

    @abstractmethod
    def keeps(self, kind: type[Op]) -> bool:
        """Whether some backend wants operators of that class whole."""

    @abstractmethod
    def is_mapped(self, code: str) -> bool:
        """Whether some backend has that code among its custom operators."""

    @abstractmethod
    def on_the_host(self, tensor: Tensor) -> bool:
        """Whether `known` can give its values with no read from a device."""

    @abstractmethod
    def known(self, tensor: Tensor) -> Array:
        """Its values, of which integers may be `Size`s. It may end the part that is traced."""

    @abstractmethod
    def derived(self, function: Callable[..., Array], operands: Sequence[Tensor]) -> Array:
        """The few integers that `function` gives for the operands' values, as `Size`s.

        `known` would tie the trace to the very values of floats, and this does not.
        """

    @abstractmethod
    def settled(self, tensor: Tensor) -> Tensor:
        """A data-dependent tensor with its real shape."""

    @abstractmethod
    def effect(
        self,
        effect: Effect,
        operands: Sequence[Tensor],
        unless: Callable[[], Sequence[Tensor] | None] | None = None,
    ) -> Sequence[Tensor]:
        """What the host gets from `effect`, unless an `attempt` at `unless` gives the same.

        The first time, this ends the part that is traced. The operator is then expanded again in
        the next part, where the same call gives the results.
        """

    @abstractmethod
    def attempt(self, write: Callable[[], _T | None]) -> _T | None:
        """What `write` gives. If that is None, or it needs the host, its layers are taken back."""

    @abstractmethod
    def inline(
        self, graph: Graph, inputs: Sequence[Tensor], *, named: bool = True
    ) -> Sequence[Tensor]:
        """A subgraph's outputs. Its layers become part of this one, unless they need the host.

        If they are not `named`, reports show them under the name of the present layer.
        """

    @abstractmethod
    def guard(self, fault: Tensor, message: str) -> None:
        """Make a run fail with `message` when `fault`, one boolean, is true."""

    @abstractmethod
    def read_state(self, name: str, info: TensorInfo, fill: Any = 0) -> Tensor:
        """What was last written under `name`: in this run, in the one before, or else `fill`."""

    @abstractmethod
    def write_state(self, name: str, value: Tensor, *, resizes: bool = False) -> None:
        """Unless it `resizes` the state, `value` must be like what was read."""


@dataclass(frozen=True, kw_only=True)
class Composite(Op):
    """What it comes down to depends on shapes and constants, so the tracer expands it."""

    def expand(self, emitter: Expansion, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Add the layers. Every input has its shape, and `data` if it follows from constants."""
        raise NotImplementedError


class UnsupportedError(ArmliteError):
    """A valid operator in a form that cannot be expanded. The message completes "..., when"."""


class UnsupportedNetworkError(ArmliteError):
    """All that a network needs and cannot have. A reader gives the `network` as far as it got."""

    def __init__(self, message: str, *, layer: str | None = None, network: Any = None) -> None:
        super().__init__(message, code="unsupported", layer=layer)
        self.network = network


@dataclass(frozen=True, kw_only=True)
class Unreadable(Composite):
    """A file's operator that no reader has. It stays in the network so that reports can show it."""

    code: str
    outputs: int
    needs: str

    @property
    def name(self) -> str:
        return self.code

    @property
    def output_count(self) -> int:
        return self.outputs

    @property
    def _has_effects(self) -> bool:
        """For all that is known, it changes a variable."""
        return True

    def expand(self, emitter: Expansion, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        raise UnsupportedError(f"it needs {self.needs}")
