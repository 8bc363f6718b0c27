"""What Piper and Kokoro take, and where their files are."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from phonemes import SpeechError, phonemes, pieces

import whimbrel

Samples = NDArray[np.float32]


def from_hub(repository: str, file: str, option: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, file))
    except Exception as error:  # The hub's client raises many kinds.
        reason = type(error).__name__
        raise SpeechError(f"cannot fetch {file} of {repository} ({reason}); name a file with {option}") from error


def read_json(path: Path, *fields: str) -> list[Any]:
    """The values at those dotted paths."""
    try:
        document = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise SpeechError(f"{path} is not JSON: {error}") from error
    values = []
    for field in fields:
        value = document
        for key in field.split("."):
            if not isinstance(value, dict) or key not in value:
                raise SpeechError(f"{path} has no field {field!r}")
            value = value[key]
        values.append(value)
    return values


class Piper:
    REPOSITORY = "rhasspy/piper-voices"
    FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    # Attention grows with the square of the length.
    MOST_PHONEMES = 500

    def __init__(self, model: Path | None, config: Path | None, language: str | None, speed: float) -> None:
        if config is None:
            config = Path(f"{model}.json") if model else from_hub(self.REPOSITORY, f"{self.FILE}.json", "--config")
        self._session = whimbrel.InferenceSession(model or from_hub(self.REPOSITORY, self.FILE, "--model"))
        scales = (f"inference.{name}" for name in ("noise_scale", "length_scale", "noise_w"))
        self.rate, trained_language, self._ids, noise, length, duration_noise = read_json(
            config, "audio.sample_rate", "espeak.voice", "phoneme_id_map", *scales
        )
        self._language = language or trained_language
        self._fixed = {"scales": np.array([noise, length / speed, duration_noise], np.float32)}
        if any(value.name == "sid" for value in self._session.get_inputs()):
            self._fixed["sid"] = np.zeros(1, np.int64)

    def say(self, sentence: str) -> Iterator[Samples]:
        known = "".join(sound for sound in phonemes(sentence, self._language) if sound in self._ids)
        for piece in pieces(known, self.MOST_PHONEMES):
            # A start mark, a pad after each phoneme, and an end mark.
            ids = [each for sound in f"^_{'_'.join(piece)}_$" for each in self._ids[sound]]
            feeds = {"input": np.array([ids], np.int64), "input_lengths": np.array([len(ids)], np.int64)}
            yield self._session.run(None, feeds | self._fixed)[0].ravel()


class Kokoro:
    REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
    MOST_PHONEMES = 509
    STYLE_FLOATS = 256
    rate = 24000

    def __init__(
        self, model: Path | None, config: Path | None, language: str | None, speed: float, voice: Path | None
    ) -> None:
        voice = voice or from_hub(self.REPOSITORY, "voices/af_heart.bin", "--voice")
        content = voice.read_bytes()
        if len(content) != (size := (self.MOST_PHONEMES + 1) * self.STYLE_FLOATS * 4):
            raise SpeechError(f"{voice} has {len(content)} bytes, but a voice is 510 rows of 256 floats: {size} bytes")
        self._styles = np.frombuffer(content, "<f4").reshape(-1, 1, self.STYLE_FLOATS)
        (self._ids,) = read_json(config or from_hub(self.REPOSITORY, "tokenizer.json", "--config"), "model.vocab")
        self._language = language or "en-us"
        self._speed = np.array([speed], np.float32)
        self._session = whimbrel.InferenceSession(model or from_hub(self.REPOSITORY, "onnx/model.onnx", "--model"))

    def say(self, sentence: str) -> Iterator[Samples]:
        known = "".join(sound for sound in phonemes(sentence, self._language) if sound in self._ids)
        for piece in pieces(known, self.MOST_PHONEMES):
            ids = np.array([[0, *(self._ids[sound] for sound in piece), 0]], np.int64)
            feeds = {"input_ids": ids, "style": self._styles[len(piece)], "speed": self._speed}
            yield self._session.run(None, feeds)[0].ravel()
