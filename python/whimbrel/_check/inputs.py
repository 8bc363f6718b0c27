"""A model's inputs: read from the user's files, or made up."""

import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whimbrel._descriptions import NodeArg
from whimbrel._errors import InvalidArgument
from whimbrel._values import dtype_of

Feeds = dict[str, Any]
Shapes = Mapping[str, Sequence[int]]


def _split_name(argument: str, declared: Sequence[NodeArg]) -> tuple[str | None, str]:
    """Splits [NAME=]VALUE. Both a name and a path may hold '=', so the model's own names decide."""
    names = [arg.name for arg in declared]
    if matches := [name for name in names if argument.startswith(f"{name}=")]:
        name = max(matches, key=len)
        return name, argument[len(name) + 1 :]
    if "=" in argument and not Path(argument).exists():
        raise InvalidArgument(f"unknown input {argument.partition('=')[0]!r}; the model's inputs are {names}")
    return None, argument


def _only_input(argument: str, required: Sequence[NodeArg]) -> str:
    if len(required) != 1:
        raise InvalidArgument(f"{argument} needs NAME=, as the model's inputs are {[arg.name for arg in required]}")
    return required[0].name


def _load(path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    try:
        with Path(path).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InvalidArgument(f"{path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidArgument(f"{path}: this is not a whole .npy or .npz file of numbers or strings") from error


def _for_both_engines(array: NDArray[Any]) -> NDArray[Any]:
    """ONNX Runtime would read an array of the other byte order as if it were native."""
    if array.dtype.kind in "SU":
        return array.astype(str).astype(object)
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def read_inputs(arguments: Sequence[str], required: Sequence[NodeArg], optional: Sequence[NodeArg]) -> Feeds:
    sequences = {arg.name for arg in required if arg._kind == "sequence"}
    feeds: Feeds = {}
    for argument in arguments:
        given_name, path = _split_name(argument, [*required, *optional])
        arrays = _load(path)
        if isinstance(arrays, np.ndarray):
            arrays = {given_name or _only_input(path, required): arrays}
        elif given_name is not None:
            if given_name not in arrays and len(arrays) != 1:
                raise InvalidArgument(f"{path}: none of its {len(arrays)} arrays is named {given_name!r}")
            arrays = {given_name: arrays.get(given_name, next(iter(arrays.values())))}
        for name, array in arrays.items():
            if name in sequences:
                feeds.setdefault(name, []).append(_for_both_engines(array))
            elif name in feeds:
                raise InvalidArgument(f"input {name!r} is given twice")
            else:
                feeds[name] = _for_both_engines(array)
    return feeds


def read_shapes(arguments: Sequence[str], required: Sequence[NodeArg]) -> Shapes:
    shapes = {}
    for argument in arguments:
        name, text = _split_name(argument, required)
        sizes = text.replace(",", "x").split("x") if text else []
        if not all(size.isdecimal() for size in sizes):
            raise InvalidArgument(f"{text!r} is not a shape like 1x128")
        shapes[name or _only_input(text, required)] = [int(size) for size in sizes]
    return shapes


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _ragged_mask(shape: Sequence[int]) -> NDArray[np.bool_]:
    """The first row is full, and the last is about half padding."""
    rows, length = shape[:2]
    lengths = length - np.arange(rows) * length // (2 * max(rows - 1, 1))
    return (np.arange(length) < lengths[:, None]).reshape(shape)


def _made_up(arg: NodeArg, shape: Sequence[int], random: np.random.Generator) -> NDArray[Any]:
    """Masks are ragged, tokens vary, and real numbers lie in [0, 1).

    Other integers may be indices or divisors, and 1 suits both.
    """
    if arg._kind != "tensor":
        raise InvalidArgument(f"input {arg.name!r} is a {arg.type}, which cannot be made up; give it with --input")
    dtype = dtype_of(arg._element_type)
    try:
        if is_mask(arg.name) and len(shape) > 1 and math.prod(shape[2:]) == 1 and not dtype.hasobject:
            return _ragged_mask(shape).astype(dtype)
        if arg.name.endswith("input_ids") and dtype.kind in "iu":
            return random.integers(1, 4, shape).astype(dtype)
        if "float" in dtype.name:
            return np.asarray(random.random(shape), dtype)
        return np.full(shape, "a" if dtype.hasobject else 1, dtype)
    except (MemoryError, ValueError) as error:
        raise InvalidArgument(f"input {arg.name!r} of shape {list(shape)} does not fit in memory") from error


def complete(feeds: Feeds, shapes: Shapes, required: Sequence[NodeArg], free_size: int) -> Feeds:
    """Makes up what `feeds` lacks.

    A free dimension takes the size that one of its name has in another input. Otherwise the first, which is usually the
    batch, is 1, or 3 where there is a mask to make ragged; the length of a decoder's cache is 0, so that its lengths
    add up; and any other is `free_size`.
    """
    known = {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)} | dict(shapes)
    sizes = {
        label: size
        for arg in required
        for label, size in zip(arg.shape, known.get(arg.name, ()), strict=False)
        if isinstance(label, str)
    }

    masks = [arg for arg in required if is_mask(arg.name) and len(arg.shape) > 1 and not isinstance(arg.shape[0], int)]
    rows = 3 if masks and not known and free_size > 1 else 1

    def size_of(axis: int, label: int | str | None) -> int:
        guess = 0 if re.fullmatch(r"past\w*", str(label)) else free_size if axis else rows
        return label if isinstance(label, int) else guess if label is None else sizes.setdefault(label, guess)

    random = np.random.default_rng(0)
    return feeds | {
        arg.name: _made_up(arg, shapes.get(arg.name, [size_of(*each) for each in enumerate(arg.shape)]), random)
        for arg in required
        if arg.name not in feeds
    }
