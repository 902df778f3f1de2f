"""The types and tensors of an ONNX file, and the files beside it that hold their data."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from armlite.errors import ArmliteError, blame, require
from armlite.graph.network import Dimension
from armlite.graph.tensor import Array
from armlite.readers.external import Folder, locate, read_range

DTYPES: dict[int, np.dtype[Any]] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split())  # noqa: SIM905
}


def type_name(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def declared_shape(value: onnx.ValueInfoProto) -> tuple[Dimension, ...] | None:
    """None if not even the rank is declared."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(map(_dimension, value.type.tensor_type.shape.dim))


def _dimension(dimension: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    # Exporters write these for "any size", and do not mean that two of them are equal.
    return None if dimension.dim_param in ("", "?", "-1", "None") else str(dimension.dim_param)


def to_array(tensor: onnx.TensorProto, folder: Folder | None) -> Array:
    with blame(f"tensor {tensor.name!r}"):
        shape, dtype = tuple(tensor.dims), DTYPES[tensor.data_type]
        require(min(shape, default=0) >= 0, f"its shape {shape} has a negative size")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = _external(tensor, folder, math.prod(shape) * dtype.itemsize)
            return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype).reshape(shape)
        try:
            return numpy_helper.to_array(tensor)
        except ValueError:
            raise ArmliteError(f"its data does not fill the shape {shape}") from None


def densified(tensor: onnx.SparseTensorProto, folder: Folder | None) -> Array:
    values = to_array(tensor.values, folder)
    with blame(f"sparse tensor {tensor.values.name!r}"):
        indices, dense = to_array(tensor.indices, folder), np.zeros(tensor.dims, values.dtype)
        require((indices >= 0).all(), "an index is negative")
        if indices.ndim == 2:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), dense.shape))
        require(indices.shape == values.shape, "it needs one index for each value")
        dense.reshape(-1)[indices] = values
        return dense


def _external(tensor: onnx.TensorProto, folder: Folder | None, nbytes: int) -> bytes:
    if folder is None and tensor.HasField("raw_data"):  # Marked as external, and not yet saved.
        held: bytes = tensor.raw_data
        require(
            len(held) == nbytes, f"its shape takes {nbytes} bytes, but its data has {len(held)}"
        )
        return held
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", nbytes))
    require(length == nbytes, f"its shape takes {nbytes} bytes, but its data has {length}")
    return read_range(locate(folder, entries.get("location", ""), offset, length))
