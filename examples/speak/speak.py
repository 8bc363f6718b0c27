"""Turns text into a WAV file with Piper or Kokoro, a sentence at a time."""

import argparse
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
from phonemes import SpeechError, sentences
from voices import Kokoro, Piper

import whimbrel


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["piper", "kokoro"])
    parser.add_argument("text", help="what to say; - reads it from standard input")
    parser.add_argument("-o", "--output", type=Path, default=Path("speech.wav"), help="default: speech.wav")
    parser.add_argument("--model", type=Path, help="an ONNX file (default: from the Hugging Face hub)")
    parser.add_argument("--config", type=Path, help="Piper's MODEL.json, or Kokoro's tokenizer.json")
    parser.add_argument("--voice", type=Path, help="Kokoro's voice file (default: af_heart from the hub)")
    parser.add_argument("--language", help="a voice of espeak-ng (default: the Piper model's, or en-us)")
    parser.add_argument("--speed", type=float, default=1, help="from 0.25 to 4 (default: 1)")
    arguments = parser.parse_args()
    if not 0.25 <= arguments.speed <= 4:
        parser.error(f"--speed is {arguments.speed}, but must be from 0.25 to 4")
    if arguments.voice and arguments.kind == "piper":
        parser.error("--voice is for Kokoro; each Piper voice is a model of its own")
    return arguments


def record(speaker: Piper | Kokoro, text: list[str], path: Path) -> None:
    start, count = time.perf_counter(), 0
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, speaker.rate, 0, "NONE", ""))
        for sentence in text:
            for samples in speaker.say(sentence):
                if not np.isfinite(samples).all():
                    raise SpeechError(f"the model's samples for {sentence!r} are not finite")
                if count == 0:
                    print(f"first audio after {(time.perf_counter() - start) * 1e3:.0f} ms", flush=True)
                file.writeframes((samples.clip(-1, 1) * 32767).round().astype(np.int16).tobytes())
                count += samples.size
    if count == 0:
        raise SpeechError("the text has no sound that the model knows")
    print(f"{count / speaker.rate:.2f} s of speech in {time.perf_counter() - start:.2f} s")


def speak(arguments: argparse.Namespace) -> None:
    text = sentences(sys.stdin.read() if arguments.text == "-" else arguments.text)
    if not text:
        raise SpeechError("the text has no words")
    output: Path = arguments.output.resolve()
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise SpeechError(f"the output {arguments.output} must be an ordinary file in a folder that exists")
    start = time.perf_counter()
    settings = (arguments.model, arguments.config, arguments.language, arguments.speed)
    speaker = Piper(*settings) if arguments.kind == "piper" else Kokoro(*settings, arguments.voice)
    print(f"loaded in {time.perf_counter() - start:.2f} s", flush=True)
    # The file appears whole or not at all.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.parent) as folder:
        record(speaker, text, Path(folder, output.name))
        Path(folder, output.name).replace(output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    try:
        speak(parse_arguments())
    except (SpeechError, whimbrel.Error, OSError, UnicodeError) as error:
        sys.exit(f"speak: {error}")
