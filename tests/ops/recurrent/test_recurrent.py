import numpy as np
import pytest

import whimbrel
from graphs import assert_close, assert_matches_ort, normal, run, run_op, run_ort, single

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
KINDS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]


def layer(op, steps=5, batch=3, depth=7, size=19, ways=2):
    """All inputs up to the initial states, with lengths left out."""
    width = GATES[op] * size
    inputs = [
        normal(steps, batch, depth),
        normal(ways, width, depth, seed=1) / np.float32(depth**0.5),
        normal(ways, width, size, seed=2) / np.float32(2 * size**0.5),
        normal(ways, 2 * width),
        None,
        normal(ways, batch, size, seed=3),
    ]
    return [*inputs, normal(ways, batch, size, seed=4)] if op == "LSTM" else inputs


def build(op, inputs, **attributes):
    attributes.setdefault("direction", "bidirectional" if len(inputs[1]) == 2 else "forward")
    return single(op, *inputs, outputs=3 if op == "LSTM" else 2, hidden_size=inputs[2].shape[2], **attributes)


@pytest.mark.parametrize(("op", "attributes"), KINDS)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("constant", [(), (1, 2, 3)])
@pytest.mark.parametrize("sizes", [(1, 1, 32, 32), (5, 3, 7, 19), (20, 8, 33, 150)])
def test_layers_match_onnx_runtime(op, attributes, direction, constant, sizes):
    inputs = layer(op, *sizes, ways=2 if direction == "bidirectional" else 1)
    assert_matches_ort(*build(op, inputs, direction=direction, constant=constant, **attributes), 2e-5)


@pytest.mark.parametrize(("op", "attributes"), KINDS)
def test_each_row_stops_at_its_own_length(op, attributes):
    inputs = layer(op)
    inputs[4] = np.array([2, 5, 0], np.int32)
    assert_matches_ort(*build(op, inputs, **attributes))


@pytest.mark.parametrize(("op", "attributes"), KINDS)
def test_clip_bounds_the_gates(op, attributes):
    assert_matches_ort(*build(op, layer(op), clip=0.4, opset=7, **attributes))


@pytest.mark.parametrize("input_forget", [0, 1])
def test_peepholes_see_the_cell_state(input_forget):
    assert_matches_ort(*build("LSTM", [*layer("LSTM"), normal(2, 3 * 19)], input_forget=input_forget))


@pytest.mark.parametrize(
    ("op", "names", "alphas", "betas"),
    [
        ("RNN", ["Relu", "Softsign"], [0.0], [0.0]),
        ("GRU", ["HardSigmoid", "Elu", "Sigmoid", "ScaledTanh"], [0.3, 0.8, 0.9], [0.4, 1.2]),
        ("LSTM", ["Sigmoid", "LeakyRelu", "Softsign", "HardSigmoid", "Affine", "Tanh"], [0.1, 0.2, 0.5], [0.5, 0.1]),
    ],
)
def test_activations_take_their_parameters_in_order(op, names, alphas, betas):
    assert_matches_ort(*build(op, layer(op), activations=names, activation_alpha=alphas, activation_beta=betas))


@pytest.mark.parametrize(("op", "attributes"), KINDS)
def test_doubles_with_the_batch_first_give_the_same_numbers(op, attributes):
    inputs = layer(op)
    y, *states = run_ort(*build(op, inputs, **attributes))
    wide = [None if array is None else array.astype(np.float64) for array in inputs]
    turned = [array.swapaxes(0, 1).copy() if i in (0, 5, 6) else array for i, array in enumerate(wide)]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_close(run(*build(op, turned, layout=1, **attributes)), [array.astype(np.float64) for array in expected])


@pytest.mark.parametrize("ways", [1, 2])
@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("op", GATES)
def test_threads_do_not_change_the_result(op, ways, batch):
    case = build(op, layer(op, 9, batch, 40, 200, ways), constant=(1, 2, 3))
    for threads in (2, 3, 4):
        assert_close(run(*case, intra_op_num_threads=threads), run(*case, intra_op_num_threads=1), 0)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0)])
def test_empty_sequences_and_batches_run(steps, batch):
    y, hidden = run(*build("GRU", layer("GRU", steps, batch)))
    assert y.shape == (steps, 2, batch, 19)
    assert_close(hidden, np.zeros((2, batch, 19), np.float32))


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, normal(5, 3, 8), "W has shape"),
        (3, normal(2, 5), "B has shape"),
        (4, np.array([1, 6, 1], np.int32), "sequence_lens holds 6"),
        (4, np.array([1, -1, 1], np.int32), "sequence_lens holds -1"),
        (6, normal(2, 4, 19), "initial_c has shape"),
    ],
)
def test_inputs_that_do_not_fit_are_errors(index, value, message):
    inputs = layer("LSTM")
    inputs[index] = value
    with pytest.raises(whimbrel.InvalidArgument, match=message):
        run(*build("LSTM", inputs))


def test_an_unknown_activation_is_refused():
    with pytest.raises(whimbrel.InvalidModel, match="Swoosh"):
        run_op("RNN", *layer("RNN", ways=1), activations=["Swoosh"])
