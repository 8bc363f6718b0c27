"""Code that was written for ONNX Runtime. A test that takes `ort` runs on both engines, so it pins what both do."""

import copy
import gc
import json
import queue
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import whimbrel
from small_models import DIGITS, LOOKUP_RESULT, identity, lookup, lookup_feeds, parse

CPU = "CPUExecutionProvider"
LOOKUP = lookup().SerializeToString()
PAIR = parse("g (float[n] x) => (float[n] y, float[n] z) { y = Neg(x) z = Abs(x) }").SerializeToString()
X = np.array([1, -2, 3], np.float32)


@pytest.fixture(params=[onnxruntime, whimbrel], ids=lambda engine: engine.__name__)
def ort(request):
    return request.param


def settings_of(options):
    return {
        name: getattr(options, name) for name in dir(options) if name[0] != "_" and not callable(getattr(options, name))
    }


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_setting_of_onnx_runtime_is_here_with_its_default(name):
    ours = getattr(whimbrel, name)()
    for setting, default in settings_of(getattr(onnxruntime, name)()).items():
        assert getattr(ours, setting) == getattr(default, "value", default), setting
        setattr(ours, setting, getattr(ours, setting))


@pytest.mark.parametrize("name", ["ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel"])
def test_enumerations_have_the_same_members(name):
    def members(engine):
        return {key: member.value for key, member in getattr(engine, name).__members__.items()}

    assert members(whimbrel) == members(onnxruntime)


def test_config_entries_can_be_read_back(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = ort.InferenceSession(LOOKUP, options)
    assert_array_equal(session.run(None, lookup_feeds(), run_options)[0], LOOKUP_RESULT)
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    with pytest.raises(RuntimeError, match="absent"):
        options.get_session_config_entry("absent")
    with pytest.raises(TypeError):
        options.add_session_config_entry("key", 1)


def test_a_copy_of_the_options_has_its_own_entries():
    options = whimbrel.SessionOptions()
    copy.copy(options).add_session_config_entry("key", "1")
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("key")


def test_an_overridden_dimension_is_reported_as_its_size(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 1)
    session = ort.InferenceSession(LOOKUP, options)
    assert [session.get_inputs()[0].shape, session.get_outputs()[0].shape] == [[1, "length"], [1, "length", 4]]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("add_initializer", ["w", None]),
        ("add_external_initializers", [["w"], []]),
        ("add_external_initializers_from_files_in_memory", [["w.bin"], [b"1234"], [5]]),
    ],
)
def test_weights_that_are_given_wrongly_are_refused(method, arguments):
    with pytest.raises(whimbrel.InvalidArgument):
        getattr(whimbrel.SessionOptions(), method)(*arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"providers": []},
        {"providers": (CPU,)},
        {"providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": [CPU], "provider_options": [{"arena_extend_strategy": "kSameAsRequested"}]},
        {"disabled_optimizers": ["ConstantFolding"], "enable_fallback": False},
    ],
)
def test_providers_may_be_given_in_every_form(ort, arguments):
    session = ort.InferenceSession(DIGITS, **arguments)
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [CPU], "provider_options": [{}, {}]},
        {"providers": [CPU], "provider_options": ["fast"]},
        {"providers": [(CPU,)]},
        {"providers": [None]},
        {"providers": [(CPU, {"device_id": "first"})]},
    ],
)
def test_a_malformed_provider_list_is_refused(arguments):
    with pytest.raises(whimbrel.InvalidArgument, match=r"provider|device_id"):
        whimbrel.InferenceSession(LOOKUP, **arguments)


def test_an_unknown_keyword_is_a_warning_at_the_callers_line():
    with pytest.warns(UserWarning, match="'provider'") as caught:
        whimbrel.InferenceSession(LOOKUP, provider=CPU)
    assert caught[0].filename == __file__


