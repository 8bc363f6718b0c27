"""Builds a random valid graph from a seed. The same seed always gives the same model and inputs."""

import contextlib
import math

import numpy as np
import onnx

from graphs import Formula

OPSETS = [7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21]
SIZES = [1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 17]
LARGEST = 20_000
STEPS = []


class Unfit(Exception):
    """The step cannot be applied to the value at hand."""


def need(condition):
    if not condition:
        raise Unfit


class RandomGraph:
    """Holds float32 values by name, with their shapes. A step reads one, writes nodes, and returns (name, shape)."""

    steps = STEPS
    opsets = OPSETS

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick(self.opsets)
        self.f = Formula(self.opset)
        self.shapes, self.feeds, self.declared = {}, {}, {}
        self.build()

    def build(self):
        self.input([self.size() for _ in range(self.pick([0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5]))])
        for _ in range(self.between(1, 10)):
            self.grow()
        names = [name for name in self.shapes if name not in self.feeds] or [self.f.Neg("x0")]
        self.outputs = [name for name in names[:-1] if self.chance(0.15)] + names[-1:]

    def model(self):
        return self.f.model(self.declared, *self.outputs)

    def grow(self):
        for _ in range(20):
            names = list(self.shapes)
            x = names[-1] if self.chance(0.75) else self.pick(names)
            with contextlib.suppress(Unfit):
                name, shape = self.pick(self.steps)(self, x, list(self.shapes[x]))
                need(math.prod(shape) <= LARGEST and len(shape) <= 6)
                self.shapes[name] = [int(size) for size in shape]
                return

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def size(self):
        return 0 if self.chance(0.02) else self.pick(SIZES)

    def axis(self, rank):
        """An axis, and how the model spells it."""
        need(rank > 0)
        axis = self.between(0, rank - 1)
        return axis, self.spell(axis, rank)

    def spell(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance() else axis

    def values(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def input(self, shape, scale=1.0):
        name = f"x{len(self.feeds)}"
        self.feeds[name], self.shapes[name] = self.values(*shape, scale=scale), list(shape)
        # A name stands for one size, as the standard demands and ONNX Runtime relies on.
        free = [self.pick([size, size, None, f"n{size}"]) for size in shape]
        self.declared[name] = (np.float32, None if self.chance(0.05) else free)
        return name

    def weights(self, shape, scale=1.0):
        return self.values(*shape, scale=scale) if self.chance(0.8) else self.input(shape, scale)

    def operand(self, shape):
        """A value that broadcasts with `shape`, and its own shape."""
        if self.chance(0.4):
            name = self.pick(list(self.shapes))
            with contextlib.suppress(ValueError):
                np.broadcast_shapes(self.shapes[name], shape)
                return name, self.shapes[name]
        kept = self.pick([0, 0.3, 0.7, 1])
        own = [size if self.chance(kept) else 1 for size in shape[self.pick([0, self.between(0, len(shape))]) :]]
        own = [self.size(), *own] if len(own) == len(shape) and self.chance(0.05) else own
        return self.weights(own), own

    def listed(self, op, x, since, **lists):
        """An operator whose lists of integers are attributes before an opset, and inputs from it on."""
        extra = lists.pop("attributes", {})
        if self.opset < since:
            return getattr(self.f, op)(x, **lists, **extra)
        return getattr(self.f, op)(x, *(np.int64(values) for values in lists.values()), **extra)


def step(weight=1):
    return lambda function: STEPS.extend([function] * weight) or function


@step(4)
def unary(g, x, shape):
    op = g.pick(["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "LeakyRelu", "Elu", "HardSigmoid", "Softsign", "Identity"])
    return getattr(g.f, op)(x), shape


@step(2)
def composite(g, x, shape):
    f = g.f
    need(g.opset >= 9)
    build = g.pick(
        [
            lambda: f.Mul(f.Mul(x, 0.5), f.Add(f.Erf(f.Div(x, math.sqrt(2))), 1.0)),
            lambda: f.Mul(x, f.Sigmoid(x)),
            lambda: f.Clip(x, min=-0.5, max=1.0) if g.opset < 11 else f.Clip(x, -0.5, g.pick([None, 1.0])),
            lambda: f.Sqrt(f.Add(f.Abs(x), 1.0)),
            lambda: f.Div(x, g.pick([1.0, 3.0])),
            lambda: f.Cast(f.Cast(x, to=onnx.TensorProto.DOUBLE), to=onnx.TensorProto.FLOAT),
            lambda: f.Dropout(x),
        ]
    )
    return build(), shape


@step(6)
def binary(g, x, shape):
    other, own = g.operand(shape)
    op = g.pick(["Add", "Add", "Add", "Mul", "Mul", "Sub"] + (["Max", "Min", "Sum"] if g.opset >= 8 else []))
    return getattr(g.f, op)(*g.pick([(x, other), (other, x)])), np.broadcast_shapes(shape, own)


@step()
def where(g, x, shape):
    need(g.opset >= 9)
    other, own = g.operand(shape)
    condition = g.values(*own) > 0
    return g.f.Where(condition, *g.pick([(x, other), (other, x)])), np.broadcast_shapes(shape, own)


@step(3)
def matmul(g, x, shape):
    need(shape and 0 not in shape)
    columns = g.pick([shape[-1], g.pick(SIZES)])
    batch = [g.pick([1, size]) for size in shape[:-2]] if g.chance(0.2) else []
    return g.f.MatMul(x, g.weights([*batch, shape[-1], columns], shape[-1] ** -0.5)), [*shape[:-1], columns]


@step()
def gemm(g, x, shape):
    need(len(shape) == 2 and 0 not in shape)
    trans_a, trans_b, columns = g.between(0, 1), g.between(0, 1), g.pick(SIZES)
    rows, depth = shape[::-1] if trans_a else shape
    b = g.weights([columns, depth] if trans_b else [depth, columns], depth**-0.5)
    c = g.weights(g.pick([[columns], [1], [rows, 1], [rows, columns]]))
    factors = {"alpha": g.pick([1.0, 0.5]), "beta": g.pick([1.0, -2.0])}
    return g.f.Gemm(x, b, c, transA=trans_a, transB=trans_b, **factors), [rows, columns]


@step(2)
def attention(g, x, shape):
    need(2 <= len(shape) <= 4 and 0 not in shape)
    f, rank, keys = g.f, len(shape), g.pick(SIZES)
    order = [int(axis) for axis in g.rng.permutation(rank)]
    key_shape = [*(g.pick([1, size, size]) for size in shape[:-2]), shape[-1], keys]
    key = f.Transpose(g.input([key_shape[order.index(axis)] for axis in range(rank)]), perm=order)
    scores = f.Div(f.MatMul(f.Tanh(x), key), math.sqrt(shape[-1]))
    if g.chance():
        scores = f.Add(scores, g.weights([g.pick([1, size]) for size in [*shape[:-1], keys]]))
    return f.MatMul(f.Softmax(scores, axis=rank - 1), g.input([*shape[:-2], keys, shape[-1]])), shape


def window(g, shape, transposed=False):
    """A kernel, its attributes, and the output's spatial sizes."""
    need(3 <= len(shape) <= 5 and 0 not in shape[1:])
    kernel = [g.pick([1, 2, 3, 3]) for _ in shape[2:]]
    strides = [g.pick([1, 1, 2, 3]) for _ in kernel]
    pads = [g.between(0, size - 1) for size in kernel * 2]
    spans = zip(shape[2:], kernel, strides, pads, pads[len(kernel) :], strict=False)
    sizes = [(n - 1) * s + k - a - b if transposed else (n + a + b - k) // s + 1 for n, k, s, a, b in spans]
    need(min(sizes) > 0)
    return kernel, {"kernel_shape": kernel, "strides": strides, "pads": pads}, sizes


@step(6)
def convolution(g, x, shape):
    transposed = g.chance(0.2)
    kernel, attributes, sizes = window(g, shape, transposed)
    need(shape[0] > 0)
    groups = g.pick([1, *(n for n in range(1, shape[1] + 1) if shape[1] % n == 0)])
    inputs, outputs = shape[1] // groups, g.pick([shape[1] // groups, 1, 2, 5])
    filters = [shape[1], outputs] if transposed else [outputs * groups, inputs]
    weights = g.weights([*filters, *kernel], (inputs * math.prod(kernel)) ** -0.5)
    bias = [g.weights([outputs * groups])] if g.chance() else []
    y = (g.f.ConvTranspose if transposed else g.f.Conv)(x, weights, *bias, group=groups, **attributes)
    return y, [shape[0], outputs * groups, *sizes]


@step(2)
def pool(g, x, shape):
    _, attributes, sizes = window(g, shape)
    if g.chance(0.3):
        return g.pick([g.f.GlobalAveragePool, g.f.GlobalMaxPool])(x), shape[:2] + [1] * len(sizes)
    y = (
        g.f.MaxPool(x, **attributes)
        if g.chance()
        else g.f.AveragePool(x, count_include_pad=g.between(0, 1), **attributes)
    )
    return y, shape[:2] + sizes


@step(2)
def channel_norm(g, x, shape):
    need(len(shape) >= 3 and 0 not in shape)
    scale, bias, mean, variance = (g.values(shape[1]) for _ in range(4))
    if g.chance(0.3):
        return g.f.InstanceNormalization(x, scale, bias, epsilon=0.5), shape
    return g.f.BatchNormalization(x, scale, bias, mean, np.abs(variance) + 0.5), shape


@step(2)
def layer_norm(g, x, shape):
    need(shape and 0 not in shape)
    f = g.f
    if g.opset >= 17 and g.chance():
        axis, spelt = g.axis(len(shape))
        return f.LayerNormalization(x, g.weights(shape[axis:]), g.weights(shape[axis:]), axis=spelt, epsilon=0.5), shape
    axes = [g.spell(len(shape) - 1, len(shape)) if g.chance(0.8) else 0]
    centred = f.Sub(x, g.listed("ReduceMean", x, 18, axes=axes)) if g.chance() else x
    return f.Div(centred, f.Sqrt(f.Add(g.listed("ReduceMean", f.Pow(centred, 2.0), 18, axes=axes), 0.5))), shape


@step()
def softmax(g, x, shape):
    return g.pick([g.f.Softmax, g.f.LogSoftmax])(g.f.Tanh(x), axis=g.axis(len(shape))[1]), shape


@step(2)
def reduction(g, x, shape):
    op = g.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
    axes = [axis for axis in range(len(shape)) if g.chance()]
    need(axes and 0 not in shape)
    keep = g.between(0, 1)
    spelt = [g.spell(axis, len(shape)) for axis in axes]
    y = g.listed(op, x, 13 if op == "ReduceSum" else 18, axes=spelt, attributes={"keepdims": keep})
    return y, [1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes]


@step(3)
def transpose(g, x, shape):
    need(shape)
    order = [int(axis) for axis in g.rng.permutation(len(shape))]
    return g.f.Transpose(x, perm=order), [shape[axis] for axis in order]


@step(2)
def reshape(g, x, shape):
    need(len(shape) >= 2 and 0 not in shape)
    f, axis = g.f, g.between(0, len(shape) - 2)
    merged = [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]]
    if g.chance():
        return f.Reshape(x, [0] * axis + [-1] + merged[axis + 1 :]), merged
    sizes = [g.listed("Unsqueeze", f.Gather(f.Shape(x), i), 13, axes=[0]) for i in range(len(shape))]
    sizes[axis : axis + 2] = [f.Mul(*sizes[axis : axis + 2]) if g.chance() else [-1]]
    return f.Reshape(x, f.Concat(*sizes, axis=0)), merged


@step()
def change_rank(g, x, shape):
    if 1 in shape and g.chance():
        axis = shape.index(1)
        return g.listed("Squeeze", x, 13, axes=[g.spell(axis, len(shape))]), shape[:axis] + shape[axis + 1 :]
    axis, spelt = g.axis(len(shape) + 1)
    if g.chance(0.3):
        return g.f.Flatten(x, axis=axis), [math.prod(shape[:axis]), math.prod(shape[axis:])]
    return g.listed("Unsqueeze", x, 13, axes=[spelt]), [*shape[:axis], 1, *shape[axis:]]


@step(2)
def concat(g, x, shape):
    axis, spelt = g.axis(len(shape))
    own = [*shape[:axis], g.size(), *shape[axis + 1 :]]
    other, own = (x, list(shape)) if g.chance() else (g.weights(own), own)
    shape[axis] += own[axis]
    return g.f.Concat(*g.pick([(x, other), (other, x)]), axis=spelt), shape


@step()
def split(g, x, shape):
    axis, spelt = g.axis(len(shape))
    need(shape[axis] >= 2)
    first = g.between(1, shape[axis] - 1)
    lengths, taken = [first, shape[axis] - first], g.between(0, 1)
    shape[axis] = lengths[taken]
    return g.listed("Split", x, 13, split=lengths, attributes={"axis": spelt, "outputs": 2})[taken], shape


@step(2)
def slice_(g, x, shape):
    axis, spelt = g.axis(len(shape))
    size = shape[axis]
    start, end = g.between(-size, size), g.pick([g.between(-size, size + 1), 2**63 - 1])
    lists = {"starts": [start], "ends": [end], "axes": [spelt]}
    if g.opset >= 10 and size > 0 and g.chance():
        lists["steps"] = [g.pick([2, 3, -1, -2])]
        end = lists["ends"][0] = -(2**63) if end > size + 1 and lists["steps"][0] < 0 else end
    shape[axis] = len(range(size)[start : end : lists.get("steps", [1])[0]])
    return g.listed("Slice", x, 10, **lists), shape


@step()
def gather(g, x, shape):
    axis, spelt = g.axis(len(shape))
    need(shape[axis] > 0)
    indices = g.rng.integers(-shape[axis] if g.opset >= 11 else 0, shape[axis], g.pick([(), (3,), (2, 2), (0,)]))
    return g.f.Gather(x, np.asarray(indices), axis=spelt), [*shape[:axis], *np.shape(indices), *shape[axis + 1 :]]


@step()
def pad(g, x, shape):
    need(shape and 0 not in shape)
    mode = g.pick(["constant", "constant", "edge", "reflect"])
    pads = [
        g.between(0, min(2, size - 1)) if axis >= 2 or g.chance(0.2) else 0 for axis, size in [*enumerate(shape)] * 2
    ]
    grown = [size + pads[axis] + pads[len(shape) + axis] for axis, size in enumerate(shape)]
    return g.listed("Pad", x, 11, pads=pads, attributes={"mode": mode}), grown


@step()
def repeat(g, x, shape):
    need(g.opset >= 8 and shape)
    if g.chance():
        target = [g.size() if size == 1 else g.pick([1, size]) for size in shape]
        return g.f.Expand(x, target), np.broadcast_shapes(shape, target)
    times = [g.pick([1, 1, 2]) for _ in shape]
    return g.f.Tile(x, times), np.multiply(shape, times)


@step()
def resize(g, x, shape):
    need(g.opset >= 13 and len(shape) == 4 and 0 not in shape)
    scales = [1.0, 1.0, g.pick([1.0, 2.0]), g.pick([2.0, 3.0])]
    return g.f.Resize(x, None, scales, mode=g.pick(["nearest", "linear"])), np.multiply(shape, scales)


@step()
def cumulative_sum(g, x, shape):
    need(g.opset >= 11)
    return g.f.CumSum(x, g.axis(len(shape))[1], exclusive=g.between(0, 1), reverse=g.between(0, 1)), shape
