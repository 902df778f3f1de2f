"""The stand-in for an operator of a model file that only a plugin can give a meaning."""

from dataclasses import dataclass

from armlite.graph.op import Op
from armlite.graph.tensor import Quantization, TensorInfo


@dataclass(frozen=True, kw_only=True)
class Custom(Op):
    """A custom operator as the file has it. The tracer swaps in a backend's own operator."""

    code: str
    options: bytes
    declared_outputs: tuple[TensorInfo, ...]
    input_quantizations: tuple[Quantization | None, ...] = ()

    @property
    def name(self) -> str:
        return self.code

    @property
    def output_count(self) -> int:
        return len(self.declared_outputs)

    def infer(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return self.declared_outputs
