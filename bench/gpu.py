"""What real models do on a Vulkan device, and ResNet-50's time beside ncnn's on the same device."""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import whimbrel
from bench.service.harness import print_table
from bench.zoo import speech, text, vision
from bench.zoo.model import Model
from bench.zoo.row import Arrays, relative_difference

VULKAN = "VulkanExecutionProvider"

# The speech is short, so that a software device gets through it.
WORK: list[tuple[Model, Callable[[], Arrays]]] = [
    (text.MINILM, lambda: text.tokens(1, 16)),
    (vision.RESNET, lambda: vision.images(1)),
    (speech.PIPER, lambda: speech.piper_inputs(speech.PIPER_SENTENCE[:2])),
    (speech.KOKORO_INT8, lambda: speech.kokoro_inputs(speech.WORD[:2])),
]


def share_on_device(events: Sequence[whimbrel.NodeEvent]) -> float:
    """Of a run's arithmetic. A node on the CPU that counts none is charged one operation for each element it gives."""
    on_device = sum(event.flops for event in events if event.provider == VULKAN)
    on_host = sum(event.flops or sum(map(prod, event.output_shapes)) for event in events if event.provider != VULKAN)
    return on_device / (on_device + on_host)


def _open(model: Model, device: int) -> whimbrel.InferenceSession:
    return whimbrel.InferenceSession(model.fetch(), providers=[(VULKAN, {"device_id": device})])


def _describe(session: whimbrel.InferenceSession) -> str:
    device = session.diagnostics()["device"]
    return f"{device['name']}{' (software rendering, which says nothing of a GPU)' if device['software'] else ''}"


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def counts(device: int, _rounds: int) -> None:
    names = ["dispatches", "uploads", "downloads", "submissions"]
    rows = []
    for model, make_feeds in WORK:
        with _open(model, device) as session:
            title, options = _describe(session), whimbrel.RunOptions(events=[])
            session.run(None, make_feeds())
            session.run(None, make_feeds(), options)
            report = session.diagnostics()["device"]
        numbers = [report["compilations"], *(report["last_run"][name] for name in names)]
        rows.append([model.name, *map(str, numbers), f"{share_on_device(options.events or []):.2%}"])
    print_table(f"A second run on {title}", ["model", "pipelines", *names, "arithmetic on the device"], rows)


def _ncnn_resnet(device_name: str, image: Any) -> Callable[[], Any]:
    """In FP32 throughout, like ours. Its other defaults stay, Winograd's method among them."""
    import ncnn
    import pnnx

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    if device_name not in names:
        raise SystemExit(f"ncnn does not see {device_name}; it has {names}")
    net.set_vulkan_device(names.index(device_name))
    with TemporaryDirectory() as scratch:
        (Path(scratch) / "net.onnx").symlink_to(vision.RESNET.fetch())
        command = [pnnx.EXEC_PATH, "net.onnx", f"inputshape={list(image.shape)}".replace(" ", ""), "fp16=0"]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        if net.load_param(f"{scratch}/net.ncnn.param") != 0 or net.load_model(f"{scratch}/net.ncnn.bin") != 0:
            raise SystemExit("ncnn cannot load the converted ResNet-50")

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image[0]).clone())
            return extractor.extract("out0")[1].numpy().copy()

    return run


def ncnn(device: int, rounds: int) -> None:
    feeds = vision.images(1)
    session = _open(vision.RESNET, device)
    engines = [
        lambda: session.run(None, feeds)[0],
        _ncnn_resnet(session.diagnostics()["device"]["name"], *feeds.values()),
    ]
    ours, theirs = (run().reshape(-1) for run in engines)
    if (difference := relative_difference({"logits": ours}, {"logits": theirs})) > 1e-3:
        raise SystemExit(f"the two engines' results differ by {difference:.1e} of the largest")
    samples = [[_seconds(run) for run in engines] for _ in range(rounds)]
    our_time, their_time = map(statistics.median, zip(*samples, strict=True))
    print_table(
        f"ResNet-50 in FP32 on {_describe(session)}; a ratio above 1 means that Whimbrel is faster",
        ["Whimbrel (ms)", "ncnn (ms)", "ratio"],
        [[our_time * 1e3, their_time * 1e3, their_time / our_time]],
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("--only", choices=["counts", "ncnn"], help="take one measurement (default: both)")
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each engine (default: 5)")
    arguments = parser.parse_args()
    for measure in (counts, ncnn):
        if arguments.only in (None, measure.__name__):
            measure(arguments.device, arguments.rounds)


if __name__ == "__main__":
    main()
