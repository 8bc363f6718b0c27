"""Made-up models with the signatures of Piper and Kokoro, whose samples show what they were given."""

import json

import numpy as np
import onnx

from graphs import Formula

# A sample of 1 / 32767 is a 1 in the file.
STEP = 1 / 32767
IDS = {" ": 3, ".": 4, ",": 5, "!": 6, "h": 7, "a": 8, "\N{LATIN LETTER SMALL CAPITAL I}": 9}


def echo_model(ids, inputs, extras):
    f = Formula()
    parts = [f.Cast(f.Reshape(ids, [-1]), to=1), *extras(f)]
    return f.model(inputs, f.Mul(f.Concat(*parts, axis=0), STEP))


def write_voices(folder):
    row, one = (np.int64, [1, None]), (np.float32, [1])
    piper = {"input": row, "input_lengths": (np.int64, [1]), "scales": (np.float32, [3])}
    piper = echo_model("input", piper, lambda f: [f.Cast("input_lengths", to=1), f.Mul("scales", 1000.0)])
    onnx.save(piper, folder / "piper.onnx")
    config = {
        "audio": {"sample_rate": 22050},
        "espeak": {"voice": "en-us"},
        "inference": {"noise_scale": 0.5, "length_scale": 1, "noise_w": 0.25},
        "phoneme_id_map": {sound: [number] for sound, number in (IDS | {"_": 0, "^": 1, "$": 2}).items()},
    }
    (folder / "piper.onnx.json").write_text(json.dumps(config))
    kokoro = {"input_ids": row, "style": (np.float32, [1, 256]), "speed": one}
    kokoro = echo_model("input_ids", kokoro, lambda f: [f.ReduceMean("style", [1], keepdims=0), f.Mul("speed", 1e3)])
    onnx.save(kokoro, folder / "kokoro.onnx")
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": IDS}}))
    np.arange(510, dtype="<f4").repeat(256).tofile(folder / "voice.bin")
