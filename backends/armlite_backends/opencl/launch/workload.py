"""A plan's kernels with their arguments bound, ready to be enqueued."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from armlite.backend import ProfileEvent, WorkloadContext
from armlite_backends.opencl.driver.kernel_timer import KernelTimer
from armlite_backends.opencl.driver.stream import Stream
from armlite_backends.opencl.launch.plan import Launch, Plan
from armlite_backends.opencl.launch.programs import Programs
from armlite_backends.opencl.targets.cpu import batch


class _Bound(NamedTuple):
    kernel: cl.Kernel
    total: tuple[int]
    group: tuple[int]
    what: str
    kept: object = None
    """A kernel does not keep its arguments alive."""


class Workload:
    def __init__(
        self, stream: Stream, programs: Programs, context: WorkloadContext, plan: Plan | None = None
    ) -> None:
        self._stream, self._programs, self._context = stream, programs, context
        self.plan: Plan = plan or context.payload
        self.what = f"layer {context.layer}"
        self.batched = not all(launch.function is None for launch in self.plan.launches)
        self.batched |= self.plan.batched and not self.plan.launches
        if not self.batched:  # A batched one is likely to be joined.
            _ = self._bound

    @functools.cached_property
    def _bound(self) -> list[_Bound]:
        return _bind(self._stream, self._programs, self._calls())

    def __call__(self) -> None:
        _enqueue(self._stream, self._bound, self.plan.flush_interval)
        if self.plan.counted_axis is not None:
            self._report_shape(self.plan.counted_axis)

    def profile(self, timer: KernelTimer) -> list[ProfileEvent]:
        """Run on the timer's queue, and give the time of each kernel."""
        self._stream.wait()
        apart = [b for call in self._calls() for b in _bind(self._stream, self._programs, [call])]
        times = timer.seconds([(b.kernel, b.total, b.group) for b in apart], self.what)
        if self.plan.counted_axis is not None:
            self._report_shape(self.plan.counted_axis)
        return [
            ProfileEvent(name=launch.name, seconds=seconds)
            for launch, seconds in zip(self.plan.launches, times, strict=True)
        ]

    def _calls(self) -> list[tuple[batch.Call, str]]:
        handles = [*self._context.inputs, *self._context.outputs, *self._context.scratch]
        return [((x, [handles[i] for i in x.tensors]), self.what) for x in self.plan.launches]

    def _report_shape(self, axis: int) -> None:
        (output,), count = self._context.outputs, 0
        if self._context.scratch:
            counts = np.empty(self._context.scratch[0].shape, np.int32)
            self._context.scratch[0].read(counts)
            self._stream.wait()
            count = int(counts.sum())
        output.shape = (*output.info.shape[:axis], count, *output.info.shape[axis + 1 :])


def join(
    stream: Stream, programs: Programs, workloads: Sequence[Workload]
) -> Callable[[], None] | None:
    """Their launches with no call in between, which costs as much as a launch does."""
    if any(workload.plan.counted_axis is not None for workload in workloads):
        return None
    bound: list[_Bound] = []
    for batched, group in itertools.groupby(workloads, lambda w: w.batched):
        if batched:
            bound += _bind(stream, programs, [call for w in group for call in w._calls()])
        else:
            bound += [entry for workload in group for entry in workload._bound]
    return functools.partial(_enqueue, stream, bound, workloads[0].plan.flush_interval)


def _enqueue(stream: Stream, bound: Sequence[_Bound], flush_interval: int) -> None:
    queue, commands, enqueue = stream.queue, stream.pending.commands, cl.enqueue_nd_range_kernel
    for kernel, total, group, what, _ in bound:
        commands.append((enqueue(queue, kernel, total, group), what))
        if flush_interval and len(commands) % flush_interval == 0:
            queue.flush()


def _bind(
    stream: Stream, programs: Programs, calls: Iterable[tuple[batch.Call, str]]
) -> list[_Bound]:
    """Consecutive launches of one batch become one, as far as its arguments go."""
    stretches: list[tuple[list[batch.Call], set[Any], str]] = []
    for call, what in calls:
        launch = call[0]
        own = set() if launch.function is None else set(batch.memories([call]))
        if stretches and launch.function is not None:
            before, blocks, _ = stretches[-1]
            if before[0][0].program == launch.program and len(blocks | own) <= batch.BLOCKS:
                before.append(call)
                blocks |= own
                continue
        stretches.append(([call], own, what))
    bound = []
    for stretch, blocks, what in stretches:
        launch, handles = stretch[0]
        fits = launch.function is not None and len(blocks) <= batch.BLOCKS
        if not (fits and programs.load(launch.program, launch.program)):
            bound.append(_bind_alone(stream, programs, launch, handles, what))
        else:
            kernel = programs.kernel(launch.program)
            work_items, control = batch.bind(stream, kernel, stretch)
            what += " or one after it" * (len(stretch) > 1)
            bound.append(_Bound(kernel, (work_items,), (1,), what, control))
    return bound


def _bind_alone(
    stream: Stream, programs: Programs, launch: Launch, handles: Sequence[Any], what: str
) -> _Bound:
    arguments = [argument for handle in handles for argument in handle.kernel_arguments()]
    kernel = programs.kernel(launch.name, launch.source)
    for position, argument in enumerate([*arguments, *map(np.int32, launch.sizes)]):
        kernel.set_arg(position, argument)
    # A kernel that needs many registers has a lower limit than its device.
    limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, stream.device)
    limit = min(limit, stream.device.max_work_item_sizes[0])
    group = min(launch.work_group, 1 << (limit.bit_length() - 1))
    groups = launch.work_items if launch.cooperative else -(-launch.work_items // group)
    return _Bound(kernel, (groups * group,), (group,), what)
