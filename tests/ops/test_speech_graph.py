"""A small graph with the structure of sherpa-onnx's export of Kokoro INT8."""

import numpy as np
import pytest

from graphs import assert_close, graph, model, node, normal, run, run_ort

CONSTANTS = {
    "table": normal(20, 8),
    "lengths": np.arange(20) % 4 + 1,
    "projection": (normal(8, 8) * 40).clip(-127, 127).astype(np.int8),
    "filters": (normal(2, 8, 3) * 40 + 128).clip(0, 255).astype(np.uint8),
    "centre": np.uint8(128),
    "step": np.float32(0.02),
    "one": np.int64([1]),
    "two": np.int64(2),
    "always": np.array(True),
}


def speaker(captures_come_later):
    """Each token is repeated for its duration by a Loop over sequences, and the frames go through an integer Conv."""
    long = graph([node("Mul", "row gain", "louder")], {}, {"louder": (np.float32, None)})
    short = graph([node("Identity", "row", "same")], {}, {"same": (np.float32, None)})
    steps = [
        node("SequenceAt", "rows i", "row"),
        node("Gather", "durations i", "duration"),
        node("Greater", "duration two", "is_long"),
        node("If", "is_long", "shaped", then_branch=long, else_branch=short),
        node("Reshape", "duration one", "count"),
        node("Concat", "count one", "repeats", axis=0),
        node("Tile", "shaped repeats", "repeated"),
        node("SequenceInsert", "so_far repeated", "more"),
        node("Identity", "going", "still_going"),
    ]
    body = graph(steps, {"i": (np.int64, []), "going": (bool, [])}, "still_going more")
    body.input.add(name="so_far")
    captured = [
        node("Gather", "table tokens", "embedded"),
        node("DynamicQuantizeLinear", "embedded", "codes scale zero"),
        node("MatMulInteger", "codes projection zero", "sums"),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "scale step", "scales"),
        node("Mul", "floats scales", "hidden"),
        node("SplitToSequence", "hidden", "rows"),
        node("Gather", "lengths tokens", "durations"),
        node("Sigmoid", "style", "gain"),
    ]
    loop = [
        node("Size", "tokens", "n"),
        node("SequenceEmpty", "", "none"),
        node("Loop", "n always none", "pieces", body=body),
    ]
    vocoder = [
        node("ConcatFromSequence", "pieces", "frames", axis=0, new_axis=0),
        node("Transpose", "frames", "channels", perm=[1, 0]),
        node("Constant", "", "front", value_ints=[0]),
        node("Unsqueeze", "channels front", "batch"),
        node("DynamicQuantizeLinear", "batch", "frame_codes frame_scale frame_zero"),
        node("ConvInteger", "frame_codes filters frame_zero centre", "wave_sums", pads=[1, 1]),
        node("Cast", "wave_sums", "wave_floats", to=1),
        node("Mul", "wave_floats frame_scale", "audio"),
    ]
    nodes = [*loop, *captured, *vocoder] if captures_come_later else [*captured, *loop, *vocoder]
    return model(nodes, {"tokens": (np.int64, [None]), "style": (np.float32, [8])}, "audio", CONSTANTS)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("tokens", [[3], [0, 7, 2, 19, 5, 4, 0]], ids=len)
def test_a_quantized_speaker_whose_loop_captures_later_values_runs(tokens, optimize):
    feeds = {"tokens": np.int64(tokens), "style": normal(8)}
    actual = run(speaker(captures_come_later=True), feeds, optimize)
    assert actual[0].shape == (1, 2, CONSTANTS["lengths"][tokens].sum())
    assert_close(actual, run_ort(speaker(captures_come_later=False), feeds))
