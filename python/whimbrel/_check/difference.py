"""How far apart two results are."""

import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SMALLEST_SCALE = 1e-2
"""What rounds to 0 on one engine, as the sigmoid of a very negative number does, is not far from it on the other."""
_MASKED_FROM = 1e4


def scales(values: NDArray[Any], smallest: float = SMALLEST_SCALE) -> NDArray[np.float64]:
    """For each element, the size that its error is measured against.

    That is its own, unless it is near 0: a sum's rounding error goes with its terms, so the usual size of its
    neighbours then counts. Huge values among them, such as masked logits, do not add to that.
    """
    sizes: NDArray[np.float64] = np.abs(np.asarray(values, np.complex128 if values.dtype.kind == "c" else np.float64))
    finite = sizes[np.isfinite(sizes) & (sizes > 0)]
    ordinary = finite[finite < _MASKED_FROM]
    usual = ordinary if ordinary.size else finite
    typical = min(usual.max(), 8 * np.median(usual)) if usual.size else 0
    return np.fmax(sizes, max(typical, smallest))


def difference(ours: Any, theirs: Any) -> float:
    """The largest gap between two elements, as a share of that element's scale in `theirs`.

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
        share = (np.abs(ours[unequal].astype(wide) - theirs[unequal].astype(wide)) / scales(theirs)[unequal]).max()
    # Large integers that differ may be equal as floats.
    return max(float(share), sys.float_info.min) if np.isfinite(share) else math.inf


def quantizes_activations(operators: Iterable[str], model: Path) -> bool:
    """Narrow weights alone do not count, since both engines decode them to the same numbers."""
    types = {operator.rpartition(".")[2] for operator in operators}
    if any(name.startswith(("Quantize", "DynamicQuantize", "QMoE")) for name in types):
        return True
    # The attribute accuracy_level=4, as it is encoded.
    return "MatMulNBits" in types and b"\x0a\x0eaccuracy_level\x18\x04" in model.read_bytes()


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
