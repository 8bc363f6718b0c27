"""Residency, placement, caches, budgets and failures."""

import gc
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import whimbrel
from cli.conftest import Command
from graphs import Formula, assert_close, free_shapes, graph, model, node, normal, run, single
from on_vulkan import CPU, HAS_LAYERS, SHIM, VULKAN, Shim, last_run, on_vulkan, run_watched, validated  # noqa: F401
from server.harness import Server, adder, body, put
from small_models import DIGITS

OUT_OF_DEVICE_MEMORY, INITIALIZATION_FAILED, DEVICE_LOST = -2, -3, -4
X = {"x": normal(5, 32)}


@pytest.fixture
def shim():
    gc.collect()  # An earlier test's traceback may hold a session, whose objects the shim would count.
    controls = Shim()
    controls.reset()
    yield controls
    controls.reset()


def layers(count=3, width=32):
    f, x = Formula(), "x"
    for i in range(count):
        x = f.Softmax(f.MatMul(x, normal(width, width, seed=i)))
    return f.model({"x": (np.float32, [None, width])}, x)


def many_pipelines(count):
    """Unoptimised, each node has a pipeline of its own."""
    f, x = Formula(), "x"
    for i in range(count):
        x = f.LeakyRelu(x, alpha=1 - i / 1000)
    return f.model(X, x)


def device(session):
    return session.diagnostics()["device"]


def chain_of_adds(first):
    f, x = Formula(), first
    f.constants = {"c": normal(64), "k": normal(64, seed=1)}
    for _ in range(16):
        x = f.Reshape(f.Identity(f.Reshape(f.Add(x, "c"), [8, 8])), [64])
    return f.model({"x": normal(64)}, x)


@pytest.mark.parametrize(("first", "uploads_again"), [("k", 0), ("x", 1)])
def test_a_chain_of_adds_stays_on_the_device(first, uploads_again):
    proto, feeds = chain_of_adds(first), {"x": normal(64, seed=2)}
    session = on_vulkan(proto, optimize=False, compile_workers=3)
    assert_close(session.run(None, feeds), run(proto, feeds, optimize=False), 0)
    assert last_run(session, "uploads", "downloads", "submissions", "dispatches") == (2, 1, 1, 16)
    assert last_run(session, "compilations", "cache_hits") == (1, 15)
    session.run(None, feeds)
    assert last_run(session, "uploads", "compilations", "allocations") == (uploads_again, 0, 0)
    report = device(session)
    assert (report["dispatches"], report["downloads"], report["submissions"]) == (32, 2, 2)
    assert report["reuses"] > report["allocations"] > 0
    assert set(report["seconds"]) == {"compiling", "waiting", "recording", "submitting", "reading_back"}
    assert min(report["seconds"].values()) > 0


def test_kernels_are_timed_where_the_device_has_timestamps(shim):
    session = on_vulkan(layers(), optimize=False, library=SHIM)
    session.run(None, X)
    assert device(session)["kernels"]["matmul"]["dispatches"] == 3
    assert device(session)["kernels"]["matmul"]["seconds"] > 0
    session.close()
    shim.limit("timestamp_bits", 0)
    session = on_vulkan(layers(), library=SHIM)
    assert_close(session.run(None, X), run(layers(), X))
    assert (device(session)["timestamps"], "kernels" in device(session)) == (False, False)


def test_a_full_backlog_is_submitted_without_a_download():
    f, x = Formula(), "x"
    for _ in range(1100):
        x = f.Neg(x)
    session = on_vulkan(f.model(X, x), optimize=False)
    assert_close(session.run(None, X), [X["x"]], 0)
    assert last_run(session, "submissions", "downloads") == (3, 1)


