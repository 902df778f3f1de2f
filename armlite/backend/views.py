"""What a backend answers when it is given a subgraph to optimize."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from armlite.graph.graph import Layer
from armlite.graph.op import Op
from armlite.graph.tensor import Tensor, TensorInfo


def keep_as_tuples(record: object, *names: str) -> None:
    """Make tuples of these fields, since a generator would be empty once it had been checked."""
    for name in names:
        if getattr(record, name) is not None:
            object.__setattr__(record, name, tuple(getattr(record, name)))


@dataclass(frozen=True, kw_only=True)
class Substitution:
    """Layers that become one PreCompiled layer, whose workload gets `payload`.

    `inputs` and `outputs` give the order of its handles, and default to the layers' boundary.
    Constants may be left out of `inputs`, or new ones put in: packed weights, say.
    """

    layers: Sequence[Layer]
    payload: Any
    inputs: Sequence[Tensor] | None = None
    outputs: Sequence[Tensor] | None = None
    scratch: Sequence[TensorInfo] = ()
    in_place: bool = False
    """The one output may share the bytes of an input of its shape."""

    def __post_init__(self) -> None:
        keep_as_tuples(self, "layers", "inputs", "outputs", "scratch")


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Layers that could not be compiled. They go to the next backend."""

    layers: Sequence[Layer]
    reason: str

    def __post_init__(self) -> None:
        keep_as_tuples(self, "layers")


@dataclass(frozen=True, kw_only=True)
class OptimizationViews:
    """The layers that are in no substitution and no failure are the untouched ones."""

    substitutions: Sequence[Substitution] = ()
    failures: Sequence[Failure] = ()
    factories: Mapping[Tensor, str] = field(default_factory=dict)
    """A handle factory for tensors that stay inside the view, such as one for images."""
    dtypes: Mapping[Tensor, str] = field(default_factory=dict)
    """Another type to store such tensors in, where only substitutions write and read them."""

    def __post_init__(self) -> None:
        keep_as_tuples(self, "substitutions", "failures")


@dataclass(frozen=True, kw_only=True)
class PreCompiled(Op):
    """The operator of a substituted layer."""

    payload: Any
    replaced: tuple[Op, ...]
    scratch: tuple[TensorInfo, ...]
    in_place: bool
    same_tensors: bool
    """It stands for one layer and kept that layer's inputs and outputs, in order."""
    multiply_adds: int = 0
    """Of the layers that it stands for, whose shapes are gone."""
    _work: tuple[tuple[str, int], ...] = ()
    """Those multiply-adds, by the name of the user's layer."""
