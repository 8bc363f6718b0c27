"""Decoders as onnxruntime-genai's builder writes them, and their likes for llama.cpp."""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.zoo.model import Model, Source, pretrained

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
}
"""The sizes of TinyLlama. No cache holds its weights."""


def configuration(model_type: str, **sizes: Any) -> Callable[[], Any]:
    def make() -> Any:
        import transformers

        return transformers.AutoConfig.for_model(model_type, **sizes)

    return make


def random_weights(config: Callable[[], Any]) -> Callable[[], Any]:
    def build() -> Any:
        import torch
        import transformers

        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config(), dtype=torch.bfloat16)

    return build


def built(build: Callable[[], Any], precision: str = "int4") -> Source:
    """The builder reads a saved model, and wants a tokenizer beside it."""

    def write(target: Path) -> None:
        import transformers

        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            saved, made = Path(scratch) / "saved", Path(scratch) / "made"
            build().save_pretrained(saved)
            transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(saved)
            command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", str(saved), "-o", str(made)]
            command += ["-c", scratch, "-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode != 0:
                raise RuntimeError(f"the builder failed: {result.stderr[-2000:]}")
            for file in [*made.glob("model.onnx*"), made / "genai_config.json"]:
                shutil.move(file, target.parent)

    return write


def q4_0(config: Callable[[], Any]) -> Source:
    """Random weights of a Llama's sizes, through llama.cpp's own quantizer. Their values do not affect speed."""

    def write(target: Path) -> None:
        import gguf
        import llama_cpp

        sizes, halves = config(), target.with_name("halves.gguf")
        width, inner = sizes.hidden_size, sizes.intermediate_size
        kv_width = width // sizes.num_attention_heads * sizes.num_key_value_heads
        writer = gguf.GGUFWriter(halves, "llama")
        writer.add_context_length(sizes.max_position_embeddings)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(inner)
        writer.add_block_count(sizes.num_hidden_layers)
        writer.add_head_count(sizes.num_attention_heads)
        writer.add_head_count_kv(sizes.num_key_value_heads)
        writer.add_layer_norm_rms_eps(sizes.rms_norm_eps)
        writer.add_vocab_size(sizes.vocab_size)
        writer.add_tokenizer_model("none")
        layer = {"attn_q": (width, width), "attn_k": (kv_width, width), "attn_v": (kv_width, width)}
        layer |= {"attn_output": (width, width), "ffn_gate": (inner, width), "ffn_up": (inner, width)}
        layer |= {"ffn_down": (width, inner)}
        matrices = {f"blk.{i}.{name}": shape for i in range(sizes.num_hidden_layers) for name, shape in layer.items()}
        matrices |= dict.fromkeys(
            ["token_embd", *([] if sizes.tie_word_embeddings else ["output"])], (sizes.vocab_size, width)
        )
        values = (np.random.default_rng(0).standard_normal(max(sizes.vocab_size, inner) * width) / 50).astype(
            np.float16
        )
        for name, (rows, columns) in matrices.items():
            writer.add_tensor(f"{name}.weight", values[: rows * columns].reshape(rows, columns))
        for name in [
            "output",
            *(f"blk.{i}.{part}" for i in range(sizes.num_hidden_layers) for part in ("attn", "ffn")),
        ]:
            writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        if llama_cpp.llama_model_quantize(bytes(halves), bytes(target), ctypes.byref(settings)) != 0:
            raise RuntimeError("llama.cpp's quantizer failed")
        halves.unlink()

    return write


def _smollm_sizes() -> Any:
    import transformers

    return transformers.AutoConfig.from_pretrained(SMOLLM)


_BILLION_SIZES = configuration("llama", **BILLION)
PAIRS = {
    "smollm2": (
        Model("smollm2-built", built(pretrained("AutoModelForCausalLM", SMOLLM))),
        Model("smollm2-gguf", q4_0(_smollm_sizes), "model.gguf"),
    ),
    "1b": (
        Model("1b-built", built(random_weights(_BILLION_SIZES))),
        Model("1b-gguf", q4_0(_BILLION_SIZES), "model.gguf"),
    ),
}
"""Each for ONNX engines, and for llama.cpp."""
