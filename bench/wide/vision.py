"""Classification, segmentation, detection and 3-D."""

from collections.abc import Callable
from typing import Any

from bench.wide.export import module_row
from bench.zoo.row import Row


def timm(name: str, opset: int, size: int = 224, *, held_out: bool = False) -> Row:
    def build() -> Any:
        import timm

        return timm.create_model(name, exportable=True)

    return module_row(name.replace("_", "-"), build, (1, 3, size, size), opset, held_out=held_out)


def torchvision(name: str, **options: Any) -> Callable[[], Any]:
    def build() -> Any:
        import torchvision

        return torchvision.models.get_model(name, weights=None, **options)

    return build


def segmenter(name: str, size: int, opset: int, *, held_out: bool = False) -> Row:
    build = torchvision(name, weights_backbone=None)
    return module_row(
        name.replace("_", "-"),
        build,
        (1, 3, size, size),
        opset,
        held_out=held_out,
        forward=lambda model, x: model(x)["out"],
    )


def ssdlite() -> Any:
    """Its own initial weights are so small that most scores tie, and rounding then picks other boxes."""
    import torch

    model = torchvision("ssdlite320_mobilenet_v3_large", weights_backbone=None, num_classes=21)()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    return model


def detect(model: Any, images: Any) -> Any:
    found = model(list(images))[0]
    return found["scores"], found["boxes"]


def u_net(axes: int, width: int) -> Callable[[], Any]:
    def build() -> Any:
        import torch
        from torch import nn

        conv, norm, up, pool = (
            getattr(nn, f"{kind}{axes}d") for kind in ("Conv", "InstanceNorm", "ConvTranspose", "MaxPool")
        )

        def block(before: int, after: int) -> Any:
            steps = [
                (conv(size, after, 3, padding=1), norm(after, affine=True), nn.LeakyReLU()) for size in (before, after)
            ]
            return nn.Sequential(*steps[0], *steps[1])

        def level(channels: int, depth: int) -> Any:
            if depth == 0:
                return block(channels, 2 * channels)
            module: Any = nn.Module()
            module.down, module.merge = block(channels, 2 * channels), block(4 * channels, 2 * channels)
            module.inner = nn.Sequential(pool(2), level(2 * channels, depth - 1), up(4 * channels, 2 * channels, 2, 2))
            module.forward = lambda x: module.merge(torch.cat([skip := module.down(x), module.inner(skip)], 1))
            return module

        return nn.Sequential(conv(1, width // 2, 3, padding=1), level(width // 2, 2), conv(width, 3, 1))

    return build


def super_resolution() -> Any:
    from torch import nn

    body = [layer for _ in range(4) for layer in (nn.Conv2d(32, 32, 3, padding=1), nn.PReLU(32))]
    return nn.Sequential(nn.Conv2d(3, 32, 5, padding=2), *body, nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3))


EFFICIENTNET = timm("efficientnet_b0", 17)
MOBILENET = timm("mobilenetv3_large_100", 14)
REGNET = timm("regnety_008", 18)
SQUEEZENET = module_row("squeezenet", torchvision("squeezenet1_1"), (1, 3, 224, 224), 13)
SHUFFLENET = module_row("shufflenet-v2", torchvision("shufflenet_v2_x1_0"), (1, 3, 224, 224), 13, held_out=True)
ROWS = [
    EFFICIENTNET,
    MOBILENET,
    REGNET,
    SQUEEZENET,
    SHUFFLENET,
    timm("convnext_atto", 20),
    timm("resnext26ts", 13, 256),
    timm("densenet121", 11),
    timm("ghostnet_100", 17),
    timm("mixnet_s", 17),
    timm("swin_tiny_patch4_window7_224", 17),
    timm("deit_tiny_patch16_224", 23),
    timm("mobilevit_xxs", 17, 256),
    timm("levit_128s", 17),
    timm("poolformer_s12", 17),
    timm("inception_next_atto", 18),
    timm("hrnet_w18_small", 14),
    timm("mnasnet_100", 20, held_out=True),
    timm("xcit_nano_12_p16_224", 17, held_out=True),
    timm("tf_efficientnetv2_b0", 17, held_out=True),
    timm("repvit_m0_9", 17, held_out=True),
    timm("res2net50_48w_2s", 13, held_out=True),
    timm("edgenext_xx_small", 17, 256, held_out=True),
    timm("pvt_v2_b0", 18, held_out=True),
    timm("resmlp_12_224", 17, held_out=True),
    module_row(
        "googlenet", torchvision("googlenet", aux_logits=False, init_weights=False), (1, 3, 224, 224), 12, held_out=True
    ),
    segmenter("deeplabv3_mobilenet_v3_large", 512, 17),
    segmenter("lraspp_mobilenet_v3_large", 512, 13, held_out=True),
    module_row(
        "ssdlite",
        ssdlite,
        (1, 3, 320, 320),
        17,
        forward=detect,
    ),
    module_row("u-net", u_net(2, 16), (1, 1, 256, 256), 18, held_out=True),
    module_row("u-net-3d", u_net(3, 16), (1, 1, 32, 48, 48), 17),
    module_row("r2plus1d", torchvision("r2plus1d_18"), (1, 3, 8, 56, 56), 17, held_out=True),
    module_row("super-resolution", super_resolution, (1, 3, 180, 240), 20),
]
