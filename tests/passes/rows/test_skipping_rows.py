"""Positions that nothing needs are left out, and the others keep ONNX Runtime's values."""

import asyncio

import numpy as np
import pytest

import whimbrel
from encoders import POOLINGS, WIDTH, build, encoder, first, masked_mean, padded
from graphs import Formula, assert_close, assert_matches_ort, events, free_shapes, normal, run, run_ort, session


def rows_multiplied(proto, feeds, **settings):
    products = (event for event in events(proto, feeds, **settings) if "MatMul" in event.op_type)
    return [int(np.prod(event.input_shapes[0][:-1])) for event in products]


def repeating_the_last(values, lengths):
    return [np.stack([item[np.minimum(np.arange(len(item)), n - 1)] for item, n in zip(values, lengths, strict=True)])]


def in_batches_of_two(proto, requests):
    async def main():
        async with whimbrel.TensorBatcher(session(proto), max_rows=2, max_wait=3600, max_padding=None) as batcher:
            return await asyncio.gather(*map(batcher.run_async, requests))

    return asyncio.run(main())


@pytest.mark.parametrize("spelling", [{}, {"as_condition": True}, {"own_sizes": True}, {"penalty": -10000.0}])
@pytest.mark.parametrize("lengths", [(9, 2, 5), (1,), (3, 9, 1, 4, 4, 8, 7, 2, 6)])
def test_skip_padding_computes_the_real_positions_alone(spelling, lengths):
    proto, feeds = build(**spelling), padded(*lengths)
    assert_matches_ort(proto, feeds)
    assert rows_multiplied(proto, feeds) == [9 * len(lengths)] * 6
    assert rows_multiplied(proto, feeds, skip_padding=True) == [sum(lengths)] * 6
    expected = repeating_the_last(run_ort(proto, feeds)[0], lengths)
    assert_close(run(proto, feeds, skip_padding=True), expected)
    assert_close(session(proto).run(None, feeds, whimbrel.RunOptions(skip_padding=True)), expected)


@pytest.mark.parametrize(
    ("row_lengths", "computed"),
    [([9, 4, 5], [9, 4, 5]), ([9, 1, 0], [9, 2, 5]), ([8, 2, 5], [9, 9, 9]), ([9, 2], [9, 9, 9])],
)
def test_row_lengths_leave_out_only_what_is_masked_and_past_them(row_lengths, computed):
    proto, feeds = build(), padded(9, 2, 5)
    expected = repeating_the_last(run_ort(proto, feeds)[0], computed)
    assert_close(session(proto).run(None, feeds, whimbrel.RunOptions(row_lengths=row_lengths)), expected)


@pytest.mark.parametrize(
    ("tail", "spelling", "expected"),
    [
        (first, {}, [16, 16, 16, 16, 3, 3]),
        (first, {"as_condition": True}, [16, 16, 16, 16, 3, 3]),
        (POOLINGS["mean"], {}, [16] * 6),
        (POOLINGS["expanded mean"], {}, [16] * 6),
        (POOLINGS["max"], {}, [16] * 6),
        (POOLINGS["zeroed"], {}, [16] * 6),
        (first, {"penalty": -10000.0}, [27, 27, 27, 27, 3, 3]),
        (lambda f, x: f.Gather(x, -1, axis=1), {}, [27, 27, 27, 27, 3, 3]),
        (lambda f, x: f.Slice(x, [-2], [99], [1]), {}, [27, 27, 27, 27, 6, 6]),
        (lambda f, x: f.Slice(x, [0], [9], [1], [2]), {}, [27] * 6),
        (lambda f, x: f.Gather(x, 0, axis=2), {}, [27] * 6),
        (lambda f, x: f.Add(first(f, x), f.ReduceMean(x, [1], keepdims=0)), {}, [27] * 6),
    ],
)
def test_without_the_option_only_what_cannot_show_is_left_out(tail, spelling, expected):
    proto, feeds = build(tail, **spelling), padded(9, 2, 5)
    assert_matches_ort(proto, feeds)
    assert rows_multiplied(proto, feeds) == expected


@pytest.mark.parametrize(
    "mask",
    [[[0, 0, 0, 0], [1, 1, 0, 0]], [[0, 1, 0, 0], [1, 0, 1, 0]], [[1, 1, 0, 0]], [[1], [1]], [[0.5, 1, 1, 1]] * 2],
)
def test_masks_that_are_empty_have_holes_or_broadcast_keep_their_meaning(mask):
    assert_matches_ort(build(first), {"x": normal(2, 4, WIDTH), "mask": np.array(mask, np.float32)})


