"""One compiled variant must serve every size, and give what `reference` gives for whole numbers."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

import armlite
from armlite.graph.tensor import Tensor
from armlite.testing.case import Builder, Values
from armlite.testing.comparison import assert_close
from armlite.testing.graph_cases import GRAPH_CASES
from armlite.testing.operator_cases import OPERATOR_CASES

pytestmark = pytest.mark.opencl

TARGETS = ("cpu", "mali", "adreno")
QUICK_GRAPHS = ("inverted_residuals", "branches_that_meet_in_a_concat")


@pytest.fixture(scope="module")
def runtime():
    with armlite.Runtime() as runtime:
        yield runtime


class Resized(Builder):
    """Gives an input the size `sizes[n]` wherever its case has the size n.

    Beside its `network` it builds an `open` one, in which those sizes have names.
    """

    def __init__(self, case, sizes):
        super().__init__(zlib.crc32(case.name.encode()))
        self.open, self.ops, self._sizes, self._twins = armlite.Network(), [], sizes, {}
        results = case.body(self)
        for index, tensor in enumerate(results if isinstance(results, tuple) else (results,)):
            self.network.output(f"y{index}", tensor)
            self.open.output(f"y{index}", self._twin(tensor))

    def tensor(self, operand):
        values = Values(operand) if isinstance(operand, tuple) else operand
        if isinstance(values, Tensor) or values.constant:
            return super().tensor(values)
        shape = tuple(self._sizes.get(size, size) for size in values.shape)
        x = super().tensor(replace(values, shape=shape))
        named = tuple(f"n{size}" if size in self._sizes else size for size in values.shape)
        self._twins[x] = self.open.input(x.name, named, values.dtype)
        self.open.output(f"{x.name} afterwards", self._twins[x])
        return x

    def __call__(self, op, *operands):
        inputs = list(map(self.tensor, operands))
        made, twins = self.network.add(op, *inputs), self.open.add(op, *map(self._twin, inputs))
        self._twins.update(zip(made, twins, strict=True) if op.output_count > 1 else {made: twins})
        self.ops.append((op, [x.info.shape for x in inputs if x.is_constant]))
        return made

    def feed(self):
        random = np.random.default_rng(1)
        return {name: values.draw(random) for name, values in self.inputs.items()}

    def _twin(self, tensor):
        if tensor not in self._twins:
            self._twins[tensor] = self.open.constant(tensor.data)
        return self._twins[tensor]


def free_sizes(case):
    """Those of its inputs' sizes that may be larger, with the same operators and constants."""
    original = Resized(case, {})

    def is_free(size):
        try:
            return all(Resized(case, {size: size + n}).ops == original.ops for n in (1, 14))
        except armlite.ArmliteError:
            return False

    present = {size for values in original.inputs.values() for size in values.shape}
    return list(filter(is_free, sorted(present - {0, 1})))


def trials():
    """The quick ones are the first case of each operator, on the targets in turn."""
    cases = [c for c in OPERATOR_CASES if not c.name.startswith(("NonMax", "Detection"))]
    seen = set()
    for case in filter(free_sizes, (*cases, *GRAPH_CASES)):
        family, is_graph = case.name.split("-")[0], case in GRAPH_CASES
        is_new = family not in seen and (not is_graph or family in QUICK_GRAPHS)
        seen.add(family)
        # A layer alone has no tensor for an image, so it runs on Adreno as on Mali.
        for index, target in enumerate(TARGETS if is_graph else TARGETS[:2]):
            quick = is_new and (is_graph or len(seen) % 2 == index)
            marks = () if quick else pytest.mark.slow
            yield pytest.param(case, target, id=f"{case.name}-{target}", marks=marks)


def load(runtime, network, target, **options):
    given = {"opencl": {"target": target}}
    return runtime.load(
        runtime.optimize(network, backends=["opencl"], backend_options=given, **options)
    )


def expected_of(runtime, network, feed):
    with runtime.load(runtime.optimize(network, backends=["reference"])) as model:
        return model.run(feed)


@pytest.mark.parametrize(("case", "target"), list(trials()))
def test_a_case_runs_at_other_sizes_with_one_variant(runtime, case, target):
    free = free_sizes(case)
    usual, *others = (
        Resized(case, {size: size + more + index for index, size in enumerate(free)})
        for more in (5, 0, 1, 14, 2)
    )
    ranges = {
        name: armlite.ShapeRange(
            others[0].inputs[name].shape, x.shape, others[2].inputs[name].shape
        )
        for name, x in usual.inputs.items()
    }
    with load(runtime, usual.open, target, shapes=ranges) as model:
        for fixed in (usual, *others):
            feed = fixed.feed()
            assert_close(model.run(feed), expected_of(runtime, fixed.network, feed))
        assert {record.backend for record in model.placement} == {"opencl"}
        (variant,) = model._executable.variants
        assert variant.segment.symbols is not None
