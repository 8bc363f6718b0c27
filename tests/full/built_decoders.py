"""Small decoders with random weights, as onnxruntime-genai's builder writes them today."""

import numpy as np
import pytest

import whimbrel
from bench.generation.decoders import BoundDecoder, FedBackDecoder
from bench.generation.models import built, configuration, random_weights
from bench.zoo.model import Model

SIZES = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WINDOWS = {"head_dim": 32, "sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
KINDS = {
    "llama": {},
    "mistral": {"sliding_window": 16},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "gemma2": WINDOWS,
    "phi": {"num_key_value_heads": 4},
    "phi3": {"original_max_position_embeddings": 256},
    "granitemoehybrid": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "shared_intermediate_size": 128,
        "layer_types": ["attention", "attention"],
        "position_embedding_type": "rope",
        "mamba_n_heads": 8,
    },
}
TOKENS = np.random.default_rng(0).integers(3, 512, 60)
STEPS = [TOKENS[:40], TOKENS[40:43], *TOKENS[43:, None]]


@pytest.mark.parametrize("precision", ["fp32", "int4"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_onnx_runtimes_logits_and_its_attention_is_one_node(kind, precision):
    source = built(random_weights(configuration(kind, **SIZES | KINDS[kind])), precision)
    path = Model(f"built-{kind}-{precision}", source).fetch()
    # Gemma's caches have a fixed size, and its windowed ones evict.
    reference = BoundDecoder("onnxruntime", path, 1, 64)
    ours = [BoundDecoder("whimbrel", path, 2, 64), *([] if kind == "gemma2" else [FedBackDecoder("whimbrel", path, 2)])]
    for tokens in STEPS:
        expected = reference.feed(tokens)
        for logits in (decoder.feed(tokens) for decoder in ours):
            if precision == "fp32":
                np.testing.assert_allclose(logits, expected, atol=1e-4 * np.abs(expected).max())
            assert logits @ expected / np.linalg.norm(logits) / np.linalg.norm(expected) > 0.999

    options = whimbrel.RunOptions(events=[])
    ours[0].session.run(None, ours[0].inputs(TOKENS[:1]) | ours[0].cache, options)
    assert sum(event.op_type.endswith("Attention") for event in options.events) == SIZES["num_hidden_layers"]
