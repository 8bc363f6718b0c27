"""Programs on libraries that use ONNX Runtime's C library. Nothing here knows which engine that is.

usage: native_programs.py NAME FOLDER SECONDS
It writes the results and the median time to FOLDER/results.npz.
"""

import os
import statistics
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

FILES = Path(os.environ["CLIENT_FILES"])
THREADS = int(os.environ.get("CLIENT_THREADS", "1"))


def sherpa_voice_activity():
    import sherpa_onnx

    model = Path(find_spec("silero_vad").origin).parent / "data/silero_vad.onnx"
    config = sherpa_onnx.VadModelConfig(sherpa_onnx.SileroVadModelConfig(str(model)), num_threads=THREADS)
    detector, sound = sherpa_onnx.VoiceActivityDetector(config, 30), np.load(FILES / "speech/speech.npy")

    def detect():
        detector.reset()
        for start in range(0, len(sound), 512):
            detector.accept_waveform(sound[start : start + 512])
        spans = []
        while not detector.empty():
            spans.append((detector.front.start, len(detector.front.samples)))
            detector.pop()
        return {"spans": np.array(spans)}

    return detect


def sherpa_speech():
    import sherpa_onnx

    folder = FILES / "sherpa-voice"
    files = {"model": "voice.onnx", "lexicon": "lexicon.txt", "tokens": "tokens.txt"}
    voice = sherpa_onnx.OfflineTtsVitsModelConfig(
        **{name: str(folder / file) for name, file in files.items()}, noise_scale=0, noise_scale_w=0
    )
    speaker = sherpa_onnx.OfflineTts(
        sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(voice, num_threads=THREADS))
    )
    text = (folder / "text.txt").read_text()
    return lambda: {"sound": np.float32(speaker.generate(text).samples)}


def sherpa_recognition():
    import sherpa_onnx

    files = (str(FILES / "sherpa-whisper" / name) for name in ("encoder.onnx", "decoder.onnx", "tokens.txt"))
    recognizer = sherpa_onnx.OfflineRecognizer.from_whisper(*files, num_threads=THREADS)
    sound = np.load(FILES / "speech/speech.npy")

    def recognize():
        stream = recognizer.create_stream()
        stream.accept_waveform(16_000, sound)
        recognizer.decode_stream(stream)
        return {"text": np.array(stream.result.text)}

    return recognize


def genai_chat():
    import onnxruntime_genai as genai

    config = genai.Config(str(FILES / "genai-smollm2"))
    config.overlay(f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {THREADS}}}}}}}}}')
    model = genai.Model(config)
    tokenizer = genai.Tokenizer(model)
    question = '[{"role": "user", "content": "What is the capital of France? Then count from one to twenty."}]'
    prompt = tokenizer.encode(tokenizer.apply_chat_template(question, add_generation_prompt=True))

    def chat():
        settings = genai.GeneratorParams(model)
        settings.set_search_options(do_sample=False, min_length=len(prompt) + 64, max_length=len(prompt) + 64)
        generator = genai.Generator(model, settings)
        generator.append_tokens(prompt)
        logits = generator.get_logits().copy()
        while not generator.is_done():
            generator.generate_next_token()
        tokens = generator.get_sequence(0)[len(prompt) :].copy()
        return {"logits": logits, "tokens": tokens, "text": np.array(tokenizer.decode(tokens))}

    return chat


def main(name, folder, seconds):
    call, times = globals()[name](), []
    results, end = call(), time.monotonic() + float(seconds)
    while not times or time.monotonic() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    np.savez(Path(folder) / "results.npz", seconds=statistics.median(times), **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
