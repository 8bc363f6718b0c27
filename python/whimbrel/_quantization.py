"""Conversions between floats and 8-bit codes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from whimbrel import _native
from whimbrel._values import code_of, from_engine, to_engine


def quantize(values: ArrayLike, scale: float, zero_point: int = 0, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """`round(values / scale) + zero_point` with ties to even, limited to the range of `dtype`: uint8 or int8.

    Raises InvalidArgument for a value that is not finite, a scale that is not positive, or a zero point out of range.
    """
    floats = to_engine(np.asarray(values, np.float32), None)
    codes: NDArray[Any] = from_engine(_native.quantize(floats, float(scale), zero_point, code_of(np.dtype(dtype))))
    return codes


def dequantize(codes: NDArray[Any], scale: float, zero_point: int = 0) -> NDArray[np.float32]:
    """`(codes - zero_point) * scale` as float32. It refuses the same scales and zero points as `quantize`."""
    values: NDArray[np.float32] = from_engine(
        _native.dequantize(to_engine(np.asarray(codes), None), float(scale), zero_point)
    )
    return values
