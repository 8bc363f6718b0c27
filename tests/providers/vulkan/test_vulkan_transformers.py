"""Attention, narrow weights and the rest of a language model, against the CPU."""

import numpy as np
import pytest

import whimbrel
from graphs import Formula, assert_close, free_shapes, normal, run, single
from on_vulkan import VULKAN, assert_matches_cpu, keep_context, last_run, on_vulkan, run_watched, validated  # noqa: F401
from ops.quant.test_quantized import nbits
from ops.transformer.test_transformer import BAD, VALID, i32
from quantized import codes, scales

STAYS_ON_CPU = ("k_quant_type", "sliding_window_cache")
KERNELS = ("Attention", "RotaryEmbedding", "EmbedLayerNormalization")


@pytest.mark.parametrize(("op", "arrays", "arguments"), [case for case in VALID if case.values[0].endswith(KERNELS)])
def test_each_form_matches_the_cpu(op, arrays, arguments):
    proto, feeds = single(op, *arrays, **arguments)
    session = on_vulkan(proto)
    keep_context(session)
    actual, events = run_watched(session, feeds)
    assert_close(actual, run(proto, feeds), 2e-5)
    stays = arguments.get("outputs") == 4 or any(name in arguments for name in STAYS_ON_CPU)
    assert [event.provider == VULKAN for event in events if event.op_type.endswith(KERNELS)] == [not stays]


@pytest.mark.parametrize("words", [words for words, case in BAD.items() if case.values[0].endswith(KERNELS)])
def test_bad_input_gets_the_cpus_error(words):
    op, arrays, arguments = BAD[words].values
    proto, feeds = single(op, *arrays, **arguments)
    with pytest.raises(whimbrel.Error, match=f"subject.*{words}"):
        on_vulkan(proto).run(None, feeds)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "queries", "keys", "depth", "value_depth", "attributes"),
    [
        (2, 2, 33, 65, 17, 65, {}),
        (6, 2, 70, 70, 64, 130, {"is_causal": 1}),
        (3, 1, 1, 7000, 8, 4, {}),
        (1, 1, 200, 200, 4, 3, {"is_causal": 1, "softcap": 2.0}),
        (1, 1, 2, 300, 700, 5, {}),
    ],
)
def test_attention_is_right_around_its_tiles(heads, kv_heads, queries, keys, depth, value_depth, attributes):
    q, k, v = (
        normal(2, heads, queries, depth),
        normal(2, kv_heads, keys, depth, seed=1),
        normal(2, kv_heads, keys, value_depth),
    )
    keep = normal(2, 1, queries, keys) > -1
    keep[0, :, -1] = keep[1, ..., :-9] = False
    assert_matches_cpu(*single("Attention", q, k, v, keep, opset=23, **attributes), 2e-5)


def test_attention_needs_no_room_for_its_scores():
    x = normal(1, 1, 1024, 4)
    proto, feeds = single("Attention", x, x, x, opset=23)
    assert_close(on_vulkan(proto, buffer_bytes=1 << 20).run(None, feeds), run(proto, feeds), 2e-5)


@pytest.mark.parametrize("rows", [1, 3, 70])
@pytest.mark.parametrize(
    ("bits", "zeros", "depth", "block"),
    [(4, None, 96, 32), (4, np.uint8, 41, 16), (8, np.float32, 300, 128), (2, None, 96, 48)],
)
def test_a_product_with_narrow_weights_is_right(rows, bits, zeros, depth, block):
    assert_matches_cpu(*nbits(rows, depth, 70, bits, block, zeros, constant=(1, 2, 3, 5)), 2e-5)


def test_a_deep_product_with_narrow_weights_is_right():
    for rows in (1, 9):
        assert_matches_cpu(*nbits(rows, 8300, 5, 4, 32, constant=(1, 2, 3, 5)), 2e-5)


def test_signed_weights_that_are_dequantized_in_blocks_are_right():
    f, feeds = Formula(), {"x": normal(9, 64)}
    weights = f.DequantizeLinear(codes(np.int8, 64, 10), scales(2, 10), codes(np.int8, 2, 10), axis=0, block_size=32)
    assert assert_matches_cpu(f.model(free_shapes(feeds), f.MatMul("x", weights)), feeds, 2e-5) == [
        "whimbrel.BlockMatMul"
    ]


def decoder_step(cache):
    tables = np.cos(normal(64, 8)), np.sin(normal(64, 8))
    arrays = normal(1, 1, 128), None, None, cache, cache, i32([0]), i32(1), *tables
    return single(
        "com.microsoft.GroupQueryAttention",
        *arrays,
        outputs=3,
        constant=(7, 8),
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
    )[0]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_cache_stays_on_the_device_between_steps(in_place):
    empty = np.zeros((1, 2, 64 if in_place else 0, 16), np.float32)
    proto, host = decoder_step(empty), [empty, empty]
    session = on_vulkan(proto, strict_placement=True)
    binding, held = session.io_binding(), [whimbrel.OrtValue.ortvalue_from_numpy(empty, "vulkan") for _ in range(2)]
    binding.bind_output("y0")
    total = 0
    for tokens in (5, 1, 1, 3, 1):
        total += tokens
        feeds = {"x0": normal(1, tokens, 128, seed=total), "x5": i32([total - 1]), "x6": i32(total)}
        expected, *host = run(proto, feeds | {"x3": host[0], "x4": host[1]})
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        for past, present, value in zip(("x3", "x4"), ("y1", "y2"), held, strict=True):
            binding.bind_ortvalue_input(past, value)
            binding.bind_ortvalue_output(present, value) if in_place else binding.bind_output(present, "vulkan")
        session.run_with_iobinding(binding)
        result, *held = binding.get_outputs()
        assert_close(result.numpy(), expected)
        assert (last_run(session, "downloads"), held[0].device_name()) == (1, "vulkan")
    # The token, where it goes, and attention's table. Then three rotations and attention.
    assert last_run(session, "uploads", "dispatches", "submissions") == (3, 4 if in_place else 6, 1)
    assert_close([value.numpy() for value in held], host)