def test_providers_can_be_set_again_and_a_failure_leaves_the_session_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(LOOKUP)
    session = whimbrel.InferenceSession("model.onnx")
    monkeypatch.chdir("/")
    with pytest.warns(UserWarning, match="Abacus") as caught:
        session.set_providers(["AbacusExecutionProvider", CPU], [{}, {}])
    assert caught[0].filename == __file__
    with pytest.raises(whimbrel.ProviderUnavailable):
        session.set_providers(["AbacusExecutionProvider"])
    assert session.get_providers() == [CPU]
    assert_array_equal(session.run(None, lookup_feeds())[0], LOOKUP_RESULT)
    session.close()
    with pytest.raises(whimbrel.Closed):
        session.set_providers([CPU])


def test_the_session_remembers_its_source(ort):
    from_path, from_bytes = ort.InferenceSession(DIGITS), ort.InferenceSession(LOOKUP)
    assert (from_path._model_path, from_path._model_bytes) == (str(DIGITS), None)
    assert (from_bytes._model_path, from_bytes._model_bytes) == (None, LOOKUP)


def test_the_same_handlers_catch_the_same_failures(ort, tmp_path):
    errors, stopped = ort.capi.onnxruntime_pybind11_state, ort.RunOptions()
    stopped.terminate = True
    session = ort.InferenceSession(LOOKUP)
    sum_of_two = parse("g (float[n] a, float[m] b) => (float[n] y) { y = Add(a, b) }").SerializeToString()
    lacking = parse("g (float[n] x) => (float[n] y) { y = other.Unheard(x) }").SerializeToString()
    dangling = parse("g (float[n] x) => (float[n] y) { y = Relu(x, x) }").SerializeToString()
    for error, fail in [
        (errors.NoSuchFile, lambda: ort.InferenceSession(tmp_path / "absent.onnx")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(b"not a model")),
        (errors.InvalidGraph, lambda: ort.InferenceSession(dangling).run(None, {"x": X})),
        (errors.InvalidArgument, lambda: session.run(["absent"], lookup_feeds())),
        (errors.InvalidArgument, lambda: session.run(None, lookup_feeds() | {"ids": X})),
        (ValueError, lambda: session.run(None, {})),
        (errors.Fail, lambda: session.run(None, lookup_feeds(), stopped)),
        (errors.Fail, lambda: ort.InferenceSession(lacking).run(None, {"x": X})),
        (
            (errors.Fail, errors.RuntimeException),
            lambda: ort.InferenceSession(sum_of_two).run(None, {"a": X, "b": X[:2]}),
        ),
    ]:
        with pytest.raises(error):
            fail()


def test_every_exception_class_of_onnx_runtime_has_a_name_here():
    theirs = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    for name in (name for name, value in theirs.items() if isinstance(value, type) and issubclass(value, Exception)):
        assert issubclass(getattr(whimbrel.capi.onnxruntime_pybind11_state, name), whimbrel.Error)


def test_a_value_shares_its_arrays_memory(ort):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    value = ort.OrtValue.ortvalue_from_numpy(array, "cpu", 0)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(int32)", onnx.TensorProto.INT32)
    assert (value.data_ptr(), value.tensor_size_in_bytes(), value.device_name()) == (array.ctypes.data, 24, "cpu")
    assert (value.has_value(), value.is_tensor(), value.is_tensor_sequence()) == (True, True, False)
    value.update_inplace(np.full((2, 3), 7, np.int32))
    assert_array_equal(array, 7)
    assert_array_equal(np.asarray(value), array, strict=True)
    assert ort.OrtValue.ortvalue_from_numpy(np.array(1.0)).shape() == []


@pytest.mark.parametrize("as_capsule", [False, True])
def test_a_value_crosses_dlpack_both_ways_without_a_copy(as_capsule):
    array = X.copy()
    value = whimbrel.OrtValue.from_dlpack(array.__dlpack__() if as_capsule else array)
    value.update_inplace(-X)
    assert_array_equal(array, -X)
    assert np.from_dlpack(value).ctypes.data == array.ctypes.data
    del array
    gc.collect()
    assert_array_equal(value.numpy(), -X)


def test_a_value_may_have_a_type_that_numpy_lacks(ort):
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    widen = parse("g (bfloat16[n] x) => (float[n] y) { y = Cast<to = 1>(x) }").SerializeToString()
    assert value.data_type() == "tensor(bfloat16)"
    assert_array_equal(ort.InferenceSession(widen).run(None, {"x": value})[0], X)


