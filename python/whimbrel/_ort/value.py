"""`OrtValue`. It wraps a value as `run` takes and gives them, or a tensor on a Vulkan device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from whimbrel._errors import InvalidArgument, ProviderUnavailable
from whimbrel._native import DeviceTensor, Session
from whimbrel._values import NAMES, PACKED_BITS, code_of, dtype_of, from_engine, to_engine

ElementType = DTypeLike | int
"""A NumPy type, or a number from `onnx.TensorProto`."""

_ONNX_SPELLINGS = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float8_e8m0fnu": "float8e8m0",
}
_DLPACK_CPU = (1, 0)


def onnx_type_name(code: int) -> str:
    """Such as "tensor(float)"."""
    return f"tensor({_ONNX_SPELLINGS.get(NAMES[code], NAMES[code].replace('_', ''))})"


def is_vulkan(device_type: str) -> bool:
    """The only other place for a value is the CPU."""
    if device_type.lower() not in ("cpu", "vulkan"):
        raise ProviderUnavailable(f"values cannot be on {device_type!r}, but only on 'cpu' or 'vulkan'")
    return device_type.lower() == "vulkan"


def require_cpu(device_type: str) -> None:
    if is_vulkan(device_type):
        raise InvalidArgument("memory on 'vulkan' has no address: bind an OrtValue")


def _plain_dtype(element_type: ElementType) -> np.dtype[Any]:
    """One whose layout is the same in NumPy and in ONNX."""
    try:
        code = element_type if isinstance(element_type, int) else code_of(np.dtype(element_type))
        dtype = dtype_of(code)
    except (KeyError, TypeError) as error:
        raise InvalidArgument(f"{element_type!r} is not an element type of ONNX") from error
    if dtype.hasobject or code in PACKED_BITS:
        raise InvalidArgument(f"raw memory cannot hold {onnx_type_name(code)}: give a NumPy array of that type")
    return dtype


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(shape)
    if not all(hasattr(size, "__index__") and size >= 0 for size in sizes):
        raise InvalidArgument(f"the shape {list(sizes)} must hold only sizes")
    return tuple(map(int, sizes))


class _Memory:
    """Someone else's bytes, as NumPy can view them."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        self._owner = owner


def array_at(address: int, element_type: ElementType, shape: Sequence[int], owner: object = None) -> NDArray[Any]:
    """A writable view of the memory at an address, which `owner` or else the caller keeps alive."""
    dtype, sizes = _plain_dtype(element_type), _checked_shape(shape)
    if 0 in sizes:
        return np.empty(sizes, dtype)
    if address <= 0:
        raise InvalidArgument(f"{address} is not the address of a buffer of shape {list(sizes)}")
    return np.asarray(_Memory(address, math.prod(sizes) * dtype.itemsize, owner)).view(dtype).reshape(sizes)


class _Capsule:
    """NumPy imports only from an object that makes a capsule, and not from a capsule itself."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


class OrtValue:
    """A tensor, or a sequence, map or empty optional that a run gave."""

    __slots__ = ("_is_on_vulkan", "_value")

    def __init__(self, value: Any, device_type: str = "cpu") -> None:
        self._value = value
        self._is_on_vulkan = is_vulkan(device_type) or isinstance(value, DeviceTensor)

    def _held_for(self, session: Session) -> Any:
        """An array that is meant for Vulkan moves to the device of the first session that uses it."""
        if self._is_on_vulkan and not isinstance(self._value, DeviceTensor):
            self._value = DeviceTensor(session, to_engine(self._value, None))
        return self._value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """It shares the array's memory if that is contiguous. On "vulkan" it is a copy, on the session's device."""
        code_of(numpy_obj.dtype)
        return cls((np.array if is_vulkan(device_type) else np.asarray)(numpy_obj, order="C"), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> "OrtValue":
        """Reads the array's bytes as another type of the same width."""
        dtype = _plain_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"an array of {data.dtype} cannot be read as {dtype}, whose width differs")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        return cls(np.zeros(_checked_shape(shape), _plain_dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of a contiguous tensor of any library, given as itself or as a capsule."""
        is_capsule = type(data).__name__ == "PyCapsule"
        array = np.from_dlpack(_Capsule(data) if is_capsule else data)
        if not array.flags.c_contiguous:
            raise InvalidArgument("a tensor that comes through DLPack must be contiguous")
        # A bare capsule cannot say whether it is writable, so NumPy assumes that it is not. ONNX Runtime writes to it.
        return cls(array_at(array.ctypes.data, array.dtype, array.shape, array) if is_capsule else array)

    def numpy(self) -> NDArray[Any]:
        """The tensor, without a copy unless it is on a device."""
        if isinstance(self._value, DeviceTensor):
            return np.asarray(from_engine(self._value.to_host()))
        if not isinstance(self._value, np.ndarray):
            raise InvalidArgument(f"the value is not a tensor, but {type(self._value).__name__}")
        return self._value

    def _tensor(self) -> NDArray[Any] | DeviceTensor:
        return self._value if isinstance(self._value, DeviceTensor) else self.numpy()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        if self._is_on_vulkan:
            raise InvalidArgument("only a run can write to a value on 'vulkan': bind a new one")
        target, source = self.numpy(), np.asarray(data)
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise InvalidArgument(
                f"{source.dtype}{list(source.shape)} cannot replace the elements of {target.dtype}{list(target.shape)}"
            )
        target[...] = source.reshape(target.shape)

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def element_type(self) -> int:
        tensor = self._tensor()
        return tensor.element_type if isinstance(tensor, DeviceTensor) else code_of(tensor.dtype)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({onnx_type_name(code_of(self._value[0].dtype))})"
        return onnx_type_name(self.element_type())

    def data_ptr(self) -> int:
        require_cpu(self.device_name())
        return self.numpy().ctypes.data if self.numpy().size else 0

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def device_name(self) -> str:
        return "vulkan" if self._is_on_vulkan else "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | DeviceTensor)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        require_cpu(self.device_name())
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU
