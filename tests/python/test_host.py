"""The program around the engine survives a fork, its own exit, and a lack of threads."""

import sys
import textwrap

import pytest

from commands import output_of
from small_models import ROOT

PRELUDE = (
    f"import sys; sys.path.insert(0, {str(ROOT / 'tests')!r})"
    + """
import os, threading
import numpy as np, whimbrel
from small_models import parse

layers = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(40))
CHAIN = parse("g (float[n, 2] v0) => (float[n, 2] v40) {" + layers + "}").SerializeToString()
STEP = "step (int64 i, bool go, float[n, 2] a) => (bool on, float[n, 2] b) { on = Identity(go) b = Neg(a) }"
LOOP = "g (float[n, 2] v0) => (float[n, 2] y) { y = Loop<body = " + STEP + ">(most, , v0) }"
ENDLESS = parse(LOOP, most=np.array(2**62)).SerializeToString()
FEEDS = {"v0": np.ones((1, 2), np.float32)}

def keep_busy(work, threads=3):
    started = threading.Barrier(threads + 1)
    def loop():
        started.wait()
        while True:
            work()
    for _ in range(threads):
        threading.Thread(target=loop, daemon=True).start()
    started.wait()
"""
)


def python(program):
    return output_of(sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(program)).split()


@pytest.mark.parametrize("names", ["None", "[f'v{np.random.randint(1, 40)}']"], ids=["outputs", "values between nodes"])
def test_the_child_of_a_fork_runs_whatever_other_threads_were_doing(names):
    program = f"""
        import signal
        session = whimbrel.InferenceSession(CHAIN)
        keep_busy(lambda: session.run({names}, FEEDS))
        for _ in range(150):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(0 if session.run(["v2"], FEEDS)[0].sum() == 2 == session.run(None, FEEDS)[0].sum() else 1)
            print(os.waitpid(child, 0)[1], flush=True)
    """
    assert python(program) == ["0"] * 150


WORK = {
    "session": "whimbrel.InferenceSession({}).run",
    "batcher": "(lambda run: lambda _, feeds: run(feeds))(whimbrel.TensorBatcher(whimbrel.InferenceSession({})).run)",
    "pool": "whimbrel.InstancePool({}, lambda s, r, *_: s.run(None, r)).run",
}


@pytest.mark.parametrize("model", ["CHAIN", "ENDLESS"])
@pytest.mark.parametrize("host", WORK)
def test_the_process_exits_while_daemon_threads_are_inside(host, model):
    program = f"""
        run = {WORK[host].format(model)}
        keep_busy(lambda: run(FEEDS) if {host == "pool"} else run(None, FEEDS))
        for _ in range(50):
            whimbrel.InferenceSession(CHAIN).run(None, FEEDS)
        print("done")
    """
    assert python(program) == ["done"]


def test_a_lack_of_threads_is_an_error_that_passes():
    program = """
        import resource
        session = whimbrel.InferenceSession(CHAIN)
        makers = [
            lambda: whimbrel.TensorBatcher(session),
            lambda: whimbrel.InstancePool(CHAIN, lambda s, r, *_: s.run(None, r), instances=3),
        ]
        if os.getuid() == 0:
            os.setuid(54321)  # The limit does not hold for root.
        limits = resource.getrlimit(resource.RLIMIT_NPROC)
        for make in makers:
            resource.setrlimit(resource.RLIMIT_NPROC, (1, limits[1]))
            try:
                make()
            except whimbrel.Error as error:
                print("thread" in str(error))
            resource.setrlimit(resource.RLIMIT_NPROC, limits)
            with make() as host:
                print(host.run(FEEDS)[0].sum())
    """
    assert python(program) == ["True", "2.0"] * 2
