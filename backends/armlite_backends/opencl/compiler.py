"""From a view to substitutions: fuse, choose storages, lower, build."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from armlite import ops
from armlite.backend import (
    Failure,
    Layer,
    OptimizationViews,
    SubgraphView,
    Substitution,
    Tensor,
    TensorInfo,
)
from armlite_backends.opencl.launch.plan import Plan
from armlite_backends.opencl.lowering import LOWERINGS
from armlite_backends.opencl.lowering.chain import lower_chain
from armlite_backends.opencl.lowering.group import Group
from armlite_backends.opencl.lowering.setting import Setting
from armlite_backends.opencl.memory.images import ImageFactory
from armlite_backends.opencl.passes.concat_in_place import find_places, join
from armlite_backends.opencl.passes.float16 import choose_halves, find_wide
from armlite_backends.opencl.passes.fusion import fuse, head
from armlite_backends.opencl.sizes import varies
from armlite_backends.opencl.targets.cpu.chaining import Chain, find_chains

# OpenCL promises eight images for a kernel to write.
_MOST_WRITTEN_IMAGES = 8

Tune = Callable[[list[Chain], Setting, Callable[[], set[Tensor]]], tuple[list[Chain], Setting]]


def compile_view(
    view: SubgraphView,
    setting: Setting,
    build: Callable[[Sequence[Plan]], tuple[list[Plan], dict[str, str]]],
    fits_image: Callable[[TensorInfo], bool],
    tune: Tune | None = None,
) -> OptimizationViews:
    """A group that fails to build changes how tensors can be stored, so the rest are redone."""
    chains = find_chains(
        view,
        [view.subview(layers) for layers in fuse(view, 4 if setting.target.is_cpu else 0)],
        setting,
    )
    if setting.float16:
        setting = replace(setting, wide=find_wide(view, setting.remember))
    failures: list[Failure] = []
    while True:
        parts = [part for chain in chains for part in chain.parts]
        setting = _with_storages(view, parts, setting, fits_image)
        tuned = chains
        if tune is not None:
            tuned, setting = tune(chains, setting, partial(_choose_images, view, parts, fits_image))
        places = find_places(view, tuned, setting)
        substitutions = [lower(view, chain, replace(setting, places=places)) for chain in tuned]
        joined = _in_running_order(view, join(substitutions, places))
        plans, logs = build([substitution.payload for substitution in joined])
        if not logs:
            return OptimizationViews(
                substitutions=[replace(s, payload=p) for s, p in zip(joined, plans, strict=True)],
                failures=failures,
                factories=dict.fromkeys(setting.images, ImageFactory.id),
                dtypes={t: "float16" for t in setting.halves if t not in places},
            )
        for chain, substitution in zip(tuned, substitutions, strict=True):
            broken = [logs[k.name] for k in substitution.payload.launches if k.name in logs]
            if broken:
                failures.append(Failure(layers=substitution.layers, reason=broken[0]))
                chains = [c for c in chains if c.parts[0] not in chain.parts]


def lower_group(part: SubgraphView, setting: Setting) -> Group:
    group, first = Group(part, setting), head(part)
    if any(t.info.size or t.info.data_dependent for t in first.outputs):
        LOWERINGS[type(first.op)].run(group, first)
    return group


def lower(view: SubgraphView, chain: Chain, setting: Setting) -> Substitution:
    if len(chain.parts) > 1:
        whole = view.subview(layer for part in chain.parts for layer in part.layers)
        return lower_chain(whole, chain.parts, chain.bands, setting)
    return lower_group(chain.parts[0], setting).substitution()


def _in_running_order(view: SubgraphView, parts: Sequence[Substitution]) -> list[Substitution]:
    position = {layer: index for index, layer in enumerate(view.layers)}
    return sorted(parts, key=lambda part: max(position[layer] for layer in part.layers))


def _with_storages(
    view: SubgraphView,
    parts: Sequence[SubgraphView],
    setting: Setting,
    fits_image: Callable[[TensorInfo], bool],
) -> Setting:
    halves: set[Tensor] = set()
    if setting.float16:
        ours = view.subview(layer for part in parts for layer in part.layers)
        halves = choose_halves(ours, [t for part in parts for t in part.outputs], setting.wide)
    images = _choose_images(view, parts, fits_image) if setting.target.images else set()
    return replace(setting, halves=halves, images=images)


def _choose_images(
    view: SubgraphView, parts: Sequence[SubgraphView], fits: Callable[[TensorInfo], bool]
) -> set[Tensor]:
    """The tensors that only kernels which work on whole texels write and read."""
    able = {
        layer
        for part in parts
        if _works_on_texels(head(part)) and len(part.outputs) <= _MOST_WRITTEN_IMAGES
        for layer in part.layers
    }
    leaving = set(view.outputs)

    def read_as_image(tensor: Tensor, reader: Layer) -> bool:
        if reader.op.elementwise:
            return reader in able and tensor.info.shape == reader.outputs[0].info.shape
        return reader in able and tensor not in reader.inputs[1:]

    return {
        tensor
        for part in parts
        for tensor in part.outputs
        if head(part) in able
        and tensor not in leaving
        and fits(tensor.info)
        and not varies(tensor.info.size)  # An image cannot lie in the memory of a range.
        and all(read_as_image(tensor, reader) for reader in view.readers(tensor))
    }


def _works_on_texels(layer: Layer) -> bool:
    op = layer.op
    if isinstance(op, ops.Conv2d | ops.TransposeConv2d):
        return op.groups == 1
    if isinstance(op, ops.DepthwiseConv2d):
        return layer.inputs[0].info.shape[3] == layer.outputs[0].info.shape[3]
    return op.elementwise or isinstance(op, ops.Pooling2d | ops.Resize)
