"""How long a load takes, and how much memory."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from bench.engines import OURS
from bench.service.harness import (
    BOTH,
    engine_module,
    interleaved,
    isolated,
    open_session,
    peak_mib,
    print_table,
    resident_mib,
)
from bench.zoo import quantized, speech, text
from bench.zoo.model import Model
from bench.zoo.row import Arrays


def _cases() -> Iterator[tuple[Model, Arrays]]:
    words = text.tokens(1, 16)
    for model, feeds in [(text.MINILM, words), (text.BERT, words), (speech.KOKORO, speech.kokoro_inputs(speech.WORD))]:
        model.fetch()
        yield model, feeds


def _first_result_ms(engine: str, path: Path, feeds: Arrays) -> float:
    engine_module(engine)
    start = time.perf_counter()
    session = open_session(engine, path, compute_sha256=False)
    session.run(None, feeds)
    return (time.perf_counter() - start) * 1e3


def _added_mib(engine: str, path: Path) -> tuple[float, float]:
    engine_module(engine)
    before = resident_mib()
    session = open_session(engine, path)
    weights = session.diagnostics()["memory"]["weight_bytes"] / 2**20 if engine == OURS else 0
    return peak_mib() - before, weights


def load() -> None:
    """From a path to the first result, with a warm page cache and no digest; and the peak that loading adds."""

    def row(model: Model, feeds: Arrays) -> list[str | float]:
        ours, theirs = interleaved(_first_result_ms, [(engine, model.path, feeds) for engine in BOTH], 7)
        (our_peak, weights), (their_peak, _) = (isolated(_added_mib, engine, model.path) for engine in BOTH)
        return [model.name, ours, theirs, theirs / ours, weights, our_peak, our_peak / weights, their_peak]

    columns = ["model", "ms", "ORT ms", "speed-up", "weights MiB", "peak MiB", "of weights", "ORT peak MiB"]
    print_table("Load to first result", columns, (row(*case) for case in _cases()))


def _resting_mib(engine: str, path: Path) -> float:
    engine_module(engine)
    before = resident_mib()
    with contextlib.nullcontext(open_session(engine, path, low_memory=True)):
        return resident_mib() - before


def int8() -> None:
    """What a loaded INT8 model adds to an idle process, with `low_memory`."""

    def row(model: Model) -> list[str | float]:
        size = model.fetch().stat().st_size / 2**20
        return [model.name, size, *(isolated(_resting_mib, engine, model.path) / size for engine in BOTH)]

    models = [quantized.MINILM, quantized.RESNET, speech.KOKORO_INT8]
    print_table("A loaded INT8 model", ["model", "file MiB", "times the file", "ORT"], map(row, models))


def _describe(path: Path) -> tuple[float, float]:
    engine_module(OURS)
    before, start = resident_mib(), time.perf_counter()
    open_session(OURS, path, load_mode="metadata_only").diagnostics()
    return (time.perf_counter() - start) * 1e3, peak_mib() - before


def metadata() -> None:
    """Describing a model with 3 GiB of external data. ONNX Runtime has no such mode."""
    layers, side = 192, 2048
    size = side * side * 4
    graph = onnx.GraphProto(name="large")
    for i in range(layers):
        graph.node.append(onnx.helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]))
        weights = graph.initializer.add(name=f"w{i}", data_type=1, dims=[side, side], data_location=1)
        for key, value in (("location", "weights.bin"), ("offset", i * size), ("length", size)):
            weights.external_data.add(key=key, value=str(value))
    graph.input.append(onnx.helper.make_tensor_value_info("x0", 1, [1, side]))
    graph.output.add(name=f"x{layers}")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.helper.make_model(graph), Path(folder, "model.onnx"))
        with Path(folder, "weights.bin").open("wb") as file:
            file.truncate(layers * size)
        print_table("Metadata of a 3 GiB model", ["ms", "added MiB"], [isolated(_describe, Path(folder, "model.onnx"))])


def _load_ms(path: Path, cold: bool, settings: dict[str, Any]) -> float:
    engine_module(OURS)
    with path.open("rb") as file:
        if cold:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    session = open_session(OURS, path, compute_sha256=False, **settings)
    elapsed = time.perf_counter() - start
    session.close()
    return elapsed * 1e3


def io() -> None:
    """The automatic I/O policy against fixed ones, on BERT-base."""
    path = text.BERT.fetch()
    fixed = [
        {"io_threads": n, "io_block_bytes": mib << 20} for n, mib in [(1, 2), (1, 16), (2, 2), (2, 16), (4, 2), (4, 16)]
    ]

    def row(cold: bool) -> list[str | float]:
        automatic, *others = interleaved(_load_ms, [(path, cold, settings) for settings in [{}, *fixed]], 5)
        best = fixed[others.index(min(others))]
        name = f"{best['io_threads']} x {best['io_block_bytes'] >> 20} MiB"
        return ["cold" if cold else "warm", automatic, name, min(others), automatic / min(others)]

    print_table("I/O policy", ["cache", "automatic ms", "best fixed", "its ms", "ratio"], map(row, (False, True)))
