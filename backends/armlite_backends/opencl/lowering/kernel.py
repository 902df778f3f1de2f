"""Collecting the operands and sizes of one kernel, and rendering it."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import armlite_kernels
from armlite.backend import Tensor
from armlite_backends.opencl.launch.plan import Launch
from armlite_backends.opencl.lowering.operands import (
    C_TYPES,
    Operand,
    ceil_div,
    channels_of,
    merge_axes,
    register_type,
)
from armlite_backends.opencl.lowering.setting import Setting
from armlite_backends.opencl.sizes import divides, usual, varies

PLACEHOLDER = "NAME_FROM_DIGEST"


class Kernel:
    """A kernel of one family, which writes `width` channels at a time."""

    def __init__(self, family: str, width: int, setting: Setting) -> None:
        self.family, self.width, self.setting, self.target = family, width, setting, setting.target
        # With indices as wide as its pointers, a CPU folds constant steps into its loads.
        self.index_type = "long" if self.target.is_cpu else "int"
        self.tensors: list[Tensor] = []
        self._operands: list[Operand] = []
        self._sizes: dict[str, int] = {}
        self._own_functions = False

    def operand(
        self,
        name: str,
        tensor: Tensor,
        *,
        written: bool = False,
        width: int | None = None,
        channels: int | None = None,
        read_as: DTypeLike | None = None,
        zero_point: int = 0,
    ) -> Operand:
        """Make `tensor` an argument, seen as rows of `channels`: by default, of its last axis.

        Integers may be `read_as` a wider type, less their `zero_point`, and floats as halves.
        """
        info, width = tensor.info, width or self.width
        channels = channels or channels_of(info.shape)
        self.sizes(**{f"{name}_channels": channels})
        if tensor in self.setting.images:
            self.sizes(**{f"{name}_pixels": info.shape[2]})
        if tensor in self.setting.places:
            whole, start = self.setting.places[tensor]
            self.sizes(**{f"{name}_pitch": whole.info.shape[-1], f"{name}_start": start})
        self.tensors.append(tensor)
        dtype = info.dtype if read_as is None or info.dtype.kind == "f" else np.dtype(read_as)
        scalar = "half" if read_as == "float16" else register_type(dtype)
        self._operands.append(
            Operand(
                name=name,
                stored=C_TYPES[self.setting.stored(tensor).name],
                scalar=scalar,
                vector=f"{scalar}{width}" if width > 1 else scalar,
                width=width,
                ragged=not divides(width, channels),
                converted=scalar != register_type(info.dtype),
                zero_point=zero_point,
                packed=self.target.is_cpu,
                image=tensor in self.setting.images,
                written=written,
                placed=tensor in self.setting.places,
                constant=tensor.is_constant,
                ring=self.setting.rings.get(tensor, 0),
            )
        )
        return self._operands[-1]

    def functions(self) -> str:
        """The suffix of exp and erf: that of ours in functions.cl, or none for the driver's."""
        self._own_functions = self.target.is_cpu
        return f"_{self.width}" if self._own_functions else ""

    def sizes(self, **sizes: int) -> None:
        self._sizes.update(sizes)

    def windows(self, rows: Any, columns: Any) -> None:
        """The sizes of a sliding window, as y_taps, x_stride and so on."""
        for axis, window in (("y", rows), ("x", columns)):
            self.sizes(**{f"{axis}_{field}": value for field, value in vars(window).items()})

    def terms(self, name: str, sizes: Sequence[int], steps: Sequence[int]) -> list[str]:
        """Names for the `offset` macro, which maps a flat index over `sizes` through `steps`."""
        merged = merge_axes(sizes, steps)
        names = [f"{name}{axis}" for axis in range(len(merged))]
        for axis, (term, (size, step)) in enumerate(zip(names, merged, strict=True)):
            unit = math.prod(inner for inner, _ in merged[axis + 1 :])
            self.sizes(**{f"{term}_unit": unit, f"{term}_size": size, f"{term}_step": step})
        return names

    def source(self, name: str, mapping: str, parameters: Mapping[str, Any]) -> str:
        return armlite_kernels.render(
            self.family,
            name=name,
            operands=self._operands,
            sizes={name: size for name, size in self._sizes.items() if not varies(size)},
            arguments=[name for name, size in self._sizes.items() if varies(size)],
            mapping=mapping,
            most_lanes=self.target.work_group,
            width=self.width,
            own_functions=self._own_functions,
            index=self.index_type,
            **{"in_place": False, **{t.name: t for t in self._operands}, **parameters},
        )

    def launch(
        self,
        positions: Sequence[int],
        items: int,
        work: int,
        cooperative: bool,
        parameters: Mapping[str, Any],
    ) -> Launch:
        """The launch for `items` pieces of about `work` vector operations each."""
        target = self.target
        work_items, mapping = items, "group" if cooperative else "each"
        if target.is_cpu:
            wanted = target.work_items if usual(items * work) > target.sharing_cost else 1
            self.sizes(share=ceil_div(items, wanted))
            work_items, mapping = ceil_div(items, self._sizes["share"]), "share"
        elif self._sizes.get("split", 1) > 1:
            work_items, mapping = items * self._sizes["split"], "split"
        name, source = named(self.family, self.source(PLACEHOLDER, mapping, parameters))
        return Launch(
            name=name,
            source=source,
            tensors=tuple(positions),
            sizes=tuple(int(size) for size in self._sizes.values() if varies(size)),
            work_items=int(work_items),
            work_group=target.work_group,
            cooperative=mapping == "group",
            pieces=int(work_items),
        )


def named(family: str, source: str) -> tuple[str, str]:
    """A name made from the source, so that equal kernels are built once, and the source with it."""
    name = f"{family}_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    return name, source.replace(PLACEHOLDER, name)