def test_values_go_into_a_run_and_come_out_of_one(ort):
    session, value = ort.InferenceSession(PAIR), ort.OrtValue.ortvalue_from_numpy(X)
    (y,) = session.run_with_ort_values(["y"], {"x": value})
    assert_array_equal(y.numpy(), -X)
    assert_array_equal(session.run(["y"], {"x": y})[0], X)
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"x": ort.OrtValue.ortvalue_from_numpy(X.astype(np.float64))})


def test_a_sequence_is_a_value_too(ort):
    model = parse("g (float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x, x) }").SerializeToString()
    (y,) = ort.InferenceSession(model).run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (y.is_tensor(), y.is_tensor_sequence(), y.data_type()) == (False, True, "seq(tensor(float))")


@pytest.mark.parametrize("element_type", [np.float32, onnx.TensorProto.FLOAT])
def test_a_binding_reads_and_writes_the_callers_memory_at_each_run(ort, element_type):
    session = ort.InferenceSession(PAIR)
    binding, x, y = ort.IOBinding(session), X.copy(), np.zeros_like(X)
    z = ort.OrtValue.ortvalue_from_shape_and_type([3], element_type)
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("z", z)
    for _ in range(2):
        x *= 2
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_array_equal([y, z.numpy()], [-x, abs(x)])
    assert [value.data_ptr() for value in binding.get_outputs()] == [y.ctypes.data, z.data_ptr()]


def test_a_binding_allocates_the_outputs_that_have_no_buffer(ort):
    session, y = ort.InferenceSession(PAIR), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    copies = binding.copy_outputs_to_cpu()
    assert_array_equal([*copies, y], [abs(X), -X, -X])
    assert not np.shares_memory(copies[1], y)

    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X[:2]))
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [-X[:2]])


@pytest.mark.parametrize("other_outputs", [[], ["z"]])
def test_one_buffer_may_be_a_state_that_is_read_and_written(other_outputs):
    session, state = whimbrel.InferenceSession(PAIR), whimbrel.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for name in other_outputs:
        binding.bind_output(name)
    for expected in (-X, X):
        session.run_with_iobinding(binding)
        assert_array_equal(state.numpy(), expected)


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda b: None, "InvalidArgument", "no output"),
        (lambda b: b.bind_cpu_input("absent", X), "InvalidArgument", "absent"),
        (lambda b: b.bind_output("absent"), "InvalidArgument", "absent"),
        (lambda b: b.bind_output("y", "cuda"), "ProviderUnavailable", "cuda"),
        (lambda b: b.bind_output("y", buffer_ptr=8), "InvalidArgument", "shape"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [3], 0), "InvalidArgument", "address"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [-1], 8), "InvalidArgument", "sizes"),
        (lambda b: b.bind_input("x", "cpu", 0, object, [3], 8), "InvalidArgument", "string"),
        (lambda b: b.bind_input("x", "cpu", 0, 999, [3], 8), "InvalidArgument", "999"),
        (lambda b: b.bind_ortvalue_output("y", whimbrel.OrtValue(np.zeros(3))), "InvalidArgument", "float64"),
        (
            lambda b: [b.bind_ortvalue_output("y", whimbrel.OrtValue(X[:1].copy())), b.bind_output("z")],
            "InvalidArgument",
            "buffer",
        ),
    ],
)
def test_a_wrong_binding_is_explained(misuse, error, words):
    session = whimbrel.InferenceSession(PAIR)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    with pytest.raises(getattr(whimbrel, error), match=words):
        misuse(binding)
        session.run_with_iobinding(binding)


def test_an_asynchronous_run_calls_back_with_its_outputs_or_its_error(ort):
    options, calls = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(PAIR, options)
    session.run_async(["y"], {"x": X}, lambda *call: calls.put(call), "mine")
    outputs, user_data, error = calls.get(timeout=60)
    assert_array_equal(outputs, [-X])
    assert (user_data, error) == ("mine", "")
    session.run_async(["y"], {"x": X[None]}, lambda *call: calls.put(call), None)
    outputs, _, error = calls.get(timeout=60)
    assert outputs == []
    assert "x" in error


