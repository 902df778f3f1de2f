"""Branches and loops. They are decided and unrolled when shapes are known."""

import itertools
from collections.abc import Sequence

import numpy as np

from armlite.errors import require
from armlite.graph.composite import UnsupportedError
from armlite.graph.tensor import Tensor
from armlite.ops.checks import require_axis
from armlite.readers.onnx.body import expand_body
from armlite.readers.onnx.node import Node, Translator
from armlite.readers.onnx.passes import MOST_ITERATIONS, Passes, stays_true


def _truth(node: Node, condition: Tensor) -> bool:
    require(condition.info.size == 1, "its condition must be one boolean")
    return bool(node.known(condition, "condition").item())


def _if(node: Node) -> list[Tensor]:
    branches = node.attribute("else_branch"), node.attribute("then_branch")
    body = branches[_truth(node, node.input())]
    require(len(body.outputs) == node.output_count, "its branch has another number of outputs")
    return expand_body(node.emitter, body, [], node.outer)


def _stack(node: Node, parts: Sequence[Tensor], axis: int) -> Tensor:
    return node.concat([node.with_unit_axis(part, axis) for part in parts], axis)


def _loop(node: Node) -> list[Tensor]:
    body, limit, states = node.attribute("body"), node.number(0, "M"), node.inputs(2)
    given = node.optional(1)
    condition = given or node.constant(True)
    most = MOST_ITERATIONS + 1 if limit is None else limit
    goes_on = limit is not None if given is None else stays_true(node, body)
    certain = most if most > 0 and goes_on and _truth(node, condition) else 0
    passes = Passes(node, body, min(certain, MOST_ITERATIONS), len(body.outputs[1 + len(states) :]))
    rows: list[list[Tensor]] = []
    for time in itertools.count() if limit is None else range(limit):
        if given is not None and not _truth(node, condition):
            break
        if max(time + 1, certain) > MOST_ITERATIONS:
            raise UnsupportedError(f"it runs more than {MOST_ITERATIONS} times")
        operands = [node.constant(time, np.int64), condition, *states]
        condition, *results = passes.write(operands, slice(1, None))
        # The specification ignores such a condition, and ONNX Runtime obeys it.
        if given is None and not _truth(node, condition) and time + 1 != limit:
            raise UnsupportedError("its body ends the loop, but it has no condition input")
        states, row = results[: len(states)], results[len(states) :]
        rows.append(row)
    return [*states, *(_stack(node, column, 0) for column in zip(*rows, strict=True))]


def _scan(node: Node) -> list[Tensor]:
    if node.version < 9:
        raise UnsupportedError("it is of opset 8, with a batch axis")
    body, count, inputs = node.attribute("body"), node.attribute("num_scan_inputs"), node.inputs()
    require(0 < count <= len(inputs), f"it cannot scan {count} of {len(inputs)} inputs")
    states, scanned = inputs[:-count], inputs[-count:]

    def layouts(side: str, count: int) -> list[tuple[int, int]]:
        axes = node.attribute(f"scan_{side}_axes", [0] * count)
        directions = node.attribute(f"scan_{side}_directions", [0] * count)
        require(len(axes) == len(directions) == count, f"it has {count} scanned {side}(s)")
        return [(axis, -1 if back else 1) for axis, back in zip(axes, directions, strict=True)]

    sources = list(zip(scanned, layouts("input", count), strict=True))
    lengths = {int(x.info.shape[require_axis(axis, x.info.rank)]) for x, (axis, _) in sources}
    if 0 in lengths:
        raise UnsupportedError("its sequence is empty")
    require(len(lengths) == 1, "its scanned inputs differ in length")
    extra = count + len(body.outputs[len(states) :])  # A reshape for each item, in or out.
    passes = Passes(node, body, lengths.pop(), extra)
    sequences = [node.slices(x, axis)[::step] for x, (axis, step) in sources]
    axes, rows = [axis for _, (axis, _) in sources], []
    for parts in zip(*sequences, strict=True):
        results = passes.write([*states, *map(node.without_axis, parts, axes)], slice(len(states)))
        states, row = results[: len(states)], results[len(states) :]
        rows.append(row)
    columns = zip(zip(*rows, strict=True), layouts("output", len(rows[0])), strict=True)
    return [*states, *(_stack(node, column[::step], axis) for column, (axis, step) in columns)]


TRANSLATORS: dict[str, Translator] = {"If": _if, "Loop": _loop, "Scan": _scan}
