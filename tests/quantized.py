"""Inputs and checks for the tests of quantized models."""

import numpy as np

from graphs import run, run_ort


def codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def weights(*shape, seed=0):
    """Signed weights of 7 bits. With more, ONNX Runtime saturates on CPUs without VNNI, and is no reference."""
    return codes(np.int8, *shape, seed=seed) // 2


def scales(*shape):
    return np.random.default_rng([7, *shape]).uniform(0.005, 0.02, shape).astype(np.float32)


def assert_same_codes(proto, feeds, share=0.01):
    """Equal to ONNX Runtime's, but for a few that a different rounding of floats moves to the next code."""
    (expected,) = run_ort(proto, feeds)
    assert len(np.unique(expected)) > 3
    for optimize in (True, False):
        (actual,) = run(proto, feeds, optimize)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        distance = np.abs(actual.astype(int) - expected)
        assert distance.max() <= 1
        assert distance.mean() <= share
