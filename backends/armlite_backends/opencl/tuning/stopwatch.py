"""Timing candidates, and telling a faster one from noise."""

import statistics
import time
from typing import NamedTuple

import pyopencl as cl

from armlite_backends.opencl.driver.stream import Stream
from armlite_backends.opencl.tuning.bench import Trial

MARGIN = 0.95
"""A challenger must take less than this share of the holder's time."""

_HOPELESS, _ROUNDS_TO_GIVE_UP = 1.25, 3
_LEAST_SHARE_WON = 0.75
_SHORTEST_REAL_EVENT = 2e-8  # Rusticl says one nanosecond of every kernel.
_RUNS_BY_WALL_CLOCK = 8  # Enough that the wait at their end does not drown them.


class Race(NamedTuple):
    holder: float
    challenger: float
    won: bool


class Stopwatch:
    """It has a queue of its own, since profiling slows one down."""

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.stream = Stream(cl.CommandQueue(context, device, profiling))
        self._has_event_times = True

    def seconds(self, trial: Trial) -> float:
        if self._has_event_times:
            events = trial.workload.profile(self.stream.queue)
            total = sum(event.seconds for event in events)
            if total >= _SHORTEST_REAL_EVENT * len(events):
                return total
            # A real but coarse timer also ends up here, and is no better.
            self._has_event_times = False
        start = time.perf_counter()
        for _ in range(_RUNS_BY_WALL_CLOCK):
            trial.workload()
        self.stream.wait()
        return (time.perf_counter() - start) / _RUNS_BY_WALL_CLOCK

    def race(self, holder: Trial, challenger: Trial, rounds: int) -> Race:
        """They take turns, so that a change of clock rate or of load falls on both."""
        old: list[float] = []
        new: list[float] = []
        for trial in (holder, challenger):  # The device has idled while the compiler worked.
            self.seconds(trial)
        for count in range(1, rounds + 1):
            turns = [(holder, old), (challenger, new)]
            for trial, times in turns if count % 2 else reversed(turns):
                times.append(self.seconds(trial))
            if count >= _ROUNDS_TO_GIVE_UP and min(new) > _HOPELESS * min(old):
                break
        before, after = statistics.median(old), statistics.median(new)
        wins = sum(b < a for a, b in zip(old, new, strict=True))
        return Race(before, after, after < MARGIN * before and wins >= _LEAST_SHARE_WON * rounds)
