"""Image classifiers."""

from typing import Any

import numpy as np

from bench.zoo.model import Model, exported, pretrained
from bench.zoo.row import Arrays, calls


def images(batch: int, name: str = "pixel_values") -> Arrays:
    return {name: np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), dtype=np.float32)}


def random_mobilenet() -> Any:
    import torch
    import torchvision

    # With BatchNorm's initial statistics the signal fades to nothing, and any output would pass the check.
    model = torchvision.models.mobilenet_v2(norm_layer=lambda channels: torch.nn.BatchNorm2d(channels, momentum=1.0))
    with torch.no_grad():
        model.train()(torch.from_numpy(images(4)["pixel_values"]))
    return model


RESNET = Model(
    "resnet-50",
    exported(
        pretrained("AutoModelForImageClassification", "microsoft/resnet-50"),
        lambda: images(2),
        outputs=["logits"],
        dynamic={0: "batch"},
        exporter="torchscript",
    ),
)
VIT = Model(
    "vit-b16",
    exported(
        pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        lambda: images(2),
        outputs=["logits"],
        dynamic={0: "batch"},
        exporter="dynamo",
    ),
)
MOBILENET = Model(
    "mobilenet-v2",
    exported(random_mobilenet, lambda: images(2, "x"), outputs=["logits"], dynamic={0: "batch"}, exporter="dynamo"),
)

ROWS = [
    calls(RESNET, "1", lambda: [images(1)]),
    calls(RESNET, "8", lambda: [images(8)]),
    calls(VIT, "1", lambda: [images(1)]),
    calls(MOBILENET, "1", lambda: [images(1, "x")]),
]
