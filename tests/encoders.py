"""Text encoders as exporters spell them, with every kind of pooling."""

import numpy as np

from graphs import Formula, normal

LOWEST = float(np.finfo(np.float32).min)
WIDTH = 16
INPUTS = {"x": (np.float32, [None, None, WIDTH]), "mask": (np.float32, [None, None])}


def encoder(f, penalty=LOWEST, as_condition=False, own_sizes=False, masks_states=False, window=None):
    """Two layers, whose Reshapes take their sizes from an input, and whose positions are sliced from a table."""
    keep = f.Unsqueeze("mask", [1, 2])
    if window is not None:
        steps = f.Range(0, f.Gather(f.Shape("x"), 1), 1)
        near = f.LessOrEqual(f.Abs(f.Sub(f.Unsqueeze(steps, [1]), steps)), window)
        keep = f.Mul(keep, f.Cast(near, to=1))
    mask = f.Where(f.Cast(keep, to=9), 0.0, penalty) if as_condition else f.Mul(f.Sub(1.0, keep), penalty)
    sizes = f.Shape("x", end=2)
    x = f.Add("x", f.Slice(normal(1, 40, WIDTH), [0], f.Shape("x", start=1, end=2), [1]))
    for layer in range(2):
        if masks_states:
            x = f.Mul(x, column(f))
        weights = (normal(WIDTH, WIDTH, seed=10 * layer + i) / 4 for i in range(5))
        q, k, v = (f.Reshape(f.MatMul(x, next(weights)), f.Concat(sizes, [-1, 4], axis=0)) for _ in range(3))
        scores = f.MatMul(f.Transpose(q, perm=[0, 2, 1, 3]), f.Transpose(k, perm=[0, 2, 3, 1]))
        heads = f.MatMul(f.Softmax(f.Add(scores, mask)), f.Transpose(v, perm=[0, 2, 1, 3]))
        if own_sizes:
            sizes = f.Gather(f.Shape(heads), [0, 2])
        joined = f.Reshape(f.Transpose(heads, perm=[0, 2, 1, 3]), f.Concat(sizes, [-1], axis=0))
        x = f.LayerNormalization(f.Add(f.MatMul(joined, next(weights)), x), normal(WIDTH))
        x = f.Add(f.Tanh(f.MatMul(x, next(weights))), x)
    return x


def column(f):
    return f.Unsqueeze("mask", [2])


def masked_mean(f, x, mask=None):
    mask = mask or column(f)
    return f.Div(f.ReduceSum(f.Mul(x, mask), [1], keepdims=0), f.Clip(f.ReduceSum(mask, [1], keepdims=0), 1e-9))


def masked_max(f, x):
    return f.ReduceMax(f.Where(f.Equal(column(f), 0.0), -1e9, x), [1], keepdims=0)


def weighted_mean(f, x):
    return masked_mean(f, x, f.Mul(column(f), f.Unsqueeze(f.CumSum("mask", 1), [2])))


def attended(f, x):
    scores = f.Add(f.MatMul(x, normal(WIDTH, 1)), f.Mul(f.Sub(1.0, column(f)), LOWEST))
    return f.ReduceSum(f.Mul(f.Softmax(scores, axis=1), x), [1], keepdims=0)


def last_real(f, x):
    last = f.Cast(f.Relu(f.Sub(f.ReduceSum("mask", [1]), 1.0)), to=7)
    return f.GatherND(x, last, batch_dims=1)


def first(f, x):
    return f.Gather(x, 0, axis=1)


# Padding reaches no result of the first kind, and does reach those of the second.
MASKED_POOLINGS = {
    "none": lambda f, x: x,
    "zeroed": lambda f, x: f.Mul(x, column(f)),
    "first": first,
    "mean": masked_mean,
    "expanded mean": lambda f, x: masked_mean(f, x, f.Expand(column(f), f.Shape(x))),
    "mean after a head": lambda f, x: masked_mean(f, f.Softplus(f.MatMul(x, normal(WIDTH, 5)))),
    "product": lambda f, x: f.MatMul(f.Unsqueeze("mask", [1]), x),
    "einsum": lambda f, x: f.Einsum(x, "mask", equation="blh,bl->bh"),
    "max": masked_max,
    "weighted": weighted_mean,
    "attended": attended,
}
UNMASKED_POOLINGS = {
    "plain mean": lambda f, x: f.ReduceMean(x, [1], keepdims=0),
    "plain sum": lambda f, x: f.ReduceSum(x, [1], keepdims=0),
    "plain max": lambda f, x: f.ReduceMax(x, [1], keepdims=0),
    "last": lambda f, x: f.Gather(x, -1, axis=1),
    "inverted mask": lambda f, x: f.ReduceSum(f.Mul(x, f.Sub(1.0, column(f))), [1]),
    "shifted after the mask": lambda f, x: f.ReduceSum(f.Add(f.Mul(x, column(f)), 1.0), [1]),
    "smoothed": lambda f, x: f.Conv(f.Transpose(x, perm=[0, 2, 1]), normal(2, WIDTH, 3), pads=[1, 1]),
}
POOLINGS = MASKED_POOLINGS | UNMASKED_POOLINGS | {"last real": last_real}


def build(tail=POOLINGS["none"], **spelling):
    f = Formula(18)
    return f.model(INPUTS, tail(f, encoder(f, **spelling)))


def padded(*lengths, length=9):
    mask = (np.arange(length) < np.array(lengths)[:, None]).astype(np.float32)
    return {"x": normal(len(lengths), length, WIDTH), "mask": mask}
