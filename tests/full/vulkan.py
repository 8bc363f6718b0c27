"""Real models, and all of the standard's cases, on Vulkan. The speech is short, for a software device's sake."""

from itertools import islice

import numpy as np
import onnx
import pytest

import whimbrel
from bench.gpu.zoo import share_on_device
from bench.zoo import ROWS, decoders, quantized, speech, text
from bench.zoo.kokoro_check import MARGINS
from bench.zoo.row import relative_difference
from conformance.cases import load_cases
from conformance.test_onnx_backend import KNOWN_FAILURES
from graphs import assert_close, declare
from on_vulkan import last_run, on_vulkan, run_watched, validated  # noqa: F401
from providers.vulkan.test_vulkan_conformance import KERNELS, check
from providers.vulkan.test_vulkan_graphs import disagreements


def first_rows():
    """One for each network. Speech has tests of its own, and a forest has no work for a GPU."""
    found = {}
    for row in ROWS:
        if not row.skips_padding and row.name.split("/")[0] not in ("piper", "kokoro", "kokoro-int8", "forest"):
            found.setdefault(row.models, row)
    return [pytest.param(row, id=row.name) for row in found.values()]


def by_name(session):
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


@pytest.mark.parametrize("row", first_rows())
def test_a_whole_model_stays_on_the_device_and_matches_the_cpu(row):
    on_device = [by_name(on_vulkan(model.fetch(), strict_placement=True)) for model in row.models]
    on_cpu = [by_name(whimbrel.InferenceSession(model.fetch())) for model in row.models]
    steps = 2 if "smollm" in row.name or "decoder" in row.name else 1
    actual, expected = (list(islice(row.prepare()(sessions), steps)) for sessions in (on_device, on_cpu))
    assert max(map(row.error, actual, expected)) <= row.tolerance


def test_a_four_bit_decoder_keeps_its_cache_on_the_device():
    path, ids = quantized.SMOLLM.fetch(), text.tokens(1, 7)["input_ids"]
    session, on_cpu = on_vulkan(path, strict_placement=True), by_name(whimbrel.InferenceSession(path))
    binding, cache = session.io_binding(), decoders.empty_cache(decoders.SMOLLM_CACHE, 3)
    held = {name: whimbrel.OrtValue.ortvalue_from_numpy(empty, "vulkan") for name, empty in cache.items()}
    binding.bind_output("logits")
    for name in decoders.SMOLLM_CACHE:
        binding.bind_output(f"present.{name}", "vulkan")
    for past, end in [(0, 5), (5, 6), (6, 7)]:
        feeds = decoders.smollm_inputs(ids[:, past:end], past)
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        for name, value in held.items():
            binding.bind_ortvalue_input(name, value)
        session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        held, expected = dict(zip(held, presents, strict=True)), on_cpu(feeds | cache)
        cache = decoders.next_cache(decoders.SMOLLM_CACHE, expected)
        assert relative_difference({"y": logits.numpy()}, {"y": expected["logits"]}) < 1e-4
        assert last_run(session, "downloads") == 1


def test_piper_speaks_as_on_the_cpu():
    feeds = speech.piper_inputs(speech.PIPER_SENTENCE[:2])
    audio, events = run_watched(on_vulkan(speech.PIPER.fetch(), strict_placement=True), feeds)
    assert_close(audio, whimbrel.run_model(speech.PIPER.fetch(), feeds), 1e-3)
    assert share_on_device(events) >= 0.95


def quickly(phonemes):
    return speech.kokoro_inputs(phonemes) | {"speed": np.float32([4])}


def test_kokoro_needs_few_pipelines_and_repeats_exactly():
    session = on_vulkan(speech.KOKORO_INT8.fetch(), compile_workers=4, strict_placement=True)
    (audio,), events = run_watched(session, quickly(speech.WORD[:2]))
    assert share_on_device(events) >= 0.95
    assert last_run(session, "compilations") < 100
    (other,) = session.run(None, quickly(speech.WORD[:3]))
    assert (other.size > audio.size, last_run(session, "compilations")) == (True, 0)
    for again in (session, on_vulkan(speech.KOKORO_INT8.fetch(), compile_workers=1)):
        assert again.run(None, quickly(speech.WORD[:2]))[0].tobytes() == audio.tobytes()


def test_kokoro_in_floats_stays_on_the_device():
    feeds, path = quickly(speech.WORD[:2]), speech.KOKORO.fetch()
    (audio,), (expected,) = on_vulkan(path, strict_placement=True).run(None, feeds), whimbrel.run_model(path, feeds)
    assert audio.shape == expected.shape
    assert np.corrcoef(audio.ravel(), expected.ravel())[0, 1] > 0.9


def test_each_stage_of_kokoro_matches_the_cpu():
    """One code that rounds the other way changes all that follows it. So the graph is cut before each quantizer and
    around each LSTM and the STFT, and every piece is given the CPU's values. Where a bin's imaginary part is
    rounding noise, so is the sign of its phase."""
    proto, feeds = onnx.load(speech.KOKORO_INT8.fetch()), quickly(speech.WORD[:2])
    nodes = proto.graph.node
    made = {name: node.op_type for node in nodes for name in node.output}
    cuts = {node.input[0] for node in nodes if node.op_type.startswith(("DynamicQuantize", "STFT"))} & set(made)
    cuts |= {node.output[0] for node in nodes if node.op_type in ("DynamicQuantizeLSTM", "STFT")}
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
