"""Models that take text. native/text.cpp holds the other half."""

import copy
import os
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whimbrel import _hub, _native
from whimbrel._errors import InvalidArgument
from whimbrel._io import Path, encode_path
from whimbrel._options import RunOptions, SessionOptions
from whimbrel._values import from_engine

Truncation = Literal["right", "left", "refuse"]
_TRUNCATIONS = ("right", "left", "refuse")


def _truncation_number(truncation: Truncation | None) -> int | None:
    if truncation is not None and truncation not in _TRUNCATIONS:
        raise InvalidArgument(f"truncation is {truncation!r}, but must be right, left or refuse")
    return None if truncation is None else _TRUNCATIONS.index(truncation)


def _listed(texts: Iterable[str], what: str) -> list[str]:
    if isinstance(texts, str | bytes):
        raise InvalidArgument(f"the {what} must be a list of strings, and not one")
    for index, text in enumerate(listed := list(texts)):
        if not isinstance(text, str):
            raise InvalidArgument(f"item {index} of the {what} is {type(text).__name__}, but must be a string")
    return listed


class Encoding(NamedTuple):
    """The tokens of a text, or of a pair."""

    ids: list[int]
    type_ids: list[int]


class Tokenizer:
    """Gives the ids that the `tokenizers` package gives for a tokenizer.json, without its padding and truncation."""

    def __init__(self, file: Path) -> None:
        self._native = _native.Tokenizer(encode_path(file))

    def encode(
        self,
        text: str,
        pair: str | None = None,
        *,
        add_special_tokens: bool = True,
        max_length: int = 0,
        truncation: Truncation = "right",
    ) -> Encoding:
        """`max_length` counts the special tokens too, and 0 is any length. Of a pair, the longer text loses first."""
        return Encoding(
            *self._native.encode(text, pair, add_special_tokens, max_length, _truncation_number(truncation))
        )


class _TextModel:
    _native_class: Any

    def __init__(
        self,
        model: Path,
        options: SessionOptions | None = None,
        *,
        provider: str = "cpu",
        onnx_file: str = "",
        pooling: str = "",
        max_length: int = 0,
    ) -> None:
        """`model` is a folder, or a name on Hugging Face's hub. The last three stand for what the folder says."""
        is_on_hub = isinstance(model, str) and _hub.is_hub_name(model)
        source = os.fspath(model) if is_on_hub else os.path.abspath(model)  # noqa: PTH100  # `Path` is a type here.
        folder, settings = (
            _hub.download(source, onnx_file) if is_on_hub else model,
            copy.copy(options or SessionOptions()),
        )
        choices: dict[str, Any] = {
            "provider": provider,
            "onnx_file": onnx_file,
            "pooling": pooling,
            "max_length": max_length,
        }
        self._load_again = partial(type(self), source, settings, **choices)
        self._native = self._native_class(encode_path(folder), onnx_file, pooling, max_length, settings, provider)
        self._info: dict[str, Any] = self._native.info()
        if self._info["is_pooling_guessed"]:
            message = f"{os.fspath(model)} does not say how to pool, so the mean is used; pass pooling= to choose"
            warnings.warn(message, stacklevel=2)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the hub name or the folder's path, and loads the model from there."""
        return self._load_again, ()

    @property
    def max_length(self) -> int:
        """The most tokens of one input, with the special ones."""
        return int(self._info["max_length"])

    @property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.__new__(Tokenizer)
        tokenizer._native = self._native.tokenizer()
        return tokenizer


class Embedder(_TextModel):
    """Turns texts into vectors, as sentence-transformers does. Threads that call it at once share its runs."""

    _native_class = _native.Embedder

    @property
    def dimensions(self) -> int:
        return int(self._info["dimensions"])

    @property
    def prompts(self) -> dict[str, str]:
        """By name."""
        return dict(self._info["prompts"])

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        dimensions: int = 0,
        truncation: Truncation | None = None,
        run_options: RunOptions | None = None,
    ) -> NDArray[np.float32]:
        """A row for each text, or one vector for one string. What is None is as the folder says.

        `dimensions` keeps the first so many, before it normalises. `run_options` may end it early.
        """
        listed = _listed([texts] if isinstance(texts, str) else texts, "texts")
        rows: NDArray[np.float32] = from_engine(
            self._native.embed(listed, prompt_name, normalize, dimensions, _truncation_number(truncation), run_options)
        )
        return rows.reshape(-1) if isinstance(texts, str) else rows


class Reranker(_TextModel):
    """Scores documents for a query, as sentence-transformers' `CrossEncoder` does."""

    _native_class = _native.Reranker

    def score(
        self,
        query: str,
        documents: Iterable[str],
        *,
        sigmoid: bool | None = None,
        truncation: Truncation | None = None,
        run_options: RunOptions | None = None,
    ) -> NDArray[np.float32]:
        """A score for each document, the higher the better. What is None is as the folder says."""
        listed = _listed(documents, "documents")
        scores: NDArray[np.float32] = from_engine(
            self._native.score(query, listed, sigmoid, _truncation_number(truncation), run_options)
        )
        return scores
