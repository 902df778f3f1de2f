"""The payload of a fused group: plain data that says which kernels to launch, and on what."""

import json
from dataclasses import asdict, dataclass

LAYOUT = 1
"""Raise it when a plan's fields, or the way that they are run, change."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    name: str
    source: str
    tensors: tuple[int, ...]
    """Positions in the layer's inputs, outputs and scratch, taken as one list."""
    sizes: tuple[int, ...]
    work_items: int
    work_group: int
    cooperative: bool
    """Then `work_items` counts work-groups."""
    pieces: int
    """How many parts of the work can run side by side."""
    program: str = ""
    """The name under which the kernel cache may have its binary."""
    function: int | None = None
    """Its number in that program, if that is a batch."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    launches: tuple[Launch, ...]
    flush_interval: int
    batched: bool
    """Its launches may go into a batch."""
    counted_axis: int | None = None
    """The axis of a data-dependent output. Its size is the sum of the first scratch tensor."""

    @property
    def kernel_sources(self) -> dict[str, str]:
        """By file name, for `armlite explain`."""
        return {f"{launch.name}.cl": launch.source for launch in self.launches}

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Plan":
        fields = json.loads(data)
        launches = tuple(
            Launch(**{**entry, "tensors": tuple(entry["tensors"]), "sizes": tuple(entry["sizes"])})
            for entry in fields["launches"]
        )
        return cls(**{**fields, "launches": launches})
