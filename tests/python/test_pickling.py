import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import whimbrel
from small_models import LOOKUP_RESULT, identity, lookup, lookup_feeds

# Written by version 0.1, with strict limits and a pin on the graph alone.
STORED = Path(__file__).parent / "stored"


def test_a_session_from_bytes_runs_in_another_process():
    session = whimbrel.InferenceSession(lookup().SerializeToString())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        np.testing.assert_array_equal(other.submit(session.run, None, lookup_feeds()).result()[0], LOOKUP_RESULT)


def test_a_session_from_a_file_travels_as_its_absolute_path_with_its_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(lookup(), "model.onnx")
    options = whimbrel.SessionOptions(intra_op_num_threads=1, limits=whimbrel.Limits(max_nodes=77))
    pickled = pickle.dumps(whimbrel.InferenceSession("model.onnx").share(options))
    monkeypatch.chdir(tmp_path.parent)
    restored = pickle.loads(pickled)
    assert b"embed" not in pickled
    assert (restored.intra_op_threads, restored.get_session_options().limits.max_nodes) == (1, 77)
    np.testing.assert_array_equal(restored.run(None, lookup_feeds())[0], LOOKUP_RESULT)


def test_another_model_at_the_same_path_is_refused(tmp_path):
    onnx.save(lookup(), tmp_path / "model.onnx")
    pickled = pickle.dumps(whimbrel.InferenceSession(tmp_path / "model.onnx"))
    onnx.save(identity(np.float32), tmp_path / "model.onnx")
    with pytest.raises(whimbrel.IntegrityError, match="the session that was pickled"):
        pickle.loads(pickled)


def test_a_closed_session_cannot_be_pickled():
    session = whimbrel.InferenceSession(lookup().SerializeToString())
    session.close()
    with pytest.raises(whimbrel.Closed):
        pickle.dumps(session)


def test_a_pickle_of_the_first_release_opens(monkeypatch):
    monkeypatch.chdir(STORED)
    restored = pickle.loads((STORED / "session-0.1.pickle").read_bytes())
    options = restored.get_session_options()
    assert (options.get_session_config_entry("a"), options.limits.max_steps) == (
        "b",
        whimbrel.Limits.strict().max_steps,
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(restored)).run(None, lookup_feeds())[0], LOOKUP_RESULT)


def test_other_weights_beside_the_same_graph_are_refused(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    session = whimbrel.InferenceSession(tmp_path / "model.onnx")
    pickled = pickle.dumps(session)
    (tmp_path / "other").write_bytes(bytes(160))
    (tmp_path / "other").replace(tmp_path / "model.onnx.data")
    with pytest.raises(whimbrel.IntegrityError, match=r"external data.*the session that was pickled"):
        pickle.loads(pickled)
    with pytest.raises(whimbrel.IntegrityError, match="changed since the load"):
        pickle.dumps(session)
