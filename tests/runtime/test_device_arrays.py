"""A plugin's own device arrays, in its own layout, as inputs and outputs."""

import types
from dataclasses import replace

import numpy as np
import pytest
from armlite_npu import NpuArray, NpuBackend, memory, simulator

import armlite
from armlite import ArmliteError, MemorySource, ops
from armlite.backend import Backend, Capabilities, DeviceArray
from armlite_backends.reference import ReferenceBackend
from support.backends import Private, Vault, VaultFactory, variant
from support.networks import DENSE_OF_X, NEG, X, chain, dense, load_on
from support.onnx_files import from_text

SHAPE = (2, 3, 20)  # Two planes, of which the second is mostly padding.
VALUES = np.arange(-60, 60, dtype=np.int8).reshape(SHAPE)
TURNED = VALUES.transpose(1, 0, 2)
WITH_NPU = {"plugins": [NpuBackend], "backend_options": {"npu": {"least": 0}}}


class PlanarHandle(memory.Handle):
    """Its array follows the sizes of the run."""

    def read(self, out):
        out[...] = replace(self.array, shape=self.shape).download()

    def write(self, array):
        replace(self.array, shape=self.shape).upload(array)


class PlanarFactory(memory.Factory):
    def open(self, block):
        opened = super().open(block)
        opened.create_handle = lambda context: PlanarHandle(context, opened.dram, opened.start)
        return opened


class Planar(Backend):
    """The NPU's memory under all of the reference's operators."""

    id, operators = "planar", ReferenceBackend.operators
    capabilities = Capabilities(dtypes=ReferenceBackend.capabilities.dtypes, run_time_sizes=True)
    handle_factories, default_allocator = (PlanarFactory(),), memory.Allocator()


def turning(shape=SHAPE):
    network = armlite.Network()
    x = network.input("x", shape, "int8")
    network.output("y", network.add(ops.Transpose(permutation=(1, 0, 2)), x))
    return network


def on_npu(values):
    array = NpuArray.empty(values.shape, values.dtype)
    array.upload(values)
    return array


def load(network=None, backend="npu"):
    return load_on(backend, network or turning(), **WITH_NPU)


def forbid_transfers(patch):
    for method in ("read", "write"):
        patch.setattr(memory.Handle, method, lambda *_: pytest.fail("a trip through the host"))


@pytest.mark.parametrize("shape", [SHAPE, ("a", "b", 20)])
def test_npu_arrays_are_used_in_place(monkeypatch, shape):
    x, y = on_npu(VALUES), NpuArray.empty(TURNED.shape)
    with load(turning(shape)) as model:
        np.testing.assert_equal(model.run(x)["y"], TURNED)
        np.testing.assert_equal(model.run_async(x).result()["y"], TURNED)
        forbid_transfers(monkeypatch)
        assert model.run(x, outputs=y)["y"] is y
        np.testing.assert_equal(y.download(), TURNED)
        binding = model.bind(x, y, zero_copy=True)
        x.upload(-VALUES)
        binding.run()
    np.testing.assert_equal(y.download(), -TURNED)


def test_array_for_another_backend_is_copied_through_its_own_handle(backend):
    x, y = on_npu(VALUES), NpuArray.empty(TURNED.shape)
    with load(backend=backend) as model:
        binding = model.bind(x, y)
        assert set(binding.copies) == {"x", "y"}
        assert all("DEVICE memory" in reason for reason in binding.copies.values())
        binding.run()
        with pytest.raises(ArmliteError, match="zero copy.*DEVICE memory"):
            model.bind(x, zero_copy=True)
    np.testing.assert_equal(y.download(), TURNED)


@pytest.mark.opencl
@pytest.mark.parametrize("disabled", [[], ["opencl"]])
def test_pyopencl_arrays_are_copied_for_the_npu(disabled):
    import pyopencl.array

    queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
    x = pyopencl.array.to_device(queue, np.asfortranarray(VALUES))
    y = pyopencl.array.empty(queue, TURNED.shape, np.int8)
    with load_on("npu", turning(), **WITH_NPU, disabled_plugins=disabled) as model:
        binding = model.bind(x, y)
        binding.run()
        assert "row-major" in binding.copies["x"]
        assert "'opencl.buffer', and the tensor lives in 'npu.dram'" in binding.copies["y"]
        assert "opencl" not in repr(model._runtime)
    np.testing.assert_equal(y.get(), TURNED)


def test_sizes_and_overlaps_are_those_of_the_devices_layout():
    stored = simulator.stored_bytes(SHAPE)
    dram, int8 = simulator.Dram(2 * stored), VALUES.dtype
    x = NpuArray(SHAPE, int8, dram)
    with load() as model:
        for offset, copied in ((stored, []), (stored - 16, ["x"])):
            assert offset > VALUES.nbytes
            y = NpuArray(TURNED.shape, int8, dram, offset)
            binding = model.bind(x, y)
            x.upload(VALUES)
            binding.run()
            assert list(binding.copies) == copied
            np.testing.assert_equal(y.download(), TURNED)
        for bad, message in [
            (NpuArray(SHAPE, int8, simulator.Dram(stored - 1)), f"too small.*{stored} bytes"),
            (NpuArray.empty((6, 20)), "has shape"),
            (NpuArray.empty(SHAPE, np.uint8), "uint8"),
        ]:
            with pytest.raises(ArmliteError, match=f"input 'x'.*{message}"):
                model.run(bad)


