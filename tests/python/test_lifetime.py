"""Diagnostics, integrity, buffers, cancellation, closing and threads."""

import hashlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import whimbrel
from graphs import assert_close, graph, model, node, normal, session

WEIGHTS = normal(600, 600)
FEEDS = {"x": normal(4, 600)}
EXPECTED = [np.maximum(FEEDS["x"] @ WEIGHTS, 0)]
LAYER = model([node("MatMul", "x w", "p", name="product"), node("Relu", "p", "y")], FEEDS, "y", {"w": WEIGHTS})
DIGEST = hashlib.sha256(LAYER.SerializeToString()).hexdigest()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.onnx").write_bytes(LAYER.SerializeToString())
    return tmp_path / "m.onnx"


def load(source, **settings):
    return whimbrel.InferenceSession(source, whimbrel.SessionOptions(**settings))


def calling(kernel, nodes, outputs="y", **settings):
    """A session in which test.Call runs `kernel()` and passes its input on."""
    custom = whimbrel.CustomOperator("test", "Call", lambda _: lambda call: [kernel(), call.inputs][1])
    return session(model(nodes, FEEDS, outputs), custom_operators=[custom], **settings)


def test_the_diagnostics_describe_the_session(path):
    report = load(path, intra_op_num_threads=3, inter_op_num_threads=2).diagnostics()
    assert report["library_version"] == report["binding_version"] == whimbrel.__version__
    assert report["providers"] == report["available_providers"] == ["CPUExecutionProvider"]
    assert (report["intra_op_threads"], report["inter_op_threads"]) == (3, 2)
    assert [report["model"][key] for key in ("source", "size", "sha256")] == [str(path), path.stat().st_size, DIGEST]
    assert WEIGHTS.nbytes <= report["memory"]["weight_bytes"] < 1.1 * WEIGHTS.nbytes
    assert report["inputs"] == [{"name": "x", "type": "tensor(float)", "shape": [4, 600]}]
    assert load(path, compute_sha256=False).diagnostics()["model"]["sha256"] is None


def test_the_placement_is_that_of_the_first_run():
    runner = session(LAYER, capture_placement=True)
    assert runner.diagnostics()["placement"] is None
    runner.run(None, FEEDS)
    runner.run(["p"], FEEDS)
    assert [item["origins"] for item in runner.diagnostics()["placement"]["CPUExecutionProvider"]] == [["product", ""]]


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_pinned_model_is_copied_and_checked(path, as_bytes):
    source = path.read_bytes() if as_bytes else path
    runner = load(source, expected_sha256=DIGEST.upper(), load_mode="mapped")
    assert runner.diagnostics()["model"]["load_mode"] == "copy"
    assert_close(runner.run(None, FEEDS), EXPECTED)
    with pytest.raises(whimbrel.IntegrityError, match=f"{DIGEST}.*{'0' * 64}"):
        load(source, expected_sha256="0" * 64)
    for malformed in ("", "abc", "g" * 64):
        with pytest.raises(whimbrel.InvalidArgument, match="64 hex digits"):
            load(source, expected_sha256=malformed)


def test_results_go_into_the_callers_buffers():
    runner, buffer = session(LAYER), np.empty((4, 600), np.float32)
    runner.run_into({"y": buffer}, FEEDS)
    assert_close([buffer], EXPECTED)
    for wrong in (np.empty((600, 4), np.float32), np.empty((4, 600)), np.empty((600, 4), np.float32).T):
        with pytest.raises(whimbrel.InvalidArgument, match="'y'"):
            runner.run_into({"y": wrong}, FEEDS)


def test_a_buffer_may_be_an_input():
    a, b = normal(3), normal(3, seed=1)
    runner = session(model([node("Identity", "a", "p"), node("Sub", "b a", "q")], {"a": a, "b": b}, "p q"))
    runner.run_into({"q": a, "p": b}, {"a": a, "b": b})
    assert_close([a, b], [normal(3, seed=1) - normal(3), normal(3)])


def test_independent_branches_run_side_by_side():
    both_here = threading.Barrier(2, timeout=30)
    nodes = [node("test.Call", "x", "a"), node("test.Call", "x", "b"), node("Add", "a b", "y")]
    runner = calling(both_here.wait, nodes, inter_op_num_threads=2, private_thread_pool=True)
    assert_close(runner.run(None, FEEDS), [2 * FEEDS["x"]])