def test_a_new_shape_compiles_nothing():
    f = Formula()
    y = f.Softmax(f.Transpose(f.Conv(f.Slice("x", [1], [99], [0]), normal(8, 2, 3), pads=[1, 1]), perm=[0, 2, 1]))
    proto = f.model({"x": (np.float32, [None, 2, None])}, f.ReduceMean(f.Add(y, normal(8)), [1]))
    session = on_vulkan(proto, compile_workers=2)
    session.run(None, {"x": normal(2, 2, 128)})
    for shape in [(3, 2, 1), (2, 2, 7), (4, 2, 300)]:
        assert_close(session.run(None, {"x": normal(*shape)}), run(proto, {"x": normal(*shape)}))
        assert last_run(session, "compilations") == 0


def test_a_run_on_shapes_seen_before_is_replayed_in_one_submission():
    session = on_vulkan(layers(300), optimize=False, compile_workers=6)
    for rows, seed, is_new in [(5, 0, True), (9, 1, True), (5, 2, False), (9, 3, False), (5, 4, False)]:
        feeds = {"x": normal(rows, 32, seed=seed)}
        assert_close(session.run(None, feeds), run(layers(300), feeds))
        if not is_new:
            assert last_run(session, "dispatches", "replays", "submissions") == (600, 2, 1)


def test_a_replay_sees_new_values_and_new_indices():
    f = Formula()
    feeds = {"x": normal(5, 32), "at": np.array([0, 4])}
    proto = f.model(free_shapes(feeds), f.Tanh(f.Gather(f.Neg("x"), "at")))
    session = on_vulkan(proto)
    for seed in range(3):
        feeds = {"x": normal(5, 32, seed=seed), "at": np.array([seed, 1])}
        assert_close(session.run(None, feeds), run(proto, feeds))
    assert last_run(session, "replays") == 1


def test_a_value_goes_from_one_session_to_another_without_leaving_the_device():
    first, second = on_vulkan(layers(1)), on_vulkan(layers(2), optimize=False)
    binding = first.io_binding()
    binding.bind_cpu_input("x", X["x"])
    binding.bind_output(first.get_outputs()[0].name, "vulkan")
    first.run_with_iobinding(binding)
    (value,) = binding.get_outputs()
    assert (value.device_name(), value.shape(), last_run(first, "downloads")) == ("vulkan", [5, 32], 0)
    second.run(None, X)
    assert_close(second.run(None, {"x": value}), run(layers(2), {"x": value.numpy()}))
    assert last_run(second, "uploads") == 0
    first.close()
    second.close()
    assert_close([value.numpy()], run(layers(1), X))
    with pytest.raises(whimbrel.InvalidArgument, match="another Vulkan context"):
        on_vulkan(layers(1), compile_workers=7).run(None, {"x": value})
    with pytest.raises(whimbrel.InvalidArgument, match=r"'x'.*Vulkan"):
        run(layers(1), {"x": value})


def test_a_driver_that_is_built_on_another_api_is_found_and_opened(shim):
    shim.limit("portability", 1)
    assert_close(on_vulkan(layers(), library=SHIM).run(None, X), run(layers(), X))


def test_shaders_keep_infinities_where_the_device_can(shim):
    session = on_vulkan(layers(), library=SHIM)
    session.run(None, X)
    expected = shim.count("pipelines") if device(session)["features"]["keeps_infinities"] else 0
    assert shim.count("shaders_that_keep_infinities") == expected


def test_an_exact_quotient_keeps_its_floor_on_a_device_that_divides_badly(shim):
    shim.limit("sloppy", 1)
    f, feeds = Formula(), {"x": np.float32([3, 21, 300])}
    session = on_vulkan(f.model(feeds, f.Floor(f.Div("x", "x")), f.Softsign("x")), library=SHIM)
    floors, unprotected = session.run(None, feeds)
    assert (floors.tolist(), unprotected[0] < 0.75) == ([1, 1, 1], True)


def test_halves_are_refused_on_a_device_without_them(shim):
    shim.limit("extensions", 0)
    with pytest.raises(whimbrel.ProviderUnavailable, match="shaderFloat16"):
        on_vulkan(layers(), options=whimbrel.SessionOptions(precision="fp16"), library=SHIM)


