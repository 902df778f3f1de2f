"""The kit passes sound backends, and catches those that are wrong by design."""

import pytest

from armlite.testing import Conformance
from support.backends import Private, Toy


class TestHostBackend(Conformance):
    backend = Toy


class TestPrivateMemoryBackend(Conformance):
    backend = Private
    test_networks_run_on_two_threads = None  # Its one queue has no lock.
    test_quantized = None  # It takes the same parts of these as the one above.


PREAMBLE = """
import numpy as np
from support.backends import Toy
from support.networks import ADD, RELU
from armlite.backend import *
from armlite.testing import Conformance

class Wrong(Toy):
{}

class TestWrong(Conformance):
    backend = Wrong
"""

FAULTS = {
    "wrong arithmetic": (
        "test_operator[Activation-relu]",
        "operators = {**Toy.operators, RELU: lambda op, x: np.abs(x)}",
    ),
    "ignored broadcast": (
        "test_operator[ElementwiseBinary-add]",
        "operators = {ADD: lambda op, a, b: np.resize(a, (a + b).shape) + b}",
    ),
    "ignored attribute": (
        "test_operator[Activation-sigmoid]",
        "operators = {type(RELU): lambda op, x, *rest: np.maximum(x, 0)}",
    ),
    "wrong fusion": (
        "test_fusion_and_memory_reuse[add_then_relu]",
        "fusions = (Fusion(pattern=(ADD, RELU), run=lambda ops, a, b: a + b),)",
    ),
    "fusion that hides a tensor": (
        "test_fusion_and_memory_reuse[intermediate_is_an_output]",
        """def optimize_subgraph_view(self, context):
        layers = context.view.layers
        fused = Substitution(layers=layers, payload=0, outputs=layers[-1].outputs)
        return OptimizationViews(substitutions=[fused] if len(layers) == 2 else [])""",
    ),
    "overwritten input": (
        "test_operator[Activation-relu]",
        """def create_workload(self, context):
        run = super().create_workload(context)
        return lambda: (run(), context.inputs[0].map("write").fill(0))""",
    ),
    "stale result": (
        "test_operator[Activation-relu]",
        """def create_workload(self, context):
        once = [super().create_workload(context)]
        return lambda: once and once.pop()()""",
    ),
    "reliance on zeroed memory": (
        "test_operator[Activation-relu]",
        """def create_workload(self, context):
        run = super().create_workload(context)
        def accumulate():
            before = context.outputs[0].map("read") * 0
            run()
            context.outputs[0].map("write")[...] += before
        return accumulate""",
    ),
    "write past the end": (
        "test_operator[Activation-relu]",
        """def create_workload(self, context):
        run, (y,) = super().create_workload(context), context.outputs
        def overrun():
            run()
            np.lib.stride_tricks.as_strided(y.map("write"), (y.info.size + 1,), (4,))[-1] = 0
        return overrun""",
    ),
    "state shared by runtimes": (
        "test_runtimes_are_independent",
        """def __init__(self, context): Wrong.open = True
    def close(self): Wrong.open = False
    def create_workload(self, context):
        run = super().create_workload(context)
        return lambda: run() if Wrong.open else 1 / 0""",
    ),
    "payload that does not survive": (
        "test_payloads_are_saved_and_restored",
        "def restore_payload(self, context): return 'lost'",
    ),
    "layer that is taken and then fails": (
        "test_operator[Activation-relu]",
        """def optimize_subgraph_view(self, context):
        return OptimizationViews(failures=[Failure(layers=context.view.layers, reason="no")])""",
    ),
    "nothing supported": ("test_one_network_loads_twice", "operators = {}"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_kit_catches(fault, pytester):
    test, members = FAULTS[fault]
    for body, failures in (("pass", 0), (members, 1)):
        path = pytester.makepyfile(PREAMBLE.format(f"    {body}"))
        result = pytester.inline_run(f"{path}::TestWrong::{test}", "-p", "no:cacheprovider")
        passed, skipped, failed = result.countoutcomes()
        assert (passed + skipped, failed) == (1 - failures, failures)


@pytest.mark.parametrize(("version", "outcome"), [((1, 0), "skipped"), ((1, 1), "failed")])
def test_only_api_1_0_may_take_a_part_of_a_quantized_operator_and_fail_it(
    version, outcome, pytester
):
    _, failing = FAULTS["layer that is taken and then fails"]
    path = pytester.makepyfile(PREAMBLE.format(f"    api_version = {version}\n    {failing}"))
    result = pytester.runpytest_inprocess(f"{path}::TestWrong::test_quantized[int8-add-ties-qdq]")
    result.assert_outcomes(**{outcome: 1})


def test_declined_case_is_reported_as_declined_and_not_as_passed(pytester):
    path = pytester.makepyfile(PREAMBLE.format("    pass"))
    result = pytester.runpytest_inprocess(f"{path}::TestWrong::test_operator[Softmax-beta]", "-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*declined: it does not run Softmax*"])
