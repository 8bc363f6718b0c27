"""Embedders that pool in their graph, and rerankers. They have four layers and a small vocabulary."""

from dataclasses import replace
from typing import Any

import numpy as np

from bench.wide.export import exported, from_config, row
from bench.zoo.row import Arrays, Row

SIZES = {
    "vocab_size": 2000,
    "hidden_size": 384,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "intermediate_size": 1024,
}
DECODER: dict[str, Any] = {"num_key_value_heads": 2, "head_dim": 64, "use_cache": False, "pad_token_id": 0}
LENGTHS = (192, 20, 30, 40, 50, 20, 12, 20)
"""Three quarters of such a batch are padding."""


def tokens(lengths: tuple[int, ...], pad_id: int, pads_left: bool) -> Arrays:
    mask = np.arange(max(lengths))[:: -1 if pads_left else 1] < np.array(lengths)[:, None]
    ids = np.random.default_rng(0).integers(5, 2000, mask.shape)
    return {"input_ids": np.where(mask, ids, pad_id), "attention_mask": mask.astype(np.int64)}


def masked_mean(model: Any, ids: Any, mask: Any) -> Any:
    import torch

    states = model(input_ids=ids, attention_mask=mask).last_hidden_state
    weights = mask.unsqueeze(-1).expand(states.size()).to(states.dtype)
    return torch.nn.functional.normalize((states * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def last_position(model: Any, ids: Any, mask: Any) -> Any:
    return model(input_ids=ids, attention_mask=mask).last_hidden_state[:, -1]


def score(model: Any, ids: Any, mask: Any) -> Any:
    return model(input_ids=ids, attention_mask=mask).logits


def rows(
    model_type: str,
    opset: int,
    *,
    reranks: bool = False,
    pads_left: bool = False,
    held_out: bool = False,
    **settings: Any,
) -> list[Row]:
    """A full batch, and a padded one that stays out of the means."""
    auto_class = (
        "AutoModelForSequenceClassification"
        if reranks
        else "AutoModelForTextEncoding"
        if model_type == "t5"
        else "AutoModel"
    )
    pad_id = settings.get("pad_token_id", 0)
    model = exported(
        f"{model_type}{'-reranker' if reranks else ''}-opset{opset}".replace("_", "-"),
        from_config(model_type, auto_class, **SIZES | settings),
        lambda: tokens((24, 9), pad_id, pads_left),
        opset,
        forward=score if reranks else last_position if pads_left else masked_mean,
        free_axes=("batch", "sequence"),
    )
    full = row(model, "full", lambda: tokens((max(LENGTHS),) * len(LENGTHS), pad_id, pads_left), held_out=held_out)
    return [
        full,
        replace(
            row(model, "padded", lambda: tokens(LENGTHS, pad_id, pads_left), held_out=held_out), is_mostly_padding=True
        ),
    ]


BERT = rows("bert", 17)
DISTILBERT = rows("distilbert", 18, held_out=True, hidden_dim=1024)
ROWS = [
    *BERT,
    *rows("bert", 23, reranks=True),
    *rows("xlm-roberta", 20, reranks=True, pad_token_id=1),
    *rows("mpnet", 18, pad_token_id=1),
    *rows(
        "deberta-v2",
        17,
        reranks=True,
        relative_attention=True,
        position_buckets=64,
        pos_att_type=["p2c", "c2p"],
        pooler_hidden_size=384,
    ),
    *rows("modernbert", 20, pad_token_id=0, bos_token_id=1, eos_token_id=2, cls_token_id=1, sep_token_id=2),
    *rows("qwen3", 18, **DECODER),
    *rows("gemma3_text", 21, **DECODER, sliding_window=64, use_bidirectional_attention=True),
    *rows("qwen2", 20, pads_left=True, **DECODER),
    *DISTILBERT,
    *rows("electra", 14, reranks=True, held_out=True),
    *rows("albert", 23, held_out=True),
    *rows("t5", 18, held_out=True, d_ff=1024, use_cache=False),
    *rows("llama", 21, held_out=True, **DECODER),
]