def test_a_contiguous_part_is_a_view():
    session = on_vulkan(single("Split", normal(4, 64), outputs=2, num_outputs=2)[0])
    assert_close(session.run(None, {"x0": normal(4, 64)}), np.split(normal(4, 64), 2), 0)
    assert last_run(session, "dispatches") == 0


def test_sizes_and_control_flow_stay_on_the_cpu_and_the_report_says_so():
    def branch(op):
        return graph([node(op, "h", "out", name=op)], {}, "out")

    nodes = [
        node("MatMul", "x w", "h", name="product"),
        node("Shape", "h", "sizes", name="sizes"),
        node("ReduceProd", "sizes", "count", name="count", keepdims=0),
        node("Greater", "count limit", "large", name="large"),
        node("If", "large", "chosen", name="choice", then_branch=branch("Relu"), else_branch=branch("Neg")),
        node("Tanh", "chosen", "y", name="last"),
    ]
    proto = model(nodes, free_shapes(X), "y", {"w": normal(32, 32), "limit": np.int64(9)})
    session = on_vulkan(proto, False, whimbrel.SessionOptions(capture_placement=True), strict_placement=True)
    assert_close(session.run(None, X), run(proto, X))
    placed = {name: [each["name"] for each in part] for name, part in session.diagnostics()["placement"].items()}
    assert placed == {VULKAN: ["product", "Relu", "last"], CPU: ["sizes", "count", "large", "choice"]}
    assert last_run(session, "downloads") == 1


def test_the_body_of_a_loop_runs_on_the_device():
    nodes = [node("MatMul", "h w", "next", name="product"), node("Identity", "go", "on"), node("Neg", "next", "each")]
    body = graph(nodes, {"i": np.array(0), "go": np.array(True), "h": X["x"]}, "on next each")
    proto = model([node("Loop", "n _ x", "y all", body=body)], X, "y all", {"n": np.int64(3), "w": normal(32, 32)})
    results, events = run_watched(on_vulkan(proto), X)
    assert_close(results, run(proto, X))
    assert [event.provider for event in events if event.name == "product"] == [VULKAN] * 3


def test_strict_placement_refuses_heavy_work_on_the_cpu_which_otherwise_runs_there():
    f = Formula()
    proto = f.model(X, f.Relu(f.Einsum(f.Tanh("x"), normal(32, 32), equation="ij,jk->ik")))
    with pytest.raises(whimbrel.UnsupportedOperator, match=r"strict_placement.*'v1_0' \(Einsum\)"):
        on_vulkan(proto, strict_placement=True)
    results, events = run_watched(on_vulkan(proto), X)
    assert_close(results, run(proto, X))
    assert [event.provider for event in events] == [VULKAN, CPU, VULKAN]


def test_the_rest_of_a_sessions_interface_works_on_the_device():
    session, (expected,) = on_vulkan(layers()), run(layers(), X)
    target = np.empty_like(expected)
    session.run_into({session.get_outputs()[0].name: target}, X)
    assert_close(target, expected)
    assert_close(session.run_keeping_all(X)["v0_0"], X["x"] @ normal(32, 32))
    with pytest.raises(whimbrel.InvalidArgument, match="v0_0"):
        session.run(None, {"x": X["x"] * np.nan}, whimbrel.RunOptions(require_finite=True))
    assert session.run(None, {"x": normal(0, 32)})[0].shape == (0, 32)
    assert session.share(whimbrel.SessionOptions()).diagnostics()["providers"] == [VULKAN]


