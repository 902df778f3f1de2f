"""A backend as the optimizer sees it, for one network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from armlite.backend import Backend, CustomOperatorContext, HandleFactory, LayerContext
from armlite.errors import blame, require
from armlite.graph.graph import Layer
from armlite.graph.limits import Limits
from armlite.graph.op import Op
from armlite.graph.symbols import has_sizes
from armlite.graph.tensor import Tensor, TensorInfo
from armlite.ops.custom import Custom


class NeedsWholeNumbers(BaseException):
    """A backend that takes no `Size` was about to see one. No `blame` may catch this."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    backend: Backend
    options: Mapping[str, Any]
    precision: str
    factories: tuple[HandleFactory, ...]
    """Those that its allocator can supply, in order of preference."""
    max_threads: int
    limits: Limits
    """Those of its runtime."""

    offered_sizes: bool = False
    """The layers that it is asked about may have a `Size`."""

    @property
    def takes_sizes(self) -> bool:
        return self.backend.capabilities.run_time_sizes

    @property
    def id(self) -> str:
        return self.backend.id

    def refusal(self, layer: Layer) -> str | None:
        """Why the backend cannot take `layer`: by its capabilities, or else by its own word."""
        if self.offered_sizes and not self.takes_sizes:
            infos = [tensor.info for tensor in (*layer.inputs, *layer.outputs)]
            if has_sizes((layer.op, infos)) and not self._beyond_capabilities(layer):
                raise NeedsWholeNumbers
        culprit = f"backend {self.id!r} failed in check_layer for layer {layer}"
        with blame(culprit, code="backend_failed", layer=layer._source_name):
            reason = self._beyond_capabilities(layer) or self.backend.check_layer(
                LayerContext(layer=layer, options=self.options, precision=self.precision)
            )
            require(
                reason is None or (isinstance(reason, str) and reason),
                f"it must return a reason to refuse, or None, not {reason!r}",
            )
        return reason

    def _beyond_capabilities(self, layer: Layer) -> str | None:
        capabilities = self.backend.capabilities
        if isinstance(layer.op, Custom):
            return "no plugin in use maps this custom operator"
        for tensor in (*layer.inputs, *layer.outputs):
            if not any(tensor.info.dtype == dtype for dtype in capabilities.dtypes):
                return f"it does not take {tensor.info.dtype} tensors"
        weights = [t for slot, t in enumerate(layer.inputs) if slot in layer.op.weight_inputs]
        if not capabilities.non_constant_weights and not all(t.is_constant for t in weights):
            return "it needs constant weights"
        return None


def resolve_custom(op: Op, inputs: Sequence[Tensor], candidates: Sequence[Candidate]) -> Op:
    """`op`, with a custom one replaced by that of the first backend to map it."""
    if not isinstance(op, Custom):
        return op
    labels = op.input_quantizations or [None] * len(inputs)
    for candidate in candidates:
        mapping = candidate.backend.custom_operators.get(op.code)
        if mapping is None:
            continue
        shapes = (x.info.shape for x in inputs)
        infos = tuple(
            TensorInfo(
                tuple(map(int, shape)) if has_sizes(shape) else shape,
                x.info.dtype,
                quantization=label,
            )
            for x, shape, label in zip(inputs, shapes, labels, strict=True)
        )
        with blame(f"backend {candidate.id!r} failed to map it"):
            mapped = mapping(CustomOperatorContext(code=op.code, options=op.options, inputs=infos))
            require(
                isinstance(mapped, Op) and mapped.output_count == op.output_count,
                f"it must return an operator with {op.output_count} output(s), not {mapped!r}",
            )
        return mapped
    return op
