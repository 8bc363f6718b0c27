"""What real models do on a Vulkan device."""

from collections.abc import Callable, Sequence
from math import prod

import whimbrel
from bench.service.harness import print_table
from bench.zoo import decoders, quantized, speech, text, vision
from bench.zoo.model import Model
from bench.zoo.row import Arrays

VULKAN = "VulkanExecutionProvider"

# The speech is short, so that a software device gets through it.
WORK: list[tuple[Model, Callable[[], Arrays]]] = [
    (text.MINILM, lambda: text.tokens(1, 16)),
    (vision.RESNET, lambda: vision.images(1)),
    (speech.PIPER, lambda: speech.piper_inputs(speech.PIPER_SENTENCE[:2])),
    (speech.KOKORO_INT8, lambda: speech.kokoro_inputs(speech.WORD[:2])),
    (
        quantized.SMOLLM,
        lambda: (
            decoders.smollm_inputs(text.tokens(1, 1)["input_ids"], 0) | decoders.empty_cache(decoders.SMOLLM_CACHE, 3)
        ),
    ),
]


def share_on_device(events: Sequence[whimbrel.NodeEvent]) -> float:
    """Of a run's arithmetic. A node on the CPU that counts none is charged one operation for each element it gives."""
    on_device = sum(event.flops for event in events if event.provider == VULKAN)
    on_host = sum(event.flops or sum(map(prod, event.output_shapes)) for event in events if event.provider != VULKAN)
    return on_device / (on_device + on_host)


def _open(model: Model, device: int) -> whimbrel.InferenceSession:
    return whimbrel.InferenceSession(model.fetch(), providers=[(VULKAN, {"device_id": device})])


def describe(session: whimbrel.InferenceSession) -> str:
    device = session.diagnostics()["device"]
    return f"{device['name']}{' (software rendering, which says nothing of a GPU)' if device['software'] else ''}"


def counts(device: int) -> None:
    names = ["dispatches", "uploads", "downloads", "submissions"]
    rows = []
    for model, make_feeds in WORK:
        with _open(model, device) as session:
            title, options = describe(session), whimbrel.RunOptions(events=[])
            session.run(None, make_feeds(), options)
            session.run(None, make_feeds())
            report = session.diagnostics()["device"]
        numbers = [report["compilations"], *(report["last_run"][name] for name in names)]
        rows.append([model.name, *map(str, numbers), f"{share_on_device(options.events or []):.2%}"])
    print_table(f"A second run on {title}", ["model", "pipelines", *names, "arithmetic on the device"], rows)
