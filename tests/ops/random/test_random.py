import numpy as np
import pytest

import whimbrel
from graphs import graph, model, node, normal, run, run_op, session, single

COUNT = 100_001
CHANCES = np.full((1, COUNT), 0.3, np.float32)
CASES = {
    "RandomNormal": ((), {"shape": [COUNT]}),
    "RandomUniform": ((), {"shape": [COUNT]}),
    "RandomNormalLike": ((CHANCES,), {}),
    "RandomUniformLike": ((CHANCES,), {}),
    "Bernoulli": ((CHANCES,), {}),
    "Multinomial": ((normal(2, 5),), {"sample_size": COUNT}),
    "Dropout": ((CHANCES, np.float32(0.5), np.array(True)), {}),
}


def draw(op, run_seed, threads=1, **extra):
    inputs, attributes = CASES[op]
    proto, feeds = single(op, *inputs, **attributes, **extra)
    options = whimbrel.RunOptions()
    options.seed = run_seed
    return session(proto, intra_op_num_threads=threads).run(None, feeds, options)[0]


@pytest.mark.parametrize("op", CASES)
def test_a_seeded_run_repeats_at_any_thread_count(op):
    assert np.array_equal(draw(op, 7), draw(op, 7, threads=3))
    assert not np.array_equal(draw(op, 7), draw(op, 8))
    assert not np.array_equal(draw(op, None), draw(op, None))


@pytest.mark.parametrize("op", CASES)
def test_a_node_with_a_seed_repeats_in_an_unseeded_run(op):
    number = int if op == "Dropout" else float
    assert np.array_equal(draw(op, None, seed=number(1)), draw(op, None, seed=number(1)))
    assert not np.array_equal(draw(op, None, seed=number(1)), draw(op, None, seed=number(2)))


def test_twin_nodes_and_loop_iterations_draw_afresh():
    twins = [node("RandomNormal", "", name, shape=[4], seed=1.0) for name in "ab"]
    inputs = {"i": (np.int64, []), "go": (np.bool_, [])}
    body = graph([*twins, node("Sub", "a b", "d"), node("Identity", "go", "on")], inputs, "on d")
    (rows,) = run(model([node("Loop", "n _", "y", body=body)], {}, "y", {"n": np.array(3)}), {})
    assert len(np.unique(rows)) == 12


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_normal_numbers_have_their_moments(dtype):
    values = run_op("RandomNormalLike", CHANCES.astype(dtype), mean=2.0, scale=3.0, seed=0.0)
    assert values.dtype == dtype
    z = (values[0].astype(np.float64) - 2) / 3
    np.testing.assert_allclose([z.mean(), z.var(), (z**4).mean() / 3, (z[1:] * z[:-1]).mean()], [0, 1, 1, 0], atol=0.04)


def test_uniform_numbers_fill_their_range_evenly():
    values = draw("RandomUniform", 1, low=-2.0, high=6.0)
    counts, _ = np.histogram(values, 8, (-2, 6))
    assert counts.sum() == COUNT
    np.testing.assert_allclose(counts / COUNT, 1 / 8, atol=0.005)


def test_discrete_draws_follow_their_probabilities():
    assert draw("Bernoulli", 1).mean() == pytest.approx(0.3, abs=0.006)
    weights = np.exp(normal(2, 5))
    shares = [np.bincount(row, minlength=5) / COUNT for row in draw("Multinomial", 1)]
    np.testing.assert_allclose(shares, weights / weights.sum(1, keepdims=True), atol=0.006)


def test_dropout_in_training_scales_what_its_mask_keeps():
    y, mask = run_op("Dropout", CHANCES, np.float32(0.75), np.array(True), outputs=2, seed=3)
    assert mask.mean() == pytest.approx(0.25, abs=0.006)
    assert np.array_equal(y, CHANCES * mask * 4)


@pytest.mark.parametrize("logits", [[[np.nan, 0]], [[-np.inf, -np.inf]], [[]]])
def test_logits_without_a_distribution_are_an_error(logits):
    with pytest.raises(whimbrel.InvalidArgument):
        run_op("Multinomial", np.array(logits, np.float32))
