"""The passes of a Loop or Scan, counted ahead so that too many layers are refused early.

Every count is a lower bound: a loop that would fit in the limit is never refused.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from armlite.graph.composite import Composite
from armlite.graph.limits import Budget
from armlite.graph.tensor import Tensor
from armlite.readers.onnx.body import Body, Step, expand_values
from armlite.readers.onnx.node import Node

MOST_ITERATIONS = 4096

# These come to the same layers and shapes whatever a constant input holds.
_IGNORE_VALUES = {
    "Add", "And", "Cast", "Concat", "Div", "Equal", "Gather", "Gemm", "Greater", "Identity", "Less",
    "MatMul", "Mod", "Mul", "Not", "Or", "Sub", "Where",
}  # fmt: skip
_IGNORE_FIRST_VALUE = {"Expand", "Reshape", "Squeeze", "Unsqueeze"}
_NEVER_FREE = (_IGNORE_VALUES - {"Cast", "Identity"}) | {"Neg", "Relu", "Sigmoid", "Tanh"}


class Passes:
    """Writes out `body` again and again. At least `count` passes are certain.

    `extra` is how many layers the caller is going to add for each pass.
    """

    def __init__(self, node: Node, body: Body, count: int, extra: int) -> None:
        self._node, self._body, self._left, self._extra = node, body, count, extra
        self._budget, self._measured = node.emitter.budget, False
        self._each = _fewest_layers(body, _constants(node), self._budget) if count > 0 else 0
        self._budget.expect_layers(count * (self._each + extra))

    def write(self, operands: Sequence[Tensor], carried: slice) -> list[Tensor]:
        """One pass. Its first outputs replace the `carried` operands in the next."""
        before = self._budget.layers
        values = expand_values(self._node.emitter, self._body, operands, self._node.outer)
        outputs = [values[value] for value in self._body.outputs]
        self._left -= 1
        if self._left > 0:
            states = operands[carried]
            if not self._measured and self._kinds(states) == self._kinds(outputs[: len(states)]):
                self._measured = True
                if _repeats_itself(self._body, values):
                    self._each = self._budget.layers - before
            self._budget.expect_layers(self._left * (self._each + self._extra))
        return outputs

    def _kinds(self, tensors: Sequence[Tensor]) -> list[object]:
        """What translators go by, apart from values. Log also looks for a sum of exponentials."""
        producers = map(self._node.emitter.producer, tensors)
        kinds = (layer and getattr(layer.op, "kind", None) for layer in producers)
        return [
            (tensor.info, tensor.is_constant, kind in ("sum", "exp") and kind)
            for tensor, kind in zip(tensors, kinds, strict=True)
        ]


def stays_true(node: Node, body: Body) -> bool:
    """Whether the body of a Loop can be seen never to end it."""
    return _stays_true(body, _constants(node))


def _constants(node: Node) -> dict[int, Any]:
    single = ((value, x) for value, x in node.outer.items() if x.is_constant and x.info.size == 1)
    return {value: x.data for value, x in single}


def _known(body: Body, outer: Mapping[int, Any]) -> dict[int, Any]:
    """The constants of one element, which may be a condition or a count."""
    single = (c for c in body.constants if math.prod(c.data.shape) == 1)
    return {**outer, **{constant.value: constant.data for constant in single}}


def _operator(step: Step) -> str | None:
    return step.op.name if isinstance(step.op, Composite) else None


def _repeats_itself(body: Body, values: Mapping[int, Tensor]) -> bool:
    """Whether no constant that changes from pass to pass, such as the counter, decides a layer."""
    changing = {value for value in body.inputs if values[value].is_constant}
    for step in body.steps:
        if not changing.isdisjoint(step.inputs):
            name = _operator(step)
            only_first = name in _IGNORE_FIRST_VALUE and changing.isdisjoint(step.inputs[1:])
            if not (name in _IGNORE_VALUES or only_first):
                return False
            changing.update(value for value in step.outputs if values[value].is_constant)
    return True


def _stays_true(body: Body, outer: Mapping[int, Any]) -> bool:
    known = _known(body, outer)
    true = {value for value, data in known.items() if data.item()}
    true.update(body.inputs[1:2])
    for step in body.steps:
        if _operator(step) == "Identity" and step.inputs[0] in true:
            true.update(step.outputs)
    return not true.isdisjoint(body.outputs[:1])


def _fewest_layers(body: Body, outer: Mapping[int, Any], budget: Budget) -> int:
    """What one pass counts for at least: itself, its nodes, their layers, and inner loops."""
    known = _known(body, outer)
    total = 1 + sum(1 + (_operator(step) in _NEVER_FREE) for step in body.steps)
    for step in body.steps:
        loop: Any = step.op
        if _operator(step) != "Loop" or not any(loop.present[:1]):
            continue
        inner, count = dict(loop.attributes)["body"], known.get(step.inputs[0])
        if count is None or not count.item() >= 1:
            continue
        if any(loop.present[1:2]):
            start = known.get(step.inputs[1])
            if start is None or not (start.all() and _stays_true(inner, known)):
                continue
        total += int(min(count.item(), MOST_ITERATIONS)) * _fewest_layers(inner, known, budget)
        budget.expect_layers(total)
    return total
