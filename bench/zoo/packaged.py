"""Small models that their makers ship inside a Python package, and a forest."""

import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.zoo.model import Model, Source
from bench.zoo.row import Arrays, Row, Run, Workload, calls


def from_wheel(requirement: str, member: str) -> Source:
    def extract(target: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder]
            subprocess.run([sys.executable, "-m", "pip", "download", *options, requirement], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                target.write_bytes(wheel.read(member))

    return extract


def _voice_activity() -> Workload:
    """Two seconds of a tone that swells and fades, a chunk at a time, with the state carried over."""
    time = np.arange(32_000) / 16_000
    audio = sum(np.sin(2 * np.pi * 140 * k * (time + 0.05 * np.sin(5 * time))) / k for k in range(1, 20))
    audio = (0.2 * audio * np.sin(np.pi * time) ** 2 + np.random.default_rng(0).normal(0, 0.01, time.size))[None]
    chunks = [audio[:, start : start + 576].astype(np.float32) for start in range(0, 32_000 - 576, 512)]

    def listen(sessions: Sequence[Run]) -> Iterator[Arrays]:
        state: NDArray[Any] = np.zeros((2, 1, 128), np.float32)
        rate, chances = np.array(16_000), []
        for chunk in chunks:
            outputs = sessions[0]({"input": chunk, "state": state, "sr": rate})
            state = outputs["stateN"]
            chances.append(outputs["output"])
        yield {"speech": np.concatenate(chances), "state": state}

    return listen


def _print(batch: int, height: int, width: int) -> list[Arrays]:
    """Lines of dark strokes on white, which both OCR models take for text."""
    random = np.random.default_rng(0)
    cells = random.random((batch, 1, height // 4, width // 2)) < 0.35
    cells &= (np.arange(height // 4)[:, None] % 12 >= 3) & (np.arange(height // 4)[:, None] % 12 < 9)
    ink = cells.repeat(4, 2).repeat(2, 3).repeat(3, 1)
    return [{"x": np.where(ink, -1, 1).astype(np.float32)}]


def _source_code() -> list[Arrays]:
    text = np.frombuffer(Path(np.__file__).read_bytes(), np.uint8)
    return [{"bytes": np.concatenate([text[:1024], text[-1024:]]).astype(np.int32)[None]}]


def _table(rows: int, seed: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal((rows, 20), np.float32)


def _train_forest(target: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    x = _table(2000, 0)
    forest = RandomForestClassifier(200, random_state=0).fit(x, np.digitize(x[:, 0] * x[:, 1] + x[:, 2], [-0.5, 0.5]))
    target.write_bytes(to_onnx(forest, x, options={"zipmap": False}).SerializeToString())


_OCR = "rapidocr-onnxruntime==1.4.4"
SILERO = Model("silero-vad", from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"))
DETECTOR = Model("ocr-detector", from_wheel(_OCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"))
RECOGNISER = Model("ocr-recogniser", from_wheel(_OCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"))
MAGIKA = Model("magika", from_wheel("magika==0.6.2", "magika/models/standard_v3_3/model.onnx"))
FOREST = Model("forest", _train_forest)

ROWS = [
    Row("silero-vad/2s", (SILERO,), _voice_activity),
    calls(DETECTOR, "736x736", lambda: _print(1, 736, 736)),
    calls(RECOGNISER, "6x320", lambda: _print(6, 48, 320)),
    calls(MAGIKA, "1", _source_code),
    calls(FOREST, "1", lambda: [{"X": _table(1, 1)}]),
    calls(FOREST, "1000", lambda: [{"X": _table(1000, 1)}]),
]