@pytest.mark.parametrize("spelling", [{}, {"penalty": -10000.0}, {"masks_states": True}])
@pytest.mark.parametrize("options", [{"row_lengths": [9, 2, 5]}, {"skip_padding": True}])
@pytest.mark.parametrize("pooling", sorted(POOLINGS.keys() - {"none", "smoothed"}))
def test_a_position_that_is_left_out_reaches_no_result(pooling, options, spelling):
    proto, feeds = build(POOLINGS[pooling], **spelling), padded(9, 2, 5)
    assert_close(session(proto).run(None, feeds, whimbrel.RunOptions(**options)), run_ort(proto, feeds), 1e-4)


@pytest.mark.parametrize("penalty", [-10000.0, -1e38])
def test_a_query_whose_window_is_all_masked_still_weighs_every_key(penalty):
    proto = build(first, window=1, penalty=penalty)
    feeds = {"x": normal(2, 8, WIDTH), "mask": np.float32([[1] * 8, [0, 0, 0, 1, 0, 0, 0, 0]])}
    assert_close(run(proto, feeds, skip_padding=True), run(proto, feeds), 1e-4)


def test_a_position_that_another_mask_pools_is_computed():
    f = Formula(18)
    feeds = padded(9, 2, 5) | {"pooled": padded(9, 4, 1)["mask"]}
    proto = f.model(free_shapes(feeds), masked_mean(f, encoder(f), f.Unsqueeze("pooled", [2])))
    assert_close(run(proto, feeds, skip_padding=True), run_ort(proto, feeds))


def test_an_operand_that_broadcasts_in_a_run_turns_the_selection_off():
    f = Formula(18)
    feeds = {"x": normal(2, 5, 4), "y": normal(1, 5, 4)}
    proto = f.model(free_shapes(feeds), f.Gather(f.Mul(f.MatMul("x", normal(4, 4)), "y"), 3, axis=1))
    for y, rows in ((normal(1, 5, 4), 10), (normal(2, 1, 4), 10), (normal(2, 5, 4), 2)):
        assert_matches_ort(proto, feeds | {"y": y})
        assert rows_multiplied(proto, feeds | {"y": y}) == [rows]
    with pytest.raises(whimbrel.InvalidArgument, match="3"):
        run(proto, {"x": normal(2, 3, 4), "y": normal(2, 3, 4)})


def test_the_tensor_batcher_keeps_the_padding_that_a_caller_brings():
    proto = build()
    requests = [
        padded(3, length=3),
        padded(4, length=4),
        padded(5, length=5),
        padded(9),
        padded(2),
        padded(6, length=6),
    ]
    for feeds, result in zip(requests, in_batches_of_two(proto, requests), strict=True):
        assert_close(result, run_ort(proto, feeds))


def test_a_batched_model_may_divide_by_a_norm_before_it_masks():
    proto = build(
        lambda f, x: f.ReduceSum(
            f.Mul(f.Div(f.ReduceMax(x, [2], keepdims=0), f.ReduceL2(x, [2], keepdims=0)), "mask"), [1]
        )
    )
    requests = [padded(n, length=n) for n in (2, 3, 9, 4)]
    for feeds, result in zip(requests, in_batches_of_two(proto, requests), strict=True):
        assert_close(result, run_ort(proto, feeds))


def test_a_sequence_that_is_only_as_long_as_the_padded_one_is_computed_whole():
    f = Formula(18)
    inputs = {"a": (np.float32, [None, None]), "x": (np.float32, [None, 9, WIDTH]), "mask": (np.float32, [None, 9])}
    proto = f.model(inputs, encoder(f), f.Relu("a"))
    requests = [padded(2) | {"a": normal(1, n)} for n in (2, 3, 9, 4)]
    for feeds, result in zip(requests, in_batches_of_two(proto, requests), strict=True):
        assert_close(result, run_ort(proto, feeds))


@pytest.mark.parametrize("row_lengths", [None, 3, ["3"]])
def test_row_lengths_must_be_integers(row_lengths):
    with pytest.raises(whimbrel.InvalidArgument, match="row_lengths"):
        session(build()).run(None, padded(9), whimbrel.RunOptions(row_lengths=row_lengths))


def test_the_tensor_batcher_leaves_out_its_own_padding_through_a_pool():
    proto, rows = build(), []

    def execute(instance, feeds, options):
        options.events = []
        outputs = instance.run(None, feeds, options)
        rows.append(next(np.prod(e.input_shapes[0][:-1]) for e in options.events if "MatMul" in e.op_type))
        return outputs

    async def main():
        with (
            whimbrel.InstancePool(proto.SerializeToString(), execute) as pool,
            whimbrel.TensorBatcher(
                session(proto), execute=pool.run, max_rows=2, max_wait=3600, max_padding=None
            ) as batcher,
        ):
            await asyncio.gather(*(batcher.run_async(padded(n, length=n)) for n in (2, 3, 9, 4)))

    asyncio.run(main())
    assert rows == [5, 13]
