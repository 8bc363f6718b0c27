"""The models and inputs of the clients' programs. Each folder is made once, and appears whole or not at all."""

import tempfile
from pathlib import Path

import numpy as np

from bench.generation.models import PAIRS, SMOLLM
from bench.zoo.model import cache_folder
from bench.zoo.speech import KOKORO_REPOSITORY, PIPER_FILE, PIPER_REPOSITORY, kokoro_inputs
from clients import sherpa_files

FOLDER = cache_folder() / "clients"


def _download(repository, *patterns):
    def link(target):
        from huggingface_hub import snapshot_download

        snapshot = Path(snapshot_download(repository, allow_patterns=patterns))
        for file in {file for pattern in patterns for file in snapshot.glob(pattern)}:
            link = target / file.relative_to(snapshot)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.resolve())

    return link


def _export_decoder(target):
    from optimum.exporters.onnx import main_export

    main_export("distilbert/distilgpt2", target, task="text-generation-with-past", do_validation=False)


def _make_up_voice(target):
    """Kokoro's own voices are not in its model's file. A voice is one style for each length of text."""
    np.savez(target / "voices.npz", made_up=np.tile(kokoro_inputs([])["style"], (510, 1, 1)))


def _speak(target):
    """Two sentences at 16 kHz, with a second of silence around each."""
    from piper import PiperVoice, SynthesisConfig
    from scipy.signal import resample_poly

    voice, pause = PiperVoice.load(prepare("piper") / PIPER_FILE), np.zeros(16_000)
    parts = [pause]
    # With its noise, Piper now and then pauses inside a sentence.
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    for sentence in voice.synthesize("Is anybody there? The quick brown fox jumps over the lazy dog.", steady):
        parts += [resample_poly(sentence.audio_float_array, 16_000, sentence.sample_rate), pause]
    np.save(target / "speech.npy", np.concatenate(parts).astype(np.float32))


def _write_sherpa_voice(target):
    text = "A whimbrel is a wading bird with a long, curved bill. It breeds in the far north."
    sherpa_files.write_voice(target, prepare("piper"), text)
    (target / "text.txt").write_text(text)


def _gather_for_genai(target):
    """The builder needs a newer transformers than these clients allow, so `make test-clients` has run it before."""
    _download(SMOLLM, "tokenizer*.json")(target)
    for file in PAIRS["smollm2"][0].fetch().parent.iterdir():
        (target / file.name).hardlink_to(file)


_MAKERS = {
    "minilm": _download("Xenova/all-MiniLM-L6-v2", "*.json", "onnx/model.onnx"),
    "distilgpt2": _export_decoder,
    "piper": _download(PIPER_REPOSITORY, PIPER_FILE, f"{PIPER_FILE}.json"),
    "kokoro": _download(KOKORO_REPOSITORY, "onnx/model.onnx"),
    "voice": _make_up_voice,
    "speech": _speak,
    "sherpa-voice": _write_sherpa_voice,
    "sherpa-whisper": sherpa_files.write_whisper,
    "genai-smollm2": _gather_for_genai,
}


def prepare(name):
    if not (FOLDER / name).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=FOLDER) as scratch:
            (made := Path(scratch) / name).mkdir()
            _MAKERS[name](made)
            made.rename(FOLDER / name)
    return FOLDER / name
