"""The standard `onnx.backend` interface. The module itself serves as the backend."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from armlite.errors import ArmliteError, blame, listing, require
from armlite.graph.composite import UnsupportedNetworkError
from armlite.graph.limits import check_limits
from armlite.graph.tensor import Array, mismatch
from armlite.readers import Source, files_of, require_onnx
from armlite.runtime.loaded import LoadedNetwork
from armlite.runtime.shortcut import load

require_onnx()

import onnx  # noqa: E402
from onnx.backend.base import BackendRep, namedtupledict  # noqa: E402

from armlite.readers.onnx.reader import Input, Model, parse, to_network  # noqa: E402
from armlite.readers.onnx.tensors import NO_FILES, to_array  # noqa: E402

__all__ = ["prepare", "run_model", "run_node", "supports_device"]

_MOST_LOADED = 8


class PreparedModel(BackendRep):
    """A model that is loaded anew for each value of the inputs that have to be constants."""

    def __init__(self, model: Model, keywords: Mapping[str, Any]) -> None:
        self._model, self._keywords = model, keywords
        self._fixed: set[str] = set()
        self._loaded: OrderedDict[Hashable, LoadedNetwork] = OrderedDict()
        self._lock = threading.Lock()
        self._outputs = namedtupledict("Outputs", model.outputs)
        if all(declared.shape is not None for declared in model.inputs.values()):
            try:
                self._network_for({})
            except UnsupportedNetworkError as error:
                self._fix(error)

    def run(self, inputs: Any, **keywords: Any) -> tuple[Any, ...]:
        """Take a list in the model's order, a dict or one array. Outputs go by index or name."""
        require(not keywords, f"run() has no keyword {listing(keywords)}; give it to prepare()")
        arrays = self._named(inputs)
        with self._lock:
            while True:
                rest = {name: array for name, array in arrays.items() if name not in self._fixed}
                try:
                    results = self._network_for(arrays).run(rest)
                except UnsupportedNetworkError as error:
                    self._fix(error)
                else:
                    return self._outputs(*(results[name] for name in self._model.outputs))

    def close(self) -> None:
        """Free what is loaded. A later run loads it again."""
        with self._lock:
            self._keep(0)

    def _fix(self, error: UnsupportedNetworkError) -> None:
        if error.inputs <= self._fixed:
            raise error
        self._fixed |= error.inputs
        self._keep(0)

    def _keep(self, count: int) -> None:
        while len(self._loaded) > count:
            self._loaded.popitem(last=False)[1].close()

    def _network_for(self, arrays: Mapping[str, Array]) -> LoadedNetwork:
        inputs: dict[str, Input | Array] = dict(self._model.inputs)
        key: list[Hashable] = []
        for name, declared in self._model.inputs.items():
            if name in self._fixed:
                inputs[name] = _checked(name, arrays[name], declared)
                key.append((arrays[name].shape, arrays[name].tobytes()))
            elif declared.shape is None:
                inputs[name] = Input((None,) * arrays[name].ndim, declared.dtype)
                key.append(arrays[name].ndim)
        if tuple(key) not in self._loaded:
            keywords = dict(self._keywords)
            if isinstance(keywords.get("shapes"), Mapping):
                shapes = keywords["shapes"].items()
                keywords["shapes"] = {n: shape for n, shape in shapes if n not in self._fixed}
            self._keep(_MOST_LOADED - 1)
            self._loaded[tuple(key)] = load(to_network(self._model, inputs), **keywords)
        self._loaded.move_to_end(tuple(key))
        return self._loaded[tuple(key)]

    def _named(self, inputs: Any) -> dict[str, Array]:
        declared = self._model.inputs
        arrays = _by_name(inputs, list(declared))
        for name, value in arrays.items():
            with blame(f"input {name!r}"):
                arrays[name] = _array(value, declared[name].dtype)
        return arrays


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        require(
            set(inputs) == set(names), f"the inputs are {listing(names)}, not {listing(inputs)}"
        )
        return dict(inputs)
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    require(len(values) == len(names), f"the inputs are {listing(names)}, but {len(values)} came")
    return dict(zip(names, values, strict=True))


def _array(value: Any, dtype: np.dtype[Any]) -> Array:
    """Python's numbers and lists have no type of their own, so they take the declared one."""
    if isinstance(value, onnx.TensorProto):
        return to_array(value, NO_FILES).compute()
    array = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) or (array.dtype.kind == "f" != dtype.kind):
        return array
    return np.asarray(value, dtype)


def _checked(name: str, array: Array, declared: Input) -> Array:
    with blame(f"input {name!r}"):
        require(array.dtype == declared.dtype, f"it must be {declared.dtype}, not {array.dtype}")
        shape: Any = declared.shape
        fault = None if shape is None else mismatch(array.shape, shape)
        if fault:
            raise ArmliteError(fault)
    return array


def supports_device(device: str) -> bool:
    """ONNX's "CPU" says where the caller's arrays are. `backends` chooses what computes."""
    return device in ("CPU", "CPU:0")


def prepare(model: onnx.ModelProto | Source, device: str = "CPU", **keywords: Any) -> PreparedModel:
    """Read and load `model`. It takes the keywords of `armlite.load`, such as `backends`."""
    require(supports_device(device), f"the device must be 'CPU', not {device!r}; see backends=")
    # ONNX's test runner hands each test's tolerances to the backend too.
    keywords = {name: value for name, value in keywords.items() if name not in ("rtol", "atol")}
    limits = check_limits(keywords.get("limits"))
    with blame("cannot read the model"):
        parsed = parse(
            model if isinstance(model, onnx.ModelProto) else files_of(model, limits), limits
        )
    return PreparedModel(parsed, keywords)


def run_model(
    model: onnx.ModelProto | Source, inputs: Any, device: str = "CPU", **keywords: Any
) -> tuple[Any, ...]:
    """Prepare `model` and run it once."""
    prepared = prepare(model, device, **keywords)
    try:
        return prepared.run(inputs)
    finally:
        prepared.close()


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **keywords: Any,
) -> tuple[Any, ...]:
    """Run one node, by default as the newest opset has it. `outputs_info` is not needed."""
    helper, names = onnx.helper, [name for name in node.input if name]
    with blame("cannot run the node"):
        if not isinstance(inputs, list | tuple) or len(inputs) != len(names):
            names = list(dict.fromkeys(names))  # One array may serve a name that is repeated.
        arrays = {name: np.asarray(value) for name, value in _by_name(inputs, names).items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        newest = 1 if node.domain not in ("", "ai.onnx") else onnx.defs.onnx_opset_version()
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset_version or newest)],
        )
    return run_model(model, arrays, device, **keywords)
