"""Times the models on each engine that is here, inputs and outputs in host memory, and checks them against the CPU."""

import ctypes
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

import whimbrel
from bench.gpu.models import MODELS
from bench.service.harness import isolated, print_table
from bench.zoo.row import relative_difference

SHIM = Path(__file__).resolve().parents[2] / "build/release/tests/providers/shims/libvulkan_shim.so"
OURS, HALVES, NCNN, CUDA = "Whimbrel", "Whimbrel fp16", "ncnn", "ONNX Runtime CUDA"
TOLERANCES = {OURS: 1e-4, HALVES: 2e-2, NCNN: 1e-3, CUDA: 1e-3}

Array = NDArray[Any]


@dataclass(frozen=True)
class Entry:
    engine: str
    model: Path
    x: Array
    device: int
    device_name: str


@dataclass(frozen=True)
class Result:
    output: Array
    seconds: float
    dispatches: int | None


def _open_ncnn(entry: Entry) -> Callable[[], Array]:
    """In FP32 throughout, like ours. Its other defaults stay, Winograd's method among them."""
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    if entry.device_name not in names:
        raise whimbrel.ProviderUnavailable(f"it does not see {entry.device_name}, but only {names}")
    net.set_vulkan_device(names.index(entry.device_name))
    if net.load_param(str(entry.model.with_suffix(".param"))) or net.load_model(str(entry.model.with_suffix(".bin"))):
        raise whimbrel.ProviderUnavailable(f"it cannot load {entry.model.stem}")

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(entry.x[0]).clone())
            return extractor.extract("y")[1].numpy().copy()

    return run


def _count_ncnn_dispatches(entry: Entry) -> int:
    """Through the tests' loader, which would slow a timed run."""
    os.environ["NCNN_VULKAN_DRIVER"] = str(SHIM)
    run, shim = _open_ncnn(entry), ctypes.CDLL(str(SHIM))
    shim.shim_reset()
    run()
    return int(shim.shim_count(b"dispatches"))


def _measure(entry: Entry, seconds: float) -> Result:
    session = None
    if entry.engine != NCNN:
        options = whimbrel.SessionOptions(precision="fp16" if entry.engine == HALVES else "fp32")
        provider = (
            ("cuda", {}) if entry.engine == CUDA else ("vulkan", {"device_id": entry.device, "strict_placement": 1})
        )
        session = whimbrel.InferenceSession(entry.model, options, providers=[provider])
    run = _open_ncnn(entry) if session is None else lambda: session.run(None, {"x": entry.x})[0]
    output = run()
    samples: list[float] = []
    while sum(samples) < seconds:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    last_run = session.diagnostics()["device"].get("last_run", {}) if session else {}
    return Result(output, statistics.median(samples), last_run.get("dispatches"))


def race(device: int, seconds: float) -> bool:
    """Prints a table, and says whether all of our results were right. Each entry has a process of its own."""
    rows: list[list[str | float]] = []
    absent: dict[str, str] = {}
    is_right = True
    with TemporaryDirectory() as scratch:
        for name, make in MODELS.items():
            net, model = make(), Path(scratch) / f"{name}.onnx"
            net.write_onnx(model)
            net.write_ncnn(model)
            x = np.random.default_rng(1).standard_normal(net.shape, np.float32)
            (expected,) = whimbrel.run_model(model, {"x": x})
            with whimbrel.InferenceSession(model, providers=[("vulkan", {"device_id": device})]) as session:
                device_name = session.diagnostics()["device"]["name"]
            ours = float("nan")
            for engine, tolerance in TOLERANCES.items():
                if engine in absent or (engine == NCNN and not model.with_suffix(".param").exists()):
                    continue
                entry = Entry(engine, model, x, device, device_name)
                try:
                    result = isolated(_measure, entry, seconds)
                    counts = engine == NCNN and SHIM.exists()
                    dispatches = isolated(_count_ncnn_dispatches, entry) if counts else result.dispatches
                except (whimbrel.ProviderUnavailable, whimbrel.RuntimeUnavailable, ImportError) as cause:
                    absent[engine] = str(cause)
                    continue
                except (whimbrel.Error, BrokenProcessPool) as cause:
                    rows.append([name, engine, "", "", "", f"FAILED: {cause}"])
                    is_right &= engine == NCNN
                    continue
                ours = result.seconds if engine == OURS else ours
                error = relative_difference({"y": result.output.ravel()}, {"y": expected.ravel()})
                is_right &= engine == NCNN or error <= tolerance
                verdict = f"{error:.0e}{'' if error <= tolerance else ' WRONG'}"
                rows.append([name, engine, result.seconds * 1e3, result.seconds / ours, str(dispatches or ""), verdict])
    columns = ["model", "engine", "ms", "over Whimbrel's time", "dispatches", "error"]
    print_table(f"Medians on {device_name}, in FP32 unless it says otherwise", columns, rows)
    for engine, reason in absent.items():
        print(f"\n{engine} took no part: {reason}")
    return is_right and OURS not in absent
