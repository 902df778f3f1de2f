"""Activations in RGBA images. A texel is four channels, and a line is one row of pixels."""

from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from armlite import ArmliteError
from armlite.backend import (
    HandleContext,
    HandleFactory,
    Memory,
    MemorySource,
    Storage,
    TensorHandle,
    TensorInfo,
)
from armlite_backends.opencl.driver.stream import Stream

_CHANNELS = {"float32": cl.channel_type.FLOAT, "float16": cl.channel_type.HALF_FLOAT}


class ImageFactory(HandleFactory):
    """An image cannot sit at an offset in a block, so no custom allocator can supply one."""

    id = "opencl.image"
    sources = MemorySource.NONE
    dense = False

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def storage(self, info: TensorInfo) -> Storage | None:
        device = self._stream.device
        if not device.image_support or info.dtype.name not in _CHANNELS or info.rank != 4:
            return None
        batch, height, width, channels = info.shape
        size = (width * channels // 4, batch * height)
        fits = 0 < size[0] <= device.image2d_max_width and 0 < size[1] <= device.image2d_max_height
        return (
            Storage(nbytes=info.nbytes, key=(size, info.dtype.name))
            if fits and channels % 4 == 0
            else None
        )

    def create_object(self, storage: Storage) -> Memory:
        assert isinstance(storage.key, tuple)
        size, dtype = storage.key
        texel = cl.ImageFormat(cl.channel_order.RGBA, _CHANNELS[dtype])
        image = cl.create_image(self._stream.context, cl.mem_flags.READ_WRITE, texel, size)
        return _ImageMemory(self._stream, image)


class _ImageMemory(Memory):
    def __init__(self, stream: Stream, image: cl.Image) -> None:
        self._stream, self.image = stream, image

    def create_handle(self, context: HandleContext) -> TensorHandle:
        return ImageHandle(self._stream, self.image, context.info)

    def close(self) -> None:
        self.image.release()


class ImageHandle(TensorHandle):
    """No edge that leaves the backend gets an image, so only `armlite compare` reads one."""

    def __init__(self, stream: Stream, image: cl.Image, info: TensorInfo) -> None:
        super().__init__(info)
        self._stream, self._image = stream, image

    def kernel_arguments(self) -> tuple[Any, ...]:
        return (self._image,)

    def read(self, out: NDArray[Any]) -> None:
        whole = {"origin": (0, 0), "region": (self._image.width, self._image.height)}
        event = cl.enqueue_copy(self._stream.queue, out, self._image, is_blocking=False, **whole)
        self._stream.track(event, "reading an image")

    def write(self, array: NDArray[Any]) -> None:
        raise ArmliteError("a tensor in an image cannot be written from the host")
