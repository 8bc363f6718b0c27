"""Real models, and all of the standard's cases, on Vulkan. The speech is short, for a software device's sake."""

import numpy as np
import onnx
import pytest

import whimbrel
from bench.gpu import share_on_device
from bench.zoo import speech, text, vision
from bench.zoo.kokoro_check import MARGINS
from bench.zoo.row import relative_difference
from conformance.cases import load_cases
from conformance.test_onnx_backend import KNOWN_FAILURES
from graphs import assert_close, declare
from on_vulkan import last_run, on_vulkan, run_watched, validated  # noqa: F401
from providers.vulkan.test_vulkan_conformance import KERNELS, check
from providers.vulkan.test_vulkan_graphs import disagreements


@pytest.mark.parametrize(
    ("model", "feeds"), [(text.MINILM, text.tokens(2, 9)), (vision.RESNET, vision.images(1))], ids=["minilm", "resnet"]
)
def test_a_whole_model_stays_on_the_device_and_matches_the_cpu(model, feeds):
    session = on_vulkan(model.fetch(), strict_placement=True)
    assert_close(session.run(None, feeds), whimbrel.run_model(model.fetch(), feeds), 1e-4)
    assert last_run(session, "downloads") <= 2


def test_piper_speaks_as_on_the_cpu():
    feeds = speech.piper_inputs(speech.PIPER_SENTENCE[:2])
    audio, events = run_watched(on_vulkan(speech.PIPER.fetch()), feeds)
    assert_close(audio, whimbrel.run_model(speech.PIPER.fetch(), feeds), 1e-3)
    assert share_on_device(events) >= 0.95


def quickly(phonemes):
    return speech.kokoro_inputs(phonemes) | {"speed": np.float32([4])}


def test_kokoro_needs_few_pipelines_and_repeats_exactly():
    session = on_vulkan(speech.KOKORO_INT8.fetch(), compile_workers=4)
    (audio,), events = run_watched(session, quickly(speech.WORD[:2]))
    assert share_on_device(events) >= 0.95
    assert last_run(session, "compilations") < 100
    (other,) = session.run(None, quickly(speech.WORD[:3]))
    assert (other.size > audio.size, last_run(session, "compilations")) == (True, 0)
    for again in (session, on_vulkan(speech.KOKORO_INT8.fetch(), compile_workers=1)):
        assert again.run(None, quickly(speech.WORD[:2]))[0].tobytes() == audio.tobytes()


def test_each_stage_of_kokoro_matches_the_cpu():
    """One code that rounds the other way changes all that follows it. So the graph is cut before each quantizer and
    around each LSTM and the STFT, and every piece is given the CPU's values."""
    proto, feeds = onnx.load(speech.KOKORO_INT8.fetch()), quickly(speech.WORD[:2])
    nodes = proto.graph.node
    made = {name: node.op_type for node in nodes for name in node.output}
    cuts = {node.input[0] for node in nodes if node.op_type.startswith(("DynamicQuantize", "STFT"))} & set(made)
    cuts |= {node.output[0] for node in nodes if node.op_type == "DynamicQuantizeLSTM"}
    names = [*sorted(cuts), "waveform"]
    expected = dict(zip(names, whimbrel.InferenceSession(speech.KOKORO_INT8.fetch()).run(names, feeds), strict=True))
    for node in nodes:
        node.input[:] = [f"given {name}" if name in cuts else name for name in node.input]
    for name in cuts:
        feeds[f"given {name}"] = expected[name]
        proto.graph.input.append(declare(f"given {name}", expected[name]))
        proto.graph.output.add(name=name)
    actual = dict(zip(names, on_vulkan(proto).run(names, feeds), strict=True))

    errors = {name: relative_difference(actual, {name: expected[name]}) for name in names}
    # An LSTM quantizes its state at each step. For the source, see MARGINS.
    allowed = {name: 1e-2 if made[name] == "DynamicQuantizeLSTM" else MARGINS.get(name, 1e-4) for name in cuts}
    assert len(cuts) > 100
    assert {name: error for name, error in errors.items() if not error <= allowed.get(name, 1e-4)} == {}


def test_every_case_of_the_standard_that_has_a_kernels_operator_passes():
    failures = []
    for case in load_cases():
        operators = {node.op_type for node in onnx.load_from_string(case.model).graph.node}
        if case.name in KNOWN_FAILURES or operators.isdisjoint([*KERNELS, "If", "Loop", "Scan"]):
            continue
        try:
            check(case)
        except Exception as error:
            failures.append((case.name, str(error).strip()[:200]))
    assert failures == []


def test_more_random_graphs_agree():
    assert list(disagreements(range(40, 500))) == []
