"""The shapes with which the inputs in `state=` start."""

from typing import Any

from armlite.graph.tensor import Shape
from armlite.optimizer.planning import Build, survey_of
from armlite.optimizer.shapes import Shapes


def first_shapes(build: Build, given: Shapes) -> dict[str, Shape]:
    """`given` has the shapes of the other inputs.

    An open axis that grows has size 0. Any other follows the input that shares its name, or else
    the batch: the first axis of the first input that leaves that open.
    """
    rules, state = build.request.rules, build.request.state
    if rules.ranges:
        least = {name: rules.ranges[name].min for name in state}
        return {name: _named(build, name, given, least[name]) for name in state}
    shapes = {name: _named(build, name, given, rules.declared[name].shape) for name in state}
    unknown = [(n, a) for n, s in shapes.items() for a, x in enumerate(s) if not isinstance(x, int)]
    if not unknown:
        return shapes
    leading = (
        given[n][0] for n in given if given[n] and not isinstance(rules.declared[n].shape[0], int)
    )
    batch = next(leading, 1)
    tried = {n: tuple(x if isinstance(x, int) else batch for x in s) for n, s in shapes.items()}
    outputs = survey_of(build.recipe(), {**given, **tried}).outputs
    sizes = {name: list(shape) for name, shape in tried.items()}
    for name, axis in unknown:
        # A network that fails with something in its state wants it empty, as a mask may tell it.
        grows = outputs[state[name]].info.shape[axis] != batch if outputs else axis > 0
        sizes[name][axis] = 0 if grows else batch
    return {name: tuple(shape) for name, shape in sizes.items()}


def _named(build: Build, name: str, given: Shapes, otherwise: Shape) -> Shape:
    declared = build.request.rules.declared
    named: dict[Any, int] = {
        symbol: size
        for other, shape in given.items()
        for symbol, size in zip(declared[other].shape, shape, strict=False)
        if isinstance(symbol, str)
    }
    return tuple(
        named.get(s, size) for s, size in zip(declared[name].shape, otherwise, strict=True)
    )
