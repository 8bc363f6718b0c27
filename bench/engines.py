"""The engines under comparison. Each is imported only in the process that runs it."""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.zoo.row import Arrays, Row, Run

OURS = "whimbrel"
REFERENCE = "onnxruntime"
EXACT_REFERENCE = "onnxruntime-exact"
"""Without VNNI, ONNX Runtime's integer sums saturate unless it is told not to. It is timed as it comes."""


@dataclass(frozen=True)
class Engine:
    version: str
    load: Callable[[Path, int, Row], Run]
    """Opens one of a row's models with that many threads."""


def _with_inference_session(module_name: str, exact: bool = False, precision: str = "fp32") -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    module = importlib.import_module(module_name)

    def load(path: Path, threads: int, row: Row) -> Run:
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        if module_name == OURS:
            options.skip_padding = row.skips_padding
            options.precision = precision
        if exact:
            options.add_session_config_entry("session.x64quantprecision", "1")
        session = module.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))

    level = f" ({module.cpu_level()})" if module_name == OURS else ""
    return Engine(module.__version__ + level, load)


def _openvino(keeps_floats: bool = True) -> Engine:
    # OpenVINO reports usage as it is imported, unless this module is missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    def load(path: Path, threads: int, row: Row) -> Run:
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        if keeps_floats:
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        compiled = openvino.Core().compile_model(str(path), "CPU", settings)
        request = compiled.create_infer_request()
        names = [output.any_name for output in compiled.outputs]

        def run(feeds: Arrays) -> Arrays:
            return dict(zip(names, request.infer(feeds, share_inputs=True).to_tuple(), strict=True))

        return run

    return Engine(openvino.__version__.split("-")[0], load)


ENGINES: dict[str, Callable[[], Engine]] = {
    OURS: partial(_with_inference_session, OURS),
    REFERENCE: partial(_with_inference_session, REFERENCE),
    "openvino": _openvino,
    EXACT_REFERENCE: partial(_with_inference_session, REFERENCE, exact=True),
    "openvino-default": partial(_openvino, keeps_floats=False),
    **{f"{OURS}-{name}": partial(_with_inference_session, OURS, precision=name) for name in ("bf16", "int8")},
}
