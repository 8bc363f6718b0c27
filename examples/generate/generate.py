"""Streams a small language model's answer to a prompt. It needs `pip install transformers jinja2`, and no PyTorch."""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoTokenizer, TextStreamer

import whimbrel


def greedy_tokens(session: whimbrel.InferenceSession, prompt: list[int], head_size: int) -> Iterator[int]:
    """Each run returns the keys and values so far, and the next one takes them back."""
    inputs = {each.name: each for each in session.get_inputs()}
    cache = {
        name: np.zeros((1, int(each.shape[1] or 0), 0, head_size), "float16" if "16" in each.type else "float32")
        for name, each in inputs.items()
        if name.startswith("past_key_values")
    }
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    tokens, seen = prompt, 0
    while True:
        total = seen + len(tokens)
        feeds = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, total), np.int64)}
        if "position_ids" in inputs:
            feeds["position_ids"] = np.arange(seen, total)[None]
        logits, *present = session.run(outputs, feeds | cache)
        cache = dict(zip(cache, present, strict=True))
        tokens, seen = [int(logits[0, -1].argmax())], total
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name, or a folder")
    parser.add_argument("--file", default="onnx/model_q4.onnx", help="within it (default: %(default)s)")
    parser.add_argument("--precision", choices=["fp32", "bf16", "int8"], default="fp32")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate (default: %(default)s)")
    arguments = parser.parse_args()
    folder = Path(arguments.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(arguments.model, allow_patterns=["*.json", "*.jinja", f"{arguments.file}*"]))
    if not (folder / arguments.file).is_file():
        parser.error(f"{arguments.model} has no file {arguments.file}; name another with --file")

    session = whimbrel.InferenceSession(folder / arguments.file, whimbrel.SessionOptions(precision=arguments.precision))
    tokenizer, config = AutoTokenizer.from_pretrained(folder), AutoConfig.from_pretrained(folder)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    text = arguments.prompt
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
    prompt = tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template)

    streamer, count, start = TextStreamer(tokenizer), 0, time.perf_counter()
    for token in itertools.islice(greedy_tokens(session, prompt, head_size), arguments.tokens):
        if token == tokenizer.eos_token_id:
            break
        streamer.put(np.array([token]))
        count += 1
    streamer.end()
    print(f"{count} tokens, {count / (time.perf_counter() - start):.0f} a second with the prompt", file=sys.stderr)


if __name__ == "__main__":
    main()
