"""Which programs the kernels of consecutive plans go into."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import armlite_kernels
from armlite.backend import SubgraphView, warn
from armlite_backends.opencl.launch.plan import Launch, Plan
from armlite_backends.opencl.launch.programs import Programs
from armlite_backends.opencl.lowering.kernel import PLACEHOLDER, named
from armlite_backends.opencl.sizes import usual
from armlite_backends.opencl.targets.cpu import batch

_LEAST_LAUNCHES = 4  # Fewer run sooner as kernels of their own.
_SECTION_SOURCE = 60_000  # Characters. Less is compiled before a worker has started.
_MOST_SECTIONS = 4
# Each section is one more launch in every run. Beside this many multiply-adds, that is little.
_SECTION_WORK = 125_000_000

Function = tuple[str, str, int, int]


def build_plans(
    programs: Programs, plans: Sequence[Plan], sections: int, max_threads: int
) -> tuple[list[Plan], dict[str, str]]:
    """The plans with their programs named, and the build log of each kernel that failed."""
    launches = [launch for plan in plans for launch in plan.launches]
    if len(launches) >= _LEAST_LAUNCHES and all(plan.batched for plan in plans):
        sources, placed = {}, []
        for section in _sections(launches, sections):
            functions = tuple(sorted(set(map(_function, section))))
            name, source = batch_source(functions)
            sources[name] = source
            numbers = {function[0]: number for number, function in enumerate(functions)}
            placed += [replace(x, program=name, function=numbers[x.name]) for x in section]
        log = programs.build_batches(sources, batch.EMPTY_TABLE, max_threads)
        if log is None:
            return _with_launches(plans, placed), {}
        logs = programs.build({x.name: x.source for x in launches}, max_threads)
        if not logs:
            warn("compile_failed", f"kernels run one by one, as a batch failed to build: {log}")
    else:
        logs = programs.build({x.name: x.source for x in launches}, max_threads)
    placed = [replace(x, program=programs.program_name(x.name), function=None) for x in launches]
    return _with_launches(plans, placed), logs


def most_sections(view: SubgraphView, cores: int) -> int:
    """How many batches it may be cut into. A convolution's work is its weights for each pixel."""
    work = sum(
        usual(math.prod(layer.outputs[0].info.shape[:-1])) * usual(layer.inputs[1].info.size)
        for layer in view.layers
        if layer.op.weight_inputs
    )
    return min(cores, _MOST_SECTIONS, work // _SECTION_WORK)


def is_built(programs: Programs, plan: Plan) -> bool:
    """Whether its programs are there, or could be made from binaries."""
    return all(
        programs.load(x.program, x.name if x.function is None else x.program) for x in plan.launches
    )


@functools.lru_cache(maxsize=16)  # Each shape of a range has the same batches again.
def batch_source(functions: tuple[Function, ...]) -> tuple[str, str]:
    source = armlite_kernels.render(
        "batch",
        name=PLACEHOLDER,
        sources=[source for _, source, _, _ in functions],
        functions=[(name, tensors, sizes) for name, _, tensors, sizes in functions],
        blocks=batch.BLOCKS,
        table_start=batch.TABLE_START,
    )
    return named("batch", source)


def _function(launch: Launch) -> Function:
    return launch.name, launch.source, len(launch.tensors), len(launch.sizes)


def _sections(launches: Sequence[Launch], most: int) -> list[list[Launch]]:
    """Stretches of about equal source, to be compiled side by side.

    A kernel that two of them use is compiled twice, so a network of like blocks stays whole.
    """
    total = sum({launch.name: len(launch.source) for launch in launches}.values())
    for count in range(min(most, total // _SECTION_SOURCE), 1, -1):
        for room in (total / count * slack for slack in (1.05, 1.15, 1.3)):
            sections: list[list[Launch]] = [[]]
            held: dict[str, int] = {}
            for launch in launches:
                if (
                    held
                    and launch.name not in held
                    and sum(held.values()) + len(launch.source) > room
                ):
                    sections.append([])
                    held = {}
                sections[-1].append(launch)
                held[launch.name] = len(launch.source)
            if len(sections) <= count:
                return sections
    return [list(launches)]


def _with_launches(plans: Sequence[Plan], launches: Sequence[Launch]) -> list[Plan]:
    remaining = iter(launches)
    return [replace(p, launches=tuple(next(remaining) for _ in p.launches)) for p in plans]
