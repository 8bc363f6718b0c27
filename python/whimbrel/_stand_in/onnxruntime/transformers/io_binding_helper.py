"""Element types by their names in ONNX, NumPy and PyTorch."""

from functools import cache
from typing import Any

import numpy as np

from whimbrel import InferenceSession, NodeArg, _native
from whimbrel._ort.value import onnx_type_name
from whimbrel._values import dtype_of


@cache
def _element_type(ort_type: str) -> tuple[int, str]:
    """Its number in ONNX, and its name in NumPy and PyTorch."""
    for code, name, _ in _native.element_types():
        if onnx_type_name(code) == ort_type:
            return code, name
    raise ValueError(f"{ort_type} is not the type of a tensor")


def _type_of(name: str, args: list[NodeArg]) -> str:
    for arg in args:
        if arg.name == name:
            return arg.type
    raise ValueError(f"{name!r} is not among {[arg.name for arg in args]}")


def _torch_type(name: str) -> Any:
    import torch

    if not isinstance(dtype := getattr(torch, name, None), torch.dtype):
        raise ValueError(f"PyTorch has no type {name}")
    return dtype


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _element_type(ort_type)[0]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return bool if ort_type == "tensor(bool)" else dtype_of(_element_type(ort_type)[0]).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _torch_type(_element_type(ort_type)[1])

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return _torch_type(np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        for code, name, _ in _native.element_types():
            if f"torch.{name}" == str(torch_type):
                return TypeHelper.ort_type_to_numpy_type(onnx_type_name(code))
        raise ValueError(f"ONNX has no type {torch_type}")

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        args = ort_session.get_inputs() + ort_session.get_outputs()
        return {arg.name: TypeHelper.ort_type_to_onnx_type(arg.type) for arg in args}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        args = ort_session.get_inputs() + ort_session.get_outputs()
        return {arg.name: TypeHelper.ort_type_to_numpy_type(arg.type) for arg in args}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        args = ort_session.get_inputs() + ort_session.get_outputs()
        return {arg.name: TypeHelper.ort_type_to_torch_type(arg.type) for arg in args}
