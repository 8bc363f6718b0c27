"""Models that no kernel or pass was tuned on. They show whether the gains are general, and stay out of the means."""

from dataclasses import replace
from typing import Any

import numpy as np

from bench.zoo.encoders import BATCH_AND_SEQUENCE, untyped_tokens
from bench.zoo.model import Model, exported, pretrained
from bench.zoo.row import Arrays, calls
from bench.zoo.vision import images


def resnet_18() -> Any:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True)


def sound(batch: int, seconds: int) -> Arrays:
    return {"input_values": np.random.default_rng(0).standard_normal((batch, 16000 * seconds), dtype=np.float32)}


MPNET = Model(
    "mpnet-base",
    exported(
        pretrained("AutoModel", "sentence-transformers/all-mpnet-base-v2"),
        lambda: untyped_tokens(2, 32),
        outputs=["last_hidden_state"],
        dynamic=BATCH_AND_SEQUENCE,
        exporter="dynamo",
    ),
)
RESNET = Model(
    "resnet-18",
    exported(resnet_18, lambda: images(2, "x"), outputs=["logits"], dynamic={0: "batch"}, exporter="dynamo"),
)
WAV2VEC = Model(
    "wav2vec2",
    exported(
        pretrained("AutoModelForCTC", "facebook/wav2vec2-base-960h"),
        lambda: sound(2, 1),
        outputs=["logits"],
        dynamic={0: "batch", 1: "samples"},
        exporter="torchscript",
    ),
)

ROWS = [
    replace(row, held_out=True)
    for row in (
        calls(MPNET, "2x128", lambda: [untyped_tokens(2, 128)]),
        calls(RESNET, "1", lambda: [images(1, "x")]),
        calls(WAV2VEC, "4s", lambda: [sound(1, 4)]),
    )
]
