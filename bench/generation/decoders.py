"""A decoder with its cache, on each engine."""

import importlib
import json
import logging
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

TOKENS = np.random.default_rng(0).integers(1000, 30000, 8192)
CHUNK = 512

Tokens = NDArray[np.int64]


class Decoder(Protocol):
    length: int
    """The tokens in the cache. Lowering it forgets the others."""

    def feed(self, tokens: Tokens) -> NDArray[np.float32]:
        """Appends them, and gives the logits of the last."""


class _OnnxDecoder:
    def __init__(self, engine: str, path: Path, threads: int, capacity: int) -> None:
        self.module = importlib.import_module(engine)
        options = self.module.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = self.module.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        inputs = self.session.get_inputs()
        self.length, self._takes_positions = 0, any(each.name == "position_ids" for each in inputs)
        self.cache: dict[str, Any] = {
            each.name: np.zeros((1, each.shape[1], capacity, self._head_size(each.shape[3], path)), np.float32)
            for each in inputs
            if each.name.startswith("past")
        }

    @staticmethod
    def _head_size(declared: int | str, path: Path) -> int:
        return (
            declared
            if isinstance(declared, int)
            else json.loads(path.with_name("genai_config.json").read_text())["model"]["decoder"]["head_size"]
        )

    def inputs(self, tokens: Tokens) -> dict[str, Any]:
        start, self.length = self.length, self.length + len(tokens)
        feeds = {"input_ids": tokens[None], "attention_mask": np.ones((1, self.length), np.int64)}
        return feeds | ({"position_ids": np.arange(start, self.length)[None]} if self._takes_positions else {})


class BoundDecoder(_OnnxDecoder):
    """Each cache is one array, bound as its past and its present."""

    def __init__(self, engine: str, path: Path, threads: int, capacity: int) -> None:
        super().__init__(engine, path, threads, capacity)
        self._binding = self.session.io_binding()
        self._vocabulary = self.session.get_outputs()[0].shape[-1]
        self._logits = np.empty((1, 0, 0), np.float32)
        self._binding.bind_output("logits")
        for name, array in self.cache.items():
            value = self.module.OrtValue.ortvalue_from_numpy(array)
            self._binding.bind_ortvalue_input(name, value)
            self._binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def unbind_logits(self) -> None:
        """From now on each run allocates them."""
        self._vocabulary = 0

    def feed(self, tokens: Tokens) -> NDArray[np.float32]:
        feeds = self.inputs(tokens)
        for name, array in feeds.items():
            self._binding.bind_cpu_input(name, array)
        if not self._vocabulary:
            self._binding.bind_output("logits")
        elif self._logits.shape[1] != len(tokens):
            self._logits = np.empty((1, len(tokens), self._vocabulary), np.float32)
            self._binding.bind_ortvalue_output("logits", self.module.OrtValue.ortvalue_from_numpy(self._logits))
        self.session.run_with_iobinding(self._binding)
        return np.array((self._logits if self._vocabulary else self._binding.get_outputs()[0].numpy())[0, -1])


class FedBackDecoder(_OnnxDecoder):
    """Each run returns longer caches, which the next one is given, as in optimum and transformers.js."""

    def __init__(self, engine: str, path: Path, threads: int) -> None:
        super().__init__(engine, path, threads, 0)
        self._names = ["logits", *(name.replace("past_key_values", "present") for name in self.cache)]

    def feed(self, tokens: Tokens) -> NDArray[np.float32]:
        past = {name: np.ascontiguousarray(array[:, :, : self.length]) for name, array in self.cache.items()}
        logits, *present = self.session.run(self._names, self.inputs(tokens) | past)
        self.cache = dict(zip(past, present, strict=True))
        return np.array(logits[0, -1])


class LlamaDecoder:
    """It computes the logits of the last token alone, and keeps its cache in float16."""

    def __init__(self, path: Path, threads: int, capacity: int) -> None:
        import llama_cpp

        self._api, self.length = llama_cpp, 0
        logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = capacity, threads, threads
        self._context = llama_cpp.llama_init_from_model(model, settings)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def feed(self, tokens: Tokens) -> NDArray[np.float32]:
        api = self._api
        api.llama_memory_seq_rm(api.llama_get_memory(self._context), 0, self.length, -1)
        batch = (api.llama_token * len(tokens))(*tokens)
        if api.llama_decode(self._context, api.llama_batch_get_one(batch, len(tokens))) != 0:
            raise RuntimeError("llama.cpp failed to decode")
        self.length += len(tokens)
        return np.array(np.ctypeslib.as_array(api.llama_get_logits_ith(self._context, -1), (self._vocabulary,)))


def fill(decoder: Decoder, length: int, chunk: int = CHUNK) -> None:
    decoder.length = min(decoder.length, length)
    while decoder.length < length:
        decoder.feed(TOKENS[decoder.length : min(decoder.length + chunk, length)])
