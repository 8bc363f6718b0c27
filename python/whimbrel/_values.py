"""Python values to and from the plain form in which they cross into the engine; see native/values.h."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whimbrel import _native
from whimbrel._descriptions import NodeArg
from whimbrel._errors import InvalidArgument, RuntimeUnavailable

_CODES = {name: code for code, name, _ in _native.element_types()}
NAMES = {code: name for name, code in _CODES.items()}
PACKED_BITS = {code: bits for code, _, bits in _native.element_types() if bits < 8}
_STRING = _CODES["string"]


@cache
def dtype_of(code: int) -> np.dtype[Any]:
    name = "object" if code == _STRING else NAMES[code]
    try:
        if name not in np.sctypeDict:
            import ml_dtypes  # noqa: F401  (It teaches NumPy the name.)
        return np.dtype(name)
    except (ImportError, TypeError) as error:
        raise RuntimeUnavailable(f"type {name} needs a recent ml_dtypes: pip install --upgrade ml_dtypes") from error


@cache
def code_of(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OSUT":
        return _STRING
    if dtype.name not in _CODES:
        raise TypeError(f"ONNX has no element type for {dtype}")
    return _CODES[dtype.name]


def _pack(elements: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """ml_dtypes gives each element a byte, where the engine has a stream of bits, lowest first."""
    return np.packbits(np.unpackbits(elements[:, None], axis=1, count=bits, bitorder="little"), bitorder="little")


def _unpack(packed: NDArray[np.uint8], bits: int, count: int) -> NDArray[np.uint8]:
    stream = np.unpackbits(packed, count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little")


def _as_array(value: Any, declared_code: int) -> NDArray[Any]:
    """Arrays keep their type. Python's lists and numbers have none, so they take the declared one if they fit it."""
    array = np.asarray(value)
    if hasattr(value, "dtype") or not declared_code:
        return array
    wanted = dtype_of(declared_code)
    accepted_kinds = {"b": "b", "i": "biu", "u": "biu", "O": "", "c": "biufc"}.get(wanted.kind, "biuf")
    return np.asarray(value, wanted) if array.size == 0 or array.dtype.kind in accepted_kinds else array


def _tensor_to_engine(value: Any, declared_code: int) -> tuple[int, tuple[int, ...], Any]:
    array = value if type(value) is np.ndarray else _as_array(value, declared_code)
    code = code_of(array.dtype)
    if code == _STRING:
        return code, array.shape, array.ravel().tolist()
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = np.array(array, dtype_of(code), order="C")
    data = array.ravel().view(np.uint8)
    return code, array.shape, _pack(data, PACKED_BITS[code]) if code in PACKED_BITS else data


def to_engine(value: Any, declared: NodeArg | None) -> Any:
    """The result shares a contiguous array's memory. The engine, not this, checks it against the declaration."""
    element_type = declared._element_type if declared else 0
    if type(value) is np.ndarray:
        return _tensor_to_engine(value, element_type)
    if value is None or isinstance(value, _native.DeviceTensor):
        return value
    if isinstance(value, Mapping):
        key_type = declared._key_type if declared else 0
        return _tensor_to_engine(list(value), key_type), _tensor_to_engine(list(value.values()), element_type)
    kind = declared._kind if declared else "none"
    if isinstance(value, (list, tuple)) and kind != "tensor":
        if kind == "map" and len(value) == 1 and isinstance(value[0], Mapping):
            return to_engine(value[0], declared)  # ONNX Runtime takes a batch of one map for a map.
        return [
            to_engine(item, declared) if isinstance(item, Mapping) else _tensor_to_engine(item, element_type)
            for item in value
        ]
    return _tensor_to_engine(value, element_type)


def buffer_to_engine(name: str, array: NDArray[Any]) -> Any:
    """The engine writes to it, so it must cross without a copy."""
    if not isinstance(array, np.ndarray) or not (array.flags.carray and array.dtype.isnative):
        raise InvalidArgument(f"the buffer for {name!r} must be a writable, contiguous array in native byte order")
    if code_of(array.dtype) == _STRING or code_of(array.dtype) in PACKED_BITS:
        raise InvalidArgument(f"the buffer for {name!r} has type {array.dtype}, which the engine stores differently")
    return _tensor_to_engine(array.view(np.ndarray), 0)


def from_engine(plain: Any) -> Any:
    """Arrays share the engine's memory, except those of strings and of types narrower than a byte."""
    if type(plain) is list:
        return [from_engine(item) for item in plain]
    if type(plain) is not tuple:
        return plain
    code, shape, data = plain
    if code == _STRING:
        return np.array(data, object).reshape(shape)
    if code in PACKED_BITS:
        data = _unpack(data, PACKED_BITS[code], math.prod(shape))
    return data.view(dtype_of(code)).reshape(shape)
