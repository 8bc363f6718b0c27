"""How far apart two results are."""

import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

SMALLEST_SCALE = 1e-2
"""What rounds to 0 on one engine, as the sigmoid of a very negative number does, is not far from it on the other."""


def difference(ours: Any, theirs: Any) -> float:
    """The largest gap between elements, as a share of the largest finite magnitude in `theirs`.

    It is infinite where the two differ in type, shape or structure, or in their strings, NaNs or infinities.
    """
    if ours is None or theirs is None:
        return 0 if ours is theirs else math.inf
    if isinstance(theirs, dict):
        if not isinstance(ours, dict) or ours.keys() != theirs.keys():
            return math.inf
        return difference(np.array([ours[key] for key in theirs]), np.array(list(theirs.values())))
    if isinstance(theirs, list):
        if not isinstance(ours, list) or len(ours) != len(theirs):
            return math.inf
        return max(map(difference, ours, theirs), default=0)
    if not isinstance(ours, np.ndarray) or ours.shape != theirs.shape:
        return math.inf
    if theirs.dtype.kind in "OU":
        return 0 if ours.tolist() == theirs.tolist() else math.inf
    if ours.dtype != theirs.dtype:
        return math.inf

    unequal = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    if not unequal.any():
        return 0
    wide = np.complex128 if theirs.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        gap = np.abs(ours[unequal].astype(wide) - theirs[unequal].astype(wide)).max()
        share = gap / np.abs(theirs[np.isfinite(theirs)].astype(wide)).max(initial=SMALLEST_SCALE)
    # Large integers that differ may be equal as floats.
    return max(float(share), sys.float_info.min) if np.isfinite(share) else math.inf


def quantizes_activations(operators: Iterable[str]) -> bool:
    return any("Quantize" in operator or "MatMulNBits" in operator for operator in operators)


def default_tolerance(value: Any, quantized: bool) -> float:
    """Rounding moves real numbers a little, and must not move a label or an index at all.

    Where activations are quantized, it can tip a value into the next of 256 codes, in layer after layer.
    """
    while isinstance(value, list) and value:
        value = value[0]
    dtype = value.dtype if isinstance(value, np.ndarray) else np.dtype(np.float32)
    if dtype.kind in "biuOU":
        return 5e-2 if quantized and dtype in (np.int8, np.uint8) else 0
    return 5e-2 if quantized else 1e-2 if dtype.itemsize <= 2 else 1e-4
