"""Draws digits with a shaky hand, so that the small classifier needs no data set."""

import numpy as np
from numpy.typing import NDArray

SIZE = 16

# One stroke a digit, as (x, y) points on a grid 4 wide and 8 high.
STROKES = [
    [(2, 0), (0.4, 1), (0, 4), (0.4, 7), (2, 8), (3.6, 7), (4, 4), (3.6, 1), (2, 0)],
    [(1, 1.5), (2.3, 0), (2.3, 8)],
    [(0, 1.5), (2, 0), (4, 1.5), (3.5, 3.5), (0, 8), (4, 8)],
    [(0, 1), (2, 0), (4, 1.5), (1.5, 4), (4, 6), (2, 8), (0, 7)],
    [(3, 8), (3, 0), (0, 5.5), (4.3, 5.5)],
    [(4, 0), (0.5, 0), (0.2, 3.5), (3, 3.5), (4, 6), (2.5, 8), (0, 7.3)],
    [(3.3, 0), (1, 2), (0, 6), (2, 8), (4, 6), (2.5, 4), (0.3, 5)],
    [(0, 0), (4, 0), (1.5, 8)],
    [(2, 0), (0.3, 1.8), (4, 6), (2, 8), (0, 6), (3.7, 1.8), (2, 0)],
    [(3.7, 3), (1.5, 4), (0, 2), (2, 0), (4, 2), (3.3, 6), (1, 8)],
]


def draw_digit(digit: int, random: np.random.Generator) -> NDArray[np.float32]:
    """A SIZE x SIZE image, with 0 for paper and 1 for ink."""
    points = np.array(STROKES[digit]) - (2, 4)
    points += random.normal(0, 0.2, points.shape)
    slant = np.diag([1.8, 1.4]) + random.normal(0, 0.12, (2, 2))
    points = points @ slant + (SIZE - 1) / 2 + random.normal(0, 0.7, 2)

    pixels = np.stack(np.meshgrid(np.arange(SIZE), np.arange(SIZE)), axis=-1)[:, :, None, :]
    offsets, segments = pixels - points[:-1], np.diff(points, axis=0)
    along = ((offsets * segments).sum(axis=-1) / (segments**2).sum(axis=-1)).clip(0, 1)
    distance = np.linalg.norm(offsets - along[..., None] * segments, axis=-1).min(axis=-1)
    return np.asarray((random.uniform(1.1, 1.7) - distance).clip(0, 1), np.float32)
