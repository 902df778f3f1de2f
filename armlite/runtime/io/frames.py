"""Camera frames, and the small network that turns one into a model's input."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from armlite import ops
from armlite.errors import require
from armlite.graph.network import Network
from armlite.graph.tensor import Array, Shape, TensorInfo
from armlite.memory.blocks import address_of, host_extent
from armlite.memory.recognized import Recognize, Recognized
from armlite.runtime.io.buffers import FirstBytes, host_array, identify


@dataclass(frozen=True, eq=False)
class Frame:
    """uint8 pixels for a float NHWC input, which gets `(pixel - mean) * scale`.

    `data` is an image array with any strides, or any buffer of rows that start `row_pitch` bytes
    apart. `mean` and `scale` are one number, or one for each channel.
    """

    data: Any
    _: KW_ONLY
    row_pitch: int | None = None
    mean: float | Sequence[float] = 0.0
    scale: float | Sequence[float] = 1.0


@dataclass(frozen=True)
class Conversion:
    """All that decides the converting network, so that equal ones can share it."""

    source: TensorInfo
    view: ops.StridedView
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    target: TensorInfo

    def network(self) -> Network:
        network = Network()
        x = network.add(self.view, network.input("frame", self.source.shape, "uint8"))
        x = network.add(ops.Cast(dtype="float32"), x)
        x = network.add(ops.ElementwiseBinary(kind="sub"), x, network.constant(self.mean))
        x = network.add(ops.ElementwiseBinary(kind="mul"), x, network.constant(self.scale))
        network.output("pixels", network.add(ops.Cast(dtype=self.target.dtype), x))
        return network


def plan_conversion(frame: Frame, info: TensorInfo, recognize: Recognize) -> tuple[Conversion, Any]:
    """The conversion of `frame`, and the object that holds its bytes."""
    require(
        info.dtype.kind == "f" and info.rank in (3, 4) and info.size > 0,
        f"a Frame feeds a float image with channels last, not {info}",
    )
    data = identify(frame.data, recognize)
    if not isinstance(data, Recognized | np.ndarray):
        array = host_array(data)
        data = data if array is None else array
    described = data.array if isinstance(data, Recognized) else data
    dtype = getattr(described, "dtype", None)
    require(
        dtype is None or np.dtype(dtype) == np.uint8, f"a Frame holds uint8 pixels, not {dtype}"
    )
    if isinstance(data, np.ndarray) and data.ndim > 1:
        data, view = _image_view(data, frame.row_pitch, info.shape)
        nbytes = data.size
    else:
        view = _pitched_view(frame.row_pitch, info.shape)
        nbytes = 1 + sum((n - 1) * step for n, step in zip(view.shape, view.strides, strict=True))
        if isinstance(data, Recognized) and data.array.shape is not None:
            shape, rows = tuple(data.array.shape), (info.shape[-3], view.strides[-3])
            require(
                len(shape) == 1
                or shape == rows
                or (shape in (info.shape, info.shape[-3:]) and math.prod(shape) == nbytes),
                f"it has shape {shape} but the model expects {info.shape}, or rows of {rows}",
            )
            require(math.prod(shape) >= nbytes, f"it is too small: the rows take {nbytes} bytes")
            data = FirstBytes(data)
        elif isinstance(data, np.ndarray):
            data = data.reshape(-1)[:nbytes]
            require(data.size == nbytes, f"it is too small: the rows take {nbytes} bytes")
    mean, scale = (_per_channel(v, info.shape[-1]) for v in (frame.mean, frame.scale))
    return Conversion(TensorInfo((nbytes,), "uint8"), view, mean, scale, info), data


def _pitched_view(row_pitch: int | None, shape: Shape) -> ops.StridedView:
    height, width, channels = shape[-3:]
    pitch = width * channels if row_pitch is None else row_pitch
    require(
        isinstance(pitch, int | np.integer) and pitch >= width * channels,
        f"the row pitch must be at least the {width * channels} bytes of a row, not {pitch!r}",
    )
    return ops.StridedView(shape=shape, strides=(height * pitch, pitch, channels, 1)[-len(shape) :])


def _image_view(image: Array, row_pitch: int | None, shape: Shape) -> tuple[Array, ops.StridedView]:
    """The span of bytes that `image` lies in, and the view of them that it is."""
    height, width, channels = shape[-3:]
    if image.ndim == 2 and image.shape[0] == height and image.shape[1] >= width * channels:
        require(
            image.shape[1] in (width * channels, row_pitch),
            f"its rows have {image.shape[1]} bytes and the model takes {width * channels}; "
            f"if the rest is padding, say so with row_pitch={image.shape[1]}",
        )
        image = image[:, : width * channels].reshape(height, width, channels)
    elif image.ndim >= 3 and image.strides[-3] == row_pitch == image.shape[-2] * image.shape[-1]:
        image = image[..., :width, :]
    image = image[None] if image.ndim < len(shape) else image
    require(image.shape == shape, f"it has shape {image.shape} but the model expects {shape}")
    require(
        row_pitch in (None, image.strides[-3]) or height == 1,
        f"row_pitch is {row_pitch}, but the array's rows are {image.strides[-3]} bytes apart",
    )
    extent = host_extent(image)
    lowest = image[tuple(slice(None, None, -1 if step < 0 else 1) for step in image.strides)]
    span = np.lib.stride_tricks.as_strided(lowest, (extent.stop - extent.start,), (1,))
    offset = address_of(image) - extent.start
    return span, ops.StridedView(shape=shape, strides=image.strides, offset=offset)


def _per_channel(value: float | Sequence[float], channels: int) -> tuple[float, ...]:
    values = np.asarray(value, np.float64)
    require(
        values.shape in ((), (1,), (channels,)),
        f"mean and scale are one number or {channels}, not {value!r}",
    )
    return tuple(values.reshape(-1).tolist())