def test_sessions_share_a_context_and_a_closed_ones_weights_go():
    first = on_vulkan(layers(), optimize=False, compile_workers=5)
    first.run(None, X)
    twin, other = first.share(), on_vulkan(single("Relu", X["x"])[0], compile_workers=5)
    (result,) = twin.run(None, X)
    assert last_run(twin, "uploads", "compilations", "allocations") == (1, 0, 0)
    assert device(other)["context"]["weight_bytes"] > 0
    first.close()
    twin.close()
    assert device(other)["context"]["weight_bytes"] == 0
    other.close()
    assert_close([result], run(layers(), X))


def test_runs_on_many_threads_give_identical_bytes():
    session = on_vulkan(layers(8), weight_cache_bytes=16 << 10)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: session.run(None, X)[0], range(24)))
    assert {result.tobytes() for result in results} == {
        on_vulkan(layers(8), compile_workers=1).run(None, X)[0].tobytes()
    }


def test_weights_beyond_their_budget_are_uploaded_again_and_the_rest_stay():
    session = on_vulkan(layers(6), optimize=False, weight_cache_bytes=4 * 4096)
    for uploads in (7, 3, 3):
        assert_close(session.run(None, X), run(layers(6), X))
        assert (last_run(session, "uploads"), device(session)["context"]["weight_bytes"]) == (uploads, 4 * 4096)
    other = on_vulkan(layers(4), optimize=False, weight_cache_bytes=4 * 4096)
    for uploads in (5, 1):
        other.run(None, X)
        assert last_run(other, "uploads") == uploads


def test_buffers_stay_within_their_budget():
    session, feeds = on_vulkan(layers(), buffer_bytes=1 << 20), {"x": normal(2000, 32)}
    assert_close(session.run(None, feeds), run(layers(), feeds))
    with pytest.raises(whimbrel.LimitExceeded, match="buffer_bytes"):
        session.run(None, {"x": normal(5000, 32)})
    assert_close(session.run(None, X), run(layers(), X))
    assert 0 < device(session)["context"]["buffer_bytes"] <= 1 << 20


def test_the_strict_limits_set_the_budgets():
    context = device(on_vulkan(layers(), options=whimbrel.SessionOptions(limits=whimbrel.Limits.strict())))["context"]
    assert (context["weight_budget"], context["buffer_budget"]) == (128 << 20, 512 << 20)


def test_a_devices_limits_are_respected(shim):
    for name, value in {"groups": 3, "range": 1 << 16, "alignment": 256, "bindings": 8}.items():
        shim.limit(name, value)
    session, feeds = on_vulkan(layers(), library=SHIM), {"x": normal(512, 32)}
    assert_close(session.run(None, feeds), run(layers(), feeds))
    assert (shim.count("groups"), shim.count("range")) == (3, 1 << 16)
    with pytest.raises(whimbrel.LimitExceeded, match="maxStorageBufferRange"):
        session.run(None, {"x": normal(513, 32)})


def test_the_pipeline_cache_is_bounded():
    session = on_vulkan(many_pipelines(5), optimize=False, pipeline_cache_size=2)
    for _ in range(2):
        assert_close(session.run(None, X), run(many_pipelines(5), X))
        assert last_run(session, "compilations") >= 3
        assert device(session)["context"]["pipelines"] == 2


@pytest.mark.parametrize(("settings", "workers", "count"), [({"compile_workers": 1}, 1, 3), ({}, 4, 56)])
def test_pipelines_are_made_by_a_few_workers_from_a_bounded_queue_once_each(shim, settings, workers, count):
    session = on_vulkan(many_pipelines(count), optimize=False, library=SHIM, **settings)
    waiting = min(count - workers, 48)
    shim.hold("vkCreateComputePipelines")
    with ThreadPoolExecutor(2) as threads:
        runs = [threads.submit(session.run, None, X) for _ in range(2)]
        shim.await_held(workers)
        while device(session)["context"]["pipelines"] < workers + waiting and not any(each.done() for each in runs):
            os.sched_yield()
        shim.hold("")
        assert runs[0].result()[0].tobytes() == runs[1].result()[0].tobytes()
    report = device(session)
    assert (report["peak_busy_workers"], report["compilations"], report["cache_hits"]) == (workers, count, count)
    assert waiting <= report["context"]["peak_waiting_pipelines"] <= 48


