"""Bounding the memory that Winograd's larger weights add to a large model."""

from armlite.backend import Layer, SubgraphView
from armlite_backends.opencl.lowering.setting import Setting
from armlite_backends.opencl.lowering.winograd import default_step
from armlite_backends.opencl.sizes import usual

_LEAST_BYTES = 32 * 2**20
_SHARE_OF_WEIGHTS = 1 / 6


def largest_steps(view: SubgraphView, setting: Setting) -> dict[Layer, int]:
    """For each layer that must do with a smaller tile than it could use: that tile, or 0.

    The memory goes first to where a byte saves most products. That is the layers with the most
    pixels, and the move from no tile to 2x2 rather than the one from there to 4x4.
    """
    itemsize = 2 if setting.float16 and setting.target.half_arithmetic else 4
    moves = []
    for layer in view.layers:
        best = default_step(layer, setting)
        for old, new in ((0, 2), (2, 4))[: best // 2]:
            y, taps = layer.outputs[0].info, layer.inputs[1].info.size
            growth = _weights(new) - _weights(old)
            saving = (_products(old) - _products(new)) * usual(y.size // y.shape[-1])
            moves.append((saving / growth, growth * taps * itemsize, layer, old))
    weights = sum(int(tensor.info.nbytes) for tensor in view.inputs if tensor.is_constant)
    room, limits = max(_LEAST_BYTES, _SHARE_OF_WEIGHTS * weights), dict[Layer, int]()
    for _, nbytes, layer, old in sorted(moves, key=lambda move: -move[0]):
        if nbytes > room:
            limits.setdefault(layer, old)
        elif layer not in limits:
            room -= nbytes
    return limits


def _weights(step: int) -> float:
    """Relative to the direct way, as are the products."""
    return (step + 2) ** 2 / 9 if step else 1


def _products(step: int) -> float:
    return _weights(step) / step**2 if step else 1
