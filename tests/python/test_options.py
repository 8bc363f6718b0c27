import ctypes
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import whimbrel
from small_models import LOOKUP_RESULT, lookup, lookup_feeds, parse
from whimbrel import InferenceSession, RunOptions, SessionOptions

LOOKUP = lookup().SerializeToString()


class CountingAllocator:
    def __init__(self):
        self.blocks = {}
        self.on_allocate = lambda: True

    def allocate(self, size, alignment):
        if not self.on_allocate():
            return 0
        block = ctypes.create_string_buffer(size + alignment)
        address = -(-ctypes.addressof(block) // alignment) * alignment
        self.blocks[address] = block
        return address

    def deallocate(self, address, size, alignment):
        del self.blocks[address]


def test_the_thread_count_is_the_one_asked_for():
    assert InferenceSession(LOOKUP, SessionOptions(intra_op_num_threads=1)).intra_op_threads == 1


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"intra_op_num_threads": "two"}, "intra_op_num_threads"),
        ({"limits": None}, "limits"),
        ({"disabled_passes": ["no_such_pass"]}, "no_such_pass"),
    ],
)
def test_a_wrong_option_is_named(options, word):
    with pytest.raises(whimbrel.InvalidArgument, match=word):
        InferenceSession(LOOKUP, SessionOptions(**options))


def test_a_misspelt_option_is_refused():
    with pytest.raises(AttributeError):
        SessionOptions().intra_op_threads_count = 1
    with pytest.raises(AttributeError):
        whimbrel.Limits(max_node=1)


def test_a_model_runs_with_every_pass_off():
    session = InferenceSession(LOOKUP, SessionOptions(disabled_passes=whimbrel.pass_names()))
    assert_array_equal(session.run(None, lookup_feeds())[0], LOOKUP_RESULT)


def test_limits_are_enforced():
    assert whimbrel.Limits.strict().max_rank == 6
    with pytest.raises(whimbrel.LimitExceeded):
        InferenceSession(LOOKUP, SessionOptions(limits=whimbrel.Limits(max_nodes=2)))


def test_a_seed_repeats_a_random_run():
    session = InferenceSession(parse("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }").SerializeToString())
    feeds = {"x": np.zeros(8, np.float32)}
    first, again, other = (session.run(None, feeds, RunOptions(seed=seed))[0] for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_require_finite_names_the_node():
    feeds = lookup_feeds() | {"mask": np.full((1, 3, 1), 3e38, np.float32)}
    session = InferenceSession(LOOKUP)
    assert np.isinf(session.run(None, feeds)[0]).any()
    with pytest.raises(whimbrel.InvalidArgument, match="scale"):
        session.run(None, feeds, RunOptions(require_finite=True))


def test_the_event_log_covers_every_node_and_exports_a_trace():
    events = []
    InferenceSession(LOOKUP).run(None, lookup_feeds(), RunOptions(events=events))
    assert {origin for event in events for origin in event.origins} == {"embed", "scale", "clip"}
    assert (events[-1].output_shapes, events[-1].output_bytes) == ([[1, 3, 4]], 48)
    assert len(json.loads(whimbrel.to_chrome_trace(events))["traceEvents"]) >= len(events)


def test_outputs_come_from_the_callers_allocator_and_go_back_to_it():
    allocator = CountingAllocator()
    (output,) = whimbrel.run_model(LOOKUP, lookup_feeds(), SessionOptions(allocator=allocator))
    assert_array_equal(output, LOOKUP_RESULT)
    assert any(0 <= output.ctypes.data - address < len(block) for address, block in allocator.blocks.items())
    del output
    assert not allocator.blocks


def test_an_exhausted_allocator_is_out_of_memory():
    allocator = CountingAllocator()
    session = InferenceSession(LOOKUP, SessionOptions(allocator=allocator))
    allocator.on_allocate = lambda: False
    with pytest.raises(whimbrel.OutOfMemory):
        session.run(None, lookup_feeds())


def test_terminate_holds_until_it_is_cleared():
    session, options = InferenceSession(LOOKUP), RunOptions()
    options.terminate = True
    with pytest.raises(whimbrel.Cancelled):
        session.run(None, lookup_feeds(), options)
    options.terminate = False
    assert_array_equal(session.run(None, lookup_feeds(), options)[0], LOOKUP_RESULT)


def test_python_goes_on_during_a_run_and_can_end_it():
    """The loop ends only if this thread gets the GIL while it runs; the limit turns a hang into a failure."""
    endless = parse(
        """g (bool go, float[1] x) => (float[1] y) {
            y = Loop("", go, x) <body = body (int64 i, bool c, float[1] a) => (bool d, float[1] b) {
                d = Identity(c)
                b = Neg(a)
            }>
        }"""
    )
    allocator, under_way, options = CountingAllocator(), threading.Event(), RunOptions()
    limits = whimbrel.Limits(max_loop_iterations=200_000_000)
    session = InferenceSession(endless.SerializeToString(), SessionOptions(allocator=allocator, limits=limits))
    allocator.on_allocate = lambda: under_way.set() or True
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(session.run, None, {"go": np.array(True), "x": np.ones(1, np.float32)}, options)
        run.add_done_callback(lambda _: under_way.set())
        under_way.wait()
        options.terminate = True
        with pytest.raises(whimbrel.Cancelled):
            run.result()
