"""Whole transcriptions of half a minute of synthetic speech, by greedy search."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import whimbrel
from bench.zoo import speech
from bench.zoo.model import Model, published

TEXT = (
    "The whimbrel is a wading bird with a long curved bill. It breeds in the far north, and spends the winter on warm "
    "coasts. Some of them fly for five days without a rest. They eat small crabs, which they pull out of the mud. In "
    "the spring they gather in large flocks, and leave together in the evening. People count them from the shore, and "
    "compare the numbers from year to year. The young birds find the way by themselves."
)
PROMPT = [50258, 50259, 50359, 50363]
"""Start, English, transcribe, no timestamps."""
END, MOST_TOKENS = 50257, 120
Transcriber = Callable[[NDArray[np.float32]], list[int]]


def _speak(target: Path) -> None:
    """With Piper, and without its noise, so that the speech is the same everywhere."""
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download(speech.PIPER_REPOSITORY, f"{speech.PIPER_FILE}.json")).read_bytes())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    (settings := target.with_name("voice.json")).write_text(json.dumps(config))
    example = Path(__file__).resolve().parents[2] / "examples/speak/speak.py"
    subprocess.run([sys.executable, example, "piper", TEXT, "--config", settings, "-o", target], check=True)


def features() -> NDArray[np.float32]:
    import transformers
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    rate, samples = wavfile.read(Model("whisper-speech", _speak, "speech.wav").fetch())
    sound = resample_poly(samples / 32768, 16000, rate)
    return np.asarray(transformers.WhisperFeatureExtractor()(sound, sampling_rate=16000).input_features, np.float32)


def on_whimbrel(size: str, threads: int, precision: Any) -> Transcriber:
    def load(part: str, file: str) -> whimbrel.InferenceSession:
        name = f"whisper-{part}" if size == "tiny" else f"whisper-{size}-{part}"
        path = Model(name, published(f"Xenova/whisper-{size}", f"onnx/{file}.onnx")).fetch()
        return whimbrel.InferenceSession(
            path, whimbrel.SessionOptions(intra_op_num_threads=threads, precision=precision)
        )

    encoder, decoder = load("encoder", "encoder_model"), load("decoder", "decoder_model_merged")
    caches = {each.name: each.shape for each in decoder.get_inputs() if each.name.startswith("past")}
    own = [name for name in caches if ".decoder." in name]

    def transcribe(sound: NDArray[np.float32]) -> list[int]:
        (states,) = encoder.run(["last_hidden_state"], {"input_features": sound})
        feeds = {
            name: np.zeros((1, int(shape[1] or 0), 0, int(shape[3] or 0)), np.float32) for name, shape in caches.items()
        }
        tokens: list[int] = []
        while len(tokens) < MOST_TOKENS:
            # The encoder's keys and values come from the first step alone.
            kept = own if tokens else list(caches)
            feeds |= {"input_ids": np.array([tokens[-1:] or PROMPT]), "use_cache_branch": np.array([bool(tokens)])}
            names = ["logits", *(name.replace("past_key_values", "present") for name in kept)]
            logits, *present = decoder.run(names, feeds | {"encoder_hidden_states": states})
            feeds |= dict(zip(kept, present, strict=True))
            if (best := int(logits[0, -1, : END + 1].argmax())) == END:
                break
            tokens.append(best)
        return tokens

    return transcribe


def on_ctranslate2(size: str, threads: int) -> Transcriber:
    import ctranslate2

    def convert(target: Path) -> None:
        ctranslate2.converters.TransformersConverter(f"openai/whisper-{size}").convert(str(target), quantization="int8")

    folder = Model(f"whisper-{size}-ctranslate2", convert, "converted").fetch()
    model = ctranslate2.models.Whisper(str(folder), compute_type="int8", intra_threads=threads)

    def transcribe(sound: NDArray[np.float32]) -> list[int]:
        (result,) = model.generate(
            ctranslate2.StorageView.from_array(sound), [PROMPT], beam_size=1, max_length=2 * MOST_TOKENS
        )
        return list(result.sequences_ids[0])

    return transcribe
