"""One fused group on its way to a substitution."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from armlite import ops
from armlite.backend import Layer, SubgraphView, Substitution, Tensor, TensorInfo
from armlite_backends.opencl.launch.plan import Plan
from armlite_backends.opencl.lowering.epilogue import Epilogue
from armlite_backends.opencl.lowering.kernel import Kernel
from armlite_backends.opencl.lowering.setting import Setting
from armlite_backends.opencl.passes.fusion import head
from armlite_backends.opencl.sizes import usual, varies

_T = TypeVar("_T")
_WORK_GROUPS = (16, 32, 64, 128, 256)


class Pending(NamedTuple):
    kernel: Kernel
    items: int
    work: int
    cooperative: bool
    parameters: dict[str, Any]


class Group:
    """Gathers the launches of a group's first layer, and the tensors that they use.

    As a stage of a chain, its items must go through the output line by line.
    """

    def __init__(self, part: SubgraphView, setting: Setting) -> None:
        self.part, self.setting, self.remember = part, setting, setting.remember
        self.offers: dict[str, list[Any]] = {}
        """What it has been asked to choose among, each with the default first."""
        self._chosen = setting.choices.get(head(part), {})
        self.target = target = setting.target
        if not target.is_cpu:
            lanes = self.choose("work_group", [target.work_group, *_WORK_GROUPS])
            self.target = replace(target, work_group=lanes)
        self.counted_axis: int | None = None
        first = head(part)
        self.outputs = first.outputs if first.op.output_count > 1 else part.outputs
        self.pending: list[Pending] = []
        self._scratch: list[Tensor] = []

    def choose(self, name: str, candidates: Iterable[_T]) -> _T:
        """The first of the candidates, which must all be right, unless another was found faster."""
        self.offers[name] = offered = list(dict.fromkeys(candidates))
        return self._chosen[name] if self._chosen.get(name) in offered else offered[0]

    def computes(self, tensor: Tensor) -> bool:
        return tensor in head(self.part).outputs

    def sums_in_halves(self, x: Tensor, weights: Tensor, y: Tensor) -> bool:
        """Whether short stretches of a sum of products may be worked out in half arithmetic."""
        setting = self.setting
        wanted = setting.float16 and self.target.half_arithmetic
        return wanted and x in setting.halves and weights.is_constant and y not in setting.wide

    def width_for(self, channels: int) -> int:
        """The target's vector width, or a smaller one that holds all the channels."""
        return min(self.target.width, 1 << (usual(channels) - 1).bit_length())

    def joined(self, channels: int, vectors: int) -> int:
        """How many of a work-item's neighbouring `vectors` a GPU can take as one wider vector.

        The registers are the same, and a compiler has fewer addresses to work out. A texel has only
        four channels, and PoCL needs more alignment for eight halves than a tensor promises.
        """
        setting, tensors = self.setting, (*self.part.inputs, *self.part.outputs)
        plain = all(setting.stored(t) == "float32" and t not in setting.images for t in tensors)
        if self.target.is_cpu or not plain or varies(channels) or channels % 4:
            return 1
        return math.gcd(channels // 4, vectors, 4)

    def kernel(self, family: str, width: int) -> Kernel:
        return Kernel(family, width, replace(self.setting, target=self.target))

    def scratch(self, info: TensorInfo) -> Tensor:
        self._scratch.append(Tensor("scratch", info))
        return self._scratch[-1]

    def epilogue(
        self,
        kernel: Kernel,
        bias: Tensor | None = None,
        flat: tuple[int, ...] | None = None,
        done: Sequence[Layer] = (),
    ) -> Epilogue:
        """The rest of the group, for the kernel that computes its head, or the layers `done`."""
        first = done[-1] if done else head(self.part)
        rest = [layer for layer in self.part.layers if layer is not first and layer not in done]
        info = first.outputs[0].info
        sums = bool(first.op.weight_inputs) or isinstance(first.op, ops.BatchMatMul)
        exact = any(getattr(layer.op, "kind", None) in ("floor", "ceil") for layer in rest)
        inexact = sums and info.dtype.kind == "f" and not exact
        epilogue = Epilogue(kernel, flat or info.shape, flat is not None, inexact)
        if first.op.elementwise and not done:
            epilogue.apply(first)
        else:
            epilogue.start_from(first.outputs[0], bias)
        for layer in rest:
            epilogue.apply(layer)
        for tensor in self.outputs:
            epilogue.store(tensor)
        return epilogue

    def store(self, kernel: Kernel, y: Tensor, shape: tuple[int, ...] | None = None) -> Epilogue:
        """An epilogue that only writes `y`, taken as `shape`."""
        epilogue = Epilogue(kernel, y.info.shape if shape is None else shape)
        epilogue.start_from(y)
        epilogue.store(y)
        return epilogue

    def launch(
        self,
        kernel: Kernel,
        items: int,
        work: int = 4,
        cooperative: bool = False,
        **parameters: Any,
    ) -> None:
        """Add a launch of `items` pieces, each about `work` vector operations."""
        kernel.sizes(items=items)
        self.pending.append(Pending(kernel, items, work, cooperative, parameters))

    def substitution(self) -> Substitution:
        used = [tensor for entry in self.pending for tensor in entry.kernel.tensors]
        computed = [tensor for tensor in self.part.inputs if not tensor.is_constant]
        inputs = list(dict.fromkeys([*computed, *(t for t in used if t.is_constant)]))
        position = {t: i for i, t in enumerate([*inputs, *self.outputs, *self._scratch])}
        launches = tuple(
            e.kernel.launch([position[t] for t in e.kernel.tensors], *e[1:]) for e in self.pending
        )
        plan = Plan(
            launches=launches,
            flush_interval=self.target.flush_interval,
            batched=self.target.batched,
            counted_axis=self.counted_axis,
        )
        return Substitution(
            layers=self.part.layers,
            payload=plan,
            inputs=inputs,
            outputs=self.outputs,
            scratch=[tensor.info for tensor in self._scratch],
            in_place=head(self.part).op.elementwise,
        )