def test_the_pipeline_cache_persists_and_a_bad_file_is_ignored(tmp_path):
    def state_with(path):
        with on_vulkan(layers(1), pipeline_cache_path=path) as session:
            assert_close(session.run(None, X), run(layers(1), X))
            return device(session)["context"]["pipeline_cache_file"]

    path = tmp_path / "pipelines"
    assert [state_with(path), state_with(path)] == ["absent", "loaded"]
    sound = path.read_bytes()
    for bad in (b"", sound[:-1], sound[:-1] + bytes([sound[-1] ^ 1]), b"0" * 64 + sound[64:]):
        path.write_bytes(bad)
        assert state_with(path) == "ignored"
    assert state_with(path) == "loaded"
    assert "missing" in state_with(tmp_path / "missing" / "pipelines")


@pytest.mark.parametrize(
    ("function", "result", "error"),
    [
        ("vkAllocateMemory", OUT_OF_DEVICE_MEMORY, whimbrel.OutOfMemory),
        ("vkCreateBuffer", OUT_OF_DEVICE_MEMORY, whimbrel.OutOfMemory),
        ("vkCreateDescriptorPool", OUT_OF_DEVICE_MEMORY, whimbrel.OutOfMemory),
        ("vkAllocateDescriptorSets", OUT_OF_DEVICE_MEMORY, whimbrel.OutOfMemory),
        ("vkCreateComputePipelines", INITIALIZATION_FAILED, whimbrel.DeviceError),
        ("vkQueueSubmit", INITIALIZATION_FAILED, whimbrel.DeviceError),
        ("vkWaitForFences", INITIALIZATION_FAILED, whimbrel.DeviceError),
    ],
)
@pytest.mark.parametrize("after", [0, 1])
def test_a_failed_call_is_an_error_and_the_next_run_is_right(shim, function, result, error, after):
    with on_vulkan(layers(), library=SHIM, buffer_bytes=1 << 16) as session:
        shim.fail(function, after, result)
        with pytest.raises(error, match=function):
            session.run(None, X)
        assert_close(session.run(None, X), run(layers(), X))
    assert [shim.count(name) for name in ("memory", "buffers", "pipelines")] == [0, 0, 0]


@pytest.mark.parametrize("function", ["vkCreateComputePipelines", "vkQueueSubmit"])
def test_a_cancelled_run_discards_its_work_and_the_next_is_right(shim, function):
    session, options = on_vulkan(layers(), library=SHIM, buffer_bytes=1 << 16), whimbrel.RunOptions()
    shim.hold(function)
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(session.run, None, X, options)
        shim.await_held(1)
        options.terminate = True
        shim.hold("")
        with pytest.raises(whimbrel.Cancelled):
            running.result()
    assert last_run(session, "downloads") == 0
    assert_close(session.run(None, X), run(layers(), X))
    with pytest.raises(whimbrel.Cancelled):
        session.run(None, X, whimbrel.RunOptions(deadline=time.monotonic()))


@pytest.mark.parametrize("function", ["vkQueueSubmit", "vkWaitForFences"])
def test_a_lost_device_refuses_work_and_a_new_session_gets_a_new_one(shim, function):
    session = on_vulkan(layers(), library=SHIM)
    shim.fail(function, 0, DEVICE_LOST)
    for _ in range(2):
        with pytest.raises(whimbrel.DeviceError, match="lost"):
            session.run(None, X)
    assert (device(session)["context"]["lost"], shim.count("memory")) == (True, 0)
    assert_close(session.share().run(None, X), run(layers(), X))