def test_an_exception_in_a_callback_is_reported(monkeypatch):
    reported = queue.Queue()
    monkeypatch.setattr(sys, "excepthook", lambda kind, *_: reported.put(kind))
    whimbrel.InferenceSession(PAIR).run_async(None, {"x": X}, lambda *_: 1 / 0, None)
    assert reported.get(timeout=60) is ZeroDivisionError


def profiling(ort, folder):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(LOOKUP, options)


def test_a_profile_has_every_node_of_every_run(ort, tmp_path):
    session = profiling(ort, tmp_path)
    for _ in range(2):
        session.run(None, lookup_feeds())
    path = Path(session.end_profiling())
    entries = json.loads(path.read_text())
    nodes = [(entry["name"], entry["args"]["op_name"]) for entry in entries if entry["cat"] == "Node"]
    assert nodes == [("embed_kernel_time", "Gather"), ("scale_kernel_time", "Mul"), ("clip_kernel_time", "Relu")] * 2
    first, second = (entry for entry in entries if entry["name"] == "model_run")
    assert first["ts"] + first["dur"] <= second["ts"]
    assert session.get_profiling_start_time_ns() > 0
    assert_array_equal(session.run(None, lookup_feeds())[0], LOOKUP_RESULT)
    assert (session.end_profiling(), list(tmp_path.iterdir())) == ("", [path])


def test_a_profile_that_was_not_ended_is_written_when_its_session_goes(ort, tmp_path):
    profiling(ort, tmp_path).run(None, lookup_feeds())
    gc.collect()
    (path,) = tmp_path.iterdir()
    assert "model_run" in [entry["name"] for entry in json.loads(path.read_text())]


def test_profiling_leaves_the_callers_event_log_working(tmp_path):
    options = whimbrel.RunOptions(events=[])
    profiling(whimbrel, tmp_path).run(None, lookup_feeds(), options)
    assert [event.name for event in options.events] == ["embed", "scale", "clip"]


@pytest.mark.parametrize("from_bytes", [False, True])
def test_the_optimised_model_is_written_and_both_engines_run_it(ort, tmp_path, from_bytes):
    model = parse("g (float[n] x) => (float[n] y) { c = Neg(w) y = Mul(x, c) }", w=X)
    onnx.save(model, tmp_path / "model.onnx")
    options = whimbrel.SessionOptions(optimized_model_filepath=tmp_path / "out.onnx")
    whimbrel.InferenceSession(model.SerializeToString() if from_bytes else tmp_path / "model.onnx", options)
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["Mul"]
    assert_array_equal(ort.InferenceSession(tmp_path / "out.onnx").run(None, {"x": X})[0], -X * X)


def test_after_set_seed_sessions_draw_the_same_numbers_run_by_run(ort, monkeypatch):
    monkeypatch.setattr("whimbrel._ort.seeding._seed", None)
    model = parse("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }").SerializeToString()

    def draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(model)
        return [session.run(None, {"x": X})[0].tolist() for _ in range(2)]

    first, second = draws(1)
    assert first != second
    assert draws(1) == [first, second] != draws(2)


def test_the_functions_of_the_module_answer_alike(ort):
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(3)
    ort.set_default_logger_verbosity(0)
    assert set(ort.get_available_providers()) <= set(ort.get_all_providers())
    assert (ort.get_device() == "GPU") == ("CUDAExecutionProvider" in ort.get_available_providers())
    assert ort.get_version_string().split(".")[:2] == onnxruntime.__version__.split(".")[:2]


def test_nested_lists_are_inputs(ort):
    model = identity(np.int32)
    model.ir_version, model.opset_import[0].version = 10, 21
    (y,) = ort.InferenceSession(model.SerializeToString()).run(["y"], {"x": [[1, 2], [3, 4]]})
    assert_array_equal(y, np.array([[1, 2], [3, 4]], np.int32), strict=True)
