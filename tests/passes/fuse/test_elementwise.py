"""Chains of element-wise operators, and the normalisations that lead into them."""

import numpy as np
import pytest

import whimbrel
from graphs import Formula, assert_close, assert_matches_ort, events, free_shapes, normal, run


def names_run(proto, feeds):
    return [event.op_type.removeprefix("whimbrel.") for event in events(proto, feeds)]


def assert_same_as_unfused(proto, feeds):
    expected = run(proto, feeds, disabled_passes=["fuse_elementwise"])
    for threads in (1, 3):
        for actual, wanted in zip(run(proto, feeds, intra_op_num_threads=threads), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def snake(f, x, alpha):
    return f.Add(x, f.Mul(1 / alpha, f.Pow(f.Sin(f.Mul(alpha, x)), 2.0)))


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(7,), (7,), (1,)],
        [(3, 5000), (5000,), (3, 1)],
        [(2, 1111, 24), (2, 1, 24), (24,)],
        [(2, 24, 1111), (1, 24, 1), (2, 1, 1111)],
        [(3, 700, 3), (700, 1), (3, 1, 1)],
        [(2, 3, 4, 5, 6), (2, 1, 4, 1, 6), (3, 1, 5, 1)],
        [(300, 1), (1, 130), (1, 1)],
        [(4, 0, 3), (4, 1, 3), (3,)],
    ],
    ids=str,
)
def test_a_chain_gives_the_bits_of_its_separate_nodes_under_any_broadcast(shapes):
    f = Formula()
    first = f.Sub(f.Mul("a", "b"), "c")
    result = f.Max(f.Add(f.Mul(f.LeakyRelu(first, alpha=0.3), "c"), first), f.Div(f.Tanh(first), f.Exp(f.Neg(first))))
    feeds = {name: normal(*shape, seed=i) for i, (name, shape) in enumerate(zip("abc", shapes, strict=True))}
    proto = f.model(free_shapes(feeds), result)
    assert names_run(proto, feeds) == ["Elementwise"]
    assert_same_as_unfused(proto, feeds)


@pytest.mark.parametrize("seed", range(20))
def test_a_long_random_tangle_of_operators_keeps_its_bits(seed):
    random = np.random.default_rng(seed)
    feeds = {f"x{i}": normal(*[(3, 70, 9), (70, 1), (9,)][i % 3], seed=i) for i in range(18)}
    feeds["x0"][0, 0, :3] = np.nan, np.inf, -0.0
    f, values = Formula(), ["x0"]
    for _ in range(60):
        recent = values[-1 - random.integers(min(len(values), 2))]
        other = str(random.choice([*values[-4:], *feeds]))
        op = str(random.choice(["Add", "Add", "Mul", "Sub", "Min", "Max", "Abs", "Sigmoid", "Softsign", "Clip", "Pow"]))
        arguments = {"Abs": [], "Sigmoid": [], "Softsign": [], "Clip": [-1.0, 2.0], "Pow": [2.0]}.get(op, [other])
        values.append(getattr(f, op)(recent, *arguments))
    proto = f.model(feeds, values[-1], values[30])
    assert "Elementwise" in names_run(proto, feeds)
    assert_same_as_unfused(proto, feeds)


def test_a_value_that_is_read_elsewhere_or_is_smaller_stays_outside_the_chain():
    f = Formula()
    shared = f.Exp("x")
    result = f.Relu(f.Mul(shared, f.Sigmoid("row")))
    feeds = {"x": normal(4, 9), "row": normal(1, 9)}
    proto = f.model(feeds, result, f.Softmax(shared))
    assert sorted(names_run(proto, feeds)) == ["Elementwise", "Exp", "Sigmoid", "Softmax"]
    assert_matches_ort(proto, feeds)


def test_a_failed_broadcast_inside_a_chain_names_its_node():
    f = Formula()
    total = f.Add(f.Neg("a"), "b")
    feeds = {"a": normal(3), "b": normal(4)}
    with pytest.raises(whimbrel.InvalidArgument, match=f"'{total}' \\(Add\\)"):
        run(f.model(free_shapes(feeds), f.Relu(total)), feeds)


@pytest.mark.parametrize("size", [1e-3, 1, 100, 3e4, 1e7, 1e20])
def test_the_square_of_a_sine_is_accurate_at_any_size(size):
    f = Formula()
    x = normal(5003) * np.float32(size)
    x[:2] = np.nan, 0
    proto = f.model({"x": x}, f.Pow(f.Sin("x"), 2.0))
    assert names_run(proto, {"x": x}) == ["Elementwise"]
    np.testing.assert_allclose(run(proto, {"x": x})[0], np.sin(x.astype(np.float64)) ** 2, rtol=1e-6, atol=1e-9)


