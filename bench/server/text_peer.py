"""The embedding server that one would otherwise write: FastAPI around `tokenizers` and ONNX Runtime."""

import base64
import json
import os
from pathlib import Path

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from tokenizers import Tokenizer

from bench.engines import REFERENCE
from bench.service.harness import open_session

FOLDER = Path(os.environ["PEER_MODEL"])
session = open_session(REFERENCE, FOLDER / "onnx/model.onnx", int(os.environ["PEER_THREADS"]))
tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
tokenizer.enable_padding()
tokenizer.enable_truncation(256)
in_thread = os.environ["PEER_STYLE"] == "threads"


def answer(body: bytes) -> Response:
    encoded = tokenizer.encode_batch(json.loads(body)["input"])
    ids, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])
    states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
    sums = (states * mask[..., None]).sum(axis=1, dtype=np.float32)
    vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    data = [{"index": i, "embedding": base64.b64encode(vector).decode()} for i, vector in enumerate(vectors)]
    return Response(json.dumps({"data": data}))


async def embed(request: Request) -> Response:
    body = await request.body()
    return await run_in_threadpool(answer, body) if in_thread else answer(body)


app = FastAPI()
app.post("/embeddings")(embed)
app.get("/v2/health/ready")(lambda: {"ready": True})
