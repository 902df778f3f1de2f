"""Cases of the operators that keep state."""

import functools
import itertools

from support.litert import Encoding
from support.tflite_cases.table import Cases, labelled

CASES = Cases()
BATCH, LENGTH, DEPTH, CELLS = 2, 4, 5, 6
FEATURES = ("coupled", "peephole", "projection", "norm", "clip", "time_major", "asymmetric")


def lstm(m, code, kind, features, activation=4, cell_scale=2**-11):
    """`kind` is "float", "hybrid" or "integer"."""
    integer, width = kind == "integer", 3 if "projection" in features else CELLS
    if integer and "peephole" in features:
        width = CELLS  # LiteRT's integer peephole mistakes the one size for the other.
    source = Encoding("int8", 0.015, -5) if integer else "float32"
    result = Encoding("int8", 0.009, 4) if integer else "float32"

    def weights(*shape, present=True):
        stored = "float32" if kind == "float" else Encoding("int8", m.random.uniform(0.003, 0.006))
        return m.weights(*shape, dtype=stored) if present else -1

    def peephole(present):
        if integer and present:
            return m.weights(CELLS, dtype=Encoding("int16", 2e-5))
        return weights(CELLS, present=present)

    def bias(size, present=True):
        if integer and present:
            return m.constant(m.random.integers(-5000, 5000, size), Encoding("int32", 1e-4))
        return m.weights(size) if present else -1

    gates = ["coupled" not in features, True, True, True]
    times = (LENGTH, BATCH) if "time_major" in features else (BATCH, LENGTH)
    diagonal = "diagonal" in features
    operands = [
        m.input(*((BATCH,) if code == "LSTM" else times), DEPTH, dtype=source),
        *(weights(CELLS, DEPTH, present=gate) for gate in gates),
        *(m.weights(CELLS) if diagonal else weights(CELLS, width, present=gate) for gate in gates),
        *(peephole(gate and "peephole" in features) for gate in gates[:3]),
        *(bias(CELLS, gate) for gate in gates),
        weights(width, CELLS, present="projection" in features),
        bias(width, "projection" in features),
        m.variable(BATCH, width, dtype=result),
        m.variable(BATCH, CELLS, dtype=Encoding("int16", cell_scale) if integer else "float32"),
        *(m.weights(CELLS) if gate and "norm" in features else -1 for gate in gates),
    ]
    fields = {
        "fusedActivationFunction": activation,
        "asymmetricQuantizeInputs": "asymmetric" in features,
        **({"cellClip": 0.4, "projClip": 0.3} if "clip" in features else {}),
    }
    if code != "LSTM":
        fields |= {"timeMajor": "time_major" in features}
        fields |= {"diagonalRecurrentTensors": diagonal}
    options = "LSTM" if code == "LSTM" else "UnidirectionalSequenceLSTM"
    m.add(code, operands, options, dtype=result, **fields)
    if integer:
        hidden = Encoding("int8", 0.007, -3) if "projection" in features else result
        inner = [*[Encoding("int16", 2**-12)] * 4, hidden]
        m.graph.operators[-1].intermediates = [m.tensor((0,), each) for each in inner]


def basic(m):
    states = [m.variable(BATCH, CELLS) for _ in range(2)]
    weights, bias = m.weights(4 * CELLS, DEPTH + CELLS), m.weights(4 * CELLS)
    operands = [m.input(BATCH, DEPTH), states[0], weights, bias, states[1]]
    m.add("LSTM", operands, "LSTM", count=4, kernelType=1, fusedActivationFunction=4)


def rnn(m, code, kind, time_major=False, asymmetric=False, activation=4):
    stored = "float32" if kind == "float" else Encoding("int8", 0.005)
    times = (BATCH,) if code == "RNN" else (LENGTH, BATCH) if time_major else (BATCH, LENGTH)
    operands = [
        m.input(*times, DEPTH),
        *(m.weights(CELLS, size, dtype=stored) for size in (DEPTH, CELLS)),
        m.weights(CELLS),
        m.variable(BATCH, CELLS),
    ]
    fields = {"fusedActivationFunction": activation, "asymmetricQuantizeInputs": asymmetric}
    if code == "RNN":
        return m.add(code, operands, "RNN", **fields)
    return m.add(code, operands, "SequenceRNN", timeMajor=time_major, **fields)


def svdf(m, kind, rank=2, memory=3, bias=True, activation=1, asymmetric=False):
    def typed(dtype, scale, zero_point=0):
        return Encoding(dtype, scale, zero_point) if kind == "integer" else "float32"

    filters = CELLS * rank
    stored = "float32" if kind == "float" else Encoding("int8", 0.006)
    offsets = m.random.integers(-5000, 5000, CELLS) if kind == "integer" else m.random.random(CELLS)
    operands = [
        m.input(BATCH, DEPTH, dtype=typed("int8", 0.015, -5)),
        m.weights(filters, DEPTH, dtype=stored),
        m.weights(filters, memory, dtype=typed("int16", 3e-5) if kind == "integer" else stored),
        m.constant(offsets, typed("int32", 1e-8)) if bias else -1,
        m.variable(BATCH, filters * memory, dtype=typed("int16", 4e-4)),
    ]
    fields = {"fusedActivationFunction": activation, "asymmetricQuantizeInputs": asymmetric}
    return m.add("SVDF", operands, "SVDF", dtype=typed("int8", 0.03, -20), rank=rank, **fields)


def put(code, kind, features, label, **keywords):
    build = functools.partial(lstm, code=code, kind=kind, features=features, **keywords)
    CASES.put(labelled(code, kind, label), build)


for code, kind in itertools.product(
    ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), ("float", "hybrid", "integer")
):
    known = [name for name in FEATURES if (kind, name) != ("integer", "norm")]
    put(code, kind, (), "plain")
    put(code, kind, known, "everything")
    for feature in known:
        put(code, kind, (feature,), feature)
for activation in (1, 2, 3):  # Without one, LiteRT reads memory that it has not written.
    put("UNIDIRECTIONAL_SEQUENCE_LSTM", "float", (), activation, activation=activation)
put("UNIDIRECTIONAL_SEQUENCE_LSTM", "float", ("diagonal",), "diagonal")
put("UNIDIRECTIONAL_SEQUENCE_LSTM", "hybrid", ("diagonal",), "diagonal")
CASES.put("LSTM-basic", basic)
for code, kind in itertools.product(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"), ("float", "hybrid")):
    others = {"time_major": True, "asymmetric": True, "activation": 1}
    for label, keywords in {"plain": {}, "everything": others}.items():
        CASES.put(
            labelled(code, kind, label), functools.partial(rnn, code=code, kind=kind, **keywords)
        )
for power in (9, 12, 15):
    put("UNIDIRECTIONAL_SEQUENCE_LSTM", "integer", (), power, cell_scale=2**-power)
for kind in ("float", "hybrid", "integer"):
    variants = {"plain": {}, "bare": {"rank": 1, "memory": 1, "bias": False}}
    if kind != "integer":
        variants |= {"tanh": {"activation": 4}, "asymmetric": {"activation": 0, "asymmetric": True}}
    for label, keywords in variants.items():
        CASES.put(labelled("SVDF", kind, label), functools.partial(svdf, kind=kind, **keywords))
