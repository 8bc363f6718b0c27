"""The models of the races. The first three have the sizes of those in ncnn's own benchmark."""

from collections.abc import Callable

import numpy as np

from bench.gpu.network import Network

IMAGE = (1, 3, 224, 224)


def resnet_50() -> Network:
    net = Network(IMAGE)
    x = net.max_pool(net.conv(net.input, 64, 7, 2))
    for width, blocks, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            stride = 1 if block else first_stride
            skipped = x if block else net.conv(x, 4 * width, 1, stride, relu=False)
            y = net.conv(net.conv(net.conv(x, width, 1), width, 3, stride), 4 * width, 1, relu=False)
            x = net.relu(net.add(y, skipped))
    net.linear(net.mean_pool(x), 1000)
    return net


def mobilenet_v2() -> Network:
    net = Network(IMAGE)
    x = net.conv(net.conv(net.conv(net.input, 32, 3, 2), 32, 3, depthwise=True), 16, 1, relu=False)
    for width, blocks, first_stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for block in range(blocks):
            wide = net.conv(net.conv(x, 6 * x.width, 1), 6 * x.width, 3, 1 if block else first_stride, depthwise=True)
            y = net.conv(wide, width, 1, relu=False)
            x = net.add(y, x) if block else y
    net.linear(net.mean_pool(net.conv(x, 1280, 1)), 1000)
    return net


def squeezenet() -> Network:
    net = Network(IMAGE)
    x = net.conv(net.input, 64, 3, 2)
    for widths in ([16, 16], [32, 32], [48, 48, 64, 64]):
        x = net.max_pool(x)
        for width in widths:
            squeezed = net.conv(x, width, 1)
            x = net.concat(net.conv(squeezed, 4 * width, 1), net.conv(squeezed, 4 * width, 3))
    net.mean_pool(net.conv(x, 1000, 1))
    return net


def encoder() -> Network:
    """MiniLM's layers, on 128 tokens."""
    net = Network((1, 128, 384))
    x = net.input
    for _ in range(6):
        x = net.layer_norm(net.add(net.attention(x, 12), x))
        x = net.layer_norm(net.add(net.linear(net.gelu(net.linear(x, 1536)), 384), x))
    return net


def four_bit_layers() -> Network:
    """The products of a decoding step, on 50 million weights. ncnn has no such layer."""
    net, random = Network((1, 1, 1024)), np.random.default_rng(0)

    def product(x: str, depth: int, width: int) -> str:
        codes = random.integers(0, 256, (width, depth // 32, 16), np.uint8)
        scales = random.choice(np.array([-0.2, 0.2], np.float32), (width, depth // 32)) / np.float32(np.sqrt(depth))
        return net.node("MatMulNBits", x, codes, scales, domain="com.microsoft", K=depth, N=width, block_size=32)

    x = net.input.name
    for _ in range(6):
        x = net.node("Add", x, product(net.node("Relu", product(x, 1024, 4096)), 4096, 1024))
    return net


MODELS: dict[str, Callable[[], Network]] = {
    make.__name__: make for make in (resnet_50, mobilenet_v2, squeezenet, encoder, four_bit_layers)
}
