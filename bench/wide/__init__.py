"""Architectures that are exported on the spot with random weights, to find the models on which the engine is slow.

A third of the rows are held out. Nothing is tuned on those, so their mean says what a model that we have not seen gets.
"""

from bench.wide import audio, language, narrow, tabular, vision
from bench.zoo.row import Row

ROWS: list[Row] = [*vision.ROWS, *language.ROWS, *audio.ROWS, *tabular.ROWS, *narrow.ROWS]
