"""Padding is left out of any graph that proves it unread: rows of similar length run together."""

import numpy as np
import pytest

import whimbrel
from encoders import INPUTS, POOLINGS, UNMASKED_POOLINGS, WIDTH, column, first, masked_mean, padded
from graphs import Formula, assert_close, events, normal, run, run_ort, session
from quantized import weights

LENGTHS = (100, 3, 9, 4, 55, 8, 50, 2)
GROUPS = [(1, 100), (2, 55), (5, 9)]
WHOLE = [(8, 100)]


def encoder(tail, penalty=None, window=None):
    """It has the standard's Attention, which the pass for packed rows does not take."""
    f = Formula(23)
    steps = f.Range(0, f.Gather(f.Shape("x"), 1), 1)
    distances = f.Abs(f.Sub(f.Unsqueeze(steps, [1]), steps))
    keep = f.And(f.Cast(f.Unsqueeze("mask", [1, 2]), to=9), f.LessOrEqual(distances, window or 1000))
    mask = keep if penalty is None else f.Where(keep, 0.0, penalty)
    q, k, v = (f.MatMul("x", normal(WIDTH, WIDTH, seed=seed) / 4) for seed in range(3))
    results = tail(f, f.Add(f.Attention(q, k, v, mask, q_num_heads=2, kv_num_heads=2), "x"))
    return f.model(INPUTS, *([results] if isinstance(results, str) else results))


def batches(proto, feeds, **settings):
    return [
        tuple(event.input_shapes[0][:2]) for event in events(proto, feeds, **settings) if event.op_type == "Attention"
    ]


@pytest.mark.parametrize("name", ["first", "mean", "expanded mean", "product", "weighted", "attended"])
def test_a_pooling_that_hides_the_padding_needs_no_option(name):
    proto, feeds = encoder(POOLINGS[name]), padded(*LENGTHS, length=100)
    assert batches(proto, feeds) == GROUPS
    assert_close(run(proto, feeds), run_ort(proto, feeds))
    assert session(proto).describe_padding() == "skipped"
    assert batches(proto, feeds, disabled_passes=["skip_padded_rows"]) == WHOLE


@pytest.mark.parametrize("name", UNMASKED_POOLINGS)
def test_padding_that_is_read_is_computed_and_the_node_is_named(name):
    proto, feeds = encoder(POOLINGS[name]), padded(*LENGTHS, length=100)
    assert batches(proto, feeds, skip_padding=True) == WHOLE
    assert_close(run(proto, feeds, skip_padding=True), run_ort(proto, feeds))
    assert "computed, because node 'v" in session(proto).describe_padding()


def test_a_mask_that_a_score_could_outweigh_needs_the_option():
    proto, feeds = encoder(first, penalty=-10000.0), padded(*LENGTHS, length=100)
    assert batches(proto, feeds) == WHOLE
    assert batches(proto, feeds, skip_padding=True) == GROUPS
    assert "by just 10000" in session(proto).describe_padding()


def test_padded_positions_of_an_output_need_the_option_and_then_repeat_a_computed_one():
    proto, feeds = (
        encoder(lambda f, x: [f.Mul(x, f.Add(column(f), 1.0)), masked_mean(f, x)]),
        padded(*LENGTHS, length=100),
    )
    states, pooled = run_ort(proto, feeds)
    assert_close(run(proto, feeds), [states, pooled])
    assert_close(session(proto).run([proto.graph.output[1].name], feeds), [pooled])

    trimmed, _ = run(proto, feeds, skip_padding=True)
    assert_close(trimmed[feeds["mask"] != 0], states[feeds["mask"] != 0])
    assert (trimmed[1, 9:] == trimmed[1, 8]).all()

    (kept, _) = session(proto).run(None, feeds, whimbrel.RunOptions(row_lengths=[100, 30, 9, 4, 55, 8, 50, 2]))
    assert_close(kept[1, :30], states[1, :30])


def test_rows_whose_masks_prove_nothing_keep_their_length():
    proto, feeds = encoder(masked_mean, penalty=-3e38, window=2), padded(*LENGTHS, length=100)
    feeds["mask"][1] = 0
    feeds["mask"][3] = feeds["mask"][3, ::-1]
    feeds["mask"][4, 10:20] = 0
    assert batches(proto, feeds) == [(4, 100), (1, 50), (3, 9)]
    assert_close(run(proto, feeds), run_ort(proto, feeds))


def test_results_reach_the_callers_buffers():
    proto, feeds = encoder(masked_mean), padded(*LENGTHS, length=100)
    buffer = np.zeros((8, WIDTH), np.float32)
    session(proto).run_into({proto.graph.output[0].name: buffer}, feeds)
    assert_close([buffer], run_ort(proto, feeds))


def test_the_groups_events_follow_each_other():
    starts = [event.start_ns for event in events(encoder(first), padded(*LENGTHS, length=100))]
    assert starts == sorted(starts)


def test_a_quantized_model_skips_it_once_each_row_has_its_own_scale():
    def head(f, x):
        codes, scale, zero = f.DynamicQuantizeLinear(x, outputs=3)
        sums = f.MatMulInteger(codes, weights(WIDTH, 5), zero)
        return masked_mean(f, f.Mul(f.Cast(sums, to=1), f.Mul(scale, 0.01)))

    proto, feeds = encoder(head), padded(*LENGTHS, length=100)
    assert batches(proto, feeds) == WHOLE
    assert batches(proto, feeds, per_row_quantization=True) == GROUPS
    whole = run(proto, feeds, per_row_quantization=True, disabled_passes=["skip_padded_rows"])
    assert_close(run(proto, feeds, per_row_quantization=True), whole, 1e-3)