def spelt_instance_norm(f, x, axes):
    centred = f.Sub(x, f.ReduceMean(x, axes))
    return f.Div(centred, f.Sqrt(f.Add(f.ReduceMean(f.Mul(centred, centred), axes), 1e-5)))


@pytest.mark.parametrize("spelt_out", [True, False])
@pytest.mark.parametrize("positions", [(333,), (9, 14)], ids=str)
def test_an_adaptive_instance_norm_and_a_snake_between_convolutions_are_two_sweeps(positions, spelt_out):
    f, ones = Formula(), (1,) * len(positions)
    x = f.Conv("x", normal(20, 20, *(3 * one for one in ones)), normal(20) * 30)
    if spelt_out:
        x = spelt_instance_norm(f, x, list(range(2, 2 + len(positions))))
    else:
        x = f.InstanceNormalization(x, normal(20, seed=1), normal(20, seed=2))
    x = snake(f, f.Add(f.Mul("gamma", x), "beta"), np.abs(normal(1, 20, *ones)) + np.float32(0.5))
    feeds = {"x": normal(2, 20, *positions), "gamma": normal(2, 20, *ones), "beta": normal(2, 20, *ones, seed=1)}
    proto = f.model(feeds | {"x": (np.float32, [2, 20, *(None for _ in ones)])}, f.Conv(x, normal(8, 20, *ones)))
    assert_matches_ort(proto, feeds, 2e-5)
    large = [name for name in names_run(proto, feeds) if name not in ("Transpose", "Mul")]
    assert large == ["Conv", "ChannelMoments", "Elementwise", "Elementwise", "Conv"]


@pytest.mark.parametrize("axes", [[2], [1, 2], [1, 3], [0, 2, 3]], ids=str)
def test_a_normalisation_over_other_axes_is_not_taken_for_an_instance_norm(axes):
    f, feeds = Formula(), {"x": normal(2, 4, 5, 6)}
    proto = f.model({"x": (np.float32, [None, 4, None, None])}, spelt_instance_norm(f, "x", axes))
    assert "InstanceNormalization" not in names_run(proto, feeds)
    assert_matches_ort(proto, feeds)


def test_a_scale_that_varies_by_position_is_not_folded_into_the_statistics():
    f = Formula()
    x = f.InstanceNormalization(f.Conv("x", normal(6, 6, 1)), normal(6, seed=1), normal(6, seed=2))
    feeds = {"x": normal(2, 6, 40), "mask": normal(2, 1, 40)}
    proto = f.model(feeds, f.Add(f.Mul(x, "mask"), normal(6, 1)))
    assert_close(run(proto, feeds), run(proto, feeds, optimize=False))


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceL1", "ReduceSumSquare", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize(
    ("shape", "other", "axes", "keep"),
    [
        ((3, 130, 384), (3, 130, 1), [1], 0),
        ((900, 1, 37), (1, 5, 37), [-1], 1),
        ((2, 30011), (1,), [1], 0),
        ((2, 19, 9001), (19, 1), [1, 0], 1),
        ((2, 3, 4, 5), (3, 1, 5), [1, 2], 0),
        ((2, 0, 3), (3,), [1], 1),
    ],
)
def test_a_chain_and_its_reduction_are_one_node(op, shape, other, axes, keep):
    f = Formula(18)
    feeds = {"x": normal(*shape), "y": normal(*other, seed=1)}
    proto = f.model(free_shapes(feeds), getattr(f, op)(f.Mul(f.Tanh(f.Sub("x", "y")), "y"), axes, keepdims=keep))
    assert names_run(proto, feeds) == ["ReducedElementwise"]
    result = run(proto, feeds, intra_op_num_threads=1)
    assert_close(result, run(proto, feeds, optimize=False))
    np.testing.assert_array_equal(run(proto, feeds, intra_op_num_threads=3), result)


def test_a_chain_with_large_angles_gives_the_same_bits_at_every_thread_count():
    f, feeds = Formula(), {"x": normal(300, 1001), "w": normal(1001) * 2e4}
    proto = f.model(feeds, f.Pow(f.Sin(f.Mul("x", "w")), 2.0))
    assert len({run(proto, feeds, intra_op_num_threads=threads)[0].tobytes() for threads in (1, 2, 4)}) == 1


@pytest.mark.parametrize("terms", [3, 8, 19])
def test_a_wide_reduction_never_holds_its_whole_operand(terms):
    f, feeds = Formula(), {"a": normal(2, terms, 1), "b": normal(1, 50_001)}
    proto = f.model(feeds, f.ReduceSum(f.Tanh(f.Mul("a", "b")), [1]))
    limits = whimbrel.Limits(max_live_bytes=2 * 50_001 * 4 * (5 if terms > 8 else 2))
    assert_close(run(proto, feeds, limits=limits, intra_op_num_threads=1), run(proto, feeds, False))
