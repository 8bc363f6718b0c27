"""`IOBinding`: inputs and output buffers that are given ahead of a run."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from whimbrel import _native
from whimbrel._errors import InvalidArgument
from whimbrel._ort.value import ElementType, OrtValue, array_at, is_vulkan, require_cpu
from whimbrel._values import buffer_to_engine, from_engine


class _Session(Protocol):
    _session: _native.Session
    _convert_one: Callable[[str, Any], Any]


class IOBinding:
    """One thread at a time may use it. A run reads the bound memory as it is then, and writes straight to buffers."""

    def __init__(self, session: _Session) -> None:
        self._binding = _native.Binding(session._session)
        self._session = session._session
        self._convert = session._convert_one
        self._copied_inputs: dict[str, Any] = {}
        """Those that the engine cannot read where they lie. Each run converts them again."""
        self._buffers: dict[str, NDArray[Any] | None] = {}
        """In the binding's order. None where each run allocates the output, or it is on a device."""

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        if _native.is_plain_array(arr_on_cpu) or isinstance(arr_on_cpu, _native.DeviceTensor):
            self._binding.bind_input(name, arr_on_cpu)
            self._copied_inputs.pop(name, None)
        else:
            self._binding.bind_input(name, None)
            self._copied_inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._held_for(self._session))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each run allocates the output anew. On "vulkan" it stays on the session's device."""
        if buffer_ptr is None and is_vulkan(device_type):
            self._binding.bind_output_on_device(name)
            self._buffers[name] = None
            return
        require_cpu(device_type)
        if buffer_ptr is None:
            self._bind_buffer(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"the buffer for {name!r} needs an element_type and a shape")
        else:
            self._bind_buffer(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if isinstance(tensor := ortvalue._held_for(self._session), _native.DeviceTensor):
            self._binding.bind_output(name, tensor)
            self._buffers[name] = None
        else:
            self._bind_buffer(name, ortvalue.numpy())

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [OrtValue(result) for result in self._results()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        def copy(result: Any) -> Any:
            return OrtValue(result).numpy() if isinstance(result, _native.DeviceTensor) else result.copy()

        return [copy(result) if result is not None else None for result in self._results()]

    def clear_binding_inputs(self) -> None:
        self._binding.clear_inputs()
        self._copied_inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._binding.clear_outputs()
        self._buffers.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: a value is where it belongs once it is bound."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for: a run returns with its outputs written."""

    def _bind_buffer(self, name: str, buffer: NDArray[Any] | None) -> None:
        self._binding.bind_output(name, None if buffer is None else buffer_to_engine(name, buffer))
        self._buffers[name] = buffer

    def _results(self) -> list[Any]:
        return [
            from_engine(self._binding.output(index)) if buffer is None else buffer
            for index, buffer in enumerate(self._buffers.values())
        ]

    def _ready_to_run(self) -> _native.Binding:
        for name, value in self._copied_inputs.items():
            self._binding.bind_input(name, self._convert(name, value))
        return self._binding