def endless(kernel=lambda: None, **settings):
    inputs = {"i": (np.int64, []), "going": (np.bool_, []), "v": (np.float32, None)}
    body = graph([node("Neg", "v", "next")], inputs, "going next")
    return calling(kernel, [node("test.Call", "x", "c"), node("Loop", "_ _ c", "y", body=body)], "y c", **settings)


@pytest.mark.parametrize("dedicated", [False, True])
def test_a_deadline_ends_a_loop_and_the_session_stays_usable(dedicated):
    runner = endless(dedicated_run_threads=dedicated)
    with pytest.raises(whimbrel.Cancelled, match="deadline"):
        runner.run(None, FEEDS, whimbrel.RunOptions(deadline=time.monotonic() + 0.01))
    assert_close(runner.run(["c"], FEEDS), [FEEDS["x"]])


@pytest.mark.parametrize("dedicated", [False, True])
def test_ctrl_c_ends_a_run(dedicated):
    # The timer counts the process's own CPU time, so it fires inside the endless loop.
    runner = endless(lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0.05), dedicated_run_threads=dedicated)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            runner.run(None, FEEDS)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert isinstance(caught.value, whimbrel.Cancelled)


def test_closing_lets_a_run_finish_and_refuses_new_ones():
    running, closed = threading.Event(), threading.Event()
    nodes = [node("test.Call", "x", "c"), node("Neg", "c", "y")]
    with ThreadPoolExecutor(1) as pool:
        with calling(lambda: (running.set(), closed.wait()), nodes) as runner:
            result = pool.submit(runner.run, None, FEEDS)
            running.wait()
            assert not runner.closed
        runner.close()
        closed.set()
        assert_close(result.result(), [-FEEDS["x"]])
    assert runner.closed
    assert runner.get_inputs()[0].name == "x"
    with pytest.raises(whimbrel.Closed):
        runner.run(None, FEEDS)


def test_a_shared_session_needs_neither_the_file_nor_the_original(path):
    with load(path) as first:
        path.unlink()
        second = first.share(whimbrel.SessionOptions(intra_op_num_threads=5))
    assert second.intra_op_threads == 5
    assert_close(second.run(None, FEEDS), EXPECTED)


def thread_ids():
    return {task.name for task in Path("/proc/self/task").iterdir()}


def test_sessions_share_one_pool_unless_they_ask_for_their_own():
    session(LAYER, intra_op_num_threads=2).run(None, FEEDS)
    before = thread_ids()
    shared = [session(LAYER, intra_op_num_threads=2, compute_sha256=False) for _ in range(5)]
    private = session(LAYER, intra_op_num_threads=2, compute_sha256=False, private_thread_pool=True)
    for runner in [*shared, private]:
        runner.run(None, FEEDS)
    assert len(thread_ids() - before) == 1


def test_dedicated_threads_serve_callers_that_come_and_go_and_nest_inline():
    seen = []
    inner = calling(
        lambda: seen.append(threading.get_native_id()), [node("test.Call", "x", "y")], dedicated_run_threads=True
    )
    outer = calling(
        lambda: (seen.append(threading.get_native_id()), inner.run(None, FEEDS)),
        [node("test.Call", "x", "y")],
        dedicated_run_threads=True,
    )
    for _ in range(os.cpu_count() + 2):
        with ThreadPoolExecutor(1) as caller:
            caller.submit(outer.run, None, FEEDS).result()
    assert seen[::2] == seen[1::2]
    assert len(set(seen)) <= os.cpu_count()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("settings", [{}, {"private_thread_pool": True}, {"dedicated_run_threads": True}])
def test_a_session_works_in_the_child_of_a_fork(settings):
    runner = session(LAYER, intra_op_num_threads=2, **settings)
    (expected,) = runner.run(None, FEEDS)
    if (child := os.fork()) == 0:
        try:
            same = np.array_equal(runner.run(None, FEEDS)[0], expected)
            runner.close()
            os._exit(0 if same else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_default_thread_count_obeys_the_affinity_mask():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert session(LAYER).intra_op_threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("arena", [False, True])
def test_the_arena_can_be_switched_off(arena):
    runner = session(LAYER, enable_cpu_mem_arena=arena, trim_after_load=True, trim_after_run=True)
    assert_close(runner.run(None, FEEDS), EXPECTED)
    assert (runner.diagnostics()["memory"]["arena_bytes"] > 0) == arena


def test_trimming_can_be_forbidden_for_the_process():
    whimbrel.set_heap_trimming(False)
    try:
        assert not session(LAYER).diagnostics()["memory"]["trimming_allowed"]
    finally:
        whimbrel.set_heap_trimming(True)
