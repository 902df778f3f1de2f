"""From a parsed file to a network, with one layer for each operator."""

from collections.abc import Mapping, Sequence

from armlite.errors import ArmliteError, blame, listing, require
from armlite.graph.limits import Budget, Limits
from armlite.graph.network import Network
from armlite.graph.op import Op
from armlite.graph.tensor import Tensor, TensorInfo
from armlite.ops.custom import Custom
from armlite.readers.external import ModelFiles
from armlite.readers.tflite.checks import INLINED, require_room, require_support
from armlite.readers.tflite.file import File, FileGraph, FileOperator, parse
from armlite.readers.tflite.operator import BUILTINS, CUSTOM, TfliteOperator
from armlite.reporting import warn

__all__ = ["BUILTINS", "CUSTOM", "INLINED", "read_tflite"]


def read_tflite(files: ModelFiles, limits: Limits, signature: str | None) -> Network:
    budget, network = Budget(limits), Network()
    file = parse(files, signature, budget)
    require_support(file)
    require_room(file, budget)
    graph = file.graphs[file.main]
    input_names = _port_names(graph, graph.inputs, "input")
    output_names = _port_names(graph, graph.outputs, "output")
    inputs = {}
    for index, name in input_names.items():
        source = graph.tensors[index]
        inputs[index] = network.input(
            name,
            [None if size == -1 else size for size in source.signature],
            source.type,
            quantization=source.quantization,
            default_shape=source.shape,
        )
    outputs = _Inliner(file, network).add_graph(file.main, inputs, "")
    for index, name in output_names.items():
        network.output(name, outputs[index], quantization=graph.tensors[index].quantization)
    for entry in file.signatures:
        if entry.graph == file.main and signature in (None, entry.key):
            network._aliases["input"].update(_aliases(entry.inputs, input_names))
            network._aliases["output"].update(_aliases(entry.outputs, output_names))
    others = [entry.key for entry in file.signatures if entry.graph != file.main]
    if others and signature is None:
        warn(
            "signatures",
            f"the file's first graph is read, and not its signatures {listing(others)}; "
            f"choose one with signature={others[0]!r}, or --signature on the command line",
        )
    return network


class _Inliner:
    """Adds a graph's operators to a network, with each composite replaced by its decomposition."""

    def __init__(self, file: File, network: Network) -> None:
        self._file, self._network = file, network
        self._constants: dict[tuple[int, int], Tensor] = {}

    def add_graph(
        self, number: int, inputs: Mapping[int, Tensor], prefix: str
    ) -> dict[int, Tensor]:
        """Inputs and outputs go by the graph's own indices. Each layer's name gets `prefix`."""
        graph, tensors = self._file.graphs[number], dict(inputs)

        def tensor(index: int) -> Tensor:
            return tensors[index] if index in tensors else self._constant(number, index)

        for operator in graph.operators:
            name = self._network.unused_name(prefix + graph.name_of(operator))
            with blame(f"operator {name!r} ({operator.code})"):
                require(operator.outputs, "it has no output")
                operands = [tensor(operator.inputs[slot]) for slot in _slots(graph, operator)]
                if operator.calls:
                    _require_same_ports(graph, operator, self._file.graphs[operator.calls[0]])
                else:
                    op = _layer_op(graph, operator)
            if operator.calls:
                results = self._call(operator.calls[0], operands, name)
            else:
                added = self._network.add(op, *operands, name=name)
                results = added if isinstance(added, tuple) else (added,)
            tensors.update(zip(operator.outputs, results, strict=True))
        return {index: tensor(index) for index in graph.outputs}

    def _call(self, number: int, operands: Sequence[Tensor], name: str) -> tuple[Tensor, ...]:
        graph = self._file.graphs[number]
        outputs = self.add_graph(number, dict(zip(graph.inputs, operands, strict=True)), f"{name}/")
        return tuple(outputs[index] for index in graph.outputs)

    def _constant(self, number: int, index: int) -> Tensor:
        """All calls of a graph share its weights."""
        if (number, index) not in self._constants:
            source = self._file.graphs[number].tensors[index]
            require(
                not source.unsupported, f"{source.unsupported} are not supported: {source.name!r}"
            )
            if source.data is None:
                raise ArmliteError(f"tensor {source.name!r} is read, but nothing writes it first")
            self._constants[number, index] = self._network.constant(source.data, name=source.name)
        return self._constants[number, index]


def _require_same_ports(graph: FileGraph, operator: FileOperator, called: FileGraph) -> None:
    """Values pass as they are stored, so each side has its own quantization, as in LiteRT."""
    for role, outer, inner in (
        ("inputs", operator.inputs, called.inputs),
        ("outputs", operator.outputs, called.outputs),
    ):
        given = ["absent" if index == -1 else graph.tensors[index].type for index in outer]
        wanted = [called.tensors[index].type for index in inner]
        require(
            given == wanted,
            f"its {role} are {listing(given)}, but those of its graph are {listing(wanted)}",
        )


def _port_names(graph: FileGraph, indices: Sequence[int], role: str) -> dict[int, str]:
    """A file's tensors need have no names, nor different ones."""
    indices_by_name: dict[str, int] = {}
    for index in dict.fromkeys(indices):
        name = graph.tensors[index].name or f"{role}_{index}"
        while name in indices_by_name:
            name = f"{name}_{index}"
        indices_by_name[name] = index
    return {index: name for name, index in indices_by_name.items()}


def _aliases(indices: Mapping[str, int], names: Mapping[int, str]) -> dict[str, str]:
    for alias, index in indices.items():
        require(index in names, f"its signature's {alias!r} is no input or output of the graph")
    return {alias: names[index] for alias, index in indices.items()}


def _slots(graph: FileGraph, operator: FileOperator) -> tuple[int, ...]:
    """The slots that hold a tensor other than a variable."""
    inputs = enumerate(operator.inputs)
    return tuple(slot for slot, i in inputs if i != -1 and not graph.tensors[i].variable)


def _layer_op(graph: FileGraph, operator: FileOperator) -> Op:
    slots = _slots(graph, operator)
    labels = tuple(None if i == -1 else graph.tensors[i].quantization for i in operator.inputs)
    outputs = [graph.tensors[index] for index in operator.outputs]
    if operator.custom and operator.code not in CUSTOM:
        return Custom(
            code=operator.code,
            options=operator.custom_options,
            declared_outputs=tuple(TensorInfo(tensor.shape, tensor.type) for tensor in outputs),
            input_quantizations=tuple(labels[slot] for slot in slots),
        )
    return TfliteOperator(
        code=operator.code,
        options=tuple(operator.options.items()),
        custom_options=operator.custom_options,
        slots=slots,
        states=tuple(
            (slot, f"{graph.tensors[index].name}#{index}", graph.tensors[index].type)
            for slot, index in enumerate(operator.inputs)
            if index != -1 and slot not in slots
        ),
        input_quantizations=labels,
        intermediate_quantizations=tuple(
            graph.tensors[index].quantization for index in operator.intermediates
        ),
        output_types=tuple(tensor.type for tensor in outputs),
        output_quantizations=tuple(tensor.quantization for tensor in outputs),
    )
