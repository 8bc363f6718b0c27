"""Models that decode token by token with a key-value cache.

The tokens are fixed beforehand, so that every engine does the same work even where two logits nearly tie.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bench.zoo.model import Model, exported, pretrained, published
from bench.zoo.row import Arrays, Row, Run, Workload, calls
from bench.zoo.text import tokens

SMOLLM_CACHE = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]
WHISPER_CACHE = [
    f"{layer}.{side}.{part}" for layer in range(4) for side in ("decoder", "encoder") for part in ("key", "value")
]


def empty_cache(names: Sequence[str], heads: int, batch: int = 1, length: int = 0) -> Arrays:
    return {f"past_key_values.{name}": np.zeros((batch, heads, length, 64), np.float32) for name in names}


def next_cache(names: Sequence[str], outputs: Arrays) -> Arrays:
    return {f"past_key_values.{name}": outputs[f"present.{name}"] for name in names}


def smollm_inputs(ids: Any, past: int) -> Arrays:
    batch, length = ids.shape
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    }


def smollm_with_flat_cache() -> Any:
    import torch
    import transformers

    module: Any = torch.nn.Module()
    module.model = pretrained("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct")().float()

    def forward(**inputs: Any) -> dict[str, Any]:
        past = [inputs.pop(f"past_key_values.{name}") for name in SMOLLM_CACHE]
        cache: Any = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer][:, :, :1], past[2 * layer + 1][:, :, :1], layer)
            cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
        logits = module.model(**inputs, past_key_values=cache).logits
        present = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return {"logits": logits} | {f"present.{n}": t for n, t in zip(SMOLLM_CACHE, present, strict=True)}

    module.forward = forward
    return module


def smollm_axes(name: str) -> dict[int, str]:
    if name.startswith("past"):
        return {0: "batch", 2: "past"}
    return {0: "batch", 1: "total" if name == "attention_mask" else "sequence"}


def generation(prompt: int, count: int) -> Workload:
    ids = tokens(1, prompt + count)["input_ids"]

    def generate(sessions: Sequence[Run]) -> Iterator[Arrays]:
        cache, past = empty_cache(SMOLLM_CACHE, 3), 0
        for end in range(prompt, prompt + count):
            outputs = sessions[0](smollm_inputs(ids[:, past:end], past) | cache)
            cache, past = next_cache(SMOLLM_CACHE, outputs), end
            yield {"logits": outputs["logits"]}

    return generate


def transcription(count: int) -> Workload:
    ids = tokens(1, count + 3)["input_ids"]
    speech = {"encoder_hidden_states": np.random.default_rng(0).standard_normal((1, 1500, 384), dtype=np.float32)}

    def transcribe(sessions: Sequence[Run]) -> Iterator[Arrays]:
        cache, past = empty_cache(WHISPER_CACHE, 6), 0
        for end in range(4, count + 4):
            step = {"input_ids": ids[:, past:end], "use_cache_branch": np.array([past > 0])}
            outputs = sessions[0](step | speech | cache)
            # The encoder's keys and values come from the first step alone.
            cache |= next_cache([name for name in WHISPER_CACHE if past == 0 or "decoder" in name], outputs)
            past = end
            yield {"logits": outputs["logits"]}

    return transcribe


def spectrogram() -> Arrays:
    return {"input_features": np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)}


SMOLLM = Model(
    "smollm2",
    exported(
        smollm_with_flat_cache,
        lambda: smollm_inputs(tokens(2, 4)["input_ids"], 5) | empty_cache(SMOLLM_CACHE, 3, batch=2, length=5),
        outputs=["logits", *(f"present.{name}" for name in SMOLLM_CACHE)],
        dynamic=smollm_axes,
        exporter="torchscript",
    ),
)
WHISPER_ENCODER = Model("whisper-encoder", published("Xenova/whisper-tiny", "onnx/encoder_model.onnx"))
WHISPER_DECODER = Model("whisper-decoder", published("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"))

ROWS = [
    Row("smollm2/32+64", (SMOLLM,), lambda: generation(32, 64)),
    Row("smollm2/512+32", (SMOLLM,), lambda: generation(512, 32)),
    calls(WHISPER_ENCODER, "30s", lambda: [spectrogram()]),
    Row("whisper-decoder/64", (WHISPER_DECODER,), lambda: transcription(64)),
]
