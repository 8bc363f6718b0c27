"""The real ONNX Runtime, as the engine to compare with."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whimbrel import _stand_in
from whimbrel._check.wire import with_outputs

_FATAL_ONLY = 4


class Reference:
    def __init__(self, runtime: Any, model: Path, threads: int) -> None:
        self.version: str = runtime.__version__
        self._runtime, self._model, self._threads = runtime, model, threads

    @classmethod
    def find(cls, model: Path, threads: int) -> "Reference | None":
        """None where it is not installed. Whimbrel must not be compared with its own stand-in."""
        sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(_stand_in.FOLDER)]
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            runtime = importlib.import_module("onnxruntime")
        except ImportError:
            return None
        return None if _stand_in.is_stand_in(runtime) else cls(runtime, model, threads)

    def usual_session(self) -> Any:
        return self._open(str(self._model), self._options())

    def plain_session(self, further_outputs: Sequence[str] = ()) -> Any:
        """It runs each node as written, and its products of bytes do not saturate."""
        options = self._options()
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.x64quantprecision", "1")
        if not further_outputs:
            return self._open(str(self._model), options)
        folder = str(self._model.absolute().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        return self._open(with_outputs(self._model.read_bytes(), further_outputs), options)

    def _options(self) -> Any:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = _FATAL_ONLY
        return options

    def _open(self, source: str | bytes, options: Any) -> Any:
        return self._runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
