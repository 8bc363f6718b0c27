"""Small decoders with random weights, as optimum exports them today. `make test-clients` runs this."""

import numpy as np
import pytest
import torch
import transformers
from optimum.exporters.onnx import main_export

import whimbrel
from bench.generation.decoders import FedBackDecoder

SIZES = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
    "pad_token_id": 0,
}
WINDOWS = {"head_dim": 16, "sliding_window": 32, "layer_types": ["sliding_attention", "full_attention"]}
KINDS = {
    "llama": {},
    "mistral": {"sliding_window": 32},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "gemma": {"head_dim": 16},
    "gemma3_text": WINDOWS,
    "phi": {"num_key_value_heads": 4},
    "phi3": {},
}
TOKENS = np.random.default_rng(0).integers(3, 512, 50)


@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_onnx_runtimes_logits_and_attention_appends_to_its_caches(kind, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | KINDS[kind])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "saved")
    main_export(str(tmp_path / "saved"), tmp_path, task="text-generation-with-past", do_validation=False)
    ours, reference = (FedBackDecoder(engine, tmp_path / "model.onnx", 2) for engine in ("whimbrel", "onnxruntime"))
    for tokens in [TOKENS[:40], TOKENS[40:43], *TOKENS[43:, None]]:
        expected = reference.feed(tokens)
        np.testing.assert_allclose(ours.feed(tokens), expected, atol=1e-4 * np.abs(expected).max())

    options = whimbrel.RunOptions(events=[])
    ours.session.run(None, ours.inputs(TOKENS[:1]) | ours.cache, options)
    attentions = [event for event in options.events if event.op_type == "whimbrel.Attention"]
    assert [len(event.output_shapes) >= 3 for event in attentions] == [True] * SIZES["num_hidden_layers"]
