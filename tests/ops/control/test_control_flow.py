import numpy as np
import pytest

import whimbrel
from graphs import assert_close, assert_matches_ort, events, graph, model, node, normal, run, run_ort, session
from small_models import parse

F, FLAG, COUNT = (np.float32, None), (np.bool_, []), (np.int64, [])


def branches(then_nodes, else_nodes, constants=None):
    return {
        name: graph(nodes, {}, {nodes[-1].output[0]: F}, constants)
        for name, nodes in (("then_branch", then_nodes), ("else_branch", else_nodes))
    }


@pytest.mark.parametrize(("flag", "shape"), [(True, (1, 4)), (False, (1, 1, 4))])
def test_the_branches_of_an_if_may_differ_in_rank(flag, shape):
    choice = branches([node("Squeeze", "x axes", "a")], [node("Identity", "x", "b")])
    feeds = {"c": np.array(flag), "x": normal(1, 1, 4)}
    proto = model([node("If", "c", "picked", **choice), node("Relu", "picked", "y")], feeds, "y", {"axes": [1]})
    assert run(proto, feeds)[0].shape == shape


def test_a_branch_that_is_wrong_for_the_shapes_fails_only_when_taken():
    choice = branches([node("Flatten", "x", "a", axis=3, name="deep")], [node("Neg", "x", "b")])
    runner = session(model([node("If", "c", "y", **choice)], {"c": FLAG, "x": (np.float32, [2])}, "y"))
    assert_close(runner.run(None, {"c": np.array(False), "x": normal(2)}), [-normal(2)])
    with pytest.raises(whimbrel.Error, match="deep"):
        runner.run(None, {"c": np.array(True), "x": normal(2)})


def test_nested_subgraphs_capture_a_value_whose_node_comes_later():
    choice = branches([node("Mul", "late w", "leaf")], [node("Neg", "x", "other")])
    for depth in range(3):
        choice = branches([node("If", "c", f"r{depth}", **choice)], [node("Neg", "x", f"other{depth}")])
    feeds = {"c": np.array(True), "x": normal(3)}
    proto = model([node("If", "c", "y", **choice), node("Exp", "x", "late")], feeds, "y", {"w": np.float32(2)})
    assert_close(run(proto, feeds), [2 * np.exp(feeds["x"])])


def growing_loop():
    """Carries a tensor that grows, and collects its sum until that passes a bound."""
    nodes = [
        node("Concat", "held x", "grown", axis=0),
        node("ReduceSum", "grown", "total", keepdims=0),
        node("Less", "total bound", "go_on"),
    ]
    inputs = {"i": COUNT, "going": FLAG, "held": (np.float32, [None])}
    body = graph(nodes, inputs, {"go_on": FLAG, "grown": (np.float32, [None]), "total": (np.float32, [])})
    inputs = {"n": COUNT, "c": FLAG, "x": (np.float32, [2])}
    return model([node("Loop", "n c x", "y totals", body=body)], inputs, "y totals", {"bound": np.float32(20)})


@pytest.mark.parametrize(("trips", "condition"), [(3, True), (100, True), (0, True), (5, False)])
def test_a_loop_carries_values_that_change_shape_and_collects_others(trips, condition):
    assert_matches_ort(growing_loop(), {"n": np.array(trips), "c": np.array(condition), "x": np.float32([1, 2])})


def test_events_inside_a_loop_name_its_owner():
    log = events(growing_loop(), {"n": np.array(2), "c": np.array(True), "x": np.float32([1, 2])})
    assert [(event.owner_index, event.owner_attribute) for event in log] == [(0, "body")] * 6 + [(-1, "")]
    assert [event.output_shapes for event in log if event.op_type == "Concat"] == [[[4]], [[6]]]


@pytest.mark.parametrize("limit", ["max_loop_iterations", "max_steps"])
def test_a_limit_ends_an_endless_loop(limit):
    body = graph([node("Not", "going", "stop"), node("Not", "stop", "on")], {"i": COUNT, "going": FLAG, "v": F}, "on v")
    proto = model([node("Loop", "_ _ x", "y", body=body)], {"x": F}, "y")
    with pytest.raises(whimbrel.LimitExceeded, match=limit):
        run(proto, {"x": normal(1)}, limits=whimbrel.Limits(**{limit: 50}))


def test_a_loop_carries_a_sequence():
    nodes = [node("Cast", "i", "f", to=1), node("Mul", "f x", "item"), node("SequenceInsert", "items item", "more")]
    body = graph(nodes, {"i": COUNT, "going": FLAG, "items": F}, "going more")
    nodes = [node("SequenceEmpty", "", "none"), node("Loop", "n _ none", "all", body=body)]
    feeds = {"n": np.array(3), "x": normal(2)}
    proto = model([*nodes, node("ConcatFromSequence", "all", "y", axis=1, new_axis=1)], feeds, "y")
    assert_close(run(proto, feeds), [np.outer(feeds["x"], np.float32([0, 1, 2]))])


def running_sum():
    return graph(
        [node("Add", "sum step", "next"), node("Neg", "next", "out")], {"sum": F, "step": F}, {"next": F, "out": F}
    )


def test_scan_takes_axes_and_directions():
    settings = {
        "scan_input_axes": [1],
        "scan_input_directions": [1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    feeds = {"start": normal(2, 4), "x": normal(2, 3, 4)}
    scan = node("Scan", "start x", "total steps", body=running_sum(), num_scan_inputs=1, **settings)
    assert_matches_ort(model([scan], feeds, "total steps"), feeds)


def test_scan_in_opset_8_has_a_length_for_each_batch_row():
    feeds = {"lengths": np.int64([3, 1]), "start": normal(2, 4), "x": normal(2, 3, 4)}
    scan = node("Scan", "lengths start x", "total steps", body=running_sum(), num_scan_inputs=1, directions=[1])
    proto = model([scan], feeds, "total steps", opset=8)
    assert_close(run(proto, feeds), run_ort(proto, feeds))


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (node("SequenceAt", "items three", "y"), "position .3. is out of range"),
        (node("SequenceErase", "items three", "y"), "out of range"),
        (node("SplitToSequence", "x parts", "y"), "cannot be split"),
    ],
)
def test_a_bad_position_or_split_is_an_error(last, words):
    feeds = {"x": normal(3, 2)}
    proto = model([node("SplitToSequence", "x", "items"), last], feeds, "y", {"three": 3, "parts": [1, 1]})
    with pytest.raises(whimbrel.InvalidArgument, match=words):
        run(proto, feeds)


def test_after_no_iterations_a_scan_output_has_its_declared_sizes():
    proto = parse("""g (int64 trips, float[2] x) => (float[2] last, float[n, 2] all) {
        last, all = Loop(trips, , x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w, float[2] each) {
            on = Identity(go)
            w = Neg(v)
            each = Abs(v)
        }>
    }""")
    assert run(proto, {"trips": np.array(0), "x": np.ones(2, np.float32)})[1].shape == (0, 2)
