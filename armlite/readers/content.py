"""The bytes of a model or an engine, whose large arrays are used where they lie."""

import math
import mmap
import os
import stat
from typing import Any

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

    @property
    def is_open(self) -> bool:
        return isinstance(self._source, OpenFile)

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
    """Of a path, bytes or a binary stream. Bytes that could be written to are copied."""
    if isinstance(source, str | os.PathLike):
        return open_file(source, limits)
    if isinstance(source, bytes | bytearray | memoryview):
        view = memoryview(source)
        return Content(view if isinstance(view.obj, bytes) and view.c_contiguous else bytes(view))
    require(
        hasattr(source, "read"),
        f"expected a path, bytes or a binary stream, not a {type(source).__name__}",
    )
    data = source.read()
    require(isinstance(data, bytes), "the stream must be opened in binary mode")
    return Content(data)


def open_file(
    path: str | os.PathLike[str], limits: Limits = NO_LIMITS, *, least_open: int | None = None
) -> Content:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            require(not stat.S_ISCHR(status.st_mode), "it is a device, and not a file")
            Budget(limits).check_total(status.st_size)
            if status.st_size < (LEAST_OPEN_BYTES if least_open is None else least_open):
                return Content(file.read())
            return Content(OpenFile(file.fileno(), os.fspath(path)))
    except OSError as error:
        raise ArmliteError(error.strerror) from error
