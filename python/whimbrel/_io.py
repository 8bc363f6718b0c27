"""How models are read and written."""

import json
import os
from typing import Any, Literal, NamedTuple

from whimbrel import _native
from whimbrel._errors import InvalidArgument

Path = str | os.PathLike[str]
Storage = Literal["mapped", "warm", "cold", "unknown"]


class IoPolicy(NamedTuple):
    """How many workers read or write a file, and their smallest block."""

    workers: int
    """With none, the calling thread does all the work."""
    block_bytes: int


def encode_path(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgument(f"the path {os.fspath(path)!r} holds a null character")
    return encoded


def probe_storage(path: Path) -> Storage:
    """Samples the page cache over at most the first 64 MiB. An empty file, or one that cannot be probed, is unknown."""
    return _native.probe_storage(encode_path(path))


def resolve_io_policy(storage: Storage, size: int, *, cores: int, threads: int = 0, block_bytes: int = 0) -> IoPolicy:
    """How `size` bytes are read or written on a machine with `cores`. It depends on its arguments alone."""
    return IoPolicy(*_native.resolve_io_policy(storage, size, threads, block_bytes, cores))


def save_model(
    source: Path,
    target: Path,
    *,
    external_data: bool = False,
    optimize: bool = False,
    io_threads: int = 0,
    io_block_bytes: int = 0,
    limits: _native.Limits | None = None,
) -> dict[str, Any]:
    """Writes a model again as standard ONNX, replaces the target atomically, and returns the trace of the writing."""
    paths = encode_path(source), encode_path(target)
    trace = _native.save_model(*paths, external_data, optimize, io_threads, io_block_bytes, limits or _native.Limits())
    return dict(json.loads(trace))
