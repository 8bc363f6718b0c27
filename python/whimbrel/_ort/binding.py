"""`IOBinding`: inputs and output buffers that are given ahead of a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from whimbrel._errors import InvalidArgument
from whimbrel._options import RunOptions
from whimbrel._ort.value import ElementType, OrtValue, array_at, require_cpu

if TYPE_CHECKING:
    from whimbrel._ort.session import OrtMethods


class IOBinding:
    """One thread at a time may use it. A run reads the bound memory as it is then, and writes straight to buffers."""

    def __init__(self, session: "OrtMethods") -> None:
        self._input_names = [arg.name for arg in session.get_inputs() + session.get_overridable_initializers()]
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, NDArray[Any] | None] = {}
        """None where each run allocates the output."""
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        if name not in self._input_names:
            raise InvalidArgument(f"unknown input {name!r}; the model's inputs are {self._input_names}")
        self._inputs[name] = arr_on_cpu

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
        self.bind_cpu_input(name, ortvalue._value)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each run allocates the output anew."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f"the buffer for {name!r} needs an element_type and a shape")
        else:
            self._buffers[name] = array_at(buffer_ptr, element_type, shape)
        self._results[name] = self._buffers[name]

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = self._results[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [OrtValue(result) for result in self._results.values()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.copy() if result is not None else None for result in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: values are in the host's memory."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for: a run returns with its outputs written."""

    def _run(self, session: "OrtMethods", options: RunOptions | None) -> None:
        if not self._buffers:
            raise InvalidArgument("no output is bound")
        buffers = {name: buffer for name, buffer in self._buffers.items() if buffer is not None}
        if len(buffers) == len(self._buffers):
            session.run_into(buffers, self._inputs, options)
            return
        results = dict(zip(self._buffers, session.run(list(self._buffers), self._inputs, options), strict=True))
        for name, buffer in buffers.items():
            _check_fit(name, results[name], buffer)
        for name, buffer in buffers.items():
            buffer[...] = results[name]
        self._results = results | buffers


def _check_fit(name: str, result: Any, buffer: NDArray[Any]) -> None:
    if not isinstance(result, np.ndarray):
        raise InvalidArgument(f"output {name!r} is not a tensor, so it cannot go in a buffer")
    if (result.dtype, result.shape) != (buffer.dtype, buffer.shape):
        raise InvalidArgument(
            f"output {name!r} is {result.dtype}{list(result.shape)}, "
            f"but its buffer is {buffer.dtype}{list(buffer.shape)}"
        )
