"""Transformers that run once on their input, chosen for their many spellings of attention."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bench.zoo.model import Model, Source, exported, pretrained
from bench.zoo.row import Arrays, calls
from bench.zoo.text import tokens

BATCH_AND_SEQUENCE = {0: "batch", 1: "sequence"}


def untyped_tokens(batch: int, length: int) -> Arrays:
    return {name: array for name, array in tokens(batch, length).items() if name != "token_type_ids"}


def translation(batch: int, source: int, target: int) -> Arrays:
    return untyped_tokens(batch, source) | {"decoder_input_ids": tokens(batch, target)["input_ids"]}


def pictures(batch: int, height: int, width: int) -> Arrays:
    return {"pixel_values": np.random.default_rng(0).standard_normal((batch, 3, height, width), dtype=np.float32)}


def random_encoder(name: str, model_type: str, exporter: Literal["dynamo", "torchscript"], **settings: Any) -> Model:
    """A small model of a published architecture, with random weights."""

    def build() -> Any:
        import transformers

        sizes = {"hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024, "num_hidden_layers": 3}
        config = transformers.AutoConfig.for_model(model_type, vocab_size=30000, pad_token_id=0, **sizes, **settings)
        return transformers.AutoModel.from_config(config)

    source = exported(
        build,
        lambda: untyped_tokens(2, 300),
        outputs=["last_hidden_state"],
        dynamic=BATCH_AND_SEQUENCE,
        exporter=exporter,
    )
    return Model(name, source)


def e5(load: Callable[[], Any]) -> Source:
    return exported(
        load, lambda: tokens(2, 32), outputs=["last_hidden_state"], dynamic=BATCH_AND_SEQUENCE, exporter="torchscript"
    )


def classic_e5() -> Any:
    """With attention and its mask spelt as in the exports that ONNX Runtime's optimiser recognises."""
    import torch
    import transformers

    def attend(_layer: Any, query: Any, key: Any, value: Any, mask: Any, scaling: float, **_options: Any) -> Any:
        weights = torch.softmax(query @ key.transpose(2, 3) / (1 / scaling) + mask, -1)
        return (weights @ value).transpose(1, 2), weights

    transformers.AttentionInterface.register("divided", attend)
    module: Any = torch.nn.Module()
    module.model = transformers.AutoModel.from_pretrained("intfloat/e5-small-v2", attn_implementation="divided")

    def forward(attention_mask: Any, **inputs: Any) -> Any:
        mask = (1 - attention_mask[:, None, None, :].float()) * -10000.0
        return module.model(attention_mask=mask, **inputs)

    module.forward = forward
    return module


def rewritten_by_onnxruntime(source: Source) -> Source:
    """e5-small after ONNX Runtime's transformer optimiser, which brings in its com.microsoft operators."""

    def rewrite(target: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            plain = Path(scratch) / target.name
            source(plain)
            model = optimize_model(str(plain), "bert", num_heads=12, hidden_size=384, opt_level=0)
            model.save_model_to_file(str(target))

    return rewrite


RERANKER = Model(
    "reranker",
    exported(
        pretrained("AutoModelForSequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2"),
        lambda: tokens(2, 32),
        outputs=["logits"],
        dynamic=BATCH_AND_SEQUENCE,
        exporter="dynamo",
    ),
)
E5 = Model("e5-small", e5(pretrained("AutoModel", "intfloat/e5-small-v2")))
E5_REWRITTEN = Model("e5-small-ort", rewritten_by_onnxruntime(e5(classic_e5)))
T5 = Model(
    "t5-small",
    exported(
        pretrained("AutoModelForSeq2SeqLM", "google-t5/t5-small"),
        lambda: translation(2, 32, 8),
        outputs=["logits"],
        dynamic=lambda name: {0: "batch", 1: "target" if name.startswith("decoder") else "source"},
        exporter="torchscript",
    ),
)
DEBERTA = random_encoder(
    "deberta-v3",
    "deberta-v2",
    "torchscript",
    relative_attention=True,
    position_buckets=256,
    pos_att_type=["p2c", "c2p"],
    norm_rel_ebd="layer_norm",
    share_att_key=True,
    position_biased_input=False,
)
GEMMA = random_encoder(
    "gemma",
    "gemma3_text",
    "dynamo",
    num_key_value_heads=2,
    head_dim=64,
    sliding_window=256,
    layer_types=["sliding_attention", "sliding_attention", "full_attention"],
    use_bidirectional_attention=True,
    use_cache=False,
)
MODERNBERT = random_encoder("modernbert", "modernbert", "dynamo")
DETR = Model(
    "detr",
    exported(
        pretrained("AutoModelForObjectDetection", "facebook/detr-resnet-50"),
        lambda: pictures(2, 224, 256),
        outputs=["logits", "pred_boxes"],
        dynamic={0: "batch", 2: "height", 3: "width"},
        exporter="torchscript",
    ),
)

ROWS = [
    calls(RERANKER, "32x256", lambda: [tokens(32, 256)]),
    calls(E5, "4x128", lambda: [tokens(4, 128)]),
    calls(E5_REWRITTEN, "4x128", lambda: [tokens(4, 128)]),
    calls(T5, "128+32", lambda: [translation(1, 128, 32)]),
    calls(DEBERTA, "2x256", lambda: [untyped_tokens(2, 256)]),
    calls(GEMMA, "2x512", lambda: [untyped_tokens(2, 512)]),
    calls(MODERNBERT, "1x8192", lambda: [untyped_tokens(1, 8192)]),
    calls(DETR, "480x640", lambda: [pictures(1, 480, 640)]),
]