@pytest.mark.parametrize("roomy", [False, True])
def test_allocation_shows_row_major_values_whatever_the_layout(backend, roomy):
    nbytes = simulator.stored_bytes(SHAPE) if roomy else VALUES.nbytes
    with armlite.Runtime(**WITH_NPU) as runtime:
        first, other, reshaped = (
            runtime.load(runtime.optimize(turning(shape), backends=[backend_id]))
            for shape, backend_id in ((SHAPE, "npu"), (TURNED.shape, backend), ((5, 2, 12), "npu"))
        )
        x, y = (runtime.allocator("npu").allocate(nbytes) for _ in range(2))
        x.numpy(SHAPE, "int8")[...] = VALUES
        binding = first.bind(x, y)
        assert list(binding.copies) == ([] if roomy else ["y", "x"])
        binding.run()
        np.testing.assert_equal(other.run(y)["y"], VALUES)
        np.testing.assert_equal(reshaped.run(y)["y"], TURNED.reshape(5, 2, 12).swapaxes(0, 1))
        np.testing.assert_equal(y.numpy(TURNED.shape, "int8"), TURNED)
        theirs = runtime.allocator(backend).allocate(nbytes)
        first.run(x, outputs=theirs)
        np.testing.assert_equal(theirs.numpy(TURNED.shape, "int8"), TURNED)


@pytest.mark.parametrize("shape", [TURNED.shape, (120,), (7, 33)])
def test_output_allocator_may_give_an_npu_array(shape):
    block = on_npu(np.ones(shape, np.int8))
    allocator = types.SimpleNamespace(reallocate_output=lambda *_: block, notify_shape=print)
    with load() as model:
        assert model.run(VALUES, output_allocator=allocator)["y"] is block
    found = block.download().ravel()
    np.testing.assert_equal(found[:120], TURNED.ravel())
    assert (found[120:] == 1).all()


def test_frame_in_the_npus_layout_is_converted():
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    with load(chain(NEG, shape=(1, 4, 4, 3)), "reference") as model:
        binding = model.bind(armlite.Frame(on_npu(pixels)))
        np.testing.assert_equal(binding.run()["y"][0], -1.0 * pixels)
        assert "row-major" in binding.copies["x"]


def test_state_that_grows_keeps_its_values_in_another_layout():
    network = from_text("""
        g (float[1, 20] x, float[n, 20] past) => (y, present) {
            present = Concat<axis = 0>(past, x)  y = Neg(present)
        }""")
    rows = np.arange(140, dtype=np.float32).reshape(7, 20)
    with load_on("planar", network, plugins=[Planar], state={"past": "present"}) as model:
        for count in range(1, 8):
            found = model.run(on_npu(rows[count - 1 : count]))["y"]
            np.testing.assert_equal(found, -rows[:count])


def test_values_pass_a_loop_in_another_layout():
    network = from_text("""
        g (float[9, 20] x, int64 passes) => (y) {
            s = Loop(passes, , x) <body = b (int64 i, bool go, float[9, 20] a)
                => (bool on, float[9, 20] w) { on = Identity(go)  w = Add(a, x) }>
            y = Neg(s)
        }""")
    x, y = np.arange(180, dtype=np.float32).reshape(9, 20), NpuArray.empty((9, 20), np.float32)
    with load_on("planar", network, plugins=[Planar]) as model:
        binding = model.bind({"x": on_npu(x), "passes": np.array(3)}, y)
        binding.run()
        assert list(binding.copies) == ["passes"]
    np.testing.assert_equal(y.download(), -4 * x)


@pytest.mark.parametrize("disabled", [[], ["opencl"]])
def test_older_plugin_whose_arrays_pose_as_pyopencls_still_imports_them(monkeypatch, disabled):
    monkeypatch.setattr(VaultFactory, "imports", MemorySource.DEVICE)

    def posing(values):
        vault = Vault(values.nbytes)
        vault.cells[...] = ~values.ravel().view(np.uint8)
        same = {name: getattr(values, name) for name in ("shape", "dtype", "flags")}
        return types.SimpleNamespace(base_data=vault, offset=0, queue=None, finish=int, **same)

    x, y = posing(X), posing(0 * X)
    with load_on("private", dense(), plugins=[Private], disabled_plugins=disabled) as model:
        model.bind(x, y, zero_copy=True).run()
    assert (~y.base_data.cells).tobytes() == DENSE_OF_X.tobytes()


@pytest.mark.parametrize("imports", [MemorySource.DEVICE, MemorySource.NONE])
def test_asynchronous_backend_is_waited_for_when_its_array_is_copied(monkeypatch, imports):
    def recognize(self, value):
        return DeviceArray(native=value, nbytes=X.nbytes, shape=X.shape, dtype="float32")

    monkeypatch.setattr(VaultFactory, "imports", imports)
    monkeypatch.setattr(VaultFactory, "recognize", recognize, raising=False)
    vault = Vault(X.nbytes)
    with armlite.Runtime(plugins=[Private]) as runtime:
        first, second = (
            runtime.load(runtime.optimize(chain(NEG), backends=[b]))
            for b in ("private", "reference")
        )
        first.run(X, outputs=vault)
        np.testing.assert_equal(second.run(vault)["y"], X)


@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: "yes"])
def test_faulty_hook_is_named(answer):
    factory = variant(memory.Factory, recognize=lambda self, value: answer())()
    plugin = variant(NpuBackend, handle_factories=(factory,))
    with load_on("npu", turning(), **{**WITH_NPU, "plugins": [plugin]}) as model:
        with pytest.raises(ArmliteError, match="input 'x': handle factory 'npu.dram'"):
            model.run(on_npu(VALUES))
        np.testing.assert_equal(model.run(VALUES)["y"], TURNED)
