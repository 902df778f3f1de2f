import pytest

from armlite.testing import Conformance
from armlite.testing.quantized_cases import QUANTIZED_NETWORKS


class TestReference(Conformance):
    """Its values are checked by the ONNX Runtime example's run of the kit, and by hand."""

    backend = "reference"


@pytest.mark.opencl
class TestOpenCLForCpus(Conformance):
    backend = "opencl"
    backend_options = {"target": "cpu"}

    @pytest.mark.slow
    @pytest.mark.parametrize("case", QUANTIZED_NETWORKS, ids=lambda case: case.name)
    def test_quantized(self, runtime, hostile, case):
        """It gets a quantized operator in parts, which have cases of their own."""
        super().test_quantized(runtime, hostile, case)

    def _run_case(self, runtime, case):
        try:
            return super()._run_case(runtime, case)
        except pytest.skip.Exception as declined:
            if case.name.startswith(("NonMaxSuppression", "DetectionPostProcess", "Unique")):
                raise
            pytest.fail(f"opencl must take every case, but {declined}")


class TestOpenCLForMali(TestOpenCLForCpus):
    backend_options = {"target": "mali"}


class TestOpenCLForAdreno(TestOpenCLForCpus):
    backend_options = {"target": "adreno"}
    test_operator = None  # A layer alone has no tensor for an image, so it runs as on Mali.