@pytest.mark.parametrize(
    ("function", "result"), [("vkQueueSubmit", DEVICE_LOST), ("vkAllocateMemory", OUT_OF_DEVICE_MEMORY)]
)
def test_the_pool_rebuilds_an_instance_whose_device_is_lost_or_full(shim, function, result):
    def execute(session, feeds, options):
        return session.run(None, feeds, options), session.diagnostics()["providers"]

    with whimbrel.InstancePool(layers().SerializeToString(), execute, providers=[(VULKAN, {"library": SHIM})]) as pool:
        shim.fail(function, 0, result)
        if result == OUT_OF_DEVICE_MEMORY:
            with pytest.raises(whimbrel.OutOfMemory, match="the device is out of memory"):
                pool.run(X)
        results, providers = pool.run(X)
        assert (providers, pool.diagnostics()["instances"][0]["recoveries"]) == ([VULKAN], 1)
    assert_close(results, run(layers(), X))


def test_what_cannot_be_used_is_refused_with_its_reason(shim):
    for settings, error, words in [
        ({"library": "libno-such-loader.so"}, whimbrel.ProviderUnavailable, "no-such-loader.*install"),
        ({"device_id": 99}, whimbrel.ProviderUnavailable, "no device 99"),
        ({"compile_workers": 9}, whimbrel.InvalidArgument, "compile_workers.*1 to 8"),
        ({"colour": "red"}, whimbrel.InvalidArgument, "'colour' is no option"),
    ]:
        with pytest.raises(error, match=words):
            on_vulkan(layers(), **settings)
    shim.fail("vkCreateDevice", 0, INITIALIZATION_FAILED)
    with pytest.raises(whimbrel.ProviderUnavailable, match="vkCreateDevice"):
        on_vulkan(layers(), library=SHIM)
    for limit, value, words in [("bindings", 4, "binds 4 storage buffers"), ("devices", 0, "no usable device")]:
        shim.limit(limit, value)
        with pytest.raises(whimbrel.ProviderUnavailable, match=words):
            on_vulkan(layers(), library=SHIM)


def test_a_default_session_never_opens_vulkan():
    script = f"""
import whimbrel
for providers in (None, ["{CPU}"], ["{CPU}", "{VULKAN}"]):
    whimbrel.InferenceSession(r"{DIGITS}", providers=providers).diagnostics()
assert "libvulkan" not in open("/proc/self/maps").read()
assert whimbrel.get_available_providers()[-1] == "{CPU}"
assert "libvulkan" in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_is_refused_and_does_not_hang():
    session = on_vulkan(layers())
    session.run(None, X)
    if (child := os.fork()) == 0:
        try:
            session.run(None, X)
        except whimbrel.DeviceError:
            session.close()
            os._exit(7)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.mark.skipif(not HAS_LAYERS, reason="the validation layers are not installed")
def test_the_validation_layers_are_watching(shim, capfd):
    with on_vulkan(layers(1), library=SHIM) as session:
        session.run(None, X)
        shim.leak_a_fence()
    assert "Validation Error" in capfd.readouterr().out


def test_the_command_takes_a_provider_a_device_and_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = Command(layers())
    np.save("x.npy", X["x"])
    arguments = ["--input", "x.npy", "--provider", "vulkan"]
    command.text("run", *arguments, "--device", "0", "--provider-option", "strict_placement=1", "-o", "out")
    assert_close([np.load(path) for path in tmp_path.glob("out/*.npy")], run(onnx.load("model.onnx"), X))
    assert "no device 7" in command.error("run", *arguments, "--device", "7")
    assert "compile_workers" in command.error("run", *arguments, "--provider-option", "compile_workers=0")


def test_the_server_runs_a_model_on_the_device(tmp_path):
    with Server(put(tmp_path / "add.onnx", adder(2)), "--no-grpc", "--provider", "vulkan") as server:
        assert server.infer("add", body([[1.0, 5.0]])).data == [3, 7]
        assert "libvulkan" in Path(f"/proc/{server.process.pid}/maps").read_text()
