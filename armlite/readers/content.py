"""The bytes of a model or an engine, whose large arrays are used where they lie."""

import math
import mmap
import os
import stat
from typing import Any, BinaryIO

import numpy as np

from armlite.errors import ArmliteError, require
from armlite.graph.lazy import InMemory, LazyArray
from armlite.graph.limits import NO_LIMITS, Budget, Limits
from armlite.graph.stored import OpenFile, Stored

LEAST_OPEN_BYTES = 2**24
"""A smaller file is read whole, and is then free to change."""


class Content:
    """Bytes that nothing writes to, or a large file that is kept open."""

    def __init__(self, source: bytes | memoryview | OpenFile) -> None:
        self._source = source if isinstance(source, OpenFile) else memoryview(source).cast("B")
        self.size = source.size if isinstance(source, OpenFile) else memoryview(source).nbytes

    def read(self, offset: int, length: int) -> memoryview:
        """Fewer bytes if the content ends first."""
        length = max(min(length, self.size - offset), 0)
        if not isinstance(self._source, OpenFile):
            return self._source[offset : offset + length]
        data = bytearray(length)
        self._source.read_into(data, offset)
        self._source.check()
        return memoryview(data)

    def array(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> LazyArray:
        nbytes = math.prod(shape) * dtype.itemsize
        require(
            min(shape, default=0) >= 0 and 0 <= offset <= self.size - nbytes,
            f"it has no {nbytes} bytes at offset {offset}",
        )
        if isinstance(self._source, OpenFile) and shape and nbytes:
            return Stored(self._source, offset, shape, dtype)
        return InMemory(np.frombuffer(self.read(offset, nbytes), dtype).reshape(shape))

    def whole(self) -> memoryview | mmap.mmap:
        """For a parser that jumps about. A file is mapped, so keep no view of it afterwards."""
        return self._source.mapped() if isinstance(self._source, OpenFile) else self._source


def open_content(source: Any, limits: Limits = NO_LIMITS) -> Content:
    """Of a path, a buffer or a binary stream. A buffer that could be written to is copied."""
    if isinstance(source, str | os.PathLike):
        try:
            with open(source, "rb") as file:
                return _of_file(file, limits)
        except OSError as error:
            raise ArmliteError(error.strerror) from error
    if isinstance(source, bytes | bytearray | memoryview | mmap.mmap | np.ndarray):
        view = memoryview(source)
        return Content(view if view.readonly and view.c_contiguous else bytes(view))
    require(
        hasattr(source, "read"),
        f"expected a path, bytes or a binary stream, not a {type(source).__name__}",
    )
    data = source.read()
    require(isinstance(data, bytes), "the stream must be opened in binary mode")
    return Content(data)


def _of_file(file: BinaryIO, limits: Limits) -> Content:
    status = os.fstat(file.fileno())
    require(not stat.S_ISCHR(status.st_mode), "it is a device, and not a file")
    Budget(limits).check_total(status.st_size)
    if status.st_size < LEAST_OPEN_BYTES:
        return Content(file.read())
    return Content(OpenFile(file.fileno(), os.fsdecode(file.name)))
