"""A plan's kernels with their arguments bound, ready to be enqueued."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import pyopencl as cl

from armlite.backend import ProfileEvent, WorkloadContext
from armlite_backends.opencl.driver.kernel_timer import KernelTimer
from armlite_backends.opencl.driver.stream import Stream
from armlite_backends.opencl.launch.binding import Bound, Call, bind
from armlite_backends.opencl.launch.plan import Plan
from armlite_backends.opencl.launch.programs import Programs
from armlite_backends.opencl.targets.cpu import batch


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
    def _bound(self) -> list[Bound]:
        return _bind(self._stream, self._programs, self._calls())

    def __call__(self) -> None:
        _enqueue(self._stream, self._bound, self.plan.flush_interval)
        if self.plan.counted_axis is not None:
            self._report_shape(self.plan.counted_axis)

    def profile(self, timer: KernelTimer) -> list[ProfileEvent]:
        """Run on the timer's queue, and give the time of each kernel."""
        self._stream.wait()
        apart = [b for call in self._calls() for b in _bind(self._stream, self._programs, [call])]
        self._stream.admit_new_kernels()
        times = timer.seconds([(b.kernel, b.total, b.group) for b in apart], self.what)
        if self.plan.counted_axis is not None:
            self._report_shape(self.plan.counted_axis)
        return [
            ProfileEvent(name=launch.name, seconds=seconds)
            for launch, seconds in zip(self.plan.launches, times, strict=True)
        ]

    def _calls(self) -> list[Call]:
        handles = [*self._context.inputs, *self._context.outputs, *self._context.scratch]
        return [Call(x, [handles[i] for i in x.tensors], self.what) for x in self.plan.launches]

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
    bound: list[Bound] = []
    for batched, group in itertools.groupby(workloads, lambda w: w.batched):
        if batched:
            bound += _bind(stream, programs, [call for w in group for call in w._calls()])
        else:
            bound += [entry for workload in group for entry in workload._bound]
    return functools.partial(_enqueue, stream, bound, workloads[0].plan.flush_interval)


def _enqueue(stream: Stream, bound: Sequence[Bound], flush_interval: int) -> None:
    if stream.new_kernels:
        stream.admit_new_kernels()
    queue, commands, enqueue = stream.queue, stream.pending.commands, cl.enqueue_nd_range_kernel
    for kernel, total, group, what, _ in bound:
        commands.append((enqueue(queue, kernel, total, group), what))
        if flush_interval and len(commands) % flush_interval == 0:
            queue.flush()


def _bind(stream: Stream, programs: Programs, calls: Sequence[Call]) -> list[Bound]:
    if any(call.launch.function is not None for call in calls):
        return batch.bind_all(stream, programs, calls)
    return [bind(stream.device, programs, call) for call in calls]
