"""What a model's file says of itself, apart from its layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from armlite.graph.tensor import Quantization


@dataclass(frozen=True, kw_only=True)
class Declared:
    """A tensor as the file declares it. An input or output has the network's name for it."""

    name: str
    index: int
    """Among a TFLite graph's tensors, or among an ONNX graph's inputs or outputs."""
    type: str | None
    """NumPy's name for its element type, where it has one."""
    shape: tuple[int | str | None, ...] | None
    """An open size is its name, or None. The shape is None if not even the rank is declared."""
    default_shape: tuple[int, ...] | None = None
    quantization: Quantization | None = None


@dataclass(frozen=True, kw_only=True)
class Header:
    """It is empty for a network that was built in Python."""

    format: str | None = None
    """Either "onnx" or "tflite"."""
    properties: Mapping[str, str | int] = field(default_factory=dict)
    """Such as "producer_name" and "description"."""
    inputs: tuple[Declared, ...] = ()
    outputs: tuple[Declared, ...] = ()
    tensors: tuple[Declared, ...] = ()
    """All those of a TFLite graph."""
    signatures: Mapping[str, Mapping[str, Mapping[str, int]]] = field(default_factory=dict)
    """For each key of a TFLite file: its "inputs" and "outputs", as tensor indices by name."""
    signature_keys: tuple[str, ...] = ()
    """Those whose graph this network is."""
