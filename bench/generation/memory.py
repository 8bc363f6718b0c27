"""The memory that a long context takes. It is measured in a process of its own."""

from pathlib import Path

from bench.engines import OURS
from bench.generation.decoders import TOKENS, BoundDecoder, fill
from bench.process import memory_mib


def added_memory(path: Path, threads: int) -> str:
    import whimbrel  # noqa: F401  # The library itself is not counted.

    chunk, before = 128, memory_mib("VmRSS")
    decoder = BoundDecoder(OURS, path, threads, len(TOKENS))
    fill(decoder, len(TOKENS), chunk)
    needed = sum(file.stat().st_size for file in path.parent.glob("model.onnx*"))
    needed += (
        sum(array.nbytes for array in decoder.cache.values()) + 4 * chunk * decoder.session.get_outputs()[0].shape[-1]
    )
    added = memory_mib("VmHWM") - before
    return f"{len(TOKENS)} tokens add {added:.0f} MiB, {added * 2**20 / needed:.2f} of weights, cache and logits"
