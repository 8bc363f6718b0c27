"""The bridge to ONNX Runtime, on its CPU provider: under the name for tests, or dressed as CUDA by a shim."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import whimbrel
from graphs import Formula, assert_close, graph, model, node, normal, run_ort, single
from server.harness import Server, adder, body, put
from small_models import BUILD, DIGITS

CUDA, BRIDGE = "CUDAExecutionProvider", "OnnxRuntimeCpuForTests"
(LIBRARY,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
SHIM = BUILD / "tests/providers/shims/libonnxruntime_shim.so"
X = {"x": normal(3, 64)}
f = Formula()
LAYER = f.model({"x": (np.float32, [None, 64])}, f.Softmax(f.MatMul("x", normal(64, 64))))

pytestmark = pytest.mark.skipif(not SHIM.exists(), reason="the build was not given WHIMBREL_ONNXRUNTIME")


def bridged(source=LAYER, provider=BRIDGE, options=None, **settings):
    source = source if isinstance(source, Path) else source.SerializeToString()
    return whimbrel.InferenceSession(source, options, providers=[(provider, {"library": LIBRARY, **settings})])


def open_shim(path=SHIM, old=False):
    shim = ctypes.CDLL(str(path))
    shim.shim_wrap(bytes(LIBRARY), old)
    shim.shim_cuda_options.restype = ctypes.c_char_p
    return shim


def test_a_model_runs_and_is_described():
    session = bridged(options=whimbrel.SessionOptions(capture_placement=True))
    for _ in range(2):
        assert_close(session.run(None, X), run_ort(LAYER, X), 0)
    report = session.diagnostics()
    assert report["device"] == {"library": str(LIBRARY), "runtime_version": onnxruntime.__version__}
    assert report["model"]["sha256"] == hashlib.sha256(LAYER.SerializeToString()).hexdigest()
    assert [each["op_type"] for each in report["placement"]["CPUExecutionProvider"]] == ["MatMul", "Softmax"]
    target = np.empty((3, 64), np.float32)
    session.run_into({"v1_0": target}, X)
    assert_close([target], run_ort(LAYER, X), 0)


def test_strings_sequences_maps_and_empty_tensors_cross():
    texts = np.array(["", "né\0e", "b"], object)
    for array in (texts, normal(0, 2), np.array(True), np.arange(3)):
        proto, feeds = single("Identity", array)
        assert_close(bridged(proto).run(None, feeds), [array], 0)
    sequence = helper.make_sequence_type_proto(helper.make_tensor_type_proto(1, None))
    proto = model([node("SequenceInsert", "s x", "y")], {"s": sequence, **X}, "y")
    assert_close(bridged(proto).run(None, {"s": [normal(2)], **X}), [[normal(2), X["x"]]], 0)
    proto, feeds = single("ai.onnx.ml.ZipMap", np.float32([[1, 2]]), classlabels_strings=["a", "b"])
    assert bridged(proto).run(None, feeds) == [[{"a": 1, "b": 2}]]


def test_the_model_and_its_external_data_pass_our_checks(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(LAYER.SerializeToString()), path, save_as_external_data=True, location="data")
    digests = [hashlib.sha256(file.read_bytes()).hexdigest() for file in (path, tmp_path / "data")]
    pinned = whimbrel.SessionOptions(expected_sha256=digests[0], expected_external_sha256={"data": digests[1]})
    session = bridged(path, options=pinned)
    (tmp_path / "data").write_bytes(bytes(64 * 64 * 4))
    assert_close(session.run(None, X), run_ort(LAYER, X), 0)
    for wrong in (pinned, whimbrel.SessionOptions(expected_sha256="0" * 64)):
        with pytest.raises(whimbrel.IntegrityError):
            bridged(path, options=wrong)


def test_what_the_bridge_cannot_do_is_refused_and_the_session_stays_usable():
    session = bridged()
    for names, feeds, options, words in [
        (None, {}, None, "'x'"),
        (None, {"x": normal(3, 5)}, None, "'x'"),
        (["v0_0"], X, None, "between nodes"),
        (None, X, whimbrel.RunOptions(seed=1), "seed"),
    ]:
        with pytest.raises(whimbrel.InvalidArgument, match=words):
            session.run(names, feeds, options)
    assert_close(session.run(None, X), run_ort(LAYER, X), 0)
    with pytest.raises(whimbrel.UnsupportedOperator, match="fallback"):
        bridged(strict_placement=True)


@pytest.mark.parametrize(
    ("op", "good", "bad", "attributes"),
    [
        ("Add", normal(3, 4), normal(3, 5), {}),
        ("MatMul", normal(4, 2), normal(5, 2), {}),
        ("Reshape", np.array([4, 3]), np.array([5, 3]), {}),
        ("Concat", normal(1, 4), normal(1, 5), {"axis": 0}),
    ],
)
def test_a_request_of_the_wrong_shape_is_no_fault_of_the_device(op, good, bad, attributes):
    proto, feeds = single(op, normal(3, 4), good, **attributes)
    execute = lambda session, feeds, options: session.run(None, feeds, options)  # noqa: E731
    with whimbrel.InstancePool(proto.SerializeToString(), execute, providers=[(BRIDGE, {"library": LIBRARY})]) as pool:
        with pytest.raises(whimbrel.InvalidArgument, match=f"ONNX Runtime.*{op}"):
            pool.run(feeds | {"x1": bad})
        assert_close(pool.run(feeds), run_ort(proto, feeds), 0)
        assert pool.diagnostics()["instances"][0]["recoveries"] == 0


@pytest.mark.parametrize("way", ["folder", "path", "beside"])
def test_a_wheels_library_is_found_by_its_folder_on_the_loaders_path_and_beside_our_package(way, tmp_path):
    packages = tmp_path / "site [1]"
    shutil.copytree(Path(whimbrel.__file__).parent, packages / "whimbrel")
    for ours in BUILD.glob("src/libwhimbrel*.so*"):
        shutil.copy(ours, packages / "whimbrel")
    if way == "beside":
        (wheel := packages / "onnxruntime/capi").mkdir(parents=True)
        (wheel / LIBRARY.name).symlink_to(LIBRARY)
        (wheel / "libonnxruntime_providers_cuda.so").touch()
    folders = [packages / "whimbrel", *([LIBRARY.parent] if way == "path" else [])]
    env = os.environ | {"PYTHONPATH": str(packages), "LD_LIBRARY_PATH": ":".join(map(str, folders))}
    env["WHIMBREL_ONNXRUNTIME_LIBRARY"] = str(LIBRARY.parent) if way == "folder" else ""
    script = f"import whimbrel; print(whimbrel.InferenceSession(r'{DIGITS}', providers=['{BRIDGE}']).diagnostics())"
    printed = subprocess.run([sys.executable, "-c", script], env=env, check=True, stdout=subprocess.PIPE, text=True)
    assert f"'runtime_version': '{onnxruntime.__version__}'" in printed.stdout


def test_a_run_can_be_cancelled():
    body = graph(
        [node("Identity", "go", "on"), node("Neg", "h", "next")],
        {"i": np.array(0), "go": np.array(True), "h": X["x"]},
        "on next",
    )
    endless = model([node("Loop", "n go x", "y", body=body)], X, "y", {"n": np.int64(2**62), "go": True})
    options = whimbrel.RunOptions()
    session = bridged(endless)
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(whimbrel.Cancelled):
        session.run(None, X, options)
    with pytest.raises(whimbrel.Cancelled, match="deadline"):
        session.run(None, X, whimbrel.RunOptions(deadline=time.monotonic()))


def test_a_missing_or_old_library_names_what_to_install(tmp_path):
    old = shutil.copy(SHIM, tmp_path / "old.so")
    open_shim(old, old=True)
    for library, words in [("libno-such-runtime.so", "no-such-runtime"), (old, r"1\.4\.0")]:
        with pytest.raises(whimbrel.RuntimeUnavailable, match=f"{words}.*install.*onnxruntime-gpu"):
            bridged(provider=CUDA, library=library)


@pytest.mark.skipif(CUDA in onnxruntime.get_available_providers(), reason="this ONNX Runtime has CUDA")
def test_a_library_without_cuda_is_never_a_cpu_run(monkeypatch):
    with pytest.raises(whimbrel.ProviderUnavailable, match="without CUDA"):
        bridged(provider=CUDA)
    monkeypatch.setenv("WHIMBREL_ONNXRUNTIME_LIBRARY", str(LIBRARY))
    assert {CUDA, BRIDGE}.isdisjoint(whimbrel.get_available_providers())


def test_cuda_gets_the_device_and_never_tf32(monkeypatch):
    shim = open_shim()
    assert bridged(provider="cuda", library=SHIM, device_id=3, gpu_mem_limit=9).get_providers() == [CUDA]
    assert shim.shim_cuda_options() == b"device_id=3 gpu_mem_limit=9 use_tf32=0 "
    with pytest.raises(whimbrel.InvalidArgument, match="use_tf32"):
        bridged(provider=CUDA, library=SHIM, use_tf32=True)
    with pytest.raises(whimbrel.InvalidArgument, match=r"enable_cuda_graph.*fixed addresses"):
        bridged(provider=CUDA, library=SHIM, enable_cuda_graph=1)
    monkeypatch.setenv("WHIMBREL_ONNXRUNTIME_LIBRARY", str(SHIM))
    assert CUDA in whimbrel.get_available_providers()


@pytest.mark.parametrize(
    ("call", "message", "error"),
    [
        (b"options", b"CUDA failure 100: no CUDA-capable device is detected", whimbrel.ProviderUnavailable),
        (b"append", b"Failed to load library libonnxruntime_providers_cuda.so", whimbrel.ProviderUnavailable),
        (b"load", b"CUDA failure 2: out of memory", whimbrel.OutOfMemory),
        (b"load", b"CUDNN failure 4000: CUDNN_STATUS_INTERNAL_ERROR", whimbrel.DeviceError),
        (b"run", b"Failed to allocate memory for requested buffer of size 9", whimbrel.OutOfMemory),
        (b"run", b"CUDA failure 700: an illegal memory access was encountered", whimbrel.DeviceError),
    ],
)
def test_the_runtimes_failures_become_ours(call, message, error):
    open_shim().shim_fail(call, message)
    with pytest.raises(error, match=message.decode()):
        bridged(provider=CUDA, library=SHIM).run(None, X)


def test_the_batcher_and_the_pool_serve_it_and_a_failed_instance_is_loaded_again():
    shim, expected = open_shim(), run_ort(LAYER, X)
    with whimbrel.TensorBatcher(bridged()) as batcher:
        assert_close(list(batcher.run(X)), expected, 0)
    execute = lambda session, feeds, options: session.run(None, feeds, options)  # noqa: E731
    with whimbrel.InstancePool(LAYER.SerializeToString(), execute, providers=[(CUDA, {"library": SHIM})]) as pool:
        shim.shim_fail(b"run", b"CUDA failure 719: unspecified launch failure")
        assert_close(pool.run(X), expected, 0)
        assert pool.diagnostics()["instances"][0]["recoveries"] == 1


def test_the_server_runs_a_model_through_it(tmp_path):
    path, env = put(tmp_path / "add.onnx", adder(2)), {"WHIMBREL_ONNXRUNTIME_LIBRARY": str(LIBRARY)}
    with Server(path, "--no-grpc", "--provider", BRIDGE, env=env) as server:
        assert server.infer("add", body([[1.0, 5.0]])).data == [3, 7]
        assert "libonnxruntime" in Path(f"/proc/{server.process.pid}/maps").read_text()
