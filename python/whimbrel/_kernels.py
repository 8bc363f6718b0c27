"""Custom kernels that are written in Python; native/kernels.cpp holds the other half."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from whimbrel import _native
from whimbrel._values import code_of, from_engine, to_engine


@dataclass(frozen=True, slots=True)
class KernelNode:
    """The node for which a kernel is made."""

    name: str
    opset: int
    inputs: int
    outputs: int
    attributes: dict[str, Any]
    """Numbers, strings, lists of them, arrays, and a `PreparedGraph` for each graph."""


def _read_only(plain: Any) -> Any:
    """The engine's values may be weights, or be read by other nodes."""
    if type(plain) is list:
        return [_read_only(item) for item in plain]
    value = from_engine(plain)
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value


class KernelCall:
    """One execution of a kernel. It works on the kernel's thread, until the kernel returns."""

    __slots__ = ("_call", "inputs")

    def __init__(self, call: _native.KernelCall, inputs: list[Any]) -> None:
        self._call = call
        self.inputs = inputs
        """Read-only arrays, lists for sequences, and None where one is omitted."""

    def allocate(self, dtype: DTypeLike, shape: Sequence[int]) -> NDArray[Any]:
        """An uninitialised array in the run's memory."""
        array: NDArray[Any] = from_engine(self._call.allocate(code_of(np.dtype(dtype)), shape))
        return array

    def run(self, graph: _native.PreparedGraph, inputs: Sequence[Any]) -> list[Any]:
        """Runs one of the node's graphs. The outer values that it captures are bound for you."""
        return [_read_only(output) for output in self._call.run(graph, [to_engine(value, None) for value in inputs])]

    def check_stop(self) -> None:
        """Raises `Cancelled` if the run should stop."""
        self._call.check_stop()


Kernel = Callable[[KernelCall], Sequence[Any]]


@dataclass(frozen=True, slots=True)
class CustomOperator:
    """An operator of the caller's. It takes the place of any that the engine has under that domain and type."""

    domain: str
    type: str
    make: Callable[[KernelNode], Kernel]
    """Called at load, for each node. The kernel returns a list with a value for each output."""
    output_types: Sequence[DTypeLike] = ()
    """Optional, and checked in each run. The nodes after it can be optimised only if they know these."""

    def _registration(self) -> tuple[str, str, Callable[..., Any], list[int]]:
        return self.domain, self.type, self._make_plain, [code_of(np.dtype(dtype)) for dtype in self.output_types]

    def _make_plain(self, name: str, opset: int, inputs: int, outputs: int, attributes: dict[str, Any]) -> Any:
        values = {key: _read_only(value) for key, value in attributes.items()}
        kernel = self.make(KernelNode(name, opset, inputs, outputs, values))

        def run_plain(call: _native.KernelCall, plain: list[Any]) -> list[Any]:
            results = kernel(KernelCall(call, _read_only(plain)))
            if not isinstance(results, (list, tuple)):
                raise TypeError(f"the kernel of node {name!r} must return a list, not {type(results).__name__}")
            return [to_engine(result, None) for result in results]

        return run_plain
