"""What the host does between two segments of a run: branches, loops and sequences."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armlite.errors import require
from armlite.graph.graph import Graph
from armlite.graph.host import Pass, Value, Values, stays_known
from armlite.graph.limits import Budget
from armlite.graph.tensor import TensorInfo
from armlite.runtime.values import RunValue


class RunHost:
    """For one layer. `call` runs a subgraph of it, and `budget` is that of the whole run."""

    def __init__(self, call: Callable[[Graph, Values], Values], budget: Budget) -> None:
        self._call, self._budget = call, budget

    def known(self, value: Any) -> Value:
        return RunValue.of(value if isinstance(value, np.ndarray) else value.fetch(), known=True)

    def counter(self, number: int) -> Value:
        return self.known(np.array(number, np.int64))

    def call(self, graph: Graph, values: Values) -> Values:
        return self._call(graph, values)

    def choose(self, condition: Value, graphs: Sequence[Graph], values: Values) -> Values:
        return self._call(graphs[bool(_number(condition, "condition"))], values)

    def repeat(
        self, step: Pass, carried: Values, count: int | Value | None, condition: Value | None
    ) -> tuple[Values, list[Values]]:
        most = _number(count, "count") if isinstance(count, Value) else count
        if most is not None and condition is None:
            self._budget.check_iterations(self._budget.iterations + most)
        carried, rows, nbytes = list(map(self._plain, carried)), list[Values](), 0
        for number in itertools.count() if most is None else range(most):
            if condition is not None and not _number(condition, "condition"):
                break
            self._budget.add_iteration()
            condition, results, row = step(number, carried)
            carried = list(map(self._plain, results))
            rows.append([RunValue.of(value.fetch()) for value in row])
            nbytes += sum(value.info.nbytes for value in row)
            self._budget.check_total(nbytes)
        return carried, rows

    def part(self, value: Any, start: int, stop: int) -> Value:
        return RunValue.of(value.fetch()[start:stop])

    def join(self, values: Sequence[Any], axis: int, *, stack: bool = False) -> Value:
        require(values, "its sequence is empty")
        require(len({v.info.dtype for v in values}) == 1, "its tensors must have one type")
        count = sum(value.info.size for value in values)
        self._budget.check_tensor(TensorInfo((count,), values[0].info.dtype))
        arrays = [value.fetch() for value in values]
        return RunValue.of(np.stack(arrays, axis) if stack else np.concatenate(arrays, axis))

    def item(self, sequence: Sequence[Value], position: Value) -> Value:
        index, count = _number(position, "position"), len(sequence)
        require(-count <= index < count, f"a sequence of {count} has no position {index}")
        return sequence[index]

    def length(self, sequence: Sequence[Value]) -> Value:
        return self.counter(len(sequence))

    def _plain(self, value: Any) -> Any:
        """What a loop carries is no constant, or each pass would be compiled for its own."""
        if isinstance(value, tuple) or (value.constant is None and value.known is None):
            return value
        return RunValue.of(value.fetch(), known=stays_known(value.info))


def _number(value: Any, role: str) -> int:
    require(value.info.size == 1, f"its {role} must be one value, and not {value.info}")
    return int(value.fetch().item())
