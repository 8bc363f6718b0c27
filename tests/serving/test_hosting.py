import asyncio
import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphs
import whimbrel
from server.harness import until
from small_models import LOOKUP_RESULT, TABLE, lookup, lookup_feeds
from whimbrel import FailureKind, InstancePool, MicroBatcher, TensorBatcher

NEVER = 3600


async def gather(host, requests):
    return await asyncio.gather(*map(host.run_async, requests), return_exceptions=True)


def run_lookup(session, feeds, run_options):
    return session.run(None, feeds, run_options)


class Held:
    """A callback that stays until its work is no longer wanted."""

    def __init__(self):
        self.entered, self.left = threading.Event(), threading.Event()

    def __call__(self, run_options):
        self.entered.set()
        until(lambda: run_options.terminate)
        self.left.set()
        return [None]


@pytest.fixture(params=["batcher", "pool"])
def held_host(request):
    held = Held()
    if request.param == "batcher":
        host = MicroBatcher(lambda items, options: held(options), max_rows=1, queue_capacity=1)
    else:
        settings = {"factory": lambda *_: object(), "concurrency_per_instance": 1, "queue_capacity": 1}
        host = InstancePool(None, lambda instance, item, options: held(options), **settings)
    with host:
        yield held, host


def test_threads_share_batches_by_length_and_group():
    batches = []

    def upper(words):
        batches.append(sorted(words))
        return [word.upper() for word in words]

    words = ["ab", "bc", "ac", "bd", "a long word"]
    limits = {"max_rows": 2, "max_tokens": 4, "max_wait": NEVER}
    group = {word: (word[0], len(word)) for word in words}.get
    with MicroBatcher(upper, length=len, group=group, **limits) as batcher, ThreadPoolExecutor(5) as callers:
        assert list(callers.map(batcher.run, words)) == [word.upper() for word in words]
    assert sorted(batches) == [["a long word"], ["ab", "ac"], ["bc", "bd"]]
    with pytest.raises(whimbrel.Closed):
        batcher.run("ab")


def test_an_exception_reaches_its_batch_as_it_was_raised():
    async def main():
        async with MicroBatcher(lambda items: [1 / item for item in items], max_rows=2, max_wait=NEVER) as batcher:
            return await gather(batcher, [1, 0, 2, 4])

    first, second, *others = asyncio.run(main())
    assert isinstance(first, ZeroDivisionError) and second is first
    assert others == [0.5, 0.25]


def test_cancelling_a_task_cancels_its_request_wherever_it_is(held_host):
    held, host = held_host

    async def main():
        shared = whimbrel.RunOptions()
        running = asyncio.create_task(host.run_async(1, shared))
        await asyncio.to_thread(held.entered.wait)
        queued, outside = (asyncio.create_task(host.run_async(n, shared)) for n in (2, 3))
        await asyncio.sleep(0)
        with pytest.raises(whimbrel.QueueFull):
            await host.try_run_async(4)
        with pytest.raises(whimbrel.QueueFull):
            host.try_run(4)
        for task in (outside, queued, running):
            assert not held.left.is_set()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        await asyncio.to_thread(held.left.wait)
        assert not shared.terminate

    asyncio.run(main())


def test_terminate_and_a_deadline_end_a_blocking_request(held_host):
    held, host = held_host
    options = whimbrel.RunOptions()
    with ThreadPoolExecutor(1) as caller:
        running = caller.submit(host.run, 1, options)
        held.entered.wait()
        with pytest.raises(whimbrel.Cancelled, match="deadline"):
            host.run(2, whimbrel.RunOptions(deadline=time.monotonic() + 0.001))
        options.terminate = True
        assert isinstance(running.exception(), whimbrel.Cancelled)


def test_a_pool_runs_a_model_and_passes_bad_input_on_without_a_rebuild():
    with InstancePool(lookup().SerializeToString(), run_lookup, instances=2, threads_per_instance=4) as pool:
        np.testing.assert_array_equal(pool.run(lookup_feeds())[0], LOOKUP_RESULT)
        with pytest.raises(whimbrel.InvalidArgument, match="mask"):
            pool.run({"ids": np.array([[1]])})
        diagnostics = pool.diagnostics()
    instances = diagnostics.pop("instances")
    assert diagnostics == {"active": 0, "queued": 0, "capacity": 256, "healthy": 2}
    assert instances[1] == {
        "index": 1,
        "health": "Healthy",
        "threads": 4,
        "active_requests": 0,
        "max_requests": 2,
        "generation": 0,
        "recoveries": 0,
        "attempt": 0,
        "last_failure": None,
    }


def test_a_rebuild_closes_the_old_session_and_never_reads_a_changed_file(tmp_path):
    path, sessions, contexts = tmp_path / "model.onnx", [], []
    path.write_bytes(lookup().SerializeToString())

    def fail_once(session, feeds, run_options):
        sessions.append(session)
        if len(sessions) == 1:
            raise whimbrel.DeviceError("lost")
        return run_lookup(session, feeds, run_options)

    def configure(options, context):
        contexts.append((context.index, context.generation, context.threads, options.intra_op_num_threads))

    with InstancePool(path, fail_once, threads_per_instance=3, configure=configure) as pool:
        path.write_bytes(b"something else")
        np.testing.assert_array_equal(pool.run(lookup_feeds())[0], LOOKUP_RESULT)
        assert [session.closed for session in sessions] == [True, False]
        assert pool.diagnostics()["instances"][0]["last_failure"] == "DeviceError: lost"
    assert contexts == [(0, 0, 3, 3), (0, 1, 3, 3)]
    assert sessions[1].closed


