"""ONNX Runtime's tools that make models are not here, and say so when they are imported."""

from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

_TOOLS = ("onnxruntime.quantization.", "onnxruntime.tools.", "onnxruntime.transformers.")


class ToolRefusal(MetaPathFinder, Loader):
    """It comes last among the finders, so it sees only the modules that the stand-in lacks."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if f"{fullname}.".startswith(_TOOLS) else None

    def exec_module(self, module: ModuleType) -> NoReturn:
        raise ImportError(
            f"{module.__name__} is one of ONNX Runtime's tools for quantizing and optimising models, which Whimbrel "
            "does not replace. Use it in a process where Whimbrel does not stand in; Whimbrel runs what it writes."
        )
