"""The examples for Ray, on a local cluster that loses a worker."""

import asyncio
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from small_models import BUILD, ROOT

EXAMPLES = ROOT / "examples/ray"
TEXTS = [f"Sentence {i} is about {'long ' * (i % 7)}flights." for i in range(400)]


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        patch.setenv("PYTHONPATH", f"{EXAMPLES}:{BUILD / 'python'}")
        # Ray is to report nothing and stay on loopback. Without this file it asks the network which cloud it is in.
        home = tmp_path_factory.mktemp("home")
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface"))  # noqa: PTH111
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        cluster = ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=2**30)
        patch.setenv("RAY_ADDRESS", cluster.address_info["gcs_address"])
        yield ray
        ray.shutdown()


@pytest.fixture(scope="module")
def embedder(ray):
    from embedder import Embedder

    return Embedder()


def dying_once(embedder, marker):
    """The first worker that gets a certain text is killed with it in hand."""
    fatal = TEXTS[200]

    def embed(texts):
        if fatal in list(texts) and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return embedder(texts)

    return embed


def test_ray_data_loses_no_row_with_a_worker(ray, embedder, tmp_path):
    from embed_dataset import embed

    dataset = ray.data.from_items([{"text": text} for text in TEXTS], override_num_blocks=10)
    rows = embed(dataset, dying_once(embedder, tmp_path / "killed")).take_all()
    rows.sort(key=lambda row: TEXTS.index(row["text"]))
    assert ([row["text"] for row in rows], (tmp_path / "killed").exists()) == (TEXTS, True)
    np.testing.assert_allclose([row["embedding"] for row in rows], embedder(TEXTS), atol=1e-5)


def test_ray_serve_loses_no_call_with_a_replica(ray, embedder, tmp_path):
    from serve_replicas import embed, serve, start

    async def embed_all(handle):
        return await asyncio.gather(*(embed(handle, text) for text in TEXTS))

    vectors = asyncio.run(embed_all(start(dying_once(embedder, tmp_path / "killed"))))
    serve.shutdown()
    assert (tmp_path / "killed").exists()
    np.testing.assert_allclose(vectors, embedder(TEXTS), atol=1e-5)


def test_both_run_as_programs(ray, tmp_path):
    import pyarrow.parquet

    (tmp_path / "lines.txt").write_text("\n".join(TEXTS[:3]))
    subprocess.run(
        [sys.executable, EXAMPLES / "embed_dataset.py", tmp_path / "lines.txt", tmp_path / "out"], check=True
    )
    assert sorted(pyarrow.parquet.read_table(tmp_path / "out", columns=["text"])["text"].to_pylist()) == TEXTS[:3]
    assert b"A bird. [" in subprocess.check_output([sys.executable, EXAMPLES / "serve_replicas.py", "A bird."])