def test_memory_pressure_is_not_retried_and_a_classifier_can_remove_an_instance():
    generations = []

    def fail(generation, error, run_options):
        generations.append(generation)
        raise error

    def classify(error):
        return FailureKind.FATAL if isinstance(error, KeyError) else whimbrel.classify_failure(error)

    with InstancePool(None, fail, factory=lambda context, _: context.generation, classifier=classify) as pool:
        for error in (MemoryError(), ValueError(), KeyError("gone")):
            with pytest.raises(type(error)) as raised:
                pool.run(error)
            assert raised.value is error
        with pytest.raises(whimbrel.ProviderUnavailable, match="gone"):
            pool.run(None)
    assert generations == [0, 1, 1]


def test_a_tensor_batcher_in_front_of_a_pool_gives_unbatched_results_and_spares_a_bad_request_s_neighbours():
    model, shapes = lookup().SerializeToString(), []

    def execute(session, feeds, run_options):
        shapes.append(feeds["ids"].shape)
        return run_lookup(session, feeds, run_options)

    rows = [[1], [2, 3], [4, 5, 6], [7], [8, 9], [1, 2, 3, 4], [5], [77, 1], [2]]
    requests = [{"ids": np.array([row]), "mask": np.ones((1, len(row), 1), np.float32)} for row in rows]
    limits = {"max_rows": 3, "max_wait": NEVER, "max_padding": None}
    with (
        InstancePool(model, execute) as pool,
        TensorBatcher(whimbrel.InferenceSession(model), execute=pool.run, **limits) as batcher,
    ):
        results = asyncio.run(gather(batcher, requests))
    assert (3, 4) in shapes
    assert isinstance(results.pop(7), whimbrel.InvalidArgument)
    for row, result in zip(rows[:7] + rows[8:], results, strict=True):
        np.testing.assert_array_equal(result[0], TABLE[None, row])


@pytest.mark.parametrize("option", [{"queue_capacity": 0}, {"max_rows": "many"}, {"max_wait": float("nan")}])
def test_a_batcher_names_an_impossible_option(option):
    with pytest.raises(whimbrel.InvalidArgument, match=next(iter(option))):
        MicroBatcher(list, **option)


@pytest.mark.parametrize("option", [{"queue_capacity": 0}, {"instances": 0}, {"threads_per_instance": 1.5}])
def test_a_pool_names_an_impossible_option(option):
    with pytest.raises(whimbrel.InvalidArgument, match=next(iter(option))):
        InstancePool(lookup().SerializeToString(), run_lookup, **option)


def test_a_pool_that_nobody_holds_is_closed():
    pool = InstancePool(lookup().SerializeToString(), lambda session, *_: session)
    session = pool.run(None)
    del pool
    gc.collect()
    assert session.closed


def test_a_program_that_closes_nothing_still_exits():
    program = """
import whimbrel
batcher = whimbrel.MicroBatcher(list)
pool = whimbrel.InstancePool(None, lambda instance, request, options: batcher.run(request), factory=lambda *_: 0)
print(pool.run(7))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "7\n", "")


@pytest.mark.parametrize("lengths", [[41, 42, 40, 43], [41, 42, 43, 45], [41, 42, 43, 44, 9, 2]])
def test_an_axis_that_steps_with_the_length_is_never_returned_padded(lengths):
    f = graphs.Formula()
    session = graphs.session(f.model({"x": (np.float32, [None, None])}, f.Slice("x", [0], [999], [1], [4])))
    requests = [{"x": graphs.normal(1, length)} for length in lengths]
    with TensorBatcher(session, max_rows=2, max_wait=NEVER, max_padding=None) as batcher:
        for feeds, result in zip(requests, asyncio.run(gather(batcher, requests)), strict=True):
            np.testing.assert_array_equal(result[0], feeds["x"][:, ::4], strict=True)


def test_a_batch_function_that_waits_for_its_own_batcher_is_refused():
    with MicroBatcher(lambda items: [batcher.run(0)], max_rows=1) as batcher, pytest.raises(whimbrel.InvalidArgument):
        batcher.run(1)


def test_in_the_child_of_a_fork_a_host_is_closed_and_the_child_can_exit():
    program = """
import os, sys, whimbrel
hosts = whimbrel.MicroBatcher(list), whimbrel.InstancePool(None, lambda *given: given[1], factory=lambda *_: 0)
if child := os.fork():
    print(os.waitpid(child, 0)[1], *(host.run(7) for host in hosts))
    sys.exit()
for host in hosts:
    try:
        host.run(7)
    except whimbrel.Closed as error:
        print("forked" in str(error))
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60)
    assert output.split() == ["True", "True", "0", "7", "7"]
