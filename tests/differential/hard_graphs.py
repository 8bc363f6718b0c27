"""Random graphs and inputs on which a rewrite that is only nearly right shows."""

import math

import numpy as np
import onnx

import encoders
from differential import random_graph as ordinary
from differential.random_graph import RandomGraph, need

EXTREMES = [np.nan, np.inf, -np.inf, 1e20, -3.4e38]


def with_ties(case):
    """The inputs in halves, so that many are equal, and with runs of zeros."""

    def coarse(values):
        values = np.array(np.round(values * 2) / 2, np.float32)
        start = case.between(0, values.size)
        values.reshape(-1)[start : start + case.between(0, values.size // 2)] = 0
        return values

    return {name: values if name == "mask" else coarse(values) for name, values in case.feeds.items()}


def with_extremes(case):
    """The inputs with one element that is huge or not finite, and with NaN there, which marks what depends on it."""
    name = case.pick([name for name in case.feeds if name != "mask"])
    values = case.feeds[name]
    is_chosen = np.arange(values.size).reshape(values.shape) == case.between(0, max(values.size - 1, 0))
    return [case.feeds | {name: np.where(is_chosen, np.float32(odd), values)} for odd in (case.pick(EXTREMES), np.nan)]


class EncoderGraph(RandomGraph):
    """An encoder with some poolings, whose mask may also be used before the layers and after them."""

    opsets = (18, 20, 21)

    def build(self):
        f = self.f
        states = encoders.encoder(
            f,
            penalty=self.pick([encoders.LOWEST, -1e9, -1e4, -3.0]),
            as_condition=self.chance(),
            own_sizes=self.chance(),
            masks_states=self.chance(0.3),
            window=self.pick([None, None, None, 2]),
        )
        self.outputs = [self.pooled(states) for _ in range(self.between(1, 2))]
        self.declared = encoders.INPUTS
        length = self.between(3, 12)
        mask = encoders.padded(*(self.between(1, length) for _ in range(self.between(1, 4))), length=length)["mask"]
        if self.chance(0.2):
            mask = self.pick([np.flip, self.rng.permuted])(mask, axis=1).copy()
        self.feeds = {"x": self.values(*mask.shape, encoders.WIDTH), "mask": mask}

    def pooled(self, x):
        f = self.f
        heads = [
            lambda x: f.Mul(x, encoders.column(f)),
            lambda x: f.Add(x, encoders.column(f)),
            lambda x: f.Where(f.Cast(encoders.column(f), to=onnx.TensorProto.BOOL), x, 0.5),
            lambda x: f.MatMul(x, self.values(encoders.WIDTH, encoders.WIDTH, scale=0.25)),
            lambda x: f.LayerNormalization(x, self.values(encoders.WIDTH), epsilon=0.5),
            lambda x: f.CumSum(x, 1, reverse=self.between(0, 1)),
            lambda x: f.Softmax(x, axis=self.between(0, 2)),
            f.Sigmoid,
        ]
        for _ in range(self.between(0, 2)):
            x = self.pick(heads)(x)
        return f.Identity(self.pick(list(encoders.POOLINGS.values()))(f, x))


def counting_convolution(g, x, shape):
    """Wide and dense enough for Winograd's method."""
    need(len(shape) in (3, 4) and shape[1] >= 16)
    kernel, channels = [g.pick([3, 3, 5])] * (len(shape) - 2), g.pick([16, 32])
    filters = (
        np.ones((channels, shape[1], *kernel), np.float32) if g.chance() else g.values(channels, shape[1], *kernel)
    )
    return g.f.Conv(x, filters, pads=[kernel[0] // 2] * 2 * len(kernel)), [shape[0], channels, *shape[2:]]


def counting_product(g, x, shape):
    need(shape)
    columns = g.pick(ordinary.SIZES)
    return g.f.MatMul(x, g.values(shape[-1], columns)), [*shape[:-1], columns]


def exact_step(g, x, shape):
    f = g.f
    steps = [f.Relu, f.Neg, f.Abs, lambda x: f.Add(x, g.values()), lambda x: f.Mul(x, g.pick([2.0, 3.0, -1.0]))]
    return g.pick(steps)(x), shape


class ExactGraph(RandomGraph):
    """Counts in small whole numbers, divides once, and then shows the last bit. Every engine must give the same."""

    opsets = (13, 17, 18, 21)
    steps = (
        *[counting_convolution, counting_product, exact_step] * 3,
        *[ordinary.transpose, ordinary.reshape, ordinary.concat, ordinary.pad, ordinary.where, ordinary.cumulative_sum],
    )

    def values(self, *shape, scale=1.0):
        return np.asarray(self.rng.integers(self.pick([-1, 0]), 2, shape), np.float32)

    def build(self):
        is_image = self.chance(0.4)
        sizes = [self.between(6, 20) for _ in range(self.between(1, 2))]
        self.input([1, self.pick([16, 32]), *sizes] if is_image else [self.pick(ordinary.SIZES), *sizes])
        self.feeds["x0"][..., : sizes[-1] // 2] *= self.between(0, 1)
        for _ in range(self.between(1, 2)):
            self.grow()
        self.outputs = [self.shown(list(self.shapes)[-1]) for _ in range(self.between(1, 2))]

    def shown(self, x):
        f, divisor = self.f, float(self.pick([1, 3, 7, 25, 41, 49]))
        x = f.Div(x, divisor)
        level = (
            np.float32(self.between(0, 3)) if self.chance() else np.float32(self.between(1, 9)) / np.float32(divisor)
        )
        return self.pick(
            [
                lambda: self.pick([f.Equal, f.Greater, f.Less, f.GreaterOrEqual])(x, level),
                lambda: self.pick([f.Floor, f.Ceil, f.Round, f.Sign])(x),
                lambda: f.Cast(x, to=self.pick([onnx.TensorProto.INT32, onnx.TensorProto.BOOL])),
                lambda: f.ArgMax(x, axis=-1) if math.prod(self.shapes[list(self.shapes)[-1]]) else f.Sign(x),
                lambda: f.Log(f.Add(f.Abs(x), self.pick([1e-38, 1e-12]))),
                lambda: f.IsInf(f.Reciprocal(x)),
                lambda: f.Div(1.0, f.Add(f.Abs(x), 1e-8)),
            ]
        )()
