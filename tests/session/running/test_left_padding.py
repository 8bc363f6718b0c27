"""Products skip the padding on the left of a batch, in any graph that proves it unread."""

import numpy as np
import pytest

from encoders import INPUTS, LOWEST, POOLINGS, UNMASKED_POOLINGS, WIDTH, build, column, padded
from graphs import Formula, assert_close, events, normal, run, run_ort, session

LENGTHS = (40, 3, 9, 1, 15)
REAL, ALL = sum(LENGTHS), 40 * len(LENGTHS)


def padded_left():
    feeds = padded(*LENGTHS, length=40)
    return feeds | {"mask": feeds["mask"][:, ::-1].copy()}


def decoder(tail, masks=True):
    f = Formula(23)
    q, k, v = (f.MatMul("x", normal(WIDTH, WIDTH, seed=seed) / 4) for seed in range(3))
    # Zeros in the padding would become NaN here.
    k = f.Div(k, f.ReduceL2(k, [2]))
    keep = f.Mul(f.Sub(1.0, f.Unsqueeze("mask", [1, 2])), LOWEST if masks else 0.0)
    mask = f.Expand(keep, f.Concat([1, 1], f.Shape("x", start=1, end=2), [1], axis=0))
    x = f.Attention(q, k, v, mask, q_num_heads=2, kv_num_heads=2, is_causal=1)
    return f.model(INPUTS, tail(f, f.Add(f.MatMul(x, normal(WIDTH, WIDTH)), "x")))


def rows_multiplied(proto, feeds, **settings):
    first = next(event for event in events(proto, feeds, **settings) if event.op_type == "whimbrel.MatMulGroup")
    return first.flops // (2 * 3 * WIDTH * WIDTH)


@pytest.mark.parametrize("name", ["mean", "mean after a head", "product", "einsum", "attended", "last"])
def test_an_encoder_with_a_table_of_positions_skips_it(name):
    proto, feeds = build(POOLINGS[name]), padded_left()
    assert rows_multiplied(proto, feeds) == REAL
    assert_close(run(proto, feeds), run_ort(proto, feeds))


@pytest.mark.parametrize("name", [*sorted(UNMASKED_POOLINGS.keys() - {"last"}), "first", "last real"])
def test_padding_that_is_read_is_computed(name):
    proto, feeds = build(POOLINGS[name]), padded_left()
    assert rows_multiplied(proto, feeds, skip_padding=True) == ALL
    assert_close(run(proto, feeds, skip_padding=True), run_ort(proto, feeds), 1e-4)


@pytest.mark.parametrize("tail", [POOLINGS["last"], lambda f, x: f.Slice(x, [-2], [2**62], [1])])
def test_a_decoder_that_returns_its_last_positions_skips_it(tail):
    proto, feeds = decoder(tail), padded_left()
    feeds["mask"][3, -2] = 1
    assert rows_multiplied(proto, feeds) == REAL + 1
    assert_close(run(proto, feeds), run_ort(proto, feeds))
    assert session(proto).describe_padding().startswith("on the left skipped; on the right computed, because")


def test_causality_alone_does_not_hide_it():
    proto, feeds = decoder(POOLINGS["last"], masks=False), padded_left()
    assert rows_multiplied(proto, feeds) == ALL
    assert_close(run(proto, feeds), run_ort(proto, feeds))


def test_a_scan_that_starts_in_the_padding_reads_it():
    feeds = padded_left()
    for reverse, expected in ((0, ALL), (1, REAL)):
        proto = decoder(lambda f, x, r=reverse: f.ReduceSum(f.Mul(f.CumSum(x, 1, reverse=r), column(f)), [1]))
        assert rows_multiplied(proto, feeds) == expected
        assert_close(run(proto, feeds), run(proto, feeds, optimize=False), 1e-4)


def test_returned_positions_need_the_option():
    proto, feeds = decoder(POOLINGS["none"]), padded_left()
    assert rows_multiplied(proto, feeds) == ALL
    assert rows_multiplied(proto, feeds, skip_padding=True) == REAL
    (ours,), (expected,) = run(proto, feeds, skip_padding=True), run_ort(proto, feeds)
    assert_close(ours[feeds["mask"] != 0], expected[feeds["mask"] != 0])
    assert np.isfinite(ours).all()
